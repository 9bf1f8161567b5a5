"""Embeddings with their ids, in .npz, .ark and .scp files."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.disk_arrays import DiskArray, Spool, stack_rows
from fastfa.io.files import PathLike, check_writable, write_whole
from fastfa.io.kaldi_archives import read_ark, read_scp, write_ark
from fastfa.io.labels import Labels, read_pairs
from fastfa.io.npz import read_npz, write_npz

SUFFIXES = (".npz", ".ark", ".scp")
MALE = "m_"  # marks the arrays from the male system of a sex-dependent model
_LABELS = ("speakers", "sessions", "sexes")
_LEAVE_ON_DISK = 2**26


class Vectors:
    """Embeddings ``vectors`` (R, D), or (R, J, C) for the LVM, with their ids and labels.

    ``extras`` holds whatever else a model scores with, one row for each recording: ``seconds``
    of speech, the LVM's ``counts``, and the ``lvm`` vectors of a fused system.
    """

    def __init__(
        self,
        vectors: ArrayLike,
        ids: Iterable[object] | None = None,
        *,
        speakers: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
        sexes: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
        source: str = "the vectors",
    ) -> None:
        self.arrays: dict[str, Any] = {
            name: _numbers(values, name, source)
            for name, values in {"vectors": vectors, **(extras or {})}.items()
        }
        shape = self.vectors.shape
        if len(shape) == 3 and shape[1] == 1 and "counts" not in self.arrays:  # rows of a matrix
            self.arrays["vectors"] = self.vectors[:][:, 0]
        if len(shape) not in (2, 3) or 0 in shape[1:]:
            raise FastfaError(f"{source} must have shape (recordings, dimensions), not {shape}")
        names = [str(name) for name in (range(shape[0]) if ids is None else ids)]
        for name, array in self.arrays.items():
            if array.shape[:1] != (len(names),):
                raise FastfaError(f"{source} has {len(names)} ids, but {name} of {array.shape}")
        self.labels = Labels.of(names, source, speakers=speakers, sessions=sessions, sexes=sexes)
        self._check_finite()

    @property
    def vectors(self) -> Any:
        """The embeddings. Those of a large file may stay on disk until they are indexed."""
        return self.arrays["vectors"]

    @property
    def ids(self) -> Sequence[str]:
        """The id of each recording."""
        return self.labels.ids

    def __len__(self) -> int:
        return len(self.labels)

    def _check_finite(self) -> None:
        for name, array in self.arrays.items():
            step = max(1, 2**22 // max(1, int(np.prod(array.shape[1:]))))
            parts = (array[start : start + step] for start in range(0, len(self), step))
            good = np.concatenate([np.isfinite(x).reshape(len(x), -1).all(1) for x in parts])
            if not good.all():
                bad = [self.ids[row] for row in np.flatnonzero(~good).tolist()]
                raise FastfaError(
                    f"{self.labels.source}: NaN or infinity in the {name} of {len(bad)} "
                    f"recording(s): {some(bad)}. Extract them again, or remove them"
                )

    def subset(self, rows: ArrayLike) -> Self:
        """The recordings at some indices."""
        part = copy(self)
        part.labels = self.labels.subset(rows)
        part.arrays = {name: _take(array, np.asarray(rows)) for name, array in self.arrays.items()}
        return part

    @classmethod
    def read(cls, path: PathLike, utt2spk: PathLike | None = None) -> Self:
        """Read an .npz with ``ids`` and ``vectors``, or a Kaldi .ark or .scp."""
        path = Path(path)
        arrays = _read_npz(path) if _suffix(path) == ".npz" else _read_kaldi(path)
        ids, values = arrays.pop("ids"), arrays.pop("vectors")
        labels = {name: arrays.pop(name, None) for name in _LABELS}
        vectors = cls(values, ids, **labels, extras=arrays, source=str(path))
        if utt2spk is not None:
            vectors.labels = vectors.labels.with_speakers(utt2spk)
        if not any(vectors.labels.sexes):
            beside = Path(f"{path}.spk2gender"), path.with_suffix(".spk2gender")
            vectors.labels = vectors.labels.with_sexes(*beside)
        return vectors

    def write(self, path: PathLike) -> None:
        """Write an .npz, an .ark, or an .scp with its .ark."""
        batches = (
            {name: array[start : start + 256] for name, array in self.arrays.items()}
            for start in range(0, len(self), 256)
        )
        write_vectors(path, self.labels, batches)


def _take(array: Any, rows: Array) -> Any:
    """Some rows. The LVM's do not come into memory if they were on disk and are still many."""
    if isinstance(array, DiskArray) and len(array.shape) == 3 and len(rows):
        return stack_rows((array[row] for row in np.arange(len(array))[rows]), _LEAVE_ON_DISK)
    return array[rows]


def _numbers(values: Any, name: str, source: str) -> Any:
    try:
        array = values if isinstance(values, DiskArray) else np.asarray(values)
    except ValueError:
        raise FastfaError(f"{source}: the rows of {name} differ in length") from None
    if array.dtype.kind not in "iuf":
        raise FastfaError(f"{source}: {name} must be real numbers, not {array.dtype}")
    return array


def _suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise FastfaError(f"{path}: a file of vectors must end in .npz, .ark or .scp")
    return suffix


def _read_npz(path: Path) -> dict[str, Any]:
    arrays = read_npz(path, "a file of vectors", _LEAVE_ON_DISK)
    if not {"ids", "vectors"} <= arrays.keys():
        found = "a model" if "header" in arrays else some(arrays) or "nothing"
        raise FastfaError(f"{path} must hold the arrays ids and vectors, but holds {found}")
    for name in arrays.keys() & {"ids", *_LABELS}:
        if arrays[name].dtype.kind not in "USiu" or len(arrays[name].shape) != 1:
            raise FastfaError(f"{path}: {name} must be a flat array of text or whole numbers")
        try:
            arrays[name] = [x.decode() if type(x) is bytes else x for x in arrays[name].tolist()]
        except (UnicodeDecodeError, SystemError):
            raise FastfaError(f"{path}: {name} must be UTF-8 text") from None
    ours = {"ids", "vectors", "seconds", "counts", "lvm", *_LABELS}
    return {name: array for name, array in arrays.items() if name.removeprefix(MALE) in ours}


def _read_kaldi(path: Path) -> dict[str, Any]:
    entries = read_ark(path) if _suffix(path) == ".ark" else read_scp(path)
    if (head := next(entries, None)) is None:
        raise FastfaError(f"{path} is empty")
    (first, model), ids = head, list[str]()

    def rows() -> Iterator[Array]:
        for key, array in chain([head], entries):
            if array.shape != model.shape:
                raise FastfaError(
                    f"{path}: {first} has shape {model.shape} but {key} has {array.shape}. Vectors "
                    "share one shape; for frame features, give the data folder with their feats.scp"
                )
            ids.append(key)
            yield array

    most = _LEAVE_ON_DISK if model.ndim == 2 else math.inf
    arrays: dict[str, Any] = {"ids": ids, "vectors": stack_rows(rows(), most)}
    if (sidecar := path.with_suffix(".utt2speech")).exists():
        seconds = read_pairs(sidecar, "recording", "seconds")
        try:
            arrays["seconds"] = np.array([seconds[key] for key in ids], np.float32)
        except (KeyError, ValueError) as error:
            raise FastfaError(f"{sidecar} does not match {path} at {error}: remove it") from None
    return arrays


def check_vector_output(path: PathLike, inputs: Iterable[str]) -> None:
    """Refuse now a file that cannot be written, or whose archive is one of the inputs."""
    check_writable(path)
    archive = Path(path).with_suffix(".ark")
    if _suffix(path) != ".npz" and archive.exists():
        same = (x for x in inputs if x.endswith(".ark") and archive.samefile(x))
        if any(same):
            raise FastfaError(f"{archive} is an input, and would be lost: choose another output")


def write_vectors(path: PathLike, labels: Labels, batches: Iterable[Mapping[str, Array]]) -> None:
    """Write batches of rows as they come, so that they need not fit in memory together."""
    path = Path(path)
    if _suffix(path) != ".npz":
        return _write_kaldi(path, labels, batches)
    with ExitStack() as stack:
        spools: dict[str, Spool] = {}
        for batch in batches:
            for name, rows in batch.items():
                if name not in spools:
                    file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    spools[name] = Spool(file)
                spools[name].append(rows)
        known = {name: np.array(x) for name in _LABELS if any(x := getattr(labels, name))}
        write_npz(path, {"ids": np.array(labels.ids), **spools, **known})


def _write_kaldi(path: Path, labels: Labels, batches: Iterable[Mapping[str, Array]]) -> None:
    """An archive has no room for the seconds of speech, so they go in a file beside it."""
    seconds: list[float] = []

    def rows() -> Iterable[Array]:
        for batch in batches:
            seconds.extend(batch.get("seconds", ()))
            yield from batch["vectors"]

    archive, scp = (path, None) if _suffix(path) == ".ark" else (path.with_suffix(".ark"), path)
    write_ark(archive, zip(labels.ids, rows(), strict=True), scp)
    sidecar = path.with_suffix(".utt2speech")
    if not seconds:
        return sidecar.unlink(missing_ok=True)
    with write_whole(sidecar) as file:
        for name, value in zip(labels.ids, seconds, strict=True):
            file.write(f"{name}\t{value:.7g}\n".encode())
