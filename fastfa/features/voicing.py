"""Band energies, harmonics and pitch, from the lowest 2 kHz, which every channel keeps.

The analysis has no options, as the speech detector's weights and stored models depend on it.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from fastfa.base import Array
from fastfa.features.mfcc import fft_tables
from fastfa.io.audio.resampling import resample
from fastfa_kernels import voicing
from fastfa_kernels.batches import table_of
from fastfa_kernels.filters import Filter
from fastfa_kernels.sounds import voicings

HOP_SECONDS = 0.025
BANDS = 11
PEAKINESS, HARMONICITY, PITCH, TRUE_PITCH = (
    BANDS + column
    for column in (voicing.PEAKINESS, voicing.HARMONICITY, voicing.PITCH, voicing.TRUE_PITCH)
)

_RATE, _BINS = 4000, 128  # a frame lasts 64 ms, which resolves the harmonics of a low voice
_HOP = round(HOP_SECONDS * _RATE)
_EDGES = np.array([4, 10, 16, 23, 31, 40, 50, 62, 75, 90, 105, 122])  # in bins
_LOWEST_PITCH, _COMBS_PER_OCTAVE, _COMBS = 62.0, 24, 68  # up to 430 Hz
_COMB_BAND = (50, 1300)  # Hz


def analyse_voicing(samples: Array, rate: int, gain: float) -> Array:
    """A row for each 25 ms of float32 samples, which ``gain`` scales to unit power.

    The columns are log energies up to ``BANDS``, then those of ``fastfa_kernels.voicing``. The
    pitches are in octaves above 62 Hz. From 260 Hz up, ``PITCH`` reads too low, and ``TRUE_PITCH``
    is right up to 600 Hz.
    """
    return voicings_of([samples], rate, [gain])[0]


def voicings_of(sounds: Sequence[Array], rate: int, gains: Sequence[float]) -> list[Array]:
    """``analyse_voicing`` for many sounds, in one call of a kernel."""
    if rate not in (8000, 16000):
        sounds, rate = [resample(samples, rate, 16000) for samples in sounds], 16000
    factor, columns = rate // _RATE, BANDS + voicing.COLUMNS
    out = [np.empty((math.ceil(len(x) / factor) // _HOP, columns), np.float32) for x in sounds]
    settings = np.array(gains, float), _low_pass(factor), _tables()
    voicings(table_of(sounds), *settings, table_of(out))
    return out


@cache
def _low_pass(factor: int) -> Filter:
    places = np.arange(-4 * factor + 1, 4 * factor)
    taps = np.sinc(0.9 * places / factor) * np.kaiser(len(places), 4)
    return Filter.of(taps / taps.sum(), down=factor)


@cache
def _tables() -> tuple[object, ...]:
    window = np.hanning(2 * _BINS + 2)[1:-1]
    window /= np.sqrt(_BINS * window @ window)
    pitches = _LOWEST_PITCH * 2 * _BINS / _RATE, float(_COMBS_PER_OCTAVE)
    return window.astype(np.float32), _HOP, *fft_tables(_BINS), _EDGES, _combs(), *pitches


def _combs() -> Array:
    """For each pitch, a cosine that peaks at its harmonics, and fades as they rise."""
    hertz = np.arange(_BINS) * _RATE / 2 / _BINS
    pitches = _LOWEST_PITCH * 2 ** (np.arange(_COMBS)[:, None] / _COMBS_PER_OCTAVE)
    low, high = _COMB_BAND
    fading = ((high - hertz) / high).clip(min=0) ** 0.5 * (hertz > np.maximum(low, pitches / 4))
    combs = np.cos(2 * np.pi * hertz / pitches) * fading
    return (combs / np.linalg.norm(combs, axis=1, keepdims=True)).astype(np.float32)
