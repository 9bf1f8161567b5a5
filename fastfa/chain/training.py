"""Labelled vectors, in chunks, for a back end to train on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Lock
from typing import Self

import numpy as np

from fastfa.backend.scatter import check_speakers
from fastfa.base import Array
from fastfa.chain.folds import Fold, make_folds
from fastfa.compute.chunks import Chunks
from fastfa.errors import FastfaError
from fastfa.io.labels import Labels
from fastfa.io.vectors import Vectors

Batch = dict[str, Array]  # the arrays of some recordings, named as in ``Vectors.arrays``
_VALUES_PER_CHUNK = 2**22


def chunks_of(vectors: Vectors) -> Chunks[Batch]:
    """Vectors in batches, with their ``rows``."""
    rows = np.arange(len(vectors))
    size = sum(int(np.prod(array.shape[1:])) for array in vectors.arrays.values())
    parts = np.array_split(rows, -(-len(rows) // max(1, _VALUES_PER_CHUNK // size)))
    return Chunks.of(parts).map(
        lambda part: {name: array[part] for name, array in vectors.arrays.items()} | {"rows": part}
    )


@dataclass(eq=False)
class Training:
    """The recordings ``rows`` of a corpus, their ``labels``, and ``chunks`` of their vectors.

    ``folds`` are the trials to calibrate on, or None to leave scores raw. ``held_out`` has each
    fold's i-vectors, from an extractor that was not trained on it.
    """

    labels: Labels
    rows: Array
    folds: list[Fold] | None = None
    chunks: Chunks[Batch] = field(default_factory=lambda: Chunks.of([]))
    held_out: list[Array] = field(default_factory=list)
    _whole: dict[str, Array] = field(default_factory=dict)
    _reading: AbstractContextManager[bool] = field(default_factory=Lock)

    @classmethod
    def of(cls, labels: Labels, rows: Array | None = None, fold_seed: int | None = None) -> Self:
        """Plan the training on some rows, by default all. With a seed, draw folds too."""
        rows = np.arange(len(labels)) if rows is None else rows
        labels = labels.subset(rows)
        check_speakers(np.bincount(labels.speaker_codes()))
        if fold_seed is None:
            return cls(labels, rows)
        return cls(labels, rows, make_folds(labels, np.random.default_rng(fold_seed)))

    @cached_property
    def speakers(self) -> Array:
        """Each recording's speaker, from 0."""
        return self.labels.speaker_codes()

    def whole(self, name: str) -> Array:
        """One array for all the recordings, in memory."""
        if name not in self._whole:
            self._whole[name] = self.take(np.arange(len(self.rows)), [name])[name]
        return self._whole[name]

    def take(self, chosen: Array, names: list[str]) -> Batch:
        """Those of the named arrays that exist, for the recordings at some rising indices."""
        taken: Batch = {}
        at = 0
        with self._reading:  # kept chunks are not made for several threads at once
            parts = self.chunks.map(partial(_select, self.rows[chosen], names)).each()
            for part in parts:
                for name, values in part.items():
                    if name not in taken:
                        taken[name] = np.empty((len(chosen), *values.shape[1:]), values.dtype)
                    taken[name][at : at + len(values)] = values
                at += len(part[names[0]])
        if at != len(chosen):
            raise FastfaError("some recordings changed or vanished during training: run it again")
        return taken

    def labelled(self, name: str, used: Array) -> Chunks[tuple[Array, Array, Array]]:
        """The vectors, counts and speakers of the recordings under a mask, chunk by chunk."""
        codes = np.full(self.rows.max() + 1, -1, np.int32)
        codes[self.rows[used]] = np.unique(self.speakers[used], return_inverse=True)[1]
        return self.chunks.map(partial(_label, name, codes))


def _select(rows: Array, names: list[str], batch: Batch) -> Batch:
    mask = np.isin(batch["rows"], rows)
    return {name: batch[name][mask] for name in names if name in batch}


def _label(name: str, codes: Array, batch: Batch) -> tuple[Array, Array, Array]:
    speakers = codes[batch["rows"]]
    return batch[name][speakers >= 0], batch["counts"][speakers >= 0], speakers[speakers >= 0]
