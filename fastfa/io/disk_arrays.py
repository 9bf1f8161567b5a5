"""Arrays that are too large for memory, and live in a file."""

import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.machine import disk_for_temporaries
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike


@dataclass(frozen=True)
class DiskArray:
    """An array that stays in its file. Indexing reads only the rows asked for."""

    file: PathLike | IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        return np.array(np.memmap(self.file, self.dtype, "r", self.offset, self.shape)[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


@dataclass
class Spool:
    """An array that grows in a temporary file, a batch of rows at a time."""

    file: IO[bytes]
    shape: tuple[int, ...] = (0,)

    def append(self, rows: Array) -> None:
        """Add rows, as float32."""
        self.file.write(np.ascontiguousarray(rows, "<f4").data)
        self.shape = (self.shape[0] + len(rows), *rows.shape[1:])


def stack_rows(rows: Iterable[Array], most: float) -> Array | DiskArray:
    """``np.stack(rows)``, in a temporary file if it has over ``most`` bytes."""
    rows, held = iter(rows), []
    for row in rows:
        held.append(row)
        if len(held) * row.nbytes > most:
            break
    else:
        return np.stack(held)
    folder, dtype = disk_for_temporaries(), held[0].dtype
    try:
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (closed with the array)
        size = sum(file.write(row.astype(dtype).tobytes()) for row in chain(held, rows))
        file.flush()
    except OSError as error:
        raise FastfaError(
            f"cannot keep vectors in {folder} ({error.strerror}): point TMPDIR at a larger disk"
        ) from None
    array = DiskArray(file, 0, (size // held[0].nbytes, *held[0].shape), dtype)
    weakref.finalize(array, file.close)
    return array
