"""Mel-frequency cepstral coefficients, with Kaldi's conventions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_count
from fastfa.errors import FastfaError
from fastfa.io.audio.samples import check_rate
from fastfa_kernels import mfcc as kernels
from fastfa_kernels.spectra import LANES

_USUAL_BAND = 0.95  # of half the sample rate
_TINY = float(np.finfo(np.float32).tiny)
_MOST_FILTERS = 1024
_MEL_CORNER = 700  # Hz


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
    """Compute the cepstra of 25 ms frames, 10 ms apart.

    Parameters
    ----------
    samples : (N,)
        Mono audio.
    rate
        Its sample rate, in Hz.
    cepstra, filters
        How many coefficients to keep, and of how many mel filters.
    low, high
        The band that the filters span, in Hz. By default it ends at 95 % of half the rate.
    floor
        Added to every energy before its logarithm.

    Returns
    -------
    array (T, cepstra)
        Column 0 is the frame's log energy.
    """
    x = as_array(samples, "samples", "N", dtype=np.float32)
    tables, floor = mel_tables(Analysis(rate, cepstra, filters, low, high)), max(floor, _TINY)
    return tables.cepstra(tables.energies(x, 1.0), floor, floor)


class Energies(NamedTuple):
    """The energy and the mel energies of ``frames`` frames, in the kernels' layout."""

    blocks: Array
    frames: int


@dataclass(frozen=True)
class Analysis:
    """Everything that decides the cepstra of some samples. ``FrontEnd`` describes the fields."""

    sample_rate: int
    cepstra: int
    filters: int
    low: float
    high: float | None
    frame_seconds: float = 0.025
    hop_seconds: float = 0.01
    window_power: float = 0.85
    preemphasis: float = 0.97
    lifter: float = 22


class MelTables:
    """Computes cepstra, with tables that are made once. ``taper`` makes the window of a length."""

    def __init__(self, options: Analysis, taper: Callable[[int], Array] = np.hanning) -> None:
        rate = options.sample_rate
        check_rate(rate, "the audio")
        low, high = options.low, options.high or _USUAL_BAND * rate / 2
        check_count("filters", options.filters, most=_MOST_FILTERS)
        if not 1 <= options.cepstra <= options.filters:
            raise FastfaError(
                f"`cepstra` must be from 1 to the {options.filters} filters, not {options.cepstra}"
            )
        if not 0 <= low < high <= rate / 2:
            raise FastfaError(f"the band {low} to {high} Hz must lie within 0 to {rate / 2} Hz")
        length, hop = round(options.frame_seconds * rate), round(options.hop_seconds * rate)
        if not (1 <= hop <= rate and 4 <= length <= rate):
            raise FastfaError("`frame_seconds` and `hop_seconds` must lie between 0.004 and 1")
        if options.window_power < 0:
            raise FastfaError(f"`window_power` must be at least 0, not {options.window_power}")
        window = (taper(length) ** options.window_power).astype(np.float32)
        bins = max(8, 2 ** ((length - 1).bit_length() - 1))  # half the FFT's size
        self._length, self._hop, self._filters = length, hop, options.filters
        self.transform = _cepstral_transform(options)
        self.tables = (
            *(window, hop, float(options.preemphasis)),
            *fft_tables(bins),
            *_mel_filters(np.arange(bins) * rate / 2 / bins, low, high, options.filters),
        )

    def energies(self, samples: Array, gain: float) -> Energies:
        """Compute the energies of finite float32 samples, scaled by ``gain``."""
        frames = max(0, 1 + (len(samples) - self._length) // self._hop)
        blocks = np.empty((math.ceil(frames / LANES), 1 + self._filters, LANES), np.float32)
        kernels.mel_energies(samples, gain, *self.tables, blocks)
        return Energies(blocks, frames)

    def log_mel(self, samples: Array, gain: float, floor: float) -> Array:
        """Compute the logarithms (T, filters) of the mel energies, which stay above a floor."""
        blocks, frames = self.energies(samples, gain)
        bands = blocks[:, 1:].transpose(0, 2, 1).reshape(-1, self._filters)[:frames]
        return np.log(bands.clip(min=np.float32(floor)))

    def cepstra(self, energies: Energies, floor: float, mel_floor: float) -> Array:
        """Compute the cepstra (T, cepstra), with a floor added to each kind of energy."""
        return kernels.cepstra(*energies, floor, mel_floor, self.transform)


def fft_tables(size: int) -> tuple[Array, Array, Array]:
    """The cosines and sines of half a turn in ``size`` steps, and each index's bits reversed."""
    indices, bits = np.arange(size), size.bit_length() - 1
    reversal = np.zeros(size, np.int64)
    for bit in range(bits):
        reversal |= ((indices >> bit) & 1) << (bits - 1 - bit)
    angles = np.pi * indices / size
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32), reversal


def _mel_filters(hertz: Array, low: float, high: float, count: int) -> tuple[Array, Array]:
    """For each frequency, the filter whose rising slope has it, from 1, and its weight there."""
    mels = np.log1p(hertz / _MEL_CORNER)
    lowest, highest = np.log1p(np.array([low, high]) / _MEL_CORNER)
    places = ((mels - lowest) / (highest - lowest)).clip(0, 1) * (count + 1)
    filters = np.ceil(places).clip(min=1).astype(np.intp)
    return filters, (places - filters + 1).astype(np.float32)


def _cepstral_transform(options: Analysis) -> Array:
    """The liftered DCT of the log mel energies, but for c0, which takes the frame's own energy."""
    filters, orders = options.filters, np.arange(1, options.cepstra)
    cosines = np.cos(np.pi * np.outer(np.arange(filters) + 0.5, orders) / filters)
    transform = np.zeros((filters + 1, options.cepstra), np.float32)
    transform[0, 0] = 1
    lifter = 1 + options.lifter / 2 * np.sin(np.pi * orders / (options.lifter or 1))
    transform[1:, 1:] = np.sqrt(2 / filters) * cosines * lifter
    return np.ascontiguousarray(transform.T)


mel_tables = lru_cache(maxsize=16)(MelTables)
