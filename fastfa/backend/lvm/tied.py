"""The tied back end for local variability vectors, which Chen et al. leave as future work."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Self

import numpy as np

from fastfa.backend.comparison import Comparison
from fastfa.backend.lvm.paper import LocalBackend
from fastfa.backend.lvm.separable import Labelled, SeparablePLDA, by_slices, map_rows
from fastfa.base import Array
from fastfa.compute.arrays import stackwise
from fastfa.compute.blas import blas_threads
from fastfa.compute.chunks import Chunks, Sums
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

_RARE = 0.01  # of the recordings that use the commonest Gaussian
_POOLING = 0.05  # of the average covariance, in each Gaussian's own
_OCCUPANCY_EDGES = np.geomspace(1e-2, 1e6, 200)  # of the histogram that gives the LVM's prior
_MOST_PRIOR = 1e4  # frames
_FOLD_RECORDINGS = 1000  # the most that calibration projects at once

Priors = tuple[float, float]  # the LVM's weight, and the one to score with


@dataclass
class _GaussianSums(Sums):
    first: Array  # (C, J)
    second: Array  # (C, J, J)
    used: Array  # (C,) recordings with half a frame or more


@dataclass
class _PriorSums(Sums):
    squares: float  # of the vectors, averaged over streams
    histogram: Array  # of the occupancies


@dataclass(eq=False, kw_only=True)
class TiedPLDA(LocalBackend):
    """One separable PLDA for all of the LVM's streams and Gaussians.

    Each Gaussian's J values are weighted by its frames, centred and whitened. The whole matrix
    is scaled to one length, taken into the PLDA's diagonal space, and scaled to the length that
    this expects. Training streams over chunks, and holds one sum for each speaker.

    Parameters
    ----------
    lvm_prior, scoring_prior
        The LVM's prior shrinks the vector of a Gaussian with n frames by n / (n + lvm_prior),
        which leaves one with few frames far too little say. So the vector is rescaled as if the
        prior weighed only ``scoring_prior`` frames. "auto" derives the first from the vectors,
        whose variance under the LVM is that same n / (n + lvm_prior).
    plda
        The separable PLDA.

    Attributes
    ----------
    lvm_prior_
        The weight that was used.
    mean_, whiteners_
        (C, J) and (C, J, J), for each Gaussian's weighted values.
    plda_
        The trained PLDA.
    """

    needs_occupancy = True
    enough = (1000, 8000)

    lvm_prior: float | Literal["auto"] = "auto"
    scoring_prior: float = 2.0
    plda: SeparablePLDA = field(default_factory=SeparablePLDA)

    lvm_prior_: float = learned()
    mean_: Array = learned("C J")
    whiteners_: Array = learned("C J J")
    plda_: SeparablePLDA = learned()

    def __post_init__(self) -> None:
        if self.scoring_prior <= 0 or (self.lvm_prior != "auto" and self.lvm_prior <= 0):
            raise FastfaError("`lvm_prior` and `scoring_prior` are numbers of frames, above 0")

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return math.prod(shape) * (3 * 4 * speakers + 4 * 8 * min(recordings, _FOLD_RECORDINGS))

    def for_fold(self, speakers: int, recordings: int) -> Self:
        return clone(self, lvm_prior=self.lvm_prior_)

    @blas_threads(1)  # slices of the data run side by side instead
    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        if self.lvm_prior == "auto":
            self.lvm_prior_ = _fit_prior(data.sum(_add_for_prior), least=self.scoring_prior)
        else:
            self.lvm_prior_ = self.lvm_prior
        priors = self.lvm_prior_, self.scoring_prior
        self._fit_whiteners(data.sum(partial(_add_gaussians, priors)), len(speakers))
        prepare = partial(_prepare_chunk, priors, self.mean_, self.whiteners_, speakers)
        self.plda_ = clone(self.plda).fit(data.map(prepare), np.bincount(speakers))
        return self

    def _fit_whiteners(self, sums: _GaussianSums, recordings: int) -> None:
        mean, second = sums.first / recordings, sums.second / recordings
        streams = mean.shape[1]
        # Only the shape is whitened: a Gaussian that is seldom used keeps its small size.
        sizes = np.trace(second, axis1=1, axis2=2)[:, None, None] / streams
        shapes = second / np.where(sizes > 0, sizes, 1)
        pooling = max(_POOLING, streams / (streams + recordings))
        roots = stackwise(_inverse_roots, (1 - pooling) * shapes + pooling * shapes.mean(axis=0))
        # A Gaussian that training hardly met has no variance to measure a new recording by.
        roots[sums.used < _RARE * sums.used.max()] = 0
        self.mean_, self.whiteners_ = mean.astype(np.float32), roots.astype(np.float32)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape[::-1]]

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.plda_.between_.ravel())

    def project(self, data: Embedded) -> Array:
        priors = self.lvm_prior_, self.scoring_prior
        precision = (1 / (1 + self.plda_.between_)).astype(np.float32)

        def project_slice(x: Array, occupancy: Array) -> Array:
            y = self.plda_.transform(_prepare(priors, self.mean_, self.whiteners_, x, occupancy))
            return _rescale(y, y * precision)

        projected = map_rows(project_slice, data.values, _occupancy(data))
        return projected.reshape(len(data), precision.size).astype(float)


def _inverse_roots(covariances: Array) -> Array:
    values, axes = np.linalg.eigh(covariances)
    return (axes / np.sqrt(values.clip(min=1e-3))[:, None]) @ axes.swapaxes(1, 2)


def _occupancy(data: Embedded) -> Array:
    n, wanted = data.occupancy, (len(data), data.values.shape[2])
    if n is None or n.shape != wanted or (n < 0).any():
        raise FastfaError(f"the tied back end needs the frames in each Gaussian, of shape {wanted}")
    return n.astype(np.float32, copy=False)


def _add_for_prior(chunk: Embedded, total: _PriorSums | None) -> _PriorSums:
    total = total or _PriorSums(0.0, np.zeros(len(_OCCUPANCY_EDGES) - 1))
    squares = by_slices(lambda x: np.einsum("rjc,rjc->r", x, x).sum(dtype=float), chunk.values)
    total.squares += sum(squares) / chunk.values.shape[1]
    total.histogram += np.histogram(_occupancy(chunk), _OCCUPANCY_EDGES)[0]
    return total


def _fit_prior(sums: _PriorSums, least: float) -> float:
    """The weight τ for which Σ n / (n + τ) is the vectors' sum of squares."""
    occupancies = np.sqrt(_OCCUPANCY_EDGES[:-1] * _OCCUPANCY_EDGES[1:])[:, None]
    priors = np.geomspace(_MOST_PRIOR, least, 200)
    expected = sums.histogram @ (occupancies / (occupancies + priors))  # rises along ``priors``
    return round(float(np.interp(sums.squares, expected, priors)), 2)


def _weights(priors: Priors, occupancy: Array) -> Array:
    return (occupancy + np.float32(priors[0])) / (occupancy + np.float32(priors[1]))


def _rescale(x: Array, weighted: Array) -> Array:
    """Scale each matrix, in place, so that its entries times ``weighted`` average 1."""
    squares = np.einsum("rjc,rjc->r", x, weighted) / x[0].size
    x /= np.sqrt(squares).clip(min=1e-20)[:, None, None]
    return x


def _prepare(priors: Priors, mean: Array, whiteners: Array, x: Array, occupancy: Array) -> Array:
    """Weight, centre, whiten and rescale vectors (R, J, C)."""
    weights = _weights(priors, occupancy).T[..., None]
    by_gaussian = np.multiply(x.transpose(2, 0, 1), weights, order="C", dtype=np.float32)
    by_gaussian -= mean[:, None]
    white = np.ascontiguousarray((by_gaussian @ whiteners).transpose(1, 2, 0))
    return _rescale(white, white)


def _prepare_chunk(
    priors: Priors, mean: Array, whiteners: Array, speakers: Array, chunk: Embedded
) -> Labelled:
    prepare = partial(_prepare, priors, mean, whiteners)
    return map_rows(prepare, chunk.values, _occupancy(chunk)), speakers[chunk.rows]


def _add_gaussians(priors: Priors, chunk: Embedded, total: _GaussianSums | None) -> _GaussianSums:
    def sums(by_gaussian: Array, occupancy: Array) -> tuple[Array, Array]:
        """For some Gaussians' values (C, R, J), the sums over all of the chunk's recordings."""
        weights = _weights(priors, occupancy)[..., None]
        rows = np.multiply(by_gaussian, weights, order="C", dtype=np.float32)
        return rows.sum(axis=1, dtype=float), rows.swapaxes(1, 2) @ rows

    occupancy, (streams, count) = _occupancy(chunk), chunk.values.shape[1:]
    total = total or _GaussianSums(
        np.zeros((count, streams)), np.zeros((count, streams, streams)), np.zeros(count)
    )
    total.used += (occupancy >= 0.5).sum(axis=0)
    if len(chunk):
        parts = by_slices(sums, chunk.values.transpose(2, 0, 1), occupancy.T)
        first, second = zip(*parts, strict=True)
        total.first += np.concatenate(first)
        total.second += np.concatenate(second)
    return total
