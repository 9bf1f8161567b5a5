"""The tied back end for local variability vectors, which Chen et al. leave as future work."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.pipeline import Backend
from fastfa.backend.scatter import check_speakers
from fastfa.backend.scoring import Comparison
from fastfa.backend.separable import Labelled, SeparablePLDA, by_slices, map_rows
from fastfa.base import Array, as_array, as_codes, learned
from fastfa.compute.blas import blas_threads
from fastfa.compute.chunks import Chunks, Sums
from fastfa.errors import FastfaError

Counted = tuple[Array, Array, Array]  # vectors (R, J, C), counts (R, C) and speakers (R,)

# The LVM's prior weighs about as much as 14 frames, which leaves a Gaussian with few frames far
# too little say. Its vector is rescaled as if the prior weighed 2.
_LVM_PRIOR, _OUR_PRIOR = 14, 2
_RARE = 0.01
_POOLING = 0.05  # of the average covariance, in each Gaussian's own


@dataclass
class _GaussianSums(Sums):
    first: Array  # (C, J)
    second: Array  # (C, J, J)
    used: Array  # (C,) recordings with half a frame or more


@dataclass(eq=False, kw_only=True)
class TiedPLDA(Backend):
    """One separable PLDA for all streams and Gaussians, on vectors weighted by their counts.

    Each Gaussian's J values are weighted by its frames, centred and whitened. The whole matrix
    is scaled to one length, taken into the diagonal space of ``plda``, and scaled to the length
    that this expects. Training streams over chunks, and holds one sum for each speaker.
    """

    needs_counts = True

    plda: SeparablePLDA = field(default_factory=SeparablePLDA)

    mean_: Array = learned("C J")
    whiteners_: Array = learned("C J J")

    def untrained(self, speakers: int, recordings: int) -> Self:
        return replace(self, plda=replace(self.plda))

    def fit(self, vectors: ArrayLike, speakers: ArrayLike, counts: ArrayLike) -> Self:
        """Train on vectors (R, J, C), the speaker of each, and their frames (R, C)."""
        x = as_array(vectors, "vectors", "R", "J", "C", dtype=np.float32)
        codes = as_codes(speakers, len(x))
        parts = (np.array_split(a, len(x) // 512 + 1) for a in (x, _counts(counts, x), codes))
        return self.fit_chunks(Chunks.of(list(zip(*parts, strict=True))), np.bincount(codes))

    @blas_threads(1)  # slices of the data run side by side instead
    def fit_chunks(self, chunks: Chunks[Counted], recordings: Array) -> Self:
        """Train on chunks in which speaker s, counted from 0, has ``recordings[s]`` vectors."""
        check_speakers(recordings)
        sums = chunks.sum(_add_gaussians)
        mean, second = sums.first / recordings.sum(), sums.second / recordings.sum()
        # Only the shape is whitened: a Gaussian that is seldom used keeps its small size.
        sizes = np.trace(second, axis1=1, axis2=2)[:, None, None] / mean.shape[1]
        shapes = second / np.where(sizes > 0, sizes, 1)
        pooling = max(_POOLING, mean.shape[1] / (mean.shape[1] + recordings.sum()))
        values, axes = np.linalg.eigh((1 - pooling) * shapes + pooling * shapes.mean(axis=0))
        roots = (axes / np.sqrt(values.clip(min=1e-3))[:, None]) @ axes.swapaxes(1, 2)
        # A Gaussian that training hardly met has no variance to measure a new recording by.
        roots[sums.used < _RARE * sums.used.max()] = 0
        self.mean_, self.whiteners_ = mean.astype(np.float32), roots.astype(np.float32)
        self.plda.fit(chunks.map(partial(_prepare_chunk, self.mean_, self.whiteners_)), recordings)
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape[::-1]]

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.plda.between_.ravel())

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        x = as_array(vectors, "vectors", "R", *self.shapes[0], dtype=np.float32)
        precision = (1 / (1 + self.plda.between_)).astype(np.float32)

        def project(x: Array, n: Array) -> Array:
            y = self.plda.transform(_prepare(self.mean_, self.whiteners_, x, n))
            return _rescale(y, y * precision)

        return (
            map_rows(project, x, _counts(counts, x)).reshape(len(x), precision.size).astype(float)
        )


def _counts(counts: ArrayLike | None, vectors: Array) -> Array:
    if counts is None:
        raise FastfaError("the tied back end needs counts (R, C), the frames in each Gaussian")
    n = as_array(counts, "counts", len(vectors), vectors.shape[2], dtype=np.float32)
    if (n < 0).any():
        raise FastfaError("counts holds a negative number of frames")
    return n


def _weighted(x: Array, n: Array) -> Array:
    """The vectors times their Gaussians' weights, as (C, R, J)."""
    weights = ((n + _LVM_PRIOR) / (n + _OUR_PRIOR)).T[..., None]
    return np.multiply(x.transpose(2, 0, 1), weights, order="C", dtype=np.float32)


def _rescale(x: Array, weighted: Array) -> Array:
    """Scale each matrix, in place, so that its entries times ``weighted`` average 1."""
    squares = np.einsum("rjc,rjc->r", x, weighted) / x[0].size
    x /= np.sqrt(squares).clip(min=1e-20)[:, None, None]
    return x


def _prepare(mean: Array, whiteners: Array, x: Array, n: Array) -> Array:
    centred = _weighted(x, n)
    centred -= mean[:, None]
    white = np.ascontiguousarray((centred @ whiteners).transpose(1, 2, 0))
    return _rescale(white, white)


def _prepare_chunk(mean: Array, whiteners: Array, chunk: Counted) -> Labelled:
    return map_rows(partial(_prepare, mean, whiteners), *chunk[:2]), chunk[2]


def _add_gaussians(chunk: Counted, total: _GaussianSums | None) -> _GaussianSums:
    def sums(x: Array, n: Array) -> tuple[Array, Array]:
        """Here the first axis is the Gaussian, so each sum is over the whole chunk."""
        rows = _weighted(x.transpose(1, 2, 0), n.T)
        return rows.sum(axis=1, dtype=float), rows.swapaxes(1, 2) @ rows

    x, n, _ = chunk
    streams, count = x.shape[1:]
    total = total or _GaussianSums(
        np.zeros((count, streams)), np.zeros((count, streams, streams)), np.zeros(count)
    )
    total.used += (n >= 0.5).sum(axis=0)
    if len(x):
        first, second = zip(*by_slices(sums, x.transpose(2, 0, 1), n.T), strict=True)
        total.first += np.concatenate(first)
        total.second += np.concatenate(second)
    return total
