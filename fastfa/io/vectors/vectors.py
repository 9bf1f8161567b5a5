"""Embeddings, with their ids and labels."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, all_zero, as_rows
from fastfa.compute.disk_arrays import DiskArray, Spool, row_slices
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.kaldi.data_folder import with_folder_sessions
from fastfa.io.lists.labels import LABELS, Labels
from fastfa.io.lists.names import Wanted
from fastfa.io.vectors.arrays import (
    EXTRACTOR,
    IMPLIED,
    LEAVE_ON_DISK,
    MALE,
    SIZES,
    check_sizes,
    pop_provenance,
    take,
)
from fastfa.io.vectors.kaldi_files import INDEXES
from fastfa.io.vectors.numpy_files import is_npy
from fastfa.io.vectors.reading import index_in, read_arrays
from fastfa.io.vectors.writing import write_vectors

log = logging.getLogger(__name__)


class Vectors:
    """Embeddings, with their ids and labels.

    Parameters
    ----------
    vectors : (R, D), or (R, J, C) for the LVM
    ids
        A name for each recording; by default, its row number.
    speakers, sessions, sexes, domains
        Each recording's labels, where they are known.
    extras
        Whatever else a model scores with, by name, with a row for each recording: ``seconds`` of
        speech, the occupancy as ``counts``, the ``recordings`` that each is the mean of, and the
        further embeddings of a fused system.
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
        The ids, speakers, sessions, sexes and domains.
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
        domains: ArrayLike | None = None,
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
        check_sizes(np.asarray(self.arrays.get(SIZES, 1)), source)
        self.labels = Labels.of(
            names, source, speakers=speakers, sessions=sessions, sexes=sexes, domains=domains
        )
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
                    "Extract them again or remove them, or skip them with `skip_unusable=True`"
                )
            for name in names:
                log.warning(f"skipped {name}: {fault}")
        return usable

    def subset(self, rows: ArrayLike) -> Self:
        """Choose some of the recordings, by their indices or a mask."""
        part, chosen = copy(self), np.array(as_rows(rows, len(self)), np.intp)
        part.labels = self.labels.subset(chosen)
        part.arrays = {name: take(array, chosen) for name, array in self.arrays.items()}
        return part

    def relabelled(self, **labels: Any) -> Self:
        """Make a copy with other labels, as ``Corpus.relabelled`` does."""
        other = copy(self)
        other.labels, other.arrays = replace(self.labels, **labels), dict(self.arrays)
        return other

    @classmethod
    def read(
        cls,
        path: PathLike,
        utt2spk: PathLike | None = None,
        *,
        ids: PathLike | None = None,
        utt2session: PathLike | None = None,
        only: Iterable[str] | None = None,
        skip_unusable: bool = False,
    ) -> Self:
        """Read a file of vectors.

        Parameters
        ----------
        path
            An .npz, .npy, .csv, .tsv, .ark or .scp, a folder of .npy files, or a Kaldi folder with
            an xvector.scp.
        utt2spk, utt2session
            Lists that give each recording's speaker, and its session.
        ids
            For an .npy: the list that names its rows, if that is not beside it as NAME.ids.
        only
            Names, as a trial list has them. Recordings that none could stand for are left out.
        skip_unusable
            As for the class.
        """
        path, wanted = Path(path), None if only is None else Wanted(only)
        if path.is_dir():
            path = index_in(path) or path
        by_row, by_name = (utt2spk, None) if utt2spk and is_npy(utt2spk) else (None, utt2spk)
        # If no name matches, any recording serves to show what the ids look like.
        arrays = read_arrays(path, wanted, ids, by_row) or read_arrays(path, _First(), ids, by_row)
        if not arrays:
            raise FastfaError(f"{path} is empty")
        names, values = arrays.pop("ids"), arrays.pop("vectors")
        known = {name: arrays.pop(name, None) for name in LABELS}
        provenance = pop_provenance(arrays)
        vectors = cls(
            values, names, **known, extras=arrays, source=str(path), skip_unusable=skip_unusable
        )
        partial = only is not None or len(vectors) < len(names)
        vectors.labels = _with_lists(vectors.labels, path, by_name, utt2session, partial)
        vectors.provenance = provenance
        return vectors

    @classmethod
    def join(cls, parts: Iterable["Vectors"]) -> Self:
        """Join one extractor's sets, which share no id. Speakers of one name are one person."""
        if not (sets := list(parts)):
            raise FastfaError("there are no vectors to join")
        source = " + ".join(part.labels.source for part in sets)
        if len({part.extractor for part in sets} - {None}) > 1:
            raise FastfaError(f"{source} came from different extractors: embed them with one")
        names = dict.fromkeys(name for part in sets for name in part.arrays)
        arrays = {}
        for name in names:
            if name in IMPLIED:
                own = [x.arrays.get(name, np.full(len(x), IMPLIED[name], np.float32)) for x in sets]
                arrays[name] = _joined(own, name, source)
            elif lacking := [part.labels.source for part in sets if name not in part.arrays]:
                log.warning(f"{some(lacking)} has no {name}, so the joined vectors have none")
            else:
                arrays[name] = _joined([part.arrays[name] for part in sets], name, source)
        columns = {
            k: [x for part in sets for x in getattr(part.labels, k)] for k in ("ids", *LABELS)
        }
        joined = cls(arrays.pop("vectors"), **columns, extras=arrays, source=source)  # type: ignore[arg-type]
        joined.provenance = next((part.provenance for part in sets if part.provenance), {})
        return joined

    def write(self, path: PathLike) -> None:
        """Write an .npz, an .ark, or an .scp with its .ark."""
        numbered = self.arrays | {"rows": np.arange(len(self))}
        batches = (
            {name: array[rows] for name, array in numbered.items()}
            for rows in row_slices(max(self.arrays.values(), key=lambda x: math.prod(x.shape)))
        )
        write_vectors(path, self.labels, batches, self.provenance)


def _with_lists(
    labels: Labels,
    path: Path,
    utt2spk: PathLike | None,
    utt2session: PathLike | None,
    partial: bool,
) -> Labels:
    """Add what the given lists say, and those that lie beside the vectors."""
    places = [f"{path}/", f"{path.absolute()}."]
    if path.is_file():
        places.append(f"{path.with_suffix('')}.")
    if path.name in INDEXES:
        labels = with_folder_sessions(labels, path.parent, partial=partial)
        places.append(f"{path.parent}/")
        if utt2spk is None and path.with_name("utt2spk").exists():
            utt2spk = path.with_name("utt2spk")
    if utt2spk is not None:
        labels = labels.with_speakers(utt2spk, partial=partial)
    if utt2session is not None:
        labels = labels.with_sessions(utt2session, partial=partial)
    own = {name: x for name in ("sexes", "domains") if any(x := getattr(labels, name))}
    return replace(labels.with_speaker_lists(*places), **own)


def _joined(arrays: Sequence[Any], name: str, source: str) -> Any:
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        found = " and ".join(map(str, sorted(shapes)))
        raise FastfaError(f"{source} have {name} of the shapes {found}: use one extractor")
    spool, dtype = Spool(LEAVE_ON_DISK), np.result_type(*(array.dtype for array in arrays))
    for array in arrays:
        for rows in row_slices(array):
            spool.append(np.asarray(array[rows], dtype))
    return spool.finish()


def _numbers(values: Any, name: str, source: str) -> Any:
    try:
        array = values if isinstance(values, DiskArray) else np.asarray(values)
    except ValueError:
        raise FastfaError(f"{source}: the rows of {name} differ in length") from None
    if array.dtype.kind not in "iuf":
        raise FastfaError(f"{source}: {name} must be real numbers, not {array.dtype}")
    return array


class _First:
    """Contains the first id that it is asked about, and no other."""

    _id: object = None

    def __contains__(self, name: object) -> bool:
        self._id = name if self._id is None else self._id
        return name == self._id
