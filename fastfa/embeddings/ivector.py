"""The total variability model and i-vectors (Chen et al., equations 1 to 5)."""

import logging
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.compute.arrays import matmul, short_runs, stackwise, zeros
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, Sums, make_all
from fastfa.compute.rows import row_chooser
from fastfa.compute.threads import launch
from fastfa.convergence import cholesky, extended
from fastfa.embeddings.factor_model import FactorModel
from fastfa.embeddings.protocol import CrossFitting
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa_kernels import ivector as kernels

log = logging.getLogger(__name__)

MAX_RANK = 2000
_POWER_PASSES = 2
_TYPICAL_SHIFT = 0.3  # of a recording's means, in standard deviations of the frames


@dataclass
class IVectorSums(Sums):
    """What the M-step needs. Symmetric matrices are packed as lower triangles."""

    second: Array  # (C + 1, J(J + 1) / 2)  Σr N[r, c] E[ww'], and in the last row Σr E[ww']
    cross: Array  # (CF, J)  Σr F[r] E[w]'
    occupancy: Array  # (C,)  Σr N[r, c]
    recordings: int = 0
    loglik: float = 0.0


@dataclass
class _PowerSums(Sums):
    product: Array  # (CF, J)  the scatter of the scaled statistics, times a basis
    occupancy: Array  # (C,)
    recordings: int = 0


@dataclass(eq=False, kw_only=True)
class TotalVariability(FactorModel):
    """A recording's Gaussian means are μ + Tw, with one w ~ N(0, I) for all Gaussians.

    Parameters
    ----------
    rank
        The size of an i-vector, J.
    iterations
        EM iterations, each with a minimum-divergence step.
    start
        "svd", a randomised SVD of the statistics, or "random".
    random_state
        The seed of either start.

    Attributes
    ----------
    loadings_
        T, as (C, F, J). Its columns are ordered by the variance that they explain.
    history_
        Before each iteration, the log-likelihood of a frame above the UBM's.

    Examples
    --------
    >>> frames = np.random.default_rng(0).normal(size=(40, 200, 3))  # of 40 recordings
    >>> ubm = fastfa.UBM(components=4).fit(list(frames))
    >>> stats = ubm.stats(frames)
    >>> fastfa.TotalVariability(rank=5).fit(stats, ubm).transform(stats).shape
    (40, 5)
    """

    title = "i-vectors"
    holding_out = "sums"

    rank: int = 200
    start: str = "svd"
    random_state: int = 0

    loadings_: Array = learned("C F J")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank)
        check_choice("start", self.start, ("svd", "random"))

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        if self.rank > (most := min(components * dim, MAX_RANK)):
            raise FastfaError(
                f"`rank` can be at most {most} with {components} Gaussians of {dim} features, "
                f"not {self.rank}"
            )
        return (self.rank,)

    def memory(self, components: int, dim: int, batch: int) -> float:
        triangle = 4 * self.rank * (self.rank + 1) / 2
        loadings, precisions = 4 * components * dim * self.rank, 4 * components * dim * dim
        return 2 * loadings + precisions + (components + batch) * triangle

    def training_memory(self, components: int, dim: int, batch: int) -> float:
        sums = self.sums_memory(components, dim)
        loadings = 4 * components * dim * self.rank
        return self.memory(components, dim, batch) + 2 * sums + 4 * loadings

    def sums_memory(self, components: int, dim: int) -> float:
        """The bytes of what ``accumulate`` returns, for a UBM of these sizes."""
        return 4 * components * self.rank * ((self.rank + 1) / 2 + dim)

    def describe(self) -> str:
        return f"i-vectors of rank {self.rank}"

    def set_parameters(self, loadings: ArrayLike, ubm: UBM) -> Self:
        self.loadings_ = as_array(loadings, "T", *ubm.means_.shape, self.rank, dtype=np.float32)
        self.precisions_, self.history_ = self._precisions_of(ubm), []
        return self

    def _means(self, stats: Stats) -> Array:
        """i-vectors (R, J): equation 4."""
        return self._solve(stats, second=False)[0]

    def posterior(self, stats: Stats) -> tuple[Array, Array]:
        """Give each recording's i-vector (R, J) and its covariance (R, J, J): equations 4 and 5."""
        parts = [self._solve(batch, second=True, outer=0.0) for batch in self._batches(stats)]
        means, packed, _ = map(np.concatenate, zip(*parts, strict=True))
        return means, _unpack(packed, self.rank)

    def accumulate(self, stats: Stats, total: IVectorSums | None = None) -> IVectorSums:
        count, dim, rank = self.loadings_.shape
        if total is None:
            packed = zeros(count + 1, rank * (rank + 1) // 2)
            total = IVectorSums(packed, zeros(count * dim, rank), np.zeros(count))
        means, second, logliks = self._solve(stats, second=True)
        matmul(np.column_stack([stats.n, np.ones(len(stats))]).T, second, add_to=total.second)
        matmul(stats.f.reshape(len(stats), count * dim).T, means, add_to=total.cross)
        total.occupancy += stats.n.sum(axis=0, dtype=float)
        total.recordings += len(stats)
        total.loglik += float(logliks.sum())
        return total

    def update(self, total: IVectorSums) -> Array:
        self.history_ = extended(
            self.history_, total.loglik / max(total.occupancy.sum(), 1), self.title
        )
        loadings = self._maximise(total)
        # Minimum divergence: absorb the i-vectors' covariance, so that their prior stays N(0, I).
        spread = _unpack(total.second[-1].astype(float), self.rank) / total.recordings
        return self._set_ordered(loadings, cholesky(spread, self.title), total.occupancy)

    def fit_folds(self, job: CrossFitting) -> Iterator[Self]:
        """Keep each fold's sums apart in the last EM iteration, and do an M-step without each."""
        if self.holding_out != "sums" or not job.folds:
            yield from super().fit_folds(job)
            return
        last = max(self.iterations, 1)
        self.iterate(job.stats, job.ubm, job.checkpoint("before the last iteration"), last - 1)
        before, sums = copy(self), self._sums_by_fold(job, f"{self.title} {last}/{last}")
        total = deepcopy(sums.make(0))
        for k in range(1, sums.count):
            total += sums.make(k)
        mixing = self.update(total)
        for k in range(len(job.folds)):
            yield before.without(total, sums.make(k), mixing)
        sums.release()

    def _sums_by_fold(self, job: CrossFitting, label: str) -> Chunks[IVectorSums]:
        """The E-step's sums for each fold, and last for any recordings that are in none."""
        masks = [*job.folds, ~np.any(job.folds, axis=0)]
        groups = [np.flatnonzero(mask) for mask in masks if mask.any()]
        stats_of = row_chooser(job.stats, full_chunks=True)
        started: dict[int, Callable[[], IVectorSums]] = {}
        # A list, so that the copy and its large derived matrices can be freed after the last pass.
        accumulate = [job.workspace.share(copy(self).accumulate)]

        def sums_of(k: int) -> IVectorSums:
            for part in range(k, min(k + 2, len(groups))):  # a cluster works on the next meanwhile
                if part not in started:
                    stats, title = stats_of(groups[part]), f"{label}, part {part + 1}"
                    started[part] = stats.sum_later(accumulate[0], title)
            return started.pop(k)()

        name = f"{job.name}-{fingerprint(self, *groups)}-sums"
        sums = job.workspace.keep(Chunks(len(groups), sums_of), IVectorSums, name)
        make_all(sums)
        started.clear()
        accumulate.clear()
        return sums

    def folds_memory(self, components: int, dim: int, folds: int, recordings: int) -> float:
        if self.holding_out != "sums":
            return super().folds_memory(components, dim, folds, recordings)
        return (folds + 1) * self.sums_memory(components, dim)

    def without(self, total: IVectorSums, part: IVectorSums, mixing: Array) -> Self:
        """Do the M-step as if some recordings had not been there.

        Parameters
        ----------
        total, part
            The sums of all the recordings, and of those to leave out.
        mixing : (J, J)
            What ``update(total)`` returned, so that both models have the same axes.

        Returns
        -------
        TotalVariability
            A copy of this model, which must be the one that made the sums.
        """
        model = copy(self)
        loadings = self._maximise(total, part)
        loadings[total.occupancy - part.occupancy < 1] = 0  # what is left there is rounding error
        model.loadings_ = _mix(loadings, mixing)
        return model

    def _maximise(self, total: IVectorSums, part: IVectorSums | None = None) -> Array:
        """Solve for each Gaussian's rows of T, from the sums less a part of them."""
        loadings, solved = self.loadings_.copy(), np.empty(len(self.loadings_), bool)
        for run in short_runs(len(loadings), 2 * self.rank**3):
            second, cross = total.second[run], total.cross.reshape(loadings.shape)[run]
            if part is not None:
                second = stackwise(np.subtract, second, part.second[run])
                cross = stackwise(np.subtract, cross, part.cross.reshape(loadings.shape)[run])
            launch(kernels.solve_loadings, len(cross), second, cross, loadings[run], solved[run])
        occupancy = total.occupancy if part is None else total.occupancy - part.occupancy
        if failed := np.count_nonzero(~solved & (occupancy >= 1)):
            log.warning(
                f"{self.title}: the M-step had no solution for {failed} Gaussian(s), which keep "
                "their loadings. Lower the rank, or add recordings"
            )
        return loadings

    def _solve(self, stats: Stats, *, second: bool, outer: float = 1.0) -> tuple[Array, ...]:
        """The means w, the packed covariances plus ``outer`` × ww' if ``second``, and logliks."""
        packed, means = matmul(stats.n, self._projections[1]), self._linear_terms(stats)
        logliks = np.empty(len(stats))
        for run in short_runs(len(stats), 2 * self.rank**3):
            arguments = packed[run], means[run], second, outer, logliks[run]
            launch(kernels.solve_posteriors, len(means[run]), *arguments)
        if not np.isfinite(logliks).all():
            raise FastfaError("some statistics are NaN, or too large for float32: check them")
        return means, packed, logliks

    def _linear_terms(self, stats: Stats) -> Array:
        """T'Σ⁻¹F for each recording."""
        weighted = self._projections[0]
        return matmul(stats.f.reshape(len(stats), len(weighted)), weighted)

    @cached_property
    def _projections(self) -> tuple[Array, Array]:
        """Σ⁻¹T as (CF, J), and the packed T'Σ⁻¹T of each Gaussian."""
        count, dim, rank = self.loadings_.shape
        weighted = stackwise(np.matmul, self.precisions_, self.loadings_).reshape(-1, rank)
        loadings, edges = self.loadings_.reshape(-1, rank), dim * np.arange(count + 1)
        grams = np.empty((count, rank * (rank + 1) // 2), np.float32)
        for run in short_runs(count, 4 * dim * rank**2):
            arguments = loadings, weighted, edges[run.start :], grams[run]
            launch(kernels.packed_grams, len(grams[run]), *arguments)
        return weighted, grams

    def _gram(self, basis: Array, weights: Array) -> Array:
        """Σc weights[c] basis[c]' Σc⁻¹ basis[c], in float64."""
        metric = self.precisions_ * weights.astype(np.float32)[:, None, None]
        weighted = stackwise(np.matmul, metric, basis).reshape(-1, self.rank)
        return matmul(basis.reshape(-1, self.rank).T, weighted).astype(float)

    def _set_ordered(self, loadings: Array, mixing: Array, occupancy: Array) -> Array:
        """Turn ``mixing`` so that the axes come in order of importance, and apply it to give T."""
        gram = mixing.T @ self._gram(loadings, occupancy / max(occupancy.sum(), 1)) @ mixing
        mixing = mixing @ np.linalg.eigh(gram)[1][:, ::-1]
        mixing *= np.sign(mixing[np.abs(mixing).argmax(axis=0), np.arange(self.rank)])
        self.loadings_ = _mix(loadings, mixing)
        return mixing

    def _start(self, stats: Chunks[Stats], ubm: UBM) -> None:
        """Subspace iteration on F / √N, whose noise is white in the metric of the precisions."""
        count, dim = ubm.means_.shape
        rng = np.random.default_rng(self.random_state)
        basis = rng.standard_normal((count, dim, self.rank), np.float32)
        basis *= np.sqrt(ubm.variances_).astype(np.float32)[..., None]
        if self.start == "random":
            self.loadings_ = basis * np.float32(_TYPICAL_SHIFT / np.sqrt(self.rank))
            return
        for done in range(_POWER_PASSES):
            weighted = stackwise(np.matmul, self.precisions_, basis).reshape(-1, self.rank)
            label = f"i-vector start {done + 1}/{_POWER_PASSES}"
            total = stats.sum(partial(_power_step, weighted), label)
            product = total.product.reshape(basis.shape) / np.float32(total.recordings)
            squares, axes = np.linalg.eigh(self._gram(product, np.ones(count)))
            values = np.sqrt(squares.clip(min=max(1e-6 * squares[-1], 1e-12)))
            basis = _mix(product, axes / values)
        # An eigenvalue is the noise, 1, plus the signal of a recording of average occupancy.
        basis /= np.sqrt(total.occupancy / total.recordings + 1).astype(np.float32)[:, None, None]
        signal = np.maximum(values - 1, 0.1 * values)
        self._set_ordered(basis, np.diag(np.sqrt(signal)), total.occupancy)


def _power_step(weighted: Array, stats: Stats, total: _PowerSums | None) -> _PowerSums:
    total = total or _PowerSums(np.zeros_like(weighted), np.zeros(stats.n.shape[1]))
    scaled = np.empty_like(stats.f)
    launch(kernels.scale_by_counts, len(stats), stats.n, stats.f, 1.0, scaled)
    rows = scaled.reshape(len(stats), len(weighted))
    matmul(rows.T, matmul(rows, weighted), add_to=total.product)
    total.occupancy += stats.n.sum(axis=0, dtype=float)
    total.recordings += len(stats)
    return total


def _mix(basis: Array, mixing: Array) -> Array:
    return matmul(basis.reshape(-1, len(mixing)), mixing).reshape(basis.shape)


def _unpack(packed: Array, size: int) -> Array:
    rows, columns = np.tril_indices(size)
    matrix = np.empty((*packed.shape[:-1], size, size), packed.dtype)
    matrix[..., rows, columns] = matrix[..., columns, rows] = packed
    return matrix
