"""The kinds of recording in a corpus. Each can be probed cheaply, and read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.audio import Audio, probe_audio, read_audio
from fastfa.io.audio.reading import audio_channels
from fastfa.io.audio.samples import Channel, check_rate, to_mono
from fastfa.io.kaldi.archives import ArchiveEntry

_FRAME_SECONDS = 0.01  # of stored features, for estimates


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Audio in memory: ``values`` (N,) or (N, channels), at ``rate`` Hz."""

    values: Array
    rate: int
    channel: Channel = None

    @classmethod
    def of(cls, values: ArrayLike, rate: float) -> "Samples":
        """Check a rate, and wrap samples."""
        check_rate(rate, "the audio")
        return cls(np.asarray(values), int(rate))

    def __repr__(self) -> str:
        return f"<Samples of shape {self.values.shape} at {self.rate} Hz>"


@dataclass(frozen=True, slots=True)
class StoredFeatures:
    """One recording's features in an archive, with its voice activity if that is given."""

    matrix: ArchiveEntry
    voiced: ArchiveEntry | None = None

    def read(self) -> tuple[Array, Array | None]:
        """The frames (T, F), and a mask (T,) of the voiced ones or None."""
        return self.matrix.read(), None if self.voiced is None else self.voiced.read() > 0


Recording = Audio | Samples | StoredFeatures


class Probe(NamedTuple):
    """The sample rate of audio, or the number of stored features, and the duration."""

    resolution: int
    seconds: float


def probe(recording: Recording) -> Probe:
    """Size up a recording. One that cannot be read gives zeros, and its error when it is read."""
    try:
        if isinstance(recording, Audio):
            return Probe(*probe_audio(recording))
        if isinstance(recording, Samples):
            return Probe(recording.rate, len(np.atleast_1d(recording.values)) / recording.rate)
        if len(shape := recording.matrix.shape()) == 2:
            return Probe(shape[1], shape[0] * _FRAME_SECONDS)
    except FastfaError:
        pass
    return Probe(0, 0.0)


def channel_count(recording: Audio | Samples) -> int:
    """The number of a recording's channels, or 0 if it cannot be read."""
    if isinstance(recording, Samples):
        return recording.values.shape[1] if recording.values.ndim == 2 else 1
    try:
        return audio_channels(recording)
    except FastfaError:
        return 0


def read_samples(recording: Audio | Samples, channel: Channel) -> tuple[Array, int]:
    """A recording's mono float32 samples, and their rate."""
    if isinstance(recording, Audio):
        return read_audio(recording, channel)
    return to_mono(recording.values, recording.channel or channel), recording.rate


def files_of(recording: Recording) -> list[str]:
    """The files that a recording is read from."""
    if isinstance(recording, StoredFeatures):
        return [entry.path for entry in (recording.matrix, recording.voiced) if entry is not None]
    return [recording.path] if isinstance(recording, Audio) else []
