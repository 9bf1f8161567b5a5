"""A stretch of a file that one decoder can read."""

import io
import mmap
from dataclasses import dataclass, field
from typing import Any

from fastfa.errors import FastfaError

Bytes = bytes | mmap.mmap
BLOCK = 2**22  # samples decoded at a time, so that a lying header cannot claim memory
SLACK_SECONDS = 0.25  # by which a declared length may exceed the audio, for a codec's padding


@dataclass(frozen=True)
class Part:
    """The bytes from ``start`` to ``stop``, which make a whole audio file of their own.

    Attributes
    ----------
    demuxer
        FFmpeg's name for the container, if libsndfile may be unable to read it.
    samples
        The length in samples, where it was counted because no header gives it.
    patch
        A place in the file and the bytes to read there instead, to correct a header.
    notes
        What a decoder has learned about seeking in it, for the next segment of the same file.
    """

    start: int
    stop: int
    demuxer: str | None = None
    samples: int | None = None
    patch: tuple[int, bytes] = (0, b"")
    notes: dict[str, Any] = field(default_factory=dict, compare=False, init=False)


class PartReader(io.RawIOBase):
    """A part of a file's bytes, as a file."""

    def __init__(self, data: Bytes, part: Part) -> None:
        self._data, self._part, self._position = data, part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = 0, self._position, self._part.stop - self._part.start
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._part.start + self._position
        found = bytearray(self._data[start : min(start + len(buffer), self._part.stop)])
        place, patch = self._part.patch
        for index, byte in enumerate(patch, place - start):
            if 0 <= index < len(found):
                found[index] = byte
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)


def truncated(path: str, evidence: str) -> FastfaError:
    """The error for a file that holds less audio than it declares."""
    return FastfaError(f"{path} is truncated or damaged ({evidence}): copy it again")


def unreadable(path: str, reason: str) -> FastfaError:
    """The error for a file that no decoder can read."""
    return FastfaError(
        f"{path} is unreadable ({reason.rstrip('.')}): replace it, or convert it to WAV or FLAC"
    )
