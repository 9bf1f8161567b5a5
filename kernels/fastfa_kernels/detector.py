"""The speech detector's inputs, and its layers."""

from typing import Any

import numpy as np

from fastfa_kernels.blas import gemm
from fastfa_kernels.features import kth_smallest, maximum
from fastfa_kernels.jit import Flags, Floats, Ints, as_helper, helper, inlined, kernel
from fastfa_kernels.voicing import PITCH, TREBLE, TRUE_PITCH

_REACH = 20  # frames on either side, whose power is the level that energies are measured from
_DEPTH = 12  # nepers below that level, at which an energy is cut off


@kernel
def detector_inputs(rows: Floats, bands: int) -> Floats:
    """The rows of ``voicing`` as columns, with no trace of the level or of the voice's height."""
    count, size = len(rows), bands + TRUE_PITCH
    out, running = np.empty((size, count), np.float32), np.empty(count + 1)
    running[0] = 0
    for t in range(count):
        running[t + 1] = running[t] + np.exp(maximum(rows[t, :bands]))
    for t in range(count):
        start, stop = max(t - _REACH, 0), min(t + _REACH + 1, count)
        level = np.log(max(running[stop] - running[start], 1e-30) / (stop - start))
        for k in range(size):
            out[k, t] = rows[t, k]
        for k in range(bands + TREBLE + 1):
            out[k, t] = max(rows[t, k] - level, -_DEPTH) / 4 + 1
        step = abs(rows[t, bands + PITCH] - rows[max(t - 1, 0), bands + PITCH])  # in octaves
        out[bands + PITCH, t] = np.sqrt(min(step, 0.25) * 4)
    return out


_detector_inputs = as_helper(detector_inputs)


@kernel
def speech_odds(
    rows: Floats, bands: int, weights: tuple[Floats, ...], biases: tuple[Floats, ...], layers: Ints
) -> Floats:
    """Run the network on the rows of ``voicing``. ``layers`` has their taps, spacing and stride."""
    values = _detector_inputs(rows, bands)
    for k in range(len(weights)):
        values = _convolve(values, weights[k], biases[k], layers[k, 1], layers[k, 2])
    return values[0]  # type: ignore[no-any-return]


@helper
def _convolve(inputs: Floats, weights: Floats, biases: Floats, spacing: int, stride: int) -> Floats:
    """One layer, from (I, T) to (O, T / stride), with ``weights`` (K, I, O) and the ends repeated.

    It takes the positive part of its inputs' sum, unless it is the last, with one output.
    """
    taps, count = len(weights), inputs.shape[1]
    out = np.empty((len(biases), count // stride), np.float32)
    windows = np.empty((out.shape[1], taps * len(inputs)), np.float32)
    for t in range(len(windows)):
        for k in range(taps):
            place = t * stride + (stride - 1 + (2 * k + 1 - taps) * spacing) // 2
            place = min(max(place, 0), count - 1)
            for i in range(len(inputs)):
                windows[t, k * len(inputs) + i] = inputs[i, place]
    sums = np.empty((len(windows), len(biases)), np.float32)
    gemm(windows, False, weights.reshape(-1, len(biases)), False, 0.0, sums)
    for o in range(len(biases)):
        for t in range(len(sums)):
            total = sums[t, o] + biases[o]
            out[o, t] = total if len(biases) == 1 else max(total, 0)
    return out


@kernel
def stretches(odds: Floats, doubt: float, evidence: float, margin: int) -> Flags:
    """Mark each run above ``doubt`` whose excess adds up to ``evidence``, with margins."""
    kept, start, total = np.empty(len(odds), np.bool_), 0, 0.0
    kept[:] = False
    for t in range(len(odds) + 1):
        if t < len(odds) and odds[t] > doubt:
            total += odds[t] - doubt
        else:
            if total >= evidence:
                kept[max(start - margin, 0) : t + margin] = True
            start, total = t + 1, 0.0
    return kept


_speech_odds, _stretches = inlined(speech_odds), as_helper(stretches)


@kernel
def speech_blocks(rows: Floats, bands: int, network: Any, rules: Any) -> Flags:
    """Mark the blocks of speech. ``SpeechDetector`` describes the rules, in their order."""
    least_odds, evidence, margin, least_mean_odds, brief_blocks, word_blocks = rules
    odds = _speech_odds(rows, bands, network[0], network[1], network[2])
    kept = _stretches(odds, least_odds, evidence, margin)
    for is_kept in kept:
        if is_kept:
            return kept  # type: ignore[no-any-return]
    first, total = max(0, len(odds) - word_blocks) if len(odds) <= brief_blocks else 0, 0.0
    if first:
        kth_smallest(odds, first)  # which leaves the best ones last
    for value in odds[first:]:
        total += value
    kept[:] = total > least_mean_odds * (len(odds) - first)
    return kept  # type: ignore[no-any-return]
