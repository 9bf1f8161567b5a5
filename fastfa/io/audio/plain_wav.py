"""The commonest kind of file, a complete 16-bit WAV, whose samples need no decoder.

Reading them directly takes a third of the time, and most of that without Python's lock.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, Self

import numpy as np

from fastfa.base import Array
from fastfa.io.audio.part import BLOCK, truncated

_HEADER = re.compile(
    rb"RIFF....WAVEfmt \x10\0\0\0\x01\0([\x01\x02])\0(....)......\x10\0", re.DOTALL
)
_CHUNK = struct.Struct("<4sI")
_HEADER_BYTES = 256  # with room for the note that FFmpeg adds


class PlainWav:
    """A ``Decoder`` of ``length`` samples that start at the byte ``first``."""

    def __init__(self, file: BinaryIO, first: int, length: int, channels: int, rate: int) -> None:
        self._file, self._first = file, first
        self.length, self.channels, self.rate = length, channels, rate

    @classmethod
    def of(cls, file: BinaryIO, size: int) -> Self | None:
        """The decoder, if the file is such a WAV and its audio ends exactly where it does."""
        head = file.read(_HEADER_BYTES)
        if not (header := _HEADER.match(head)):
            return None
        channels, rate, place = ord(header[1]), int.from_bytes(header[2], "little"), header.end()
        while place + _CHUNK.size <= len(head):
            name, declared = _CHUNK.unpack_from(head, place)
            place += _CHUNK.size
            if name == b"data" and place + declared == size:
                return cls(file, place, declared // (2 * channels), channels, rate)
            if name != b"LIST":
                break
            place += declared + declared % 2
        return None

    def blocks(self, start: int, count: int) -> Iterator[Array]:
        """Blocks (samples, channels) from sample ``start``, until ``count`` or the end."""
        self._file.seek(self._first + 2 * self.channels * start)
        stop, step = min(start + count, self.length), BLOCK // self.channels
        for place in range(start, stop, step):
            block = np.empty((min(step, stop - place), self.channels), "<i2")
            if self._file.readinto(block) < block.nbytes:  # type: ignore[attr-defined]
                raise truncated(self._file.name, "it was cut while it was read")
            yield block

    def close(self) -> None:
        """Leave the file to its owner."""
