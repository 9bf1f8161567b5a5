"""Decode audio to mono samples, and change their rate."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike, open_binary

Channel = int | Literal["mix"] | None

MAX_HOURS = 12
MIN_RATE, MAX_RATE = 1000, 768_000
_BLOCK = 2**22  # samples decoded at a time, so that a lying header cannot claim memory
_UNKNOWN_LENGTH = 0x7F000000  # programs that write to a pipe declare about 2 or 4 GB


@dataclass(frozen=True, slots=True)
class Audio:
    """A stretch of one audio file. Times are in seconds, and channels count from 1."""

    path: str
    channel: int | None = None
    start: float = 0.0
    end: float | None = None


def is_shorten(path: PathLike) -> bool:
    """Whether a file is Shorten-compressed SPHERE, which libsndfile cannot decode."""
    with open_binary(path) as file:
        head = file.read(1024)
    return head.startswith(b"NIST") and b"shorten" in head


@contextmanager
def _open(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError) as error:
        with open_binary(path) as raw:
            empty = not raw.read(1)
        if empty:
            raise FastfaError(f"{path} is empty") from None
        if is_shorten(path):
            raise FastfaError(
                f"{path} is Shorten-compressed SPHERE: convert it with "
                "'sph2pipe -f wav -p IN.sph OUT.wav' or 'ffmpeg -i IN.sph OUT.wav'"
            ) from None
        reason = getattr(error, "error_string", "it has no header").rstrip(".")
        raise FastfaError(
            f"{path} is unreadable ({reason}): replace it, or convert it to WAV or FLAC"
        ) from None


def _extent(file: soundfile.SoundFile, audio: Audio) -> tuple[int, int]:
    """The first sample to read, and how many."""
    rate, total = file.samplerate, file.frames
    check_rate(rate, audio.path)
    if file.format.startswith("WAV"):
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and 1.01 * int(sizes[2]) < int(sizes[1]) < _UNKNOWN_LENGTH:
            raise FastfaError(
                f"{audio.path} is truncated, with {sizes[2]} of {sizes[1]} bytes of audio: "
                "copy it again"
            )
    start = round(audio.start * rate)
    end = total if audio.end is None else round(audio.end * rate)
    if start > total or end > total + rate // 2:  # Kaldi allows half a second of overshoot
        raise FastfaError(
            f"the segment {audio.start} to {audio.end} s lies outside {audio.path}, which lasts "
            f"{total / rate:.2f} s: correct its times"
        )
    count = min(end, total) - start
    if count > MAX_HOURS * 3600 * rate:
        raise FastfaError(
            f"{audio.path} claims over {MAX_HOURS} hours, the limit: it is damaged, or needs "
            "cutting with a segments file"
        )
    return start, count


def probe_audio(audio: Audio) -> tuple[int, float]:
    """The sample rate and the duration in seconds, from the header alone."""
    with _open(audio.path) as file:
        return file.samplerate, _extent(file, audio)[1] / file.samplerate


def read_audio(source: PathLike | Audio, channel: Channel = None) -> tuple[Array, int]:
    """Decode WAV, FLAC, Ogg, MP3 or SPHERE to mono float32 samples, and give their rate.

    Identical channels count as mono. For channels that differ, ``channel`` is the number of
    one, from 1, or "mix".
    """
    audio = source if isinstance(source, Audio) else Audio(os.fspath(source))
    with _open(audio.path) as file:
        start, count = _extent(file, audio)
        if audio.channel and audio.channel > file.channels:
            raise FastfaError(f"{audio.path} has no channel {audio.channel}")
        if start:
            file.seek(start)
        blocks, left = [np.empty(0, np.float32)], count
        dtype = "int16" if file.subtype == "PCM_16" else "float32"  # NumPy converts it faster
        while left > 0:
            block = np.empty((min(left, _BLOCK // file.channels), file.channels), dtype)
            block = block[: file.buffer_read_into(block, dtype)]
            if not len(block):
                break
            blocks.append(to_mono(block, audio.channel or channel, audio.path))
            left -= len(block)
        if left > 0.01 * count and file.format != "MP3":  # an MP3's length is an estimate
            raise FastfaError(f"{audio.path} is truncated or damaged: copy it again")
        return blocks[1] if len(blocks) == 2 else np.concatenate(blocks), file.samplerate


def check_channel(channel: object) -> None:
    """Refuse anything but None, "mix" or a number from 1."""
    if channel not in (None, "mix") and not (isinstance(channel, int) and channel > 0):
        raise FastfaError(f"the channel must be a number from 1, or mix, not {channel!r}")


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
            f"{name} has {x.shape[1]} channels that differ: choose one with --channel 1 "
            "(channel=1 in Python), or average them with --channel mix"
        )
    return mix


@cache
def _low_pass(factor: int) -> Array:
    """Flat to 95 % of the lower Nyquist rate, where the filter bank ends, and 80 dB down at 105."""
    from scipy.signal import firwin

    return firwin(104 * factor + 1, 1 / factor, window=("kaiser", 8.0)).astype(np.float32)


def resample(samples: Array, rate: int, new_rate: int) -> Array:
    """Change the sample rate with a polyphase anti-aliasing filter."""
    if rate == new_rate or not len(samples):
        return samples
    from scipy.signal import resample_poly  # slow to import, and seldom needed

    common = math.gcd(rate, new_rate)
    up, down = new_rate // common, rate // common
    return resample_poly(samples, up, down, window=_low_pass(max(up, down))).astype(np.float32)
