"""Embeddings with their ids, in .npz, .ark and .scp files."""

import logging
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, all_zero, as_rows
from fastfa.compute.disk_arrays import DiskArray, Spool, row_slices
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike, check_writable, protecting_inputs, write_whole
from fastfa.io.fields import parse_numbers
from fastfa.io.kaldi_archives import (
    check_key,
    is_index_of,
    read_ark,
    read_scp,
    read_script,
    write_ark,
)
from fastfa.io.labels import Labels
from fastfa.io.names import Wanted
from fastfa.io.npz import read_npz, write_npz

log = logging.getLogger(__name__)

SUFFIXES = (".npz", ".ark", ".scp")
MALE = "m_"  # marks the arrays from the male system of a sex-dependent model
_LABELS = ("speakers", "sessions", "sexes")
# Any other array of an .npz is ignored, unless "extras" lists its name.
STANDARD_ARRAYS = ("ids", "vectors", "seconds", "counts", "profile", "lvm", *_LABELS)
EXTRACTOR = "extractor"  # starts the names of the arrays that are about the whole file
LEAVE_ON_DISK = 2**26
_EXTRAS = ".extras"  # an .npz beside an archive, with all that the archive cannot hold


class Vectors:
    """Embeddings, with their ids and labels.

    Parameters
    ----------
    vectors : (R, D), or (R, J, C) for the LVM
    ids
        A name for each recording; by default, its row number.
    speakers, sessions, sexes
        Each recording's labels, where they are known.
    extras
        Whatever else a model scores with, by name, with a row for each recording: ``seconds`` of
        speech, the occupancy as ``counts``, and the further embeddings of a fused system.
    source
        What messages call the vectors.
    skip_unusable
        List and leave out vectors with NaN, infinity or nothing but zeros, which are otherwise
        refused.

    Attributes
    ----------
    arrays
        The vectors and the extras, by name.
    labels
        The ids, speakers, sessions and sexes.
    provenance
        Small arrays about the extractor that made them, if that was a model of fastfa's.

    Examples
    --------
    >>> fastfa.Vectors(vectors, speakers=speakers)
    <Vectors of shape (32,), the vectors: 300 recordings of 50 speakers>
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
        skip_unusable: bool = False,
    ) -> None:
        self.arrays: dict[str, Any] = {
            name: _numbers(values, name, source)
            for name, values in {"vectors": vectors, **(extras or {})}.items()
        }
        self.provenance: dict[str, Array] = {}
        shape = self.arrays["vectors"].shape
        if len(shape) == 3 and shape[1] == 1 and "counts" not in self.arrays:  # rows of a matrix
            self.arrays["vectors"] = self.arrays["vectors"][:, 0]
        if len(shape) not in (2, 3) or 0 in shape[1:]:
            raise FastfaError(f"{source} must have shape (recordings, dimensions), not {shape}")
        names = [str(name) for name in (range(shape[0]) if ids is None else ids)]
        for name, array in self.arrays.items():
            if array.shape[:1] != (len(names),):
                raise FastfaError(f"{source} has {len(names)} ids, but {name} of {array.shape}")
        self.labels = Labels.of(names, source, speakers=speakers, sessions=sessions, sexes=sexes)
        usable = self._usable(skip_unusable)
        if not usable.all():
            vars(self).update(vars(self.subset(np.flatnonzero(usable))))

    @property
    def vectors(self) -> Any:
        """The embeddings. Many LVM vectors may stay on disk until they are indexed."""
        if len(self.arrays["vectors"].shape) == 2:
            self.arrays["vectors"] = np.asarray(self.arrays["vectors"])
        return self.arrays["vectors"]

    @property
    def ids(self) -> Sequence[str]:
        """The id of each recording."""
        return self.labels.ids

    @property
    def extractor(self) -> str | None:
        """The fingerprint of the extractor that made them, if it is known."""
        return str(self.provenance[EXTRACTOR]) if EXTRACTOR in self.provenance else None

    def __repr__(self) -> str:
        return f"<Vectors of shape {self.arrays['vectors'].shape[1:]}, {self.labels}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.vectors, dtype) if copy else np.asarray(self.vectors, dtype)

    def __len__(self) -> int:
        return len(self.labels)

    def _usable(self, skip_unusable: bool) -> Array:
        """Mark the recordings whose values can be scored."""
        faults = {}
        for name, array in self.arrays.items():
            finite, zero = np.empty(len(self), bool), np.zeros(len(self), bool)
            for rows in row_slices(array):
                values = array[rows].reshape(len(finite[rows]), -1)
                finite[rows] = np.isfinite(values).all(axis=1)
                if name.removeprefix(MALE) in ("vectors", "lvm"):
                    zero[rows] = all_zero(values)
            faults[f"NaN or infinity in the {name}"] = ~finite
            faults[f"nothing but zeros in the {name}"] = zero
        usable = ~np.any(list(faults.values()), axis=0)
        for fault, marked in faults.items():
            names = [self.ids[row] for row in np.flatnonzero(marked).tolist()]
            if names and not (skip_unusable and usable.any()):
                raise FastfaError(
                    f"{self.labels.source}: {fault} of {len(names)} recording(s): {some(names)}. "
                    "Extract them again, remove them, or skip them with `skip_unusable=True`"
                )
            for name in names:
                log.warning(f"skipped {name}: {fault}")
        return usable

    def subset(self, rows: ArrayLike) -> Self:
        """Choose some of the recordings.

        Parameters
        ----------
        rows
            Their indices, or a mask.

        Returns
        -------
        Vectors
        """
        part, chosen = copy(self), np.array(as_rows(rows, len(self)), np.intp)
        part.labels = self.labels.subset(chosen)
        part.arrays = {name: _take(array, chosen) for name, array in self.arrays.items()}
        return part

    @classmethod
    def read(
        cls,
        path: PathLike,
        utt2spk: PathLike | None = None,
        *,
        only: Iterable[str] | None = None,
        skip_unusable: bool = False,
    ) -> Self:
        """Read a file of vectors.

        Parameters
        ----------
        path
            An .npz with ``ids`` and ``vectors``, or a Kaldi .ark or .scp.
        utt2spk
            A list that gives each recording's speaker.
        only
            Names, as a trial list has them. Recordings that none could stand for are left out.
        skip_unusable
            As for the class.

        Returns
        -------
        Vectors
        """
        path, wanted = Path(path), None if only is None else Wanted(only)
        read = _read_npz if _suffix(path) == ".npz" else _read_kaldi
        # If no name matches, any recording serves to show what the ids look like.
        arrays = read(path, wanted) or read(path, _First())
        if not arrays:
            raise FastfaError(f"{path} is empty")
        ids, values = arrays.pop("ids"), arrays.pop("vectors")
        labels = {name: arrays.pop(name, None) for name in _LABELS}
        provenance = {name: arrays.pop(name) for name in list(arrays) if _is_provenance(name)}
        vectors = cls(
            values, ids, **labels, extras=arrays, source=str(path), skip_unusable=skip_unusable
        )
        vectors.provenance = provenance
        if utt2spk is not None:
            partial = only is not None or len(vectors) < len(ids)
            vectors.labels = vectors.labels.with_speakers(utt2spk, partial=partial)
        if not any(vectors.labels.sexes):
            beside = Path(f"{path}.spk2gender"), path.with_suffix(".spk2gender")
            vectors.labels = vectors.labels.with_sexes(*beside)
        return vectors

    def write(self, path: PathLike) -> None:
        """Write an .npz, an .ark, or an .scp with its .ark.

        Parameters
        ----------
        path
            The file to write.
        """
        numbered = self.arrays | {"rows": np.arange(len(self))}
        batches = (
            {name: array[rows] for name, array in numbered.items()}
            for rows in row_slices(max(self.arrays.values(), key=lambda x: math.prod(x.shape)))
        )
        write_vectors(path, self.labels, batches, self.provenance)


class _First:
    """Contains the first id that it is asked about, and no other."""

    _id: object = None

    def __contains__(self, name: object) -> bool:
        self._id = name if self._id is None else self._id
        return name == self._id


def _take(array: Any, rows: Array) -> Any:
    """Some rows, which stay on disk if they were there and are still many."""
    if isinstance(array, DiskArray):
        selected = array.select(rows)
        large = math.prod(selected.shape) * array.dtype.itemsize > LEAVE_ON_DISK
        return selected if large else np.asarray(selected)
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


def _is_provenance(name: str) -> bool:
    return name.removeprefix(MALE).startswith(EXTRACTOR)


def _read_npz(path: Path, only: Container[str] | None) -> dict[str, Any]:
    arrays = read_npz(path, "a file of vectors", LEAVE_ON_DISK)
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
    provenance = {name: array for name, array in arrays.items() if _is_provenance(name)}
    ours = {*STANDARD_ARRAYS, *map(str, np.ravel(arrays.get("extras", [])))}
    arrays = {k: x for k, x in arrays.items() if k in ours or k.removeprefix(MALE) in ours}
    count = len(arrays["ids"])
    if only is None or any(np.shape(x)[:1] != (count,) for x in arrays.values()):
        return arrays | provenance  # a wrong length is reported with the other faults of arrays
    rows = np.flatnonzero([str(name) in only for name in arrays["ids"]])
    return _some_rows(arrays, rows) | provenance if len(rows) else {}


def _some_rows(arrays: Mapping[str, Any], rows: Array) -> dict[str, Any]:
    return {
        name: [array[row] for row in rows] if isinstance(array, list) else _take(array, rows)
        for name, array in arrays.items()
    }


def _read_kaldi(path: Path, only: Container[str] | None) -> dict[str, Any]:
    ids: list[str] = []
    spool, shape = Spool(LEAVE_ON_DISK), None
    for key, array in read_ark(path, only) if _suffix(path) == ".ark" else read_scp(path, only):
        shape = shape or array.shape
        if array.shape != shape:
            raise FastfaError(
                f"{path}: {ids[0]} has shape {shape} but {key} has {array.shape}. Vectors "
                "share one shape; for frame features, give the data folder with their feats.scp"
            )
        ids.append(key)
        spool.append(array[None])
    if not ids:
        return {}
    arrays = {"ids": ids, "vectors": spool.finish()}
    if (sidecar := path.with_suffix(".utt2speech")).exists():
        seconds = {key: text for _, key, text in read_script(sidecar, only)}
        values = parse_numbers([seconds.get(key, "") for key in ids]).astype(np.float32)
        if np.isnan(values).any():
            key = ids[int(np.isnan(values).argmax())]
            raise FastfaError(f"{sidecar} has no seconds for {key} of {path}: remove that file")
        arrays["seconds"] = values
    return _beside_archive(path, arrays) | arrays


def _beside_archive(path: Path, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The other arrays of an archive's vectors, unless another program has changed those since."""
    if not (beside := path.with_suffix(_EXTRAS)).exists():
        return {}
    extras = _read_npz(beside, None)
    known = {name: row for row, name in enumerate(extras["ids"])}
    if not all(name in known for name in arrays["ids"]):
        return {}
    provenance = {name: extras.pop(name) for name in list(extras) if _is_provenance(name)}
    extras = _some_rows(extras, np.array([known[name] for name in arrays["ids"]]))
    checks = [_checks(arrays["vectors"][rows]) for rows in row_slices(arrays["vectors"])]
    return (
        extras | provenance
        if np.allclose(np.concatenate(checks), extras["vectors"], 1e-4, 1e-6)
        else {}
    )


def _checks(vectors: Array) -> Array:
    """The first few values of each vector, by which it is known again."""
    return np.asarray(vectors).reshape(len(vectors), -1)[:, :2]


def _kaldi_files(path: Path) -> tuple[Path, Path | None, Path, Path]:
    """The archive that writing to ``path`` makes, its index if any, and the two files beside it.

    An old index of the archive is written anew, as its offsets would be those of other keys.
    """
    archive = path if _suffix(path) == ".ark" else path.with_suffix(".ark")
    index = path if _suffix(path) == ".scp" else path.with_suffix(".scp")
    with protecting_inputs(outside=False):
        has_index = index == path or (index.is_file() and is_index_of(index, archive))
    return (
        archive,
        index if has_index else None,
        path.with_suffix(".utt2speech"),
        path.with_suffix(_EXTRAS),
    )


def check_vector_output(path: PathLike) -> None:
    """Refuse now an output of which any file cannot be written, or is an input."""
    check_writable(path)
    if _suffix(path) != ".npz":
        for file in filter(None, _kaldi_files(Path(path))):
            check_writable(file)


def write_vectors(
    path: PathLike,
    labels: Labels,
    batches: Iterable[Mapping[str, Array]],
    provenance: Mapping[str, Array],
) -> int:
    """Write batches as they come, so that they need not fit in memory, and count the recordings.

    A batch has the arrays of some recordings and, as ``rows``, their places in ``labels``.
    """
    spools: dict[str, Spool] = {}

    def keep(batch: Mapping[str, Array]) -> None:
        for name, values in batch.items():
            spool = spools.setdefault(name, Spool(LEAVE_ON_DISK // 4, Path(path).parent))
            spool.append(values if name == "rows" else np.asarray(values, "<f4"))

    def entries() -> Iterator[tuple[str, Array]]:
        for batch in batches:
            if "vectors" not in batch:
                keep(batch)
                continue
            keep({**batch, "vectors": _checks(batch["vectors"])})
            yield from zip(
                (labels.ids[row] for row in batch["rows"]), batch["vectors"], strict=True
            )

    is_archive = _suffix(path) != ".npz"
    if is_archive:
        for key in labels.ids:
            check_key(key)
        archive, index, durations, extras = _kaldi_files(Path(path))
        write_ark(archive, entries(), index)
    else:
        for batch in batches:
            keep(batch)
    labels = labels.subset(spools.pop("rows").finish())
    arrays = {name: spool.finish() for name, spool in spools.items()}
    if is_archive:
        _write_beside_archive(durations, extras, labels, arrays, provenance)
    else:
        _write_npz(path, labels, arrays, provenance)
    return len(labels)


def _write_npz(
    path: PathLike, labels: Labels, arrays: Mapping[str, Any], provenance: Mapping[str, Array]
) -> None:
    ids = np.array(labels.ids)
    if changed := [repr(x) for x, stored in zip(labels.ids, ids, strict=True) if x != stored]:
        raise FastfaError(f"{path} cannot hold the id(s) {some(changed)}: rename them")
    known = {name: np.array(x) for name in _LABELS if any(x := getattr(labels, name))}
    if extras := [name for name in arrays if name.removeprefix(MALE) not in STANDARD_ARRAYS]:
        known["extras"] = np.array(extras)
    write_npz(path, {"ids": ids, **arrays, **known, **provenance})


def _write_beside_archive(
    durations: Path,
    extras: Path,
    labels: Labels,
    arrays: Mapping[str, Any],
    provenance: Mapping[str, Array],
) -> None:
    """An archive holds only the vectors. The seconds go in a text file, and the rest in an .npz."""
    durations.unlink(missing_ok=True)
    extras.unlink(missing_ok=True)
    if "seconds" in arrays:
        with write_whole(durations) as file:
            for name, value in zip(labels.ids, np.asarray(arrays["seconds"]).tolist(), strict=True):
                file.write(f"{name}\t{value:.7g}\n".encode())
    if provenance or arrays.keys() - {"vectors", "seconds"}:
        _write_npz(extras, labels, arrays, provenance)
