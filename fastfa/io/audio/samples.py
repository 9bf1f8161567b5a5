"""Bring samples to one form: a single channel of float32."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError

Channel = int | Literal["mix"] | None

MIN_RATE, TELEPHONE_RATE, MAX_RATE = 1000, 8000, 768_000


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
