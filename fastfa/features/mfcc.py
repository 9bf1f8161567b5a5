"""Mel-frequency cepstral coefficients, with Kaldi's conventions."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa_kernels import features as kernels

FRAME_SECONDS, HOP_SECONDS = 0.025, 0.01
_EMPHASIS, _LIFTER = 0.97, 22
_BLOCK = 256  # frames whose spectra fit in a core's cache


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
    window, bank, transform = _tables(rate, cepstra, filters, low, high or 0.475 * rate)
    hop, size = round(HOP_SECONDS * rate), 2 * (len(bank) - 1)
    count = max(0, 1 + (len(x) - len(window)) // hop)
    energy, bands = np.empty(count, np.float32), np.empty((count, filters), np.float32)
    buffer = np.zeros((min(count, _BLOCK), size), np.float32)
    for start in range(0, count, _BLOCK):
        part, frames = slice(start, start + _BLOCK), buffer[: count - start]
        kernels.window_frames(x[start * hop :], window, hop, _EMPHASIS, frames, energy[part])
        power = kernels.power_spectra(fft.rfft(frames).view(np.float32))
        np.matmul(power, bank, out=bands[part])
    bands += np.float32(floor)
    out = np.log(bands, out=bands) @ transform
    out[:, 0] = np.log(energy + np.float32(floor))
    return out


@lru_cache(maxsize=16)
def _tables(rate: int, cepstra: int, filters: int, low: float, high: float) -> tuple[Array, ...]:
    """The window, the filter bank (bins, filters) and the liftered DCT (filters, cepstra)."""
    if not 1 <= cepstra <= filters:
        raise FastfaError(f"cepstra must be from 1 to the {filters} filters, not {cepstra}")
    if not 0 <= low < high <= rate / 2:
        raise FastfaError(f"the band {low} to {high} Hz must lie within 0 to {rate / 2} Hz")
    length = round(FRAME_SECONDS * rate)
    size = 1 << (length - 1).bit_length()
    bins = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), filters + 2)
    bank = (1 - np.abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0])).clip(min=0)
    lifter = 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(cepstra) / _LIFTER)
    transform = fft.dct(np.eye(filters), norm="ortho")[:, :cepstra] * lifter
    return tuple(x.astype(np.float32) for x in (np.hanning(length) ** 0.85, bank, transform))
