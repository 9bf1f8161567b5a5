"""Filters on samples, at the same rate or to another."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastfa_kernels.batches import copy_stretch, copy_values
from fastfa_kernels.jit import Floats, Ints, kernel
from fastfa_kernels.packs import WIDTH, load, spread, store

_BLOCK = 2048  # samples, which stay in the first-level cache
_ROWS = 8  # as many as ``polyphase`` names


class Filter(NamedTuple):
    """A centred filter, laid out to give ``period`` outputs for every ``stride`` samples.

    Pack p of those outputs is the samples from ``starts[p] - lead``, times the p-th run of the
    rows of ``taps``.
    """

    period: int
    stride: int
    lead: int
    starts: Ints
    taps: Floats

    @classmethod
    def of(cls, response: Floats, up: int = 1, down: int = 1) -> Self:
        """Lay out an impulse response at ``up`` times the rate, to keep one output in ``down``."""
        delay = len(response) // 2
        padded = np.pad(response, 1).astype(np.float32)  # places beyond it are clipped to a zero
        period = math.lcm(up, WIDTH) if up < 4 * WIDTH else up
        outputs = np.arange(math.ceil(period / WIDTH) * WIDTH).reshape(-1, 1, WIDTH)
        starts = (outputs[:, 0, 0] * down - delay) // up
        length = ((WIDTH - 1) * down + 2 * delay) // up + 2
        inputs = starts[:, None, None] + np.arange(length)[:, None]
        taps = padded.take(outputs * down - inputs * up + delay + 1, mode="clip")
        lead = int(-starts[0])
        return cls(period, period * down // up, lead, starts + lead, taps.reshape(-1, WIDTH))

    def apply(self, samples: Floats, offset: float = 0) -> Floats:
        """Filter some samples, less an ``offset``, with zeros beyond both ends."""
        out = np.empty(-(-len(samples) * self.period // self.stride), np.float32)
        polyphase(np.ascontiguousarray(samples, np.float32), float(offset), self, out)
        return out


@kernel
def polyphase(samples: Floats, offset: float, layout: Filter, out: Floats) -> None:
    """Fill ``out`` by a filter, a row of ``period`` outputs at a time.

    Eight rows share each load of the taps.
    """
    period, stride, lead, starts, taps = layout
    length, rows = len(taps) // len(starts), _ROWS * (1 + _BLOCK // (_ROWS * stride))
    stretch = np.empty(rows * stride + starts[-1] + length, np.float32)
    block = np.empty((1, rows * period + WIDTH), np.float32)
    for first in range(0, len(out), rows * period):
        copy_stretch(samples, first // period * stride - lead, offset, stretch)
        for r in range(0, rows, _ROWS):
            for p in range(len(starts) - 1, -1, -1):  # the last pack may overrun its row
                x0 = stretch[r * stride + starts[p] :]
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
                    store(block, 0, (r + k) * period + p * WIDTH, total)
        copy_values(block[0, : min(rows * period, len(out) - first)], out[first:])
