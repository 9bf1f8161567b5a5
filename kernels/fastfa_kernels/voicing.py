"""What tells speech from other sounds, frame by frame: band energies, harmonics and pitch."""

from typing import Any

import numpy as np

from fastfa_kernels.jit import Floats, Ints, helper, inlined
from fastfa_kernels.packs import WIDTH, aligned, load, spread, store, transpose_block
from fastfa_kernels.spectra import LANES, log32, mix_rows, power_spectra

LAGS = (1, 2, 4, 8)  # frames, over which the harmonics are compared
# After the bands come these columns.
TREBLE, PEAKINESS, HARMONICITY, PITCH, FIRST_LAG = range(5)
TRUE_PITCH = FIRST_LAG + len(LAGS)  # which the detector does not see
COLUMNS = TRUE_PITCH + 1

_REACH = 6  # bins on either side, whose mean is the spectrum's envelope
_FLOOR = np.float32(1e-7)  # of an energy, for a recording of unit power
_DEPTH = np.float32(1e-4)  # of a frame's mean power, below which its spectrum is flat
_HIGH_VOICE = 2**-3.2, 2**-1.4  # pitches, as shares of the band, that a comb may read too low
_STEP = LANES - LAGS[-1]  # frames at a time. The other lanes repeat earlier frames, for the lags


@inlined
def voicing(low: Floats, samples: Floats, gain: float, tables: Any) -> Floats:
    """Describe each ``hop`` of ``low``, which is ``samples`` at a fraction of their rate.

    A row has the log energy between each pair of ``edges``, and then the ``COLUMNS``. The pitch is
    that of the comb that fits the spectrum's fine structure best, in octaves above the first
    comb's. That one has its harmonics ``lowest_pitch`` bins apart.
    """
    window, hop, cosines, sines, reversal, edges, combs, lowest_pitch, combs_per_octave = tables
    size, bands = len(reversal), len(edges) - 1
    count, factor = len(low) // hop, round(len(samples) / max(len(low), 1))
    out = np.empty((count, bands + COLUMNS), np.float32)
    frames, parts = aligned(WIDTH, 2 * size + WIDTH), aligned(2 * size, WIDTH)
    power, fine, fits = aligned(size, LANES), aligned(size, LANES), aligned(len(combs), LANES)
    rows = aligned(bands + COLUMNS, LANES)
    for first in range(0, count, _STEP):
        for lane in range(0, LANES, WIDTH):
            for t in range(WIDTH):
                centre = (first + lane + t - LAGS[-1]) * hop + hop // 2
                _cut_frame(low, centre, np.float32(gain), window, frames[t, : len(window)])
            for start in range(0, len(window), WIDTH):
                transpose_block(frames, 0, start, parts, start, 0)
            power_spectra(parts, cosines, sines, reversal, power, lane)
        _band_energies(power, edges, rows)
        _fine_structure(power, fine, rows[bands + PEAKINESS])
        for k, lag in enumerate(LAGS):
            _correlate(fine, lag, rows, bands + FIRST_LAG + k)
        mix_rows(combs, fine, fits)
        _best_comb(fits, rows[bands + HARMONICITY], rows[bands + PITCH])
        for t in range(min(_STEP, count - first)):
            row, start = out[first + t], (first + t) * hop * factor
            for k in range(len(row)):
                row[k] = rows[k, t + LAGS[-1]]
            row[bands + PITCH] /= np.float32(combs_per_octave)
            spacing = lowest_pitch * 2 ** row[bands + PITCH]
            octaves = _octaves_too_low(power, t + LAGS[-1], spacing)
            row[bands + TRUE_PITCH] = row[bands + PITCH] + octaves
            row[bands + TREBLE] = _treble(samples[start : start + hop * factor], np.float32(gain))
    return out


@helper
def _cut_frame(x: Floats, centre: int, gain: float, window: Floats, out: Floats) -> None:
    """A frame less its mean, windowed, with zeros beyond the recording's ends."""
    first = centre - len(window) // 2
    start = max(first, 0)
    source = x[start : max(start, first + len(window))]
    target, weights, total = out[start - first :], window[start - first :], np.float32(0)
    for i in range(len(source)):
        total += source[i]
    mean = total / np.float32(max(len(source), 1))
    out[:] = 0
    for i in range(len(source)):
        target[i] = (source[i] - mean) * gain * weights[i]


@helper
def _treble(x: Floats, gain: float) -> float:
    """The log energy of the differences between samples."""
    total, later = np.float32(0), x[1:]
    for i in range(len(later)):
        step = (later[i] - x[i]) * gain
        total += step * step
    return log32(total / np.float32(len(x)) + _FLOOR)


@helper
def _band_energies(power: Floats, edges: Ints, rows: Floats) -> None:
    for band in range(len(edges) - 1):
        total = rows[band]
        total[:] = _FLOOR
        for k in range(edges[band], edges[band + 1]):
            row = power[k]
            for t in range(len(total)):
                total[t] += row[t]
        for t in range(len(total)):
            total[t] = log32(total[t])


@helper
def _fine_structure(power: Floats, fine: Floats, peakiness: Floats) -> None:
    """The log spectrum less its envelope, scaled to length 1, and its size before that."""
    size, lanes = power.shape
    floor, envelope = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    floor[:], envelope[:] = _FLOOR, 0
    for k in range(size):
        row, share = power[k], _DEPTH / np.float32(size)
        for t in range(lanes):
            floor[t] += share * row[t]
    for k in range(size):
        row = power[k]
        for t in range(lanes):
            row[t] = log32(row[t] + floor[t])
    for k in range(-_REACH - 1, _REACH):
        for t in range(lanes):
            envelope[t] += power[max(k, 1), t]
    peakiness[:] = 1e-6
    for k in range(size):
        new, old = power[min(k + _REACH, size - 1)], power[max(k - _REACH - 1, 1)]
        row, target, share = power[max(k, 1)], fine[k], np.float32(1 / (2 * _REACH + 1))
        for t in range(lanes):
            envelope[t] += new[t] - old[t]
        for t in range(lanes):
            target[t] = row[t] - share * envelope[t]
            peakiness[t] += target[t] * target[t]
    for t in range(lanes):
        floor[t] = 1 / np.sqrt(peakiness[t])
        peakiness[t] = np.sqrt(peakiness[t] / size)
    for k in range(size):
        target = fine[k]
        for t in range(lanes):
            target[t] *= floor[t]


@helper
def _correlate(fine: Floats, lag: int, out: Floats, row: int) -> None:
    """Each frame's fine structure times that of the frame ``lag`` before it."""
    for first in range(LAGS[-1], LANES, WIDTH):
        lane, half, other = min(first, LANES - WIDTH), spread(0), spread(0)
        for k in range(len(fine)):
            half, other = other, half + load(fine, k, lane - lag) * load(fine, k, lane)
        store(out, row, lane, half + other)


@helper
def _best_comb(fits: Floats, best: Floats, places: Floats) -> None:
    """The best fit of each frame, and its place, which a parabola refines."""
    best[:], places[:] = -2, 1
    for k in range(1, len(fits) - 1):
        row = fits[k]
        for t in range(len(best)):
            places[t] = np.float32(k) if row[t] > best[t] else places[t]
            best[t] = max(best[t], row[t])
    for t in range(len(best)):
        below, above = fits[int(places[t]) - 1, t], fits[int(places[t]) + 1, t]
        bend = 2 * best[t] - below - above
        if bend > abs(above - below):
            places[t] += (above - below) / (2 * bend)


@helper
def _octaves_too_low(log_power: Floats, lane: int, spacing: float) -> float:
    """The combs read a high voice at a half or a third of its pitch. Then only every second or
    third of their harmonics, which are ``spacing`` bins apart, stands above the gaps beside it."""
    for multiple in (2, 3):
        if _HIGH_VOICE[0] < multiple * spacing / len(log_power) < _HIGH_VOICE[1]:
            real, others, count = 0.0, 0.0, int(0.9 * len(log_power) / spacing / multiple)
            for k in range(1, count * multiple + 1):
                below, above = int((k - 0.5) * spacing + 0.5), int((k + 0.5) * spacing + 0.5)
                gap = log_power[below, lane] + log_power[min(above, len(log_power) - 1), lane]
                height = log_power[int(k * spacing + 0.5), lane] - gap / 2
                if k % multiple:
                    others += height / (multiple - 1)
                else:
                    real += height
            if others < real / 4:
                return float(np.log2(multiple))
    return 0.0
