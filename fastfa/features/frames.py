"""Steps that turn cepstra into features: deltas, voice activity and normalisation."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fastfa.base import Array, as_array, check_count
from fastfa_kernels import features as kernels

VAD_TAILS = (20, 50)  # one frame in this many is quieter than "quiet", and louder than "loud"
VAD_DECIBELS = (10.0, 45.0)  # the least and the most that the threshold lies below "loud"


def _frames(frames: ArrayLike, window: int) -> Array:
    check_count("window", window)
    return as_array(frames, "frames", "T", "F", dtype=np.float32)


def add_deltas(frames: ArrayLike, order: int = 2, window: int = 2) -> Array:
    """Append ``order`` time derivatives to frames (T, F), fitted to ``window`` frames each side."""
    check_count("order", order, least=0)
    x = _frames(frames, window)
    if not len(x):
        return np.tile(x, order + 1)
    return kernels.filter_frames(x, delta_taps(order, window), np.arange(len(x)))


@lru_cache(maxsize=16)
def delta_taps(order: int, window: int) -> Array:
    """The filter along time for the features, and for each of their derivatives."""
    slope = np.arange(-window, window + 1.0)
    taps = np.zeros((order + 1, 2 * order * window + 1))
    taps[0, order * window] = 1
    for k in range(order):
        taps[k + 1] = np.convolve(taps[k], slope / (slope @ slope), "same")
    return taps.astype(np.float32)


def energy_vad(log_energy: ArrayLike, level: float = 0.25) -> Array:
    """Mark the frames that are loud enough for speech, by their natural-log energies (T,).

    The threshold lies the share ``level`` of the way from the quiet frames to the loud ones, and
    between 10 and 45 dB below the loud ones. So gain changes nothing.
    """
    energy = as_array(log_energy, "log_energy", "T", dtype=np.float32)
    return kernels.loud_frames(energy, level, -np.inf, *VAD_TAILS, *VAD_DECIBELS)


def sliding_mean_normalise(frames: ArrayLike, window: int = 300) -> Array:
    """Subtract from each frame (T, F) the mean of the ``window`` frames around it."""
    return kernels.subtract_sliding_mean(_frames(frames, window), window)


def warp_features(frames: ArrayLike, window: int = 300) -> Array:
    """Gaussianise frames (T, F): map each value's rank in its ``window`` to a normal quantile."""
    x = _frames(frames, window)
    count = max(1, min(window, len(x)))
    quantiles = ndtri(np.arange(1, 2 * count) / (2 * count))
    return kernels.warp_by_rank(x, quantiles.astype(np.float32))
