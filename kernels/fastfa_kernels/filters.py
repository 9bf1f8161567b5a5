"""Filters on samples."""

import numpy as np

from fastfa_kernels.jit import Floats, kernel
from fastfa_kernels.tiles import short_dot

_BLOCK = 1024  # samples, which stay in the first-level cache


@kernel
def polyphase(samples: Floats, phases: Floats, down: int, delay: int, count: int) -> Floats:
    """Resample by ``len(phases) / down``, with zeros beyond both ends.

    ``phases[p]`` has the taps p, p + len(phases), ... of a filter that delays by ``delay``, last
    tap first, padded as ``short_dot`` needs.
    """
    up, taps = phases.shape
    out = np.empty(count, np.float32)
    last, phase = divmod(delay, up)  # the last sample that the next output depends on
    step, remainder = divmod(down, up)
    for n in range(count):
        first = last + 1 - taps
        if first >= 0 and last < len(samples):
            out[n] = short_dot(phases, phase, samples, first)
        else:
            total = np.float32(0)  # in out[n], its rounding would depend on the arrays' addresses
            for i in range(max(first, 0), min(last + 1, len(samples))):
                total += phases[phase, i - first] * samples[i]
            out[n] = total
        last, phase = last + step, phase + remainder
        if phase >= up:
            last, phase = last + 1, phase - up
    return out


@kernel
def short_filter(samples: Floats, taps: Floats, stride: int) -> Floats:
    """Every ``stride``-th output of a centred filter, with zeros beyond both ends.

    Each tap is applied to a block of outputs at once, which beats a dot product for each output
    while the taps are few.
    """
    reach, count = len(taps) // 2, (len(samples) + stride - 1) // stride
    rounds = (len(taps) + 4 * stride - 1) // (4 * stride) * 4  # of taps in each phase
    weights = np.empty(rounds * stride, np.float32)
    for k in range(len(weights)):
        weights[k] = taps[len(taps) - 1 - k] if k < len(taps) else np.float32(0)
    out, row = np.empty(count, np.float32), np.empty(_BLOCK + rounds, np.float32)
    for first in range(0, count, _BLOCK):
        block = out[first : first + _BLOCK]
        block[:] = 0
        for phase in range(stride):
            origin = first * stride - reach + phase
            low = min(len(row), max(0, -(origin // stride)))
            high = max(low, min(len(row), (len(samples) - origin + stride - 1) // stride))
            source, target = samples[origin + low * stride :], row[low:high]
            row[:low], row[high:] = 0, 0
            for i in range(len(target)):
                target[i] = source[np.uint64(i * stride)]
            for k in range(0, rounds, 4):
                w = weights[k * stride + phase :: stride]
                w0, w1, w2, w3 = w[0], w[1], w[2], w[3]
                x0, x1, x2, x3 = row[k:], row[k + 1 :], row[k + 2 :], row[k + 3 :]
                for i in range(len(block)):
                    block[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]
    return out
