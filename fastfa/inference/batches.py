"""Batches of embedded recordings, and their form as the arrays of ``Vectors``."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import partial

import numpy as np

from fastfa.base import Array
from fastfa.calibration.seen_speakers import Roster
from fastfa.compute.chunks import Chunks
from fastfa.compute.disk_arrays import Spool
from fastfa.embeddings.protocol import Embedded
from fastfa.io.lists.labels import Labels
from fastfa.io.vectors import EXTRACTOR, SIZES, Vectors

Batch = dict[str, Embedded]  # each embedding of the same recordings, by its array's name

OCCUPANCY, PROFILE = "counts", "profile"  # their names in files
_VALUES_PER_CHUNK = 2**22


def shapes_in(vectors: Vectors) -> dict[str, tuple[int, ...]]:
    """The shape of one recording's values in each array that may be an embedding."""
    shapes = {name: array.shape[1:] for name, array in vectors.arrays.items()}
    return {
        name: shape for name, shape in shapes.items() if shape and name not in (OCCUPANCY, PROFILE)
    }


def batches_of(vectors: Vectors, names: Iterable[str]) -> Chunks[Batch]:
    """Some of the embeddings in ``vectors``, in chunks with their ``rows``."""
    names = list(dict.fromkeys(names))
    size = sum(math.prod(vectors.arrays[name].shape[1:]) for name in names)
    count = math.ceil(len(vectors) / max(1, _VALUES_PER_CHUNK // size))
    parts = np.array_split(np.arange(len(vectors)), count)
    return Chunks.of(parts).map(partial(_batch, vectors.arrays, names))


def batch_of(vectors: Vectors, names: Iterable[str], rows: Array) -> Batch:
    """Some embeddings of some of the recordings, in memory."""
    return _batch(vectors.arrays, list(names), rows)


def _batch(arrays: Mapping[str, Array], names: list[str], rows: Array) -> Batch:
    occupancy, seconds, profile, sizes = (
        arrays[x][rows] if x in arrays else None for x in (OCCUPANCY, "seconds", PROFILE, SIZES)
    )
    return {x: Embedded(arrays[x][rows], occupancy, seconds, rows, profile, sizes) for x in names}


def as_arrays(batch: Batch) -> dict[str, Array]:
    """A batch under the names of ``Vectors.arrays``, with its ``rows``."""
    first = next(iter(batch.values()))
    shared = {
        "seconds": first.seconds,
        OCCUPANCY: first.occupancy,
        PROFILE: first.profile,
        "rows": first.rows,
    }
    values = {name: embedded.values for name, embedded in batch.items()}
    return values | {name: array for name, array in shared.items() if array is not None}


def collect_vectors(
    parts: Iterable[Mapping[str, Array]],
    labels: Labels,
    provenance: Mapping[str, Array],
    most_bytes: float = math.inf,
) -> Vectors:
    """Join what ``as_arrays`` gave. An array of over ``most_bytes`` goes to a temporary file."""
    spools: dict[str, Spool] = {}
    for part in parts:
        for name, array in part.items():
            spools.setdefault(name, Spool(most_bytes)).append(array)
    labels = labels.subset(spools.pop("rows").finish())
    arrays = {name: spool.finish() for name, spool in spools.items()}
    vectors = Vectors(arrays.pop("vectors"), labels.ids, extras=arrays, source=labels.source)
    vectors.labels, vectors.provenance = labels, dict(provenance)
    return vectors


def provenance_of(identity: str, roster: Roster | None) -> dict[str, Array]:
    """An extractor's fingerprint and roster, as ``Vectors.provenance``."""
    arrays = (
        {}
        if roster is None
        else {f"{EXTRACTOR}_{k}": np.asarray(x) for k, x in vars(roster).items()}
    )
    return {EXTRACTOR: np.array(identity), **arrays}


def roster_of(provenance: Mapping[str, Array]) -> Roster | None:
    """The roster in a ``Vectors.provenance``, if it has one."""
    names = [f"{EXTRACTOR}_{field.name}" for field in fields(Roster)]
    if not set(names) <= provenance.keys():
        return None
    centre, signs, of_recordings = (provenance[name] for name in names)
    return Roster(centre, signs, bool(of_recordings))


def made_by_network(vectors: Vectors) -> bool:
    """Whether fastfa made some vectors and their profiles, by an extractor that has no roster."""
    has_roster = roster_of(vectors.provenance) is not None
    return PROFILE in vectors.arrays and vectors.extractor is not None and not has_roster
