"""Arrays that are too large for memory, and live in a file."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.machine import disk_for_temporaries
from fastfa.errors import FastfaError
from fastfa.files import PathLike

_WINDOW = 2**25  # bytes mapped at a time, since every page that is touched counts as memory


class HeldFile:
    """A file that is kept open, so that renaming or replacing it changes nothing."""

    def __init__(self, file: IO[bytes], name: PathLike) -> None:
        self.file = open(os.dup(file.fileno()), "rb")  # noqa: SIM115  (closed with this object)
        weakref.finalize(self, self.file.close)
        self._name, self._stamp = name, self._present_stamp()

    @classmethod
    def of_input(cls, file: IO[bytes], name: PathLike) -> "HeldFile":
        """Hold a user's file. Windows lets nobody replace an open file, so there it is copied."""
        if os.name != "nt":
            return cls(file, name)
        with tempfile.TemporaryFile() as private:
            place = file.tell()
            file.seek(0)
            shutil.copyfileobj(file, private, _WINDOW)
            private.flush()
            file.seek(place)
            return cls(private, name)

    def _present_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        """Refuse a file that was written over in place."""
        if self._present_stamp() != self._stamp:
            raise FastfaError(f"{self._name} has changed since it was read: read it again")


@dataclass(frozen=True, eq=False)
class DiskArray:
    """An array that stays in its file. Indexing reads only the rows asked for.

    Row r is row ``rows[r]`` of those that the file holds from the byte ``offset``.
    """

    held: HeldFile
    offset: int
    rows: Array
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.row_shape

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: Array) -> "DiskArray":
        """Some of the rows, still on disk."""
        return replace(self, rows=self.rows[rows])

    def __getitem__(self, key: Any) -> Array:
        if not isinstance(key, tuple):
            rows = self.rows[key]
            return self._read(rows.ravel()).reshape(*rows.shape, *self.row_shape)
        first, *rest = key
        if first is Ellipsis or isinstance(first, slice):
            return self[first][first if first is Ellipsis else slice(None), *rest]
        rows = self.rows[first]
        return self._read(rows.ravel())[np.arange(rows.size).reshape(rows.shape), *rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)  # an open file cannot go to another process

    def _read(self, rows: Array) -> Array:
        self.held.check_unchanged()
        out = np.empty((len(rows), *self.row_shape), self.dtype)
        if not out.size:
            return out
        row_bytes, order = out[0].nbytes, np.argsort(rows, kind="stable")
        windows = rows[order] // math.ceil(_WINDOW / row_bytes)
        for places in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            first, last = int(rows[places[0]]), int(rows[places[-1]])
            offset, shape = self.offset + first * row_bytes, (last + 1 - first, *self.row_shape)
            window = np.memmap(self.held.file, self.dtype, "r", offset, shape)
            if (np.diff(places) == 1).all() and (np.diff(rows[places]) == 1).all():
                out[places[0] : places[-1] + 1] = window  # one copy, where the other way takes two
            else:
                out[places] = window[rows[places] - first]
        self.held.check_unchanged()
        return out


class Spool:
    """An array that grows by batches of rows, and moves to a temporary file once it is large.

    Parameters
    ----------
    most
        The most bytes to keep in memory.
    folder
        Where the file goes; by default, with the other temporary files.
    """

    def __init__(self, most: float, folder: PathLike | None = None) -> None:
        self._most, self._folder = most, folder
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._count = 0
        self._empty = np.empty(0)  # has the type and the row shape of the first batch

    def append(self, rows: Array) -> None:
        """Add rows. They are converted to the type of the first."""
        if not self._count:
            self._empty = np.empty((0, *rows.shape[1:]), rows.dtype)
        self._count += len(rows)
        self._memory += np.ascontiguousarray(rows, self._empty.dtype).data
        if len(self._memory) > (self._most if self._file is None else _WINDOW // 8):
            self._flush()

    def _flush(self) -> None:
        folder = self._folder or disk_for_temporaries()
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.write(self._memory)
            self._file.flush()
        except OSError as error:
            remedy = "make room there" if self._folder else "point TMPDIR at a larger disk"
            raise FastfaError(
                f"cannot keep vectors in {folder} ({error.strerror}): {remedy}"
            ) from None
        self._memory = bytearray()

    def finish(self) -> Array | DiskArray:
        """All the rows."""
        row_shape, dtype = self._empty.shape[1:], self._empty.dtype
        if self._file is None:
            return np.frombuffer(self._memory, dtype).reshape(self._count, *row_shape)
        self._flush()
        held = HeldFile(self._file, "a temporary file")
        return DiskArray(held, 0, np.arange(self._count), row_shape, dtype)


def row_slices(array: Array | DiskArray) -> Iterator[slice]:
    """Cut an array into runs of rows that are small enough to hold in memory."""
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    step = math.ceil(_WINDOW / 2 / max(row_bytes, 1))
    return (slice(start, start + step) for start in range(0, len(array), step))
