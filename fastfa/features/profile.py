"""A recording's profile: what mean normalisation throws away, and what shows its condition.

Its columns are the long-term spectrum and pitch, whose number depends on the front end, and then
``CHANNEL_MEASURES`` that depend mostly on the room, the noise and the line.
"""

import numpy as np

from fastfa.base import Array
from fastfa.features.voicing import BANDS
from fastfa_kernels import profile as kernels
from fastfa_kernels.voicing import LAGS

_CONTOUR, _VOICE = 5, 2 + len(LAGS)
_QUIET = _STEPS = 6
_EDGE_BANDS = np.array([0, 0.03, 0.07, 0.79, 0.86, 0.93, 1])  # as shares of the filter bank
_DEPTH = 8  # nepers below the speech band, under which a band's level says nothing
MISFITS = 2  # the last measures, which the extractor fills in from the UBM
CHANNEL_MEASURES = _CONTOUR + _VOICE + _QUIET + _STEPS + len(_EDGE_BANDS) + MISFITS


def profile_size(cepstra: int) -> int:
    """The number of columns."""
    return 2 * cepstra + 1 + CHANNEL_MEASURES


def profile_of(static: Array, voiced: Array, band_levels: Array, voicing: Array) -> Array:
    """Measure a recording.

    Parameters
    ----------
    static : (T, Q)
        Its cepstra, of which the ``voiced`` (T,) hold speech.
    band_levels : (M,)
        Each mel band's mean energy, relative to that of the speech band.
    voicing
        Its rows from ``analyse_voicing``.
    """
    moments = np.empty((4, static.shape[1]), np.float32)
    contour, voice = np.empty(_CONTOUR, np.float32), np.empty(2 + _VOICE, np.float32)
    kernels.cepstral_moments(static, voiced, moments)
    kernels.energy_contour(static[:, 0].copy(), contour)
    kernels.voice_measures(voicing, BANDS, voice)
    mean, deviation, steps, quiet = moments
    edges = band_levels[np.rint(_EDGE_BANDS * (len(band_levels) - 1)).astype(np.intp)]
    spectrum = mean[1:], np.log(deviation), voice[:2]
    background = np.resize(quiet - mean, 1 + _QUIET)[1:]
    restlessness = np.resize(np.log(steps / deviation), (_STEPS, 3)).mean(axis=1)
    channel = contour, voice[2:], background, restlessness, np.log(edges + np.exp(-_DEPTH))
    return np.concatenate([*spectrum, *channel, np.zeros(MISFITS)], dtype=np.float32)
