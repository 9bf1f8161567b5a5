"""Change a sample rate, with a polyphase anti-aliasing filter."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastfa.base import Array

# The filter grows with the terms of the rates' ratio. This many keep every standard pair of rates
# exact, and change the speed of any other by under 0.03 %.
_MAX_PHASES = 2000
_ZERO_CROSSINGS = 52  # of the filter, on each side


class _Filter(NamedTuple):
    """Gives ``period`` outputs for every ``stride`` samples, after ``lead`` zeros."""

    period: int
    lead: int
    stride: int
    starts: Array
    taps: Array


def sharp(factor: int) -> Array:
    """The usual impulse response, with ``factor`` taps for each sample at the lower rate.

    It is flat to 95 % of the lower Nyquist rate, where the filter bank ends, and 80 dB down at 105.
    """
    delay = _ZERO_CROSSINGS * factor
    taps = np.sinc(np.arange(-delay, delay + 1) / factor) * np.kaiser(2 * delay + 1, 8.0)
    return taps / taps.sum()


@lru_cache(maxsize=16)
def _filter(up: int, down: int, design: Callable[[int], Array], width: int) -> _Filter:
    """The filter as the kernel ``polyphase`` takes it, for packs of ``width`` outputs."""
    response = design(max(up, down))
    delay = len(response) // 2
    response = np.pad(up * response, 1)  # what lies beyond it is clipped to a zero
    period = math.lcm(up, width) if up < 4 * width else up
    outputs = np.arange(math.ceil(period / width) * width).reshape(-1, 1, width)
    starts = (outputs[:, 0, 0] * down - delay) // up
    inputs = starts[:, None, None] + np.arange(((width - 1) * down + 2 * delay) // up + 2)[:, None]
    taps = response.take(outputs * down - inputs * up + delay + 1, mode="clip").reshape(-1, width)
    lead = int(-starts[0])
    return _Filter(period, lead, period * down // up, starts + lead, taps.astype(np.float32))


def resample(
    samples: Array,
    rate: int,
    new_rate: int,
    design: Callable[[int], Array] = sharp,
    offset: float = 0,
) -> Array:
    """Resample float32 samples, less an ``offset``, with zeros beyond both ends."""
    if rate == new_rate or not len(samples):
        return samples - offset if offset else samples
    # Reading lists and vectors needs no Numba.
    from fastfa_kernels.filters import ROWS_AT_A_TIME, polyphase
    from fastfa_kernels.packs import WIDTH

    ratio = Fraction(min(rate, new_rate), max(rate, new_rate)).limit_denominator(_MAX_PHASES)
    up, down = (ratio if new_rate < rate else 1 / ratio).as_integer_ratio()
    period, lead, stride, starts, taps = _filter(up, down, design, WIDTH)
    count = -(-len(samples) * up // down)
    rows = math.ceil(count / period / ROWS_AT_A_TIME) * ROWS_AT_A_TIME
    padded = np.zeros(rows * stride + starts[-1] + len(taps) // len(starts), np.float32)
    np.subtract(samples, offset, out=padded[lead : lead + len(samples)])
    out = np.empty((rows, WIDTH * len(starts)), np.float32)
    polyphase(padded, stride, starts, taps, out)
    return out[:, :period].ravel()[:count]
