"""Baum-Welch statistics, and sparse frame posteriors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array
from fastfa.compute.chunks import Sums
from fastfa.errors import FastfaError

BATCH = 512  # recordings: enough for matrix products to run near their peak


@dataclass(repr=False)
class Stats:
    """The statistics of R recordings. Those of two parts of the same recordings add with ``+``.

    Below, g[t, c] is the posterior of Gaussian c at frame t.

    Parameters
    ----------
    n : (R, C)
        The occupancy, Σt g[t, c].
    f : (R, C, F)
        The centred first-order statistics, Σt g[t, c] (x[t] - mean[c]).
    rows : (R,), optional
        In a chunk of a training set, each recording's place in that set.
    """

    n: Array
    f: Array
    rows: Array | None = None

    @classmethod
    def of(cls, n: ArrayLike, f: ArrayLike) -> Self:
        """Check and wrap statistics ``n`` (R, C) and ``f`` (R, C, F) from elsewhere."""
        occupancy = as_array(n, "n", "R", "C", dtype=np.float32)
        if (occupancy < 0).any():
            raise FastfaError("n holds a negative number of frames")
        return cls(occupancy, as_array(f, "f", *occupancy.shape, "F", dtype=np.float32))

    def __repr__(self) -> str:
        recordings, components, dim = self.f.shape
        return f"<Stats of {recordings} recording(s), {components} Gaussians, {dim} features>"

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return replace(self, **{name: x[chosen] for name, x in vars(self).items() if x is not None})

    def __add__(self, other: "Stats") -> "Stats":
        if self.f.shape != other.f.shape:
            raise FastfaError(f"cannot add statistics of shapes {self.f.shape} and {other.f.shape}")
        return Stats(self.n + other.n, self.f + other.f, self.rows)


@dataclass(repr=False)
class CorpusStats(Stats):
    """Statistics, with all else that the front end's pass made of their recordings."""

    profile: Array | None = None
    from_samples: Array | None = None  # the values of any ``SampleEmbedding``


def check_stats(stats: Stats, components: int, dim: int) -> None:
    """Refuse statistics from a UBM of other sizes."""
    if np.shape(stats.f)[1:] != (components, dim):
        raise FastfaError(
            f"the statistics have shape {np.shape(stats.f)}, but the model has {components} "
            f"Gaussians of {dim} features: use the UBM that it was trained with"
        )


def in_batches(stats: Stats) -> list[Stats]:
    """Checked statistics, in batches with their ``rows``."""
    checked = Stats.of(stats.n, stats.f)
    checked.rows = np.arange(len(stats))
    return [checked[start : start + BATCH] for start in range(0, max(len(stats), 1), BATCH)]


@dataclass
class Posteriors:
    """Frame t belongs to the Gaussians ``chosen[t, :sizes[t]]`` with ``weights[t, :sizes[t]]``."""

    sizes: Array  # (T,)
    chosen: Array  # (T, K)
    weights: Array  # (T, K)
    logliks: Array  # (T,) of each frame

    def dense(self, components: int) -> Array:
        """The posteriors as a (T, C) matrix."""
        frames, places = np.nonzero(np.arange(self.chosen.shape[1]) < self.sizes[:, None])
        matrix = np.zeros((len(self.sizes), components), np.float32)
        matrix[frames, self.chosen[frames, places]] = self.weights[frames, places]
        return matrix


@dataclass
class Moments(Sums):
    """Sums over all frames for each Gaussian, about its present mean, in float64."""

    n: Array  # (C,)
    f: Array  # (C, F)
    s: Array  # (C, F) squares, or (C, F, F) outer products
    loglik: float = 0.0
