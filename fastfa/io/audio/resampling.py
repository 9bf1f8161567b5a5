"""Change a sample rate, with a polyphase anti-aliasing filter."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from fastfa.base import Array

if TYPE_CHECKING:
    from fastfa_kernels.filters import Filter

# The filter grows with the terms of the rates' ratio. This many keep every standard pair of rates
# exact, and change the speed of any other by under 0.03 %.
_MAX_PHASES = 2000
_ZERO_CROSSINGS = 52  # of the filter, on each side


def sharp(factor: int) -> Array:
    """The usual impulse response, with ``factor`` taps for each sample at the lower rate.

    It is flat to 95 % of the lower Nyquist rate, where the filter bank ends, and 80 dB down at 105.
    """
    delay = _ZERO_CROSSINGS * factor
    taps = np.sinc(np.arange(-delay, delay + 1) / factor) * np.kaiser(2 * delay + 1, 8.0)
    return taps / taps.sum()


@lru_cache(maxsize=16)
def _filter(rate: int, new_rate: int, design: Callable[[int], Array]) -> "Filter":
    from fastfa_kernels.filters import Filter  # reading lists and vectors needs no Numba

    ratio = Fraction(min(rate, new_rate), max(rate, new_rate)).limit_denominator(_MAX_PHASES)
    up, down = (ratio if new_rate < rate else 1 / ratio).as_integer_ratio()
    return Filter.of(up * design(max(up, down)), up, down)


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
    return _filter(rate, new_rate, design).apply(samples, offset)
