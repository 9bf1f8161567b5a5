"""The named arrays that every reader of vectors gives."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.disk_arrays import DiskArray
from fastfa.errors import FastfaError
from fastfa.io.lists.labels import LABELS

Arrays = dict[str, Any]  # ``ids`` and any labels as lists, ``vectors``, and any extras

MALE = "m_"  # marks the arrays from the male system of a sex-dependent model
SIZES = "recordings"  # the number that each vector is the mean of
TWO_VOICES = "two_voices"  # marks those of an enrolment's recordings
_MOST_IN_A_MEAN = 100_000
IMPLIED = {SIZES: 1, TWO_VOICES: 0}  # the values of vectors that lack these arrays
# Any other array of an .npz is ignored, unless "extras" lists its name.
STANDARD_ARRAYS = ("ids", "vectors", "seconds", "counts", "profile", "lvm", SIZES, *LABELS)
EXTRACTOR = "extractor"  # starts the names of the arrays that are about the whole file
LEAVE_ON_DISK = 2**26
EXTRAS = ".extras"  # an .npz beside an archive, with all that the archive cannot hold


def is_provenance(name: str) -> bool:
    """Whether an array is about the whole file."""
    return name.removeprefix(MALE).startswith(EXTRACTOR)


def pop_provenance(arrays: Arrays) -> dict[str, Array]:
    """Take out the arrays that are about the whole file.

    Files from 0.3.0 have hashes of the training speakers' names, or -1 for each recording of an
    unlabelled corpus. Only that difference is kept.
    """
    provenance = {name: arrays.pop(name) for name in list(arrays) if is_provenance(name)}
    for name in [name for name in provenance if name.endswith("_tags")]:
        is_unlabelled = (provenance.pop(name) == -1).all()
        provenance[name.removesuffix("tags") + "of_recordings"] = np.array(is_unlabelled)
    return provenance


def take(array: Any, rows: Array) -> Any:
    """Some rows, which stay on disk if they were there and are still many."""
    if isinstance(array, DiskArray):
        selected = array.select(rows)
        large = math.prod(selected.shape) * array.dtype.itemsize > LEAVE_ON_DISK
        return selected if large else np.asarray(selected)
    return array[rows]


def some_rows(arrays: Mapping[str, Any], rows: Array) -> Arrays:
    """Those rows of each array."""
    return {
        name: [array[row] for row in rows] if isinstance(array, list) else take(array, rows)
        for name, array in arrays.items()
    }


def wanted_rows(arrays: Arrays, only: Container[str] | None) -> Arrays:
    """The rows of some ids, or nothing if none is there."""
    own = {name: array for name, array in arrays.items() if not is_provenance(name)}
    if only is None or len({np.shape(x)[:1] for x in own.values()}) > 1:
        return arrays  # a wrong length is reported with the other faults of arrays
    rows = np.flatnonzero([str(name) in only for name in arrays["ids"]])
    return arrays | some_rows(own, rows) if len(rows) else {}


def first_values(vectors: Array) -> Array:
    """The first few values of each vector, by which it is known again."""
    return np.asarray(vectors).reshape(len(vectors), -1)[:, :2]


def check_sizes(sizes: Array, source: object) -> None:
    """Refuse numbers that cannot be those of the recordings in a mean."""
    are_counts = (sizes >= 1) & (sizes <= _MOST_IN_A_MEAN) & (sizes == sizes.round())
    if sizes.ndim > 1 or not are_counts.all():
        raise FastfaError(f"{source}: each mean must be of 1 to {_MOST_IN_A_MEAN} {SIZES}")
