"""Decode one part of a file: with libsndfile or, where that cannot, with FFmpeg."""

from collections.abc import Callable, Iterator
from typing import IO, Protocol

import numpy as np
import soundfile

from fastfa.base import Array
from fastfa.io.audio.ffmpeg import Ffmpeg
from fastfa.io.audio.part import BLOCK, SLACK_SECONDS, Part, truncated, unreadable

_UNKNOWN_LENGTH = 2**62  # libsndfile gives more than this
_MP3_FRAME = 1152  # samples
_TEST_SECONDS = 5  # where seeking in an Ogg file is tested: beyond its first page of audio
_TEST_SAMPLES = 1000
_SAME_SAMPLES = 0.02  # the most by which two decodings of those may differ, as a share


# Gives a part anew, from its start: as a descriptor for the decoder to close, a path, or a file.
Source = Callable[[], int | str | IO[bytes]]


class Decoder(Protocol):
    """An open part."""

    rate: int
    channels: int

    @property
    def length(self) -> int | None:
        """The samples, or None if only decoding can tell their number."""

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        """Blocks (samples, channels) from sample ``start``, until ``count`` or the end. Once."""

    def close(self) -> None:
        """Free the decoder."""


def open_decoder(source: Source, part: Part, path: str) -> Decoder:
    """The decoder for a part, which ``source`` holds."""
    if part.demuxer in (None, "mp3"):
        decoder = _Libsndfile(source, part, path)
        if part.samples is None:
            return decoder
        # libsndfile guesses this MP3's length from its first frame, and never reads further.
        if decoder.length is not None and decoder.length > part.samples - _MP3_FRAME:
            decoder.length = min(decoder.length, part.samples)
            return decoder
        decoder.close()
    file = source()
    assert not isinstance(file, int | str)
    return Ffmpeg(file, part, path)


class _SequentialFile(soundfile.SoundFile):
    """soundfile seeks after each read if it may, which fails at the end of a piped FLAC."""

    def seekable(self) -> bool:
        return False


class _Libsndfile:
    def __init__(self, source: Source, part: Part, path: str) -> None:
        self._source, self._part, self._path = source, part, path
        self._open()
        self.rate, self.channels = self._file.samplerate, self._file.channels
        self.length = self._file.frames if self._file.frames < _UNKNOWN_LENGTH else None

    def _open(self) -> None:
        try:
            self._file = _SequentialFile(self._source())
        except soundfile.LibsndfileError as error:
            raise unreadable(self._path, error.error_string) from None

    def close(self) -> None:
        self._file.close()

    def _skip(self, samples: int) -> None:
        if samples and soundfile.SoundFile.seekable(self._file):  # GSM and the like cannot seek
            if self._file.format != "OGG":
                self._file.seek(samples)
                return
            if samples > _TEST_SECONDS * self.rate + _TEST_SAMPLES:
                self._skip_in_ogg(samples)
                return
        self._read_past(samples)

    def _skip_in_ogg(self, samples: int) -> None:
        """Seek only if that agrees with reading: a cut file's positions may be shifted."""
        notes = self._part.notes
        if "seeks exactly" not in notes:
            self._read_past(_TEST_SECONDS * self.rate)
            read = self._read(_TEST_SAMPLES)
            self._file.seek(_TEST_SECONDS * self.rate)
            sought = self._read(_TEST_SAMPLES)
            notes["seeks exactly"] = sought.shape == read.shape and (
                np.linalg.norm(sought - read) < _SAME_SAMPLES * np.linalg.norm(read)
            )
            self.close()
            self._open()
        if notes["seeks exactly"]:
            self._file.seek(samples)
        else:
            self._read_past(samples)

    def _read(self, count: int) -> Array:
        return np.frombuffer(self._file.buffer_read(count, "float32"), np.float32)

    def _read_past(self, samples: int) -> None:
        for done in range(0, samples, BLOCK):
            self._file.buffer_read(min(BLOCK, samples - done), "int16")

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        dtype = "int16" if self._file.subtype == "PCM_16" else "float32"  # NumPy converts it faster
        left = count if self.length is None else min(count, self.length - start)
        try:
            self._skip(start)
            while left > 0:
                block = np.empty((min(left, BLOCK // self.channels), self.channels), dtype)
                block = block[: self._file.buffer_read_into(block, dtype)]
                if not len(block):
                    break
                left -= len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise truncated(self._path, error.error_string.rstrip(".")) from None
        if self.length is not None and left > SLACK_SECONDS * self.rate:
            raise truncated(self._path, f"{left / self.rate:.1f} s of its audio are missing")
