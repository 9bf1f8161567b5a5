"""Long-term measures of one recording's frames. Each function fills ``out``."""

import numpy as np

from fastfa_kernels.features import kth_smallest, maximum
from fastfa_kernels.jit import Flags, Floats, Ints, helper, jobs, kernel, rows_of
from fastfa_kernels.voicing import FIRST_LAG, HARMONICITY, LAGS, PEAKINESS

_QUIET_SHARE = 0.15  # of the frames, which show the background
_LEAST_HARMONICITY = 0.35  # of a frame whose pitch counts
_PITCH_STEPS, _PITCH_SPREAD = 24, 0.4  # in an octave; octaves about the median that count
_LOUD_RANGE = 3.0  # nepers below the loudest frames
_EDGE_BANDS = (0.0, 0.03, 0.07, 0.79, 0.86, 0.93, 1.0)  # as shares of the filter bank
_DEPTH = 8  # nepers below the speech band, under which a band's level says nothing
_PITCH, _CONTOUR, _VOICE, _QUIET, _STEPS = 2, 5, 2 + len(LAGS), 6, 6  # numbers of measures
_IN_A_STEP = 3  # cepstra that are averaged for one of those
CHANNEL_MEASURES = _CONTOUR + _VOICE + _QUIET + _STEPS + len(_EDGE_BANDS)


@kernel
def measure(
    static: Floats,
    voiced: Flags,
    levels: Floats,
    voicing: Floats,
    bands: int,
    pitch_column: int,
    out: Floats,
) -> None:
    """The cepstra's means but the first, their log deviations and the pitch; then the channel's.

    Those are the energy's contour, the voice's measures, the background's spectrum, how fast the
    cepstra move, and the ``levels`` at the edges of the band. Those are each mel band's mean
    energy, relative to that of the speech band.
    """
    size = static.shape[1]
    moments = np.empty((4, size), np.float32)
    _cepstral_moments(static, voiced, moments)
    mean, deviation, steps, quiet = moments[0], moments[1], moments[2], moments[3]
    for k in range(1, size):
        out[k - 1] = mean[k]
    for k in range(size):
        out[size - 1 + k] = np.log(deviation[k])
    pitch, contour = out[2 * size - 1 :], out[2 * size - 1 + _PITCH :]
    _energy_contour(static, contour)
    _voice_measures(voicing, bands, pitch_column, pitch, contour[_CONTOUR : _CONTOUR + _VOICE])
    rest = contour[_CONTOUR + _VOICE :]
    for k in range(_QUIET):
        rest[k] = quiet[(k + 1) % size] - mean[(k + 1) % size]
    rest[_QUIET : _QUIET + _STEPS] = 0
    for k in range(_STEPS * _IN_A_STEP):
        rest[_QUIET + k // _IN_A_STEP] += np.log(steps[k % size] / deviation[k % size]) / _IN_A_STEP
    for k, share in enumerate(_EDGE_BANDS):
        level = levels[round(share * (len(levels) - 1))]
        rest[_QUIET + _STEPS + k] = np.log(level + np.exp(-_DEPTH))


@helper
def _log_energies(static: Floats) -> Floats:
    values = np.empty(len(static), np.float32)
    for t in range(len(static)):
        values[t] = static[t, 0]
    return values


@helper
def _cepstral_moments(static: Floats, voiced: Flags, out: Floats) -> None:
    """For each cepstrum, over the voiced frames: its mean, its deviation, the deviation of its
    steps from frame to frame, and last its mean over the quietest frames."""
    count, size = static.shape
    threshold = kth_smallest(_log_energies(static), int(_QUIET_SHARE * count))
    sums, frames, quiet, first = np.empty((4, size), np.float32), 0, 0, 0
    sums[:] = 0
    while first < count - 1 and not voiced[first]:
        first += 1
    origin = static[first]  # so that float32 sums of squares stay exact enough
    for t in range(count):
        x, before = static[t], static[max(t - 1, 0)]
        if voiced[t]:
            frames += 1
            for k in range(size):
                sums[0, k] += x[k] - origin[k]
                sums[1, k] += (x[k] - origin[k]) ** 2
                sums[2, k] += (x[k] - before[k]) ** 2
        if x[0] <= threshold:
            quiet += 1
            for k in range(size):
                sums[3, k] += x[k] - origin[k]
    for k in range(size):
        mean = sums[0, k] / frames
        out[0, k], out[3, k] = origin[k] + mean, origin[k] + sums[3, k] / quiet
        out[1, k] = np.sqrt(max(sums[1, k] / frames - mean * mean, 1e-4))
        out[2, k] = np.sqrt(max(sums[2, k] / frames, 1e-4))


@helper
def _energy_contour(static: Floats, out: Floats) -> None:
    """How far three quantiles lie below the loudest frames, and how fast energy rises and falls."""
    values, count, rising, falling = _log_energies(static), len(static), 1e-6, 1e-6
    for t in range(1, count):
        step = values[t] - values[t - 1]
        rising, falling = rising + max(step, 0) ** 2, falling + min(step, 0) ** 2
    loud = kth_smallest(values, int(0.98 * count))
    for k, share in enumerate((0.05, 0.25, 0.5)):
        out[k] = np.log(1 + loud - kth_smallest(values, int(share * count)))
    out[3], out[4] = np.log(rising / count) / 2, np.log(falling / count) / 2


@helper
def _voice_measures(rows: Floats, bands: int, column: int, pitch: Floats, out: Floats) -> None:
    """From the rows of ``voicing``: the ``pitch``'s mean and log spread, and over the loud frames
    the mean peakiness, harmonicity and steadiness at each lag."""
    count = len(rows)
    levels, weights = np.empty(count, np.float32), np.empty(count)
    for t in range(count):
        levels[t] = maximum(rows[t, :bands])
    loud = kth_smallest(levels, int(0.95 * count)) - _LOUD_RANGE
    histogram, frames = np.empty(4 * _PITCH_STEPS), 0
    out[:], histogram[:] = 0, 0
    for t in range(count):
        row, level = rows[t, bands:], maximum(rows[t, :bands])
        weights[t] = max(row[HARMONICITY] - _LEAST_HARMONICITY, 0) * (level > loud - 2) + 1e-6
        histogram[int(rows[t, column] * _PITCH_STEPS + 0.5)] += weights[t]
        if level >= loud:
            frames += 1
            out[0], out[1] = out[0] + row[PEAKINESS], out[1] + row[HARMONICITY]
            for k in range(len(LAGS)):
                out[2 + k] += row[FIRST_LAG + k]
    for k in range(len(out)):
        out[k] /= frames
    pitch[0], pitch[1] = _pitch_moments(rows[:, column], weights, histogram)


@helper
def _pitch_moments(pitches: Floats, weights: Floats, histogram: Floats) -> tuple[float, float]:
    """About the weighted median, so that errors of an octave count for little."""
    below, median, half = 0.0, 0, 0.0
    for weight in histogram:
        half += weight / 2
    while below + histogram[median] < half:
        below += histogram[median]
        median += 1
    total = first = second = 0.0
    for t in range(len(pitches)):
        offset = pitches[t] - median / _PITCH_STEPS
        weight = weights[t] * np.exp(-0.5 * (offset / _PITCH_SPREAD) ** 2)
        total, first, second = total + weight, first + weight * offset, second + weight * offset**2
    mean = first / total
    return median / _PITCH_STEPS + mean, np.log(second / total - mean * mean + 1e-4) / 2


@kernel
def misfit(
    queue: Ints, n: Floats, f: Floats, precisions: Floats, weights: Floats, out: Floats
) -> None:
    """For each recording's statistics: how far its means lie from the UBM's, and how far its
    occupancies lie from the UBM's weights."""
    for job in jobs(queue):
        for r in range(*rows_of(job, queue, len(n))):
            total, distance, expected, divergence = 1e-6, 1e-6, 1e-6, 1e-6
            for c in range(n.shape[1]):
                total += n[r, c]
            for c in range(n.shape[1]):
                if n[r, c] > 0:
                    squares = np.float32(0)
                    for k in range(f.shape[2]):
                        squares += f[r, c, k] * f[r, c, k] * precisions[c, k]
                    distance += squares / (n[r, c] + 4)
                    expected += f.shape[2] * n[r, c] / (n[r, c] + 4)
                    divergence += n[r, c] / total * np.log(n[r, c] / total / weights[c])
            out[r, 0], out[r, 1] = np.log(distance / expected), np.log(max(divergence, 1e-6))
