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


def scarcity(dim: int, samples: float) -> float:
    """A covariance prior's weight: near 0 if samples far outnumber dimensions, else nearing 1."""
    return dim**2 / (dim**2 + samples**2)


def check_speakers(recordings_per_speaker: Array) -> None:
    """Refuse speakers that no back end can learn from."""
    speakers = len(recordings_per_speaker)
    if speakers < 2:
        raise FastfaError(f"training needs at least 2 speakers, and there is {speakers}")
    if recordings_per_speaker.max() < 2:
        raise FastfaError(
            f"each of the {speakers} speakers has one recording, so nothing shows how a voice "
            "varies between recordings: add speakers with two or more, or check the labels"
        )


def evenly(rows: Array, speakers: Array, most: int) -> Array:
    """Up to ``most`` of some rows: each speaker's first, then each one's second, and so on."""
    rows = rows[np.argsort(speakers[rows], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(speakers[rows], speakers[rows])
    return rows[np.argsort(turns, kind="stable")[:most]]


@dataclass(frozen=True)
class Scatter:
    """Vectors summarised by speaker, in float64."""

    sizes: Array  # (S,) recordings of each speaker
    mean: Array  # (D,) of all vectors
    offsets: Array  # (S, D) each speaker's mean, less the overall mean
    within: Array  # (D, D) summed outer products about the speakers' own means

    @classmethod
    def of(cls, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        x = as_array(vectors, "vectors", "R", "D")
        codes = as_codes(speakers, len(x))
        sizes = np.bincount(codes)
        check_speakers(sizes)
        mean = x.mean(axis=0)
        x = x - mean
        offsets = sum_by(codes, x, len(sizes)) / sizes[:, None]
        x -= offsets[codes]
        return cls(sizes, mean, offsets, x.T @ x)

    @classmethod
    def of_sums(cls, sizes: Array, sums: Array, squares: Array, origin: Array) -> Self:
        """From each speaker's sum (S, D) and all the outer products (D, D), about an origin."""
        means, mean = sums / sizes[:, None], sums.sum(axis=0) / sizes.sum()
        return cls(sizes, origin + mean, means - mean, squares - means.T @ sums)

    @property
    def count(self) -> int:
        """The number of vectors."""
        return int(self.sizes.sum())

    @property
    def between(self) -> Array:
        """(D, D) summed outer products of the offsets, each weighted by its recordings."""
        return (self.offsets.T * self.sizes) @ self.offsets

    def within_prior(self) -> tuple[Array, float]:
        """A diagonal guess at the within-speaker covariance, and the weight that it deserves."""
        freedom, dim = self.count - len(self.sizes), len(self.mean)
        within = np.diag(self.within) / freedom
        total = (np.diag(self.within) + self.sizes @ self.offsets**2) / self.count
        varies = total > 1e-20 * total.max()
        if not varies.any() or (share := np.mean(within[varies] / total[varies])) < 1e-12:
            raise FastfaError(
                "each speaker's vectors are all equal, so nothing shows how a voice varies: "
                "remove duplicate recordings, and add different ones"
            )
        guess = share * np.where(varies, total, total.mean())
        return np.diag(guess), max(scarcity(dim, freedom), 1e-9)

    def covariances(self) -> tuple[Array, Array]:
        """The between-speaker covariance, and a within-speaker one that is never singular."""
        prior, weight = self.within_prior()
        count, freedom = self.count, self.count - len(self.sizes)
        within = (1 - weight) * self.within + weight * freedom * prior
        return self.between / count, within / count
