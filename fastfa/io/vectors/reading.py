"""Tell which kind of file, or folder, holds some vectors, and read it."""

from collections.abc import Container
from pathlib import Path

from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.vectors.arrays import Arrays
from fastfa.io.vectors.kaldi_files import INDEXES, read_kaldi_vectors
from fastfa.io.vectors.numpy_files import read_npy_folder, read_npy_vectors, read_npz_vectors
from fastfa.io.vectors.tables import is_vector_table, read_vector_table

_TABLES = (".csv", ".tsv", ".txt")
_TORCH = "import torch; x = torch.load({!r}, map_location='cpu')"
_PICKLE = "import pickle; x = pickle.load(open({!r}, 'rb'))"
_PICKLED = {".pt": _TORCH, ".pth": _TORCH, ".pkl": _PICKLE, ".pickle": _PICKLE, ".p": _PICKLE}
_READERS = {
    ".npz": read_npz_vectors,
    ".ark": read_kaldi_vectors,
    ".scp": read_kaldi_vectors,
    **dict.fromkeys(_TABLES, read_vector_table),
}


def holds_vectors(path: PathLike) -> bool:
    """Whether a file is one for ``read_arrays``."""
    path = Path(path)
    if (suffix := path.suffix.lower()) in _TABLES:
        return path.is_file() and is_vector_table(path)
    return suffix in (*_READERS, *_PICKLED, ".npy") and not path.is_dir()


def index_in(folder: Path) -> Path | None:
    """The index of the vectors in a Kaldi data folder, if it has one."""
    return next((folder / name for name in INDEXES if (folder / name).is_file()), None)


def read_arrays(
    path: Path, only: Container[str] | None, ids: PathLike | None, speakers: PathLike | None
) -> Arrays:
    """The arrays of the wanted ids. ``ids`` and ``speakers`` are as in ``read_npy_vectors``."""
    suffix = path.suffix.lower()
    if suffix == ".npy" and not path.is_dir():
        return read_npy_vectors(path, only, ids, speakers)
    if ids is not None or speakers is not None:
        raise FastfaError(f"{ids or speakers} goes with the rows of one .npy, and not with {path}")
    if path.is_dir():
        return read_npy_folder(path, only)
    if suffix in _PICKLED:
        raise pickle_error(path)
    if suffix not in _READERS:
        raise FastfaError(f"{path}: a file of vectors must end in .npy, {', '.join(_READERS)}")
    return _READERS[suffix](path, only)


def is_pickled(name: str) -> bool:
    """Whether a file's name says that it is a pickle."""
    return Path(name).suffix.lower() in _PICKLED


def pickle_error(path: Path) -> FastfaError:
    """The error that says how to convert a pickle."""
    load = _PICKLED[path.suffix.lower()].format(str(path))
    keyed, plain = (str(path.with_suffix(suffix)) for suffix in (".npz", ".npy"))
    return FastfaError(
        f"{path} is a pickle, which can run code, so it is never opened. If you trust it, convert "
        f"it in Python: {load}; import numpy; numpy.savez({keyed!r}, **x) "
        f"if isinstance(x, dict) else numpy.save({plain!r}, x)"
    )
