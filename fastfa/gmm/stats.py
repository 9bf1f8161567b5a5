"""Baum-Welch statistics, and sparse frame posteriors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array
from fastfa.compute.chunks import Chunks, Sums
from fastfa.errors import FastfaError

BATCH = 512  # recordings: enough for matrix products to run near their peak


@dataclass
class Stats(Sums):
    """The statistics of R recordings. Those of two parts of the same recordings add with ``+``.

    With g[t, c] the posterior of Gaussian c at frame t, ``n`` (R, C) is Σt g[t, c] and
    ``f`` (R, C, F) is Σt g[t, c] (x[t] - mean[c]).
    """

    n: Array
    f: Array

    @classmethod
    def of(cls, n: ArrayLike, f: ArrayLike) -> Self:
        """Check and wrap statistics that were computed elsewhere."""
        counts = as_array(n, "n", "R", "C", dtype=np.float32)
        if (counts < 0).any():
            raise FastfaError("n holds a negative count")
        return cls(counts, as_array(f, "f", *counts.shape, "F", dtype=np.float32))

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, rows: slice | Array) -> "Stats":
        return Stats(self.n[rows], self.f[rows])

    def batches(self, components: int, dim: int) -> list["Stats"]:
        """Checked batches, for a model of these sizes."""
        if self.f.shape[1:] != (components, dim):
            raise FastfaError(
                f"the statistics have shape {self.f.shape}, but the model has {components} "
                f"Gaussians of {dim} features: use the UBM that it was trained with"
            )
        checked = Stats.of(self.n, self.f)
        return [checked[start : start + BATCH] for start in range(0, max(len(self), 1), BATCH)]


def as_chunks(stats: Stats | Chunks[Stats], components: int, dim: int) -> Chunks[Stats]:
    """Statistics to train on, as chunks."""
    if isinstance(stats, Chunks):
        return stats
    if not len(stats):
        raise FastfaError("there are no statistics to train on")
    return Chunks.of(stats.batches(components, dim))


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
