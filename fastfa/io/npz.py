"""Read and write .npz files without pickle, and without trusting their headers."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fastfa.base import Array
from fastfa.compute.disk_arrays import DiskArray, HeldFile, row_slices
from fastfa.errors import FastfaError
from fastfa.files import PathLike, open_binary, write_whole

_MAX_DEFLATE_RATIO = 1040  # the most that the format can reach
MAX_COMPRESSED = 2**35
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError),
    *(EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError, OverflowError),
)


def read_npz(path: PathLike, what: str, leave_above: float = math.inf) -> dict[str, Any]:
    """The arrays of a file. One of over ``leave_above`` bytes becomes a ``DiskArray``."""
    with open_binary(path) as file:
        if not b"PK\3\4".startswith(file.read(4)):
            raise FastfaError(f"{path} is not {what}: it is not an .npz file")
        try:
            hold = cache(partial(HeldFile.of_input, file, path))
            with zipfile.ZipFile(file) as archive:
                return {
                    info.filename.removesuffix(".npy"): _member(
                        path, archive, info, leave_above, hold
                    )
                    for info in archive.infolist()
                    if info.filename.endswith(".npy")
                }
        except FastfaError:
            raise
        except DAMAGE as error:
            raise FastfaError(f"{path} is truncated or damaged ({error}): copy it again") from None


def _member(
    path: PathLike,
    archive: zipfile.ZipFile,
    info: zipfile.ZipInfo,
    most: float,
    hold: Callable[[], HeldFile],
) -> Any:
    name, stored = info.filename.removesuffix(".npy"), info.compress_type == zipfile.ZIP_STORED
    if not stored and info.compress_type != zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} has an unknown compression")
    possible = archive.start_dir * (1 if stored else _MAX_DEFLATE_RATIO)
    if info.file_size > (possible if stored else min(possible, MAX_COMPRESSED)):
        raise ValueError(f"{name} claims {info.file_size} bytes")
    with archive.open(info) as member:
        version = npy.read_magic(member)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise FastfaError(
                f"{path}: {name} holds pickled Python objects, which are never loaded. Save it as "
                "numbers or text, for example with np.array(ids, dtype=str)"
            )
        size = math.prod(shape) * dtype.itemsize
        if size != info.file_size - member.tell() or max(shape, default=0) > info.file_size:
            raise ValueError(f"{name} claims the shape {shape}, which is not its size")
        if size > most and stored and not fortran and dtype.kind == "f" and shape:
            assert archive.fp is not None
            held, start = hold(), member.tell()
            while member.read(2**24):  # reading checks the CRC
                pass
            offset = _data_offset(archive.fp, info) + start
            return DiskArray(held, offset, np.arange(shape[0]), shape[1:], dtype)
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _data_offset(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    """The place of a member's bytes: after its header, which ends with two lengths of text."""
    file.seek(info.header_offset + 26)
    return int(info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))


def write_npz(
    path: PathLike, arrays: Mapping[str, Array | DiskArray], private: bool = False
) -> None:
    """Write arrays to exactly this path, whole or not at all."""
    with write_whole(path, private=private) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, DiskArray):
                    header = {"descr": array.dtype.str, "fortran_order": False}
                    npy.write_array_header_1_0(member, header | {"shape": array.shape})
                    member.writelines(array[rows].tobytes() for rows in row_slices(array))
                else:
                    npy.write_array(member, array, allow_pickle=False)
