"""A trained Gaussian mixture: posteriors and statistics of frames."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.compute.arrays import job_count, stackwise, zeros
from fastfa.compute.threads import launch, thread_count
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned
from fastfa.gmm.stats import Moments, Posteriors, Stats
from fastfa_kernels import gmm as kernels
from fastfa_kernels.packs import WIDTH
from fastfa_kernels.profile import misfit

COVARIANCES = ("diag", "whitened", "full")
_SLAB_POSTERIORS = 2**21
_MAX_FEATURE = 1e15  # squares must fit in float32


@dataclass(eq=False, kw_only=True)
class Mixture(Estimator):
    """The parameters of a UBM, and everything that it does once trained."""

    covariance: str = "whitened"
    prune: float = 0.01
    shortlist: int | None = 20
    shortlist_margin: float = 15.0
    least_posterior: float = 0.0

    weights_: Array = learned("C")
    means_: Array = learned("C F")
    variances_: Array = learned("C F")
    covariances_: Array | None = learned("C F F")

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, COVARIANCES)
        check_count("shortlist", self.shortlist)
        if not 0 <= self.prune < 1:
            raise FastfaError(f"`prune` must be at least 0 and below 1, not {self.prune}")

    @property
    def n_features_in_(self) -> int:
        """The features in a frame, under scikit-learn's name."""
        return int(self.means_.shape[1])

    @cached_property
    def precisions(self) -> Array:
        """(C, F, F) inverse covariances, as the embeddings use them."""
        if self.covariances_ is None:
            return np.eye(self.means_.shape[1]) / self.variances_[:, None, :]
        return stackwise(np.linalg.inv, self.covariances_)

    def posteriors(self, frames: ArrayLike) -> Posteriors:
        """Align frames (T, F) with the Gaussians.

        The result is sparse. Its ``dense(C)`` is (T, C), and its ``logliks`` (T,) are the frames'.
        """
        x = self._frames(frames)
        parts = [vars(self._align(x[slab])) for slab in self._slabs(len(x))]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return Posteriors(**joined)

    def score(self, frames: ArrayLike, y: None = None) -> float:
        """Give the mean log-likelihood of some frames (T, F). ``y`` is ignored."""
        x = self._frames(frames)
        total = sum(self._align(x[slab]).logliks.sum() for slab in self._slabs(len(x)))
        return float(total / len(x))

    def stats(self, recordings: Sequence[ArrayLike] | Array) -> Stats:
        """Collect the Baum-Welch statistics of a list of recordings' frames (T, F), or of one."""
        if isinstance(recordings, np.ndarray) and recordings.ndim == 2:
            recordings = [recordings]
        parts = [self._frames(frames) for frames in recordings]
        frames = np.concatenate(parts or [np.empty((0, self.means_.shape[1]), np.float32)])
        return self.stats_of_joined(frames, np.cumsum([0, *map(len, parts)]))

    def stats_of_joined(self, frames: Array, edges: Array) -> Stats:
        """Collect statistics where recording r is ``frames[edges[r] : edges[r + 1]]``.

        The frames must be float32. They are neither copied nor checked.
        """
        n = np.zeros((len(edges) - 1, len(self.means_)), np.float32)
        f = zeros(*n.shape, frames.shape[1])
        # A block never spans two recordings, so their statistics cannot affect each other.
        starts = [np.arange(start, stop, kernels.BLOCK) for start, stop in pairwise(edges)]
        blocks = np.concatenate([*starts, edges[-1:]])
        step = max(1, self._slab_frames() // kernels.BLOCK)
        for first in range(0, len(blocks) - 1, step):
            slab = blocks[first : first + step + 1]
            start, stop = slab[0], slab[-1]
            x = frames[start:stop]
            aligned = self._align(x, slab - start)
            rows = slice(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
            edges_in_slab = (edges[rows.start : rows.stop + 1] - start).clip(0, len(x))
            inputs = x, edges_in_slab, aligned.sizes, aligned.chosen, aligned.weights, self._means
            launch(kernels.baum_welch, len(edges_in_slab) - 1, *inputs, n[rows], f[rows])
        return Stats(n, f)

    def misfit(self, stats: Stats) -> Array:
        """Measure how unlike the model some recordings are, by two log distances (R, 2).

        One is that of their means from the model's, and one that of their occupancies from its
        weights.
        """
        out = np.empty((len(stats), 2))
        model = (1 / self.variances_).astype(np.float32), self.weights_.clip(min=1e-12)
        launch(misfit, job_count(stats.f.size // 4), stats.n, stats.f, *model, out)
        return out

    def moments(self, frames: Array, total: Moments | None = None, full: bool = False) -> Moments:
        """The E-step: add the sums of float32 frames (T, F), which are not checked, to a total.

        With ``full`` it sums outer products, and not only squares.
        """
        count, dim = self.means_.shape
        if total is None:
            second = np.zeros((count, dim, dim) if full else (count, dim))
            total = Moments(np.zeros(count), np.zeros((count, dim)), second)
        sums = total.n, total.f, total.s
        for slab in self._slabs(len(frames)):
            x = frames[slab]
            aligned = self._align(x)
            total.loglik += float(aligned.logliks.sum())
            if full:
                groups = kernels.group_by_gaussian(aligned.sizes, aligned.chosen, count)
                launch(kernels.full_moments, count, x, *groups, aligned.weights, self._means, *sums)
            else:
                posteriors = aligned.sizes, aligned.chosen, aligned.weights
                launch(kernels.diagonal_moments, thread_count(), x, *posteriors, self._means, *sums)
        return total

    def _frames(self, frames: ArrayLike) -> Array:
        return as_frames(frames, self.means_.shape[1])

    def _most_per_frame(self) -> int:
        return min(self.shortlist or len(self.means_), len(self.means_))

    def _slab_frames(self) -> int:
        """How many frames' posteriors are held at a time."""
        return 2 ** int(math.log2(_SLAB_POSTERIORS / max(self._most_per_frame(), 16)))

    def _slabs(self, count: int) -> Iterator[slice]:
        step = self._slab_frames()
        return (slice(start, start + step) for start in range(0, max(count, 1), step))

    def _align(self, x: Array, blocks: Array | None = None) -> Posteriors:
        """Posteriors. Each of the ``blocks``, given by their edges, is one matrix product."""
        if blocks is None:
            blocks = np.append(np.arange(0, len(x), kernels.BLOCK), len(x))
        shape = (len(x), self._most_per_frame())
        sizes, logliks = np.empty(len(x), np.int32), np.empty(len(x))
        chosen, weights = np.empty(shape, np.int32), np.empty(shape, np.float32)
        outputs = sizes, chosen, weights, logliks
        margin = -math.log(self.prune) if self.prune else math.inf
        rescore = self.covariance == "full" and self.covariances_ is not None
        diagonal_margin = margin + self.shortlist_margin if rescore else margin
        inputs = x, blocks, *self._table, diagonal_margin
        launch(kernels.diagonal_posteriors, len(blocks) - 1, *inputs, *outputs)
        if rescore:
            groups = kernels.group_by_gaussian(sizes, chosen, len(self.means_))
            gaussians = self._means, *self._whiteners
            launch(kernels.full_scores, len(self.means_), x, *groups, *gaussians, weights)
            launch(kernels.prune_scores, job_count(weights.size), margin, *outputs)
        if self.least_posterior:
            arguments = self.least_posterior, sizes, chosen, weights
            launch(kernels.drop_posteriors, job_count(weights.size), *arguments)
        return Posteriors(*outputs)

    @cached_property
    def _means(self) -> Array:
        return self.means_.astype(np.float32)

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """A centre for the frames, and the (2F + 1, C) weights of ``[x, x², 1]``, padded."""
        centre = (self.weights_ @ self.means_).astype(np.float32)
        means, variances = self.means_ - centre, self.variances_
        constants = np.log(self.weights_) - (np.log(2 * np.pi * variances).sum(1)) / 2
        constants -= (means**2 / variances).sum(1) / 2
        table = np.vstack([(means / variances).T, -0.5 / variances.T, constants])
        table = np.pad(table, ((0, 0), (0, -len(means) % WIDTH)), constant_values=np.nan)
        return centre, np.ascontiguousarray(table, np.float32)

    @cached_property
    def _whiteners(self) -> tuple[Array, Array]:
        """The inverse Cholesky factor of each covariance, and its Gaussian's log constant."""
        assert self.covariances_ is not None
        inverses = stackwise(lambda x: np.linalg.inv(np.linalg.cholesky(x)), self.covariances_)
        scales = np.diagonal(inverses, axis1=1, axis2=2) / math.sqrt(2 * math.pi)
        return inverses.astype(np.float32), np.log(self.weights_) + np.log(scales).sum(1)


def as_frames(frames: ArrayLike, dim: int | str = "F") -> Array:
    """Frames as the kernels take them."""
    x = as_array(frames, "frames", "T", dim, dtype=np.float32)
    if x.size and max(x.max(), -x.min()) > _MAX_FEATURE:
        raise FastfaError(f"frames holds values beyond {_MAX_FEATURE:g}: scale the features down")
    return x
