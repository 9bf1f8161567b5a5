"""Bring samples to one form: a single channel of float32, at a given rate."""

from fractions import Fraction
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError

Channel = int | Literal["mix"] | None

MIN_RATE, TELEPHONE_RATE, MAX_RATE = 1000, 8000, 768_000
# The resampling filter grows with the terms of the rates' ratio. This many keep every standard
# pair of rates exact, and change the speed of any other by under 0.03 %.
_MAX_PHASES = 2000
_ZERO_CROSSINGS = 52  # of that filter, on each side


def check_channel(channel: object) -> None:
    """Refuse anything but None, "mix" or a number from 1."""
    if channel not in (None, "mix") and not (isinstance(channel, int) and channel > 0):
        raise FastfaError(f"`channel` must be a number from 1, or mix, not {channel!r}")


def check_rate(rate: float, name: str) -> None:
    """Refuse a sample rate that no speech has."""
    if not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
        raise FastfaError(
            f"{name} has a sample rate of {rate} Hz: it must be a whole number from {MIN_RATE} "
            f"to {MAX_RATE}"
        )


def to_mono(samples: ArrayLike, channel: Channel = None, name: str = "the audio") -> Array:
    """Turn integer or float samples, (N,) or (N, channels), into float32 (N,)."""
    check_channel(channel)
    x = np.asarray(samples)
    if x.dtype.kind not in "iuf" or x.ndim not in (1, 2) or (x.ndim == 2 and x.shape[1] > 64):
        raise FastfaError(
            f"{name} must be numbers of shape (samples,) or (samples, channels), "
            f"not {x.dtype} of shape {x.shape}"
        )
    kind = x.dtype.kind
    if kind != "f":
        x = np.multiply(x, 2.0 ** (1 - 8 * x.itemsize), dtype=np.float32)
    if kind == "u":
        x -= 1
    if x.ndim == 2:
        x = _one_channel(x, channel, name)
    if kind != "f":
        return np.ascontiguousarray(x)
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x, np.float32)
    if not np.isfinite(x).all():
        raise FastfaError(f"{name} holds NaN or infinite samples: decode it again")
    return x


def _one_channel(x: Array, channel: Channel, name: str) -> Array:
    if x.shape[1] == 1:
        return x[:, 0]
    if isinstance(channel, int):
        if channel > x.shape[1]:
            raise FastfaError(f"{name} has {x.shape[1]} channels, so no channel {channel}")
        return x[:, channel - 1]
    with np.errstate(over="ignore", invalid="ignore"):
        mix = x.mean(axis=1)
        # Lossy codecs leave identical channels a little apart.
        differ = channel is None and np.square(x - mix[:, None]).sum() > 1e-4 * np.square(x).sum()
    if differ:
        raise FastfaError(
            f"{name} has {x.shape[1]} channels that differ: choose one with `channel=1` or "
            "`channel=2`, or average them with `channel='mix'`"
        )
    return mix


@lru_cache(maxsize=16)
def _filter_phases(up: int, down: int, step: int) -> tuple[Array, int]:
    """The resampling filter as ``polyphase`` takes it, padded to ``step``, and its delay.

    It is flat to 95 % of the lower Nyquist rate, where the filter bank ends, and 80 dB down at 105.
    """
    factor = max(up, down)
    delay = _ZERO_CROSSINGS * factor
    taps = np.sinc(np.arange(-delay, delay + 1) / factor) * np.kaiser(2 * delay + 1, 8.0)
    padded = np.pad(up * taps / taps.sum(), (0, -len(taps) % (step * up)))
    return np.ascontiguousarray(padded.reshape(-1, up).T[:, ::-1], np.float32), delay


def resample(samples: Array, rate: int, new_rate: int) -> Array:
    """Change the rate of float32 samples, with a polyphase anti-aliasing filter."""
    if rate == new_rate or not len(samples):
        return samples
    from fastfa_kernels.filters import polyphase  # reading lists and vectors needs no Numba
    from fastfa_kernels.tiles import DOT_STEP

    ratio = Fraction(min(rate, new_rate), max(rate, new_rate)).limit_denominator(_MAX_PHASES)
    up, down = (ratio if new_rate < rate else 1 / ratio).as_integer_ratio()
    phases, delay = _filter_phases(up, down, DOT_STEP)
    count = -(-len(samples) * up // down)
    return polyphase(np.ascontiguousarray(samples, np.float32), phases, down, delay, count)
