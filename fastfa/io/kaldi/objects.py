"""Kaldi's vectors and matrices, in binary and in text."""

import math
import os
import re
import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary
from fastfa.printable import is_printable

_MAX_TOKEN = 4096
_PLAIN = {"FV": ("<f4", 1), "DV": ("<f8", 1), "FM": ("<f4", 2), "DM": ("<f8", 2)}
# An archive may hold millions of binary vectors under plain keys, so those have a quicker path.
_PLAIN_KEY, _PLAIN_KEY_BYTES = re.compile(rb"([!-~]+) "), 128
_VECTOR_TYPES: dict[bytes, np.dtype] = {b"\0BFV \4": np.dtype("<f4"), b"\0BDV \4": np.dtype("<f8")}
_VECTOR_HEADER = 10  # bytes: one of those, and the length
_MATRIX = re.compile(rb"\0B(?:[FD]M \x04(....)\x04(....)|CM[23]? .{8}(.{8}))", re.DOTALL)
_MATRIX_HEADER = 22  # bytes, at most


def is_token(text: str) -> bool:
    """Whether a word is one that a Kaldi file could hold, and not the product of damage."""
    return is_printable(text) and "\ufffd" not in text and len(text.encode()) < _MAX_TOKEN


class KaldiReader:
    """Reads objects from an open file. Every size is checked against the bytes that remain."""

    def __init__(self, file: BinaryIO, name: PathLike) -> None:
        self.file, self.name = file, name
        self.size = os.fstat(file.fileno()).st_size
        self.binary = False

    def fail(self, problem: str) -> FastfaError:
        """An error that names the file and the place."""
        return FastfaError(f"{self.name} {problem} (at byte {self.file.tell()})")

    def at_end(self) -> bool:
        """Skip white space, and tell whether nothing follows."""
        while (byte := self.file.read(1)).isspace():
            pass
        self.file.seek(-len(byte), os.SEEK_CUR)
        return not byte

    def token(self) -> str:
        """Read a word and the blank after it."""
        self.at_end()
        start = self.file.tell()
        head = self.file.read(_MAX_TOKEN)
        word = head.split(maxsplit=1)[0] if head else b""
        self.file.seek(start + len(word) + 1)
        text = word.decode(errors="replace")
        if not is_token(text.lstrip("\ufeff")):
            raise self.fail("is not a Kaldi file, or is damaged")
        if len(word) == len(head):
            raise self.fail("is truncated, or not a Kaldi file: copy it again")
        return text.lstrip("\ufeff")

    def key_at(self, place: int) -> tuple[str, int] | None:
        """An archive's next key and the offset of its object, or None if nothing follows."""
        self.file.seek(place)
        if plain := _PLAIN_KEY.match(self.file.read(_PLAIN_KEY_BYTES)):
            return plain[1].decode(), place + plain.end()
        self.file.seek(place)
        return None if self.at_end() else (self.token(), self.file.tell())

    def array_at(self, offset: int, wanted: bool = True) -> tuple[Array, int]:
        """The array at an offset, and the place after it.

        The array may be read-only and, if it is not wanted, empty.
        """
        self.file.seek(offset)
        header = self.file.read(_VECTOR_HEADER)
        if (dtype := _VECTOR_TYPES.get(header[:-4])) is not None:
            size = dtype.itemsize * int.from_bytes(header[-4:], "little")
            if (end := offset + _VECTOR_HEADER + size) <= self.size:
                return np.frombuffer(self.file.read(size) if wanted else b"", dtype), end
        self.file.seek(offset)
        self.begin()
        return self.array(), self.file.tell()

    def shape_at(self, offset: int) -> tuple[int, ...]:
        """The shape of the array at an offset. That of a binary matrix is read from its header."""
        self.file.seek(min(offset, self.size))
        if header := _MATRIX.match(self.file.read(_MATRIX_HEADER)):
            shape = struct.unpack("<ii", b"".join(filter(None, header.groups())))
            if min(shape) > 0 and math.prod(shape) <= self.size - offset:  # else it is damaged
                return shape
        return self.array_at(min(offset, self.size))[0].shape

    def has_key(self, key: str, offset: int) -> bool:
        """Whether an archive has this key just before ``offset``."""
        mark = f"{key} ".encode()
        self.file.seek(max(0, min(offset, self.size) - len(mark)))
        return self.file.read(len(mark)) == mark

    def expect(self, *wanted: str) -> str:
        """Read one of these tokens."""
        if (token := self.token()) not in wanted:
            raise self.fail(f"is not the expected Kaldi object: {token[:40]!r} for {wanted[0]}")
        return token

    def begin(self) -> None:
        """Read the mark that says whether an object is binary."""
        mark = self.file.read(2)
        self.binary = mark == b"\0B"
        if not self.binary:
            self.file.seek(-len(mark), os.SEEK_CUR)

    def array(self) -> Array:
        """Read a vector or a matrix."""
        if not self.binary:
            return self._text_array()
        if self._take("u1", 1)[0] == 4:
            raise self.fail("holds integers, such as alignments: give vectors or features")
        self.file.seek(-1, os.SEEK_CUR)
        kind = self.expect(*_PLAIN, "CM", "CM2", "CM3")
        if kind not in _PLAIN:
            with np.errstate(over="ignore", invalid="ignore"):
                return self._compressed(kind)
        dtype, dimensions = _PLAIN[kind]
        return self._take(dtype, *(self._size() for _ in range(dimensions)))

    def symmetric(self) -> Array:
        """Read a symmetric matrix, which Kaldi stores as its lower triangle."""
        if self.binary:
            dtype, size = "<f4" if self.expect("FP", "DP") == "FP" else "<f8", self._size()
            values = self._take(dtype, max(size, 0) * (size + 1) // 2)
        else:
            values = self._numbers([word for row in self._text_rows()[0] for word in row])
            size = math.isqrt(2 * len(values))
        if size < 0 or len(values) != size * (size + 1) // 2:
            raise self.fail("is damaged: a symmetric matrix is no triangle")
        matrix, (rows, columns) = np.empty((size, size)), np.tril_indices(size)
        matrix[rows, columns] = matrix[columns, rows] = values
        return matrix

    def count(self) -> int:
        """Read a whole number that counts what follows."""
        value = self._size() if self.binary else self.number()
        if not 0 < value <= self.size or value % 1:
            raise self.fail(f"is damaged: it claims {value} parts")
        return int(value)

    def number(self) -> float:
        """Read a real number."""
        if not self.binary:
            return float(self._numbers([self.token()])[0])
        return float(self._take("<f4" if self._take("u1", 1)[0] == 4 else "<f8", 1)[0])

    def stack(self, count: int, read: Callable[[], Array]) -> Array:
        """Read some arrays of one shape."""
        arrays = [read() for _ in range(count)]
        if len({array.shape for array in arrays}) != 1:
            raise self.fail("is damaged: its matrices differ in shape")
        return np.array(arrays)

    def _size(self) -> int:
        width, size = struct.unpack("<bi", self._take("u1", 5).tobytes())
        if width != 4:
            raise self.fail("is damaged: a size is malformed")
        return size

    def _take(self, dtype: str, *shape: int) -> Array:
        if min(shape) < 0:
            raise self.fail(f"is damaged: it claims the shape {shape}")
        needed = np.dtype(dtype).itemsize * int(np.prod(shape, dtype=object))
        if needed > self.size - self.file.tell():
            raise self.fail(f"is truncated or damaged: it claims {needed} more bytes than follow")
        array = np.empty(shape if needed else (0,) * len(shape), dtype)
        self.file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return array

    def _compressed(self, kind: str) -> Array:
        low, span = self._take("<f4", 2)
        rows, columns = self._take("<i4", 2).tolist()
        if kind == "CM2":
            return low + span / np.float32(65535) * self._take("<u2", rows, columns)
        if kind == "CM3":
            return low + span / np.float32(255) * self._take("u1", rows, columns)
        # Each column maps a byte to a value through its own quartiles.
        quartiles = low + span / np.float32(65535) * self._take("<u2", columns, 4)
        codes = self._take("u1", columns, rows)
        if not codes.size:
            return np.empty((0, 0), np.float32)
        knots = np.array([0, 64, 192, 255], np.float32)
        piece = (codes > 64).astype(np.intp) + (codes > 192)
        slopes = np.diff(quartiles) / np.diff(knots)
        values = np.take_along_axis(slopes, piece, 1) * (codes - knots[piece])
        return np.ascontiguousarray((np.take_along_axis(quartiles, piece, 1) + values).T)

    def _text_array(self) -> Array:
        rows, is_on_one_line = self._text_rows()
        values = self._numbers(rows)
        return values[0] if len(rows) == 1 and is_on_one_line else values

    def _numbers(self, words: Sequence[object]) -> Array:
        try:
            return np.array(words, dtype=float)
        except ValueError:
            raise self.fail("holds a word that is no number, or rows of unequal length") from None

    def _text_rows(self) -> tuple[list[list[bytes]], bool]:
        if self.at_end() or self.file.tell() + 1 == self.size:
            raise self.fail("is truncated: copy it again")
        if self.file.read(1) != b"[":
            raise self.fail("is not a Kaldi vector or matrix: '[' should open one")
        lines = [self.file.readline()]
        while b"]" not in lines[-1]:
            if not lines[-1]:
                raise self.fail("is truncated: no ']' closes the last array")
            lines.append(self.file.readline())
        lines[-1], _, rest = lines[-1].partition(b"]")
        self.file.seek(-len(rest), os.SEEK_CUR)
        return [words for line in lines if (words := line.split())], bool(lines[0].strip())


def read_kaldi_array(path: PathLike) -> Array:
    """Read a file of one vector or matrix, such as mean.vec or transform.mat."""
    with open_binary(path) as file:
        return KaldiReader(file, path).array_at(0)[0]
