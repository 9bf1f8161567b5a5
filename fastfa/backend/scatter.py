"""The sufficient statistics of labelled vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastfa.base import Array, as_array, as_codes
from fastfa.errors import FastfaError


def sum_by(codes: Array, values: Array, count: int) -> Array:
    """Add the rows of ``values`` (R, D) that share a code, giving (count, D)."""
    ones = np.ones(len(codes), values.dtype)
    return sparse.csr_array((ones, (codes, np.arange(len(codes)))), (count, len(codes))) @ values


def check_speakers(counts: Array) -> None:
    """Refuse speakers, given by their numbers of recordings, that no back end can learn from."""
    if len(counts) < 2:
        raise FastfaError(f"training needs at least 2 speakers, and there is {len(counts)}")
    if counts.max() < 2:
        raise FastfaError(
            f"each of the {len(counts)} speakers has one recording, so nothing shows how a voice "
            "varies between recordings: add speakers with two or more, or check the labels"
        )


@dataclass(frozen=True)
class Scatter:
    """Vectors summarised by speaker, in float64."""

    counts: Array  # (S,) recordings of each speaker
    mean: Array  # (D,) of all vectors
    offsets: Array  # (S, D) each speaker's mean, less the overall mean
    within: Array  # (D, D) summed outer products about the speakers' own means

    @classmethod
    def of(cls, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        x = as_array(vectors, "vectors", "R", "D")
        codes = as_codes(speakers, len(x))
        counts = np.bincount(codes)
        check_speakers(counts)
        mean = x.mean(axis=0)
        x = x - mean
        offsets = sum_by(codes, x, len(counts)) / counts[:, None]
        x -= offsets[codes]
        return cls(counts, mean, offsets, x.T @ x)

    @property
    def between(self) -> Array:
        """(D, D) summed outer products of the offsets, each weighted by its recordings."""
        return (self.offsets.T * self.counts) @ self.offsets
