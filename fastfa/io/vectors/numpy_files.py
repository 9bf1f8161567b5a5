"""Vectors in NumPy's files: an .npz, an .npy with a list of ids, or a folder of .npy files."""

import math
import os
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.disk_arrays import DiskArray, HeldFile, Spool
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike, open_binary
from fastfa.io.corpus.folders import files_below
from fastfa.io.lists.label_files import read_id_list
from fastfa.io.lists.labels import LABELS
from fastfa.io.npz import DAMAGE, read_npz
from fastfa.io.vectors.arrays import (
    LEAVE_ON_DISK,
    MALE,
    STANDARD_ARRAYS,
    Arrays,
    is_provenance,
    wanted_rows,
)

# What other programs call the arrays, in lower case.
_OTHER_NAMES = {
    "vectors": ("embeddings", "embedding", "xvectors", "ivectors", "emb", "features", "x"),
    "ids": ("id", "keys", "names", "utts", "utt_ids", "utterances", "paths", "files"),
    "speakers": ("speaker", "spk_ids", "speaker_ids", "labels", "y"),
}
_VALUES_AT_A_TIME = 2**17
_ID_LISTS = ("{}.ids", "{}.ids.txt", "{}_ids.txt", "{}.txt", "{}.list", "ids.txt")


def read_npz_vectors(path: Path, only: Container[str] | None) -> Arrays:
    """Read an .npz that has ids and vectors, or an array for each id."""
    arrays = read_npz(path, "a file of vectors", LEAVE_ON_DISK)
    if "header" in arrays:
        raise FastfaError(f"{path} is a model: give a file of vectors")
    if all(array.dtype.kind == "f" and _is_one_vector(array) for array in arrays.values()):
        entries = ((key, x) for key, x in arrays.items() if only is None or key in only)
        return stacked(((key, np.asarray(x).reshape(-1)) for key, x in entries), path)
    held = some(arrays)
    for name, others in _OTHER_NAMES.items():
        found = [key for key in arrays if key.lower() in others]
        if name not in arrays and len(found) == 1:
            arrays[name] = arrays.pop(found[0])
    if "vectors" in arrays and "ids" not in arrays:
        raise FastfaError(f"{path} holds {held}: add an array named ids, with a name for each row")
    if not {"ids", "vectors"} <= arrays.keys():
        raise FastfaError(
            f"{path} must hold the arrays ids and vectors, or one vector under each id, but holds "
            + held
        )
    for name in arrays.keys() & {"ids", *LABELS}:
        arrays[name] = _as_names(arrays[name], f"{path}: {name}")
    ours = {*STANDARD_ARRAYS, *map(str, np.ravel(arrays.get("extras", [])))}
    kept = [k for k in arrays if k in ours or k.removeprefix(MALE) in ours or is_provenance(k)]
    return wanted_rows({name: arrays[name] for name in kept}, only)


def read_npy_vectors(
    path: Path, only: Container[str] | None, ids: PathLike | None, speakers: PathLike | None
) -> Arrays:
    """Read a matrix, whose rows a list names, or one vector, which its file's name names.

    ``speakers`` is another .npy, with a label for each row.
    """
    vectors = _read_npy(path)
    if ids is None and _is_one_vector(vectors):
        return wanted_rows({"ids": [str(path)], "vectors": np.reshape(vectors, (1, -1))}, only)
    beside = (path.with_name(form.format(path.stem)) for form in _ID_LISTS)
    if (ids := ids or next(filter(Path.is_file, beside), None)) is None:
        raise FastfaError(
            f"nothing names the rows of {path}: put one id on each line of "
            f"{path.with_suffix('.ids')}"
        )
    arrays: Arrays = {"ids": _read_names(ids)} if is_npy(ids) else dict(read_id_list(ids))
    if speakers is not None:
        arrays["speakers"] = _read_names(speakers)
    for name, source in {"ids": ids, "speakers": speakers or ids}.items():
        if name in arrays and (len(arrays[name]),) != vectors.shape[:1]:
            raise FastfaError(
                f"{source} has {len(arrays[name])} {name}, but {path} has shape {vectors.shape}: "
                "give one for each row, in order"
            )
    return wanted_rows(arrays | {"vectors": vectors}, only)


def npy_files_in(folder: Path) -> list[str]:
    """The relative paths of the .npy files in a folder and below it."""
    found = files_below(folder)
    return sorted(prefix + x.name for prefix, files in found for x in files if is_npy(x.name))


def read_npy_folder(folder: Path, only: Container[str] | None) -> Arrays:
    """Read ``speaker/[session/]recording.npy``."""

    def entry(name: str) -> tuple[str, Array]:
        if not _is_one_vector(array := _read_npy(folder / name)):
            raise FastfaError(
                f"{folder / name} has shape {array.shape}, where a folder has one vector in each "
                "file: name that file as the corpus, or move it"
            )
        return os.path.splitext(name)[0], np.reshape(array, -1)

    names = [name for name in npy_files_in(folder) if only is None or name in only]
    if arrays := stacked(map(entry, names), folder):
        arrays["speakers"] = [x.partition("/")[0] if "/" in x else "" for x in arrays["ids"]]
    return arrays


def stacked(entries: Iterable[tuple[str, Array]], path: Path) -> Arrays:
    """The ids and the vectors of some pairs of those, or nothing if there are none."""
    ids: list[str] = []
    spool, shape = Spool(LEAVE_ON_DISK), None
    waiting: list[Array] = []

    def store() -> None:
        rows = np.array(waiting)
        spool.append(rows.astype(np.result_type(rows.dtype, np.float32), copy=False))
        waiting.clear()

    for key, array in entries:
        shape = shape or array.shape
        if array.shape != shape:
            raise FastfaError(
                f"{path}: {ids[0]} has shape {shape} but {key} has {array.shape}. Vectors "
                "share one shape; for frame features, give the data folder with their feats.scp"
            )
        if array.dtype.kind not in "iuf":
            raise FastfaError(f"{path}: {key} must be real numbers, not {array.dtype}")
        if len(waiting) * array.size > _VALUES_AT_A_TIME:
            store()
        ids.append(key)
        waiting.append(array)
    if not ids:
        return {}
    store()
    return {"ids": ids, "vectors": spool.finish()}


def is_npy(path: PathLike) -> bool:
    """Whether a file's name says that it is one array of NumPy's."""
    return os.fspath(path).lower().endswith(".npy")


def _is_one_vector(array: Any) -> bool:
    """Networks give (D,), (1, D) or (1, 1, D)."""
    return len(array.shape) > 0 and math.prod(array.shape[:-1]) == 1


def _read_npy(path: PathLike) -> Array | DiskArray:
    """An array, which stays on disk if it is large."""
    with open_binary(path) as file:
        try:
            mapped = np.lib.format.open_memmap(path, "r")  # checks the shape against the size
        except DAMAGE as error:
            if "Python objects" not in str(error):
                raise FastfaError(f"{path} is truncated, or no .npy file ({error})") from None
            raise FastfaError(
                f"{path} holds pickled Python objects, which are never loaded. If you trust it, "
                f"convert it: x = numpy.load({os.fspath(path)!r}, allow_pickle=True).tolist(), "
                "then numpy.savez('new.npz', **x) for a dict, or else numpy.save('new.npy', x)"
            ) from None
        is_plain = mapped.flags.c_contiguous and mapped.dtype.kind == "f" and mapped.ndim > 1
        if mapped.nbytes <= LEAVE_ON_DISK or not is_plain:
            return np.array(mapped)
        rows = np.arange(len(mapped))
        return DiskArray(
            HeldFile.of_input(file, path), mapped.offset, rows, mapped.shape[1:], mapped.dtype
        )


def _read_names(path: PathLike) -> list[Any]:
    return _as_names(_read_npy(path), str(path))


def _as_names(array: Any, what: str) -> list[Any]:
    if array.dtype.kind not in "USiu" or len(array.shape) != 1:
        raise FastfaError(f"{what} must be a flat array of text or whole numbers")
    try:
        return [x.decode() for x in array.tolist()] if array.dtype.kind == "S" else array.tolist()
    except (UnicodeDecodeError, SystemError):
        raise FastfaError(f"{what} must be UTF-8 text") from None
