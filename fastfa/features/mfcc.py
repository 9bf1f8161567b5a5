"""Mel-frequency cepstral coefficients, with Kaldi's conventions."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa.io.samples import check_rate
from fastfa_kernels import mfcc as kernels

FRAME_SECONDS, HOP_SECONDS = 0.025, 0.01
_EMPHASIS, _LIFTER = 0.97, 22


def mfcc(
    samples: ArrayLike,
    rate: int,
    *,
    cepstra: int = 19,
    filters: int = 30,
    low: float = 20.0,
    high: float | None = None,
    floor: float = 1e-10,
) -> Array:
    """Cepstra (T, cepstra) of 25 ms frames, 10 ms apart. Column 0 is the frame's log energy.

    The mel filters span ``low`` to ``high`` Hz, by default to 95 % of half the rate. ``floor``
    is added to every energy before its logarithm.
    """
    x = as_array(samples, "samples", "N", dtype=np.float32)
    return analyser(rate, cepstra, filters, low, high).cepstra(x, 1.0, floor)


class Analyser:
    """The tables for one sample rate and one set of options."""

    def __init__(
        self, rate: int, cepstra: int, filters: int, low: float, high: float | None
    ) -> None:
        check_rate(rate, "the audio")
        high = high or 0.475 * rate
        if not 1 <= cepstra <= filters:
            raise FastfaError(f"cepstra must be from 1 to the {filters} filters, not {cepstra}")
        if not 0 <= low < high <= rate / 2:
            raise FastfaError(f"the band {low} to {high} Hz must lie within 0 to {rate / 2} Hz")
        length, self._hop = round(FRAME_SECONDS * rate), round(HOP_SECONDS * rate)
        self._window = (np.hanning(length) ** 0.85).astype(np.float32)

        bits = (length - 1).bit_length() - 1
        bins = np.arange(1 << bits)
        angles = np.pi * bins / len(bins)
        reversal = sum(((bins >> bit) & 1) << (bits - 1 - bit) for bit in range(bits))
        mels = np.log1p(np.append([low, high], bins * rate / 2 / len(bins)) / 700)
        places = ((mels[2:] - mels[0]) / (mels[1] - mels[0])).clip(0, 1) * (filters + 1)
        upper = np.ceil(places).clip(min=1).astype(np.intp)
        exact = np.cos(angles), np.sin(angles), places - upper + 1
        cosines, sines, weights = (x.astype(np.float32) for x in exact)
        self._tables = cosines, sines, reversal, upper, weights

        # The liftered DCT of the mel energies, but for c0, which takes the frame's own energy.
        orders = np.arange(1, cepstra)
        cosine = np.cos(np.pi * np.outer(np.arange(filters) + 0.5, orders) / filters)
        lifter = 1 + _LIFTER / 2 * np.sin(np.pi * orders / _LIFTER)
        self._transform = np.zeros((filters + 1, cepstra), np.float32)
        self._transform[1:, 1:], self._transform[0, 0] = np.sqrt(2 / filters) * cosine * lifter, 1

    def cepstra(self, x: Array, gain: float, floor: float) -> Array:
        """Those of finite, contiguous float32 samples times a gain."""
        tables = *self._tables, self._transform
        return kernels.cepstra(x, gain, floor, self._window, self._hop, _EMPHASIS, *tables)


analyser = lru_cache(maxsize=16)(Analyser)
