"""Store a chunk, which is a dataclass of arrays, as one file."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastfa.base import Array
from fastfa.compute.chunks import Chunk
from fastfa.files import write_whole

_CRC_RESIDUE = 0x2144DF1C  # the CRC of any bytes that are followed by their own


def arrays_of(chunk: object) -> dict[str, Array]:
    """The fields of a chunk, less those that are None."""
    return {name: np.asarray(value) for name, value in vars(chunk).items() if value is not None}


def write_chunk(path: Path, chunk: object, *, lasting: bool) -> None:
    """Write a chunk. A ``lasting`` one must survive a crash, and ends with a checksum."""
    arrays = arrays_of(chunk)
    with write_whole(path, durable=lasting) as file:
        stream: Any = _Checksummed(file) if lasting else file
        for array in (np.array(list(arrays)), *arrays.values()):
            np.save(stream, array, allow_pickle=False)
        if lasting:
            file.write(stream.checksum.to_bytes(4, "little"))


def read_chunk(path: Path, kind: Callable[..., Chunk], *, verify: bool) -> Chunk | None:
    """Read a chunk, or give None if it is absent or, on ``verify``, damaged."""
    with suppress(OSError, ValueError, EOFError), open(path, "rb") as file:
        if not verify or _has_its_checksum(file):
            return kind(**{str(name): np.load(file) for name in np.load(file)})
    return None


class _Checksummed:
    """Writes to a file, and keeps the CRC of what it wrote."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, 0

    def write(self, data: bytes) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)


def _has_its_checksum(file: BinaryIO) -> bool:
    """Whether a file ends with the CRC of the rest. It is left at its start."""
    checksum = 0
    while block := file.read(2**24):
        checksum = zlib.crc32(block, checksum)
    file.seek(0)
    return checksum == _CRC_RESIDUE
