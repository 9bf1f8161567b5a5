"""The file of a gallery: an .npz of vectors, with a version and a check of its model."""

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.npz import read_npz, write_npz
from fastfa.io.vectors import Vectors
from fastfa.io.vectors.arrays import LEAVE_ON_DISK, pop_provenance

VERSION = 1
_LABELS = ("speakers", "sessions", "sexes")


def write_gallery(path: PathLike, vectors: Vectors | None, probe: Array) -> None:
    """Write some vectors, or none, and the scores by which their model is known."""
    arrays = {"gallery": np.array(VERSION), "probe": probe}
    if vectors is not None:
        arrays |= {name: np.array(getattr(vectors.labels, name)) for name in ("ids", *_LABELS)}
        arrays |= vectors.arrays | vectors.provenance
    write_npz(path, arrays, private=True)


def read_gallery(path: PathLike) -> tuple[Vectors | None, Array]:
    """What ``write_gallery`` was given."""
    arrays = read_npz(path, "a gallery", LEAVE_ON_DISK)
    if not {"gallery", "probe"} <= arrays.keys():
        raise FastfaError(
            f"{path} is not a gallery: make one with 'fastfa enrol', under a new name"
        )
    if not np.array_equal(arrays.pop("gallery"), VERSION):
        raise FastfaError(f"{path} is from a newer fastfa: upgrade fastfa")
    probe = arrays.pop("probe")
    if not arrays:
        return None, probe
    if lacking := {"vectors", "ids", *_LABELS} - arrays.keys():
        raise FastfaError(f"{path} is damaged, as it lacks {min(lacking)}: copy it again")
    provenance = pop_provenance(arrays)
    known = {name: arrays.pop(name) for name in ("vectors", "ids", *_LABELS)}
    vectors = Vectors(**known, extras=arrays, source=str(path))
    vectors.provenance = provenance
    return vectors, probe
