"""Samples to mel energies, and those to cepstra."""

import numpy as np

from fastfa_kernels.jit import Flags, Floats, Ints, helper, kernel
from fastfa_kernels.packs import WIDTH, aligned, load, spread, store
from fastfa_kernels.spectra import LANES, log32, mix_rows, power_spectra


@helper
def _window(x: Floats, gain: float, window: Floats, emphasis: float, out: Floats) -> float:
    """Remove a frame's mean, then pre-emphasise and window it. Returns its energy before that."""
    k, g, total, energy = np.float32(emphasis), np.float32(gain), np.float32(0), np.float32(0)
    for i in range(len(window)):
        total += x[i]
    mean = np.float32(np.float64(total) / len(window))
    for i in range(len(window)):
        out[i] = (x[i] - mean) * g
    for i in range(len(window)):
        energy += out[i] * out[i]
    out[0] *= (1 - k) * window[0]
    target, weights = out[1:], window[1:]
    for i in range(len(target)):
        target[i] = (target[i] - k * g * (x[i] - mean)) * weights[i]
    return float(energy)


@kernel
def mel_energies(
    samples: Floats,
    gain: float,
    window: Floats,
    hop: int,
    emphasis: float,
    cosines: Floats,
    sines: Floats,
    reversal: Ints,
    filters: Ints,
    weights: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` (blocks, M + 2, LANES) with each frame's energy and its M mel energies.

    Bin k adds ``weights[k]`` of its power to filter ``filters[k]``, and the rest to the one before.
    Those count from 1; filters 0 and M + 1 lie outside the band. Row 0 then takes the energy.
    """
    size, count = len(reversal), 1 + (len(samples) - len(window)) // hop
    frames = aligned(LANES, 2 * size + WIDTH)  # padded against cache conflicts
    parts, power = aligned(2 * size, WIDTH), aligned(size, LANES)
    energies = np.empty(LANES, np.float32)
    frames[:], energies[:] = 0, 0
    for block in range(len(out)):
        first, bands = block * LANES, out[block]
        for t in range(min(LANES, count - first)):
            x = samples[(first + t) * hop :]
            energies[t] = _window(x, gain, window, emphasis, frames[t, : len(window)])
        power_spectra(frames, cosines, sines, reversal, parts, power)
        bands[:] = 0
        for k in range(1, size):
            upper, rising, falling = filters[k], spread(weights[k]), spread(1 - weights[k])
            for t in range(0, LANES, WIDTH):
                values = load(power, k, t)
                store(bands, upper - 1, t, load(bands, upper - 1, t) + falling * values)
                store(bands, upper, t, load(bands, upper, t) + rising * values)
        for t in range(LANES):
            bands[0, t] = energies[t]


@helper
def log_energies(energies: Floats, count: int, floor: float) -> Floats:
    """The logarithm of each frame's own energy plus a floor."""
    out = np.empty(count, np.float32)
    for block in range(len(energies)):
        source, target = energies[block, 0], out[block * LANES : (block + 1) * LANES]
        for t in range(len(target)):
            target[t] = log32(source[t] + np.float32(floor))
    return out


@helper
def band_levels(
    energies: Floats, chosen: Flags, floor: float, first: int, stop: int
) -> tuple[Floats, float, int]:
    """Each mel band's mean over some frames, plus a floor, relative to the usual level.

    That is the geometric mean of the bands from ``first`` to ``stop``. It is returned too, with the
    number of those frames.
    """
    levels, shares, frames = np.empty(energies.shape[1] - 2), np.empty(LANES, np.float32), 0
    levels[:] = 0
    for block in range(len(energies)):
        marks = chosen[block * LANES : (block + 1) * LANES]
        for t in range(LANES):
            shares[t] = t < len(marks) and marks[t]
            frames += shares[t] > 0
        for m in range(len(levels)):
            band, total = energies[block, m + 1], np.float32(0)
            for t in range(len(band)):
                total += shares[t] * band[t]
            levels[m] += total
    logs = 0.0
    for m in range(len(levels)):
        levels[m] = levels[m] / max(frames, 1) + floor
        logs += np.log(levels[m]) if first <= m < stop else 0.0
    usual = np.exp(logs / (stop - first))
    for m in range(len(levels)):
        levels[m] /= usual
    return levels, usual, frames


@kernel
def cepstra(
    energies: Floats, count: int, floor: float, mel_floor: float, transform: Floats
) -> Floats:
    """For ``count`` frames, ``transform`` times the logarithms of their energies plus floors."""
    out = np.empty((count, len(transform)), np.float32)
    logs = np.empty(energies.shape[1:], np.float32)
    mixed = np.empty((len(transform), LANES), np.float32)
    for block in range(len(energies)):
        for m in range(transform.shape[1]):
            source, target = energies[block, m], logs[m]
            least = np.float32(mel_floor if m else floor)
            for t in range(len(target)):
                target[t] = log32(source[t] + least)
        mix_rows(transform, logs, mixed)
        rows = out[block * LANES : (block + 1) * LANES]
        for t in range(len(rows)):
            for q in range(len(mixed)):
                rows[t, q] = mixed[q, t]
    return out
