"""Long-term measures of one recording's frames. Each kernel fills ``out``."""

import numpy as np

from fastfa_kernels.features import kth_smallest
from fastfa_kernels.jit import Flags, Floats, kernel
from fastfa_kernels.voicing import FIRST_LAG, HARMONICITY, PEAKINESS, PITCH

_QUIET_SHARE = 0.15  # of the frames, which show the background
_LEAST_HARMONICITY = 0.35  # of a frame whose pitch counts
_PITCH_STEPS, _PITCH_SPREAD = 24, 0.4  # in an octave; octaves about the median that count
_LOUD_RANGE = 3.0  # nepers below the loudest frames


@kernel
def cepstral_moments(static: Floats, voiced: Flags, out: Floats) -> None:
    """For each cepstrum, over the voiced frames: its mean, its deviation, the deviation of its
    steps from frame to frame, and last its mean over the quietest frames."""
    count, size = static.shape
    threshold = kth_smallest(static[:, 0].copy(), int(_QUIET_SHARE * count))
    sums, frames, quiet = np.zeros((4, size), np.float32), 0, 0
    origin = static[np.argmax(voiced)]  # so that float32 sums of squares stay exact enough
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


@kernel
def energy_contour(log_energy: Floats, out: Floats) -> None:
    """How far three quantiles lie below the loudest frames, and how fast energy rises and falls."""
    count, rising, falling = len(log_energy), 1e-6, 1e-6
    for t in range(1, count):
        step = log_energy[t] - log_energy[t - 1]
        rising, falling = rising + max(step, 0) ** 2, falling + min(step, 0) ** 2
    values = log_energy.copy()
    loud = kth_smallest(values, int(0.98 * count))
    for k, share in enumerate((0.05, 0.25, 0.5)):
        out[k] = np.log(1 + loud - kth_smallest(values, int(share * count)))
    out[3], out[4] = np.log(rising / count) / 2, np.log(falling / count) / 2


@kernel
def voice_measures(rows: Floats, bands: int, out: Floats) -> None:
    """From the rows of ``voicing``: the pitch's mean and log spread, then over the loud frames the
    mean peakiness, harmonicity and steadiness at each lag."""
    count = len(rows)
    levels, weights = np.empty(count, np.float32), np.empty(count)
    for t in range(count):
        levels[t] = rows[t, :bands].max()
    loud = kth_smallest(levels.copy(), int(0.95 * count)) - _LOUD_RANGE
    histogram, frames = np.zeros(4 * _PITCH_STEPS), 0
    out[:] = 0
    for t in range(count):
        row = rows[t, bands:]
        heard = levels[t] > loud - 2
        weights[t] = max(row[HARMONICITY] - _LEAST_HARMONICITY, 0) * heard + 1e-6
        histogram[int(row[PITCH] * _PITCH_STEPS + 0.5)] += weights[t]
        if levels[t] >= loud:
            frames += 1
            out[2], out[3] = out[2] + row[PEAKINESS], out[3] + row[HARMONICITY]
            for k in range(len(row) - FIRST_LAG):
                out[4 + k] += row[FIRST_LAG + k]
    for k in range(2, len(out)):
        out[k] /= frames
    out[0], out[1] = _pitch_moments(rows[:, bands + PITCH], weights, histogram)


@kernel
def _pitch_moments(pitches: Floats, weights: Floats, histogram: Floats) -> tuple[float, float]:
    """About the weighted median, so that errors of an octave count for little."""
    below, median, half = 0.0, 0, histogram.sum() / 2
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
def misfit(n: Floats, f: Floats, precisions: Floats, weights: Floats, out: Floats) -> None:
    """For each recording's statistics: how far its means lie from the UBM's, and how far its
    occupancies lie from the UBM's weights."""
    for r in range(len(n)):
        total, distance, expected, divergence = n[r].sum() + 1e-6, 1e-6, 1e-6, 1e-6
        for c in range(n.shape[1]):
            if n[r, c] > 0:
                squares = np.float32(0)
                for k in range(f.shape[2]):
                    squares += f[r, c, k] * f[r, c, k] * precisions[c, k]
                distance += squares / (n[r, c] + 4)
                expected += f.shape[2] * n[r, c] / (n[r, c] + 4)
                divergence += n[r, c] / total * np.log(n[r, c] / total / weights[c])
        out[r, 0], out[r, 1] = np.log(distance / expected), np.log(max(divergence, 1e-6))
