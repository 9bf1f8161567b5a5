"""Read and write .npz files without pickle, and without trusting their headers."""

import math
import shutil
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

from numpy.lib import format as npy

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.disk_arrays import DiskArray, Spool
from fastfa.io.files import PathLike, open_binary, write_whole

_MAX_DEFLATE_RATIO = 1040  # the most that the format can reach
MAX_COMPRESSED = 2**35
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError),
    *(EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError, OverflowError),
)


def read_npz(path: PathLike, what: str, leave_above: float = math.inf) -> dict[str, Any]:
    """The arrays of a file. One of over ``leave_above`` bytes becomes a ``DiskArray``."""
    with open_binary(path) as file:
        if not b"PK\3\4".startswith(file.read(4)):
            raise FastfaError(f"{path} is not {what}: it is not an .npz file")
        try:
            with zipfile.ZipFile(file) as archive:
                return {
                    info.filename.removesuffix(".npy"): _member(path, archive, info, leave_above)
                    for info in archive.infolist()
                    if info.filename.endswith(".npy")
                }
        except FastfaError:
            raise
        except _DAMAGE as error:
            raise FastfaError(f"{path} is truncated or damaged ({error}): copy it again") from None


def _member(path: PathLike, archive: zipfile.ZipFile, info: zipfile.ZipInfo, most: float) -> Any:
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
        if size > most and stored and not fortran and dtype.kind == "f":
            start = member.tell()
            while member.read(2**24):  # reading checks the CRC
                pass
            return DiskArray(path, _data_offset(path, info) + start, shape, dtype)
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _data_offset(path: PathLike, info: zipfile.ZipInfo) -> int:
    with open_binary(path) as file:
        file.seek(info.header_offset + 26)
        return int(info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))


def write_npz(path: PathLike, arrays: Mapping[str, Array | Spool], *, durable: bool = True) -> None:
    """Write arrays to exactly this path, whole or not at all."""
    with write_whole(path, durable=durable) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Spool):
                    header = {"descr": "<f4", "fortran_order": False, "shape": array.shape}
                    npy.write_array_header_1_0(member, header)
                    array.file.seek(0)
                    shutil.copyfileobj(array.file, member, 2**24)
                else:
                    npy.write_array(member, array, allow_pickle=False)
