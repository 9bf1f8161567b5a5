"""Samples to mel energies, and those to cepstra."""

from typing import Any

import numpy as np

from fastfa_kernels.batches import copy_stretch
from fastfa_kernels.jit import Flags, Floats, Ints, helper, kernel
from fastfa_kernels.packs import WIDTH, aligned, load, spread, store, transpose_block
from fastfa_kernels.spectra import LANES, log32, mix_rows, power_spectra


@helper
def _window(frames: Floats, gain: float, window: Floats, emphasis: float) -> Any:
    """Remove each column's mean, then pre-emphasise and window it, and zero what lies beyond.

    Returns the pack of their energies before the pre-emphasis. Each sum has two halves, which take
    turns so that no addition waits for the last.
    """
    half = other = spread(0)
    for i in range(len(window)):
        half, other = other, half + load(frames, i, 0)
    mean = (half + other) / spread(len(window))
    before = (load(frames, 0, 0) - mean) * spread(gain)
    half = other = spread(0)
    for i in range(len(window)):
        value = (load(frames, i, 0) - mean) * spread(gain)
        store(frames, i, 0, (value - spread(emphasis) * before) * spread(window[i]))
        half, other, before = other, half + value * value, value
    for i in range(len(window), len(frames)):
        store(frames, i, 0, spread(0))
    return half + other


@helper
def _apply_filters(power: Floats, filters: Ints, weights: Floats, bands: Floats, lane: int) -> None:
    """Sum the bins under each filter, into the columns from ``lane``. Row 0 is below the band."""
    k, rising = 1, spread(0)
    for m in range(len(bands)):
        total, rising = rising, spread(0)
        while k < len(power) and filters[k] == m + 1:
            total += spread(np.float32(1) - weights[k]) * load(power, k, 0)
            rising += spread(weights[k]) * load(power, k, 0)
            k += 1
        store(bands, m, lane, total)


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
    """Fill ``out`` (blocks, 1 + M, LANES) with each frame's energy and its M mel energies.

    Bin k adds ``weights[k]`` of its power to filter ``filters[k]``, and the rest to the one before.
    Those count from 1; filters 0 and M + 1 lie outside the band.
    """
    # Frame t starts at row t, and runs on into the next rows. The last one's final pack must fit.
    stretch = np.empty((WIDTH + (len(window) + WIDTH) // hop, hop), np.float32)
    frames, power = aligned(2 * len(reversal), WIDTH), aligned(len(reversal), WIDTH)
    for first in range(0, len(out) * LANES, WIDTH):
        bands, lane = out[first // LANES], first % LANES
        copy_stretch(samples, first * hop, 0.0, stretch.reshape(-1))
        for start in range(0, len(window), WIDTH):
            transpose_block(stretch, 0, start, frames, start, 0)
        energies = _window(frames, gain, window, emphasis)
        power_spectra(frames, cosines, sines, reversal, power, 0)
        _apply_filters(power, filters, weights, bands, lane)
        store(bands, 0, lane, energies)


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
    levels, shares, frames = np.empty(energies.shape[1] - 1), np.empty(LANES, np.float32), 0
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
