"""The speech detector's inputs, and its layers."""

import numpy as np

from fastfa_kernels.blas import gemm
from fastfa_kernels.features import maximum
from fastfa_kernels.jit import Flags, Floats, Ints, helper, kernel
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


@kernel
def speech_odds(
    rows: Floats, bands: int, weights: tuple[Floats, ...], biases: tuple[Floats, ...], layers: Ints
) -> Floats:
    """Run the network on the rows of ``voicing``. ``layers`` has their taps, spacing and stride."""
    values = detector_inputs(rows, bands)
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


@kernel
def take_blocks(values: Floats, size: float, chosen: Ints) -> Floats:
    """Join some blocks of ``size`` values each, with their edges rounded to whole values."""
    out, count = np.empty(len(chosen) * (int(size) + 1), np.float32), 0
    for k in chosen:
        source, target = values[round(k * size) : round((k + 1) * size)], out[count:]
        for i in range(len(source)):
            target[i] = source[i]
        count += len(source)
    return out[:count]
