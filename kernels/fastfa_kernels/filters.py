"""Filters on samples."""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, kernel
from fastfa_kernels.packs import WIDTH, load, spread, store

_BLOCK = 1024  # samples, which stay in the first-level cache
ROWS_AT_A_TIME = 8  # as many as ``polyphase`` names


@kernel
def polyphase(samples: Floats, stride: int, starts: Ints, taps: Floats, out: Floats) -> None:
    """Apply a filter whose pattern repeats every ``stride`` samples, once for each row of ``out``.

    Pack p of row r is the samples from ``r × stride + starts[p]``, times the p-th run of the rows
    of ``taps``. Eight rows share each load of those. The samples must reach as far as that needs.
    """
    length = len(taps) // len(starts)
    for r in range(0, len(out), ROWS_AT_A_TIME):
        for p in range(len(starts)):
            x0 = samples[r * stride + starts[p] :]
            x1, x2, x3, x4 = x0[stride:], x0[2 * stride :], x0[3 * stride :], x0[4 * stride :]
            x5, x6, x7 = x4[stride:], x4[2 * stride :], x4[3 * stride :]
            y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = spread(0)
            for k in range(length):
                tap = load(taps, p * length + k, 0)
                y0, y1 = y0 + tap * spread(x0[k]), y1 + tap * spread(x1[k])
                y2, y3 = y2 + tap * spread(x2[k]), y3 + tap * spread(x3[k])
                y4, y5 = y4 + tap * spread(x4[k]), y5 + tap * spread(x5[k])
                y6, y7 = y6 + tap * spread(x6[k]), y7 + tap * spread(x7[k])
            for k, total in enumerate((y0, y1, y2, y3, y4, y5, y6, y7)):
                store(out, r + k, p * WIDTH, total)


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
