"""The local variability model (Chen et al., equations 6 to 13)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count, learned
from fastfa.compute.arrays import stackwise
from fastfa.compute.chunks import Chunks, Sums
from fastfa.compute.threads import launch, thread_map
from fastfa.convergence import cholesky, extended
from fastfa.embeddings.factor_model import FactorModel
from fastfa.errors import FastfaError
from fastfa.gmm.mixture import Mixture
from fastfa.gmm.stats import Stats
from fastfa_kernels import lvm as kernels

SOLVERS = ("exact", "rows")


@dataclass
class LocalSums(Sums):
    """What the M-step needs, with w in the axes that diagonalise each Gaussian's V'Σ⁻¹V."""

    cross: Array  # (C, F, J)  Σr F[r, c] E[w]'
    second: Array  # (C, J, J)  Σr N[r, c] E[ww']
    logliks: Array  # (C,)
    frames: float = 0.0
    touched: int = 0  # pairs of a recording and a Gaussian with N > 0


@dataclass(eq=False, kw_only=True)
class LocalVariability(FactorModel):
    """Gaussian c of a recording has the mean μc + Vw, with one V and its own w ~ N(0, I).

    Parameters
    ----------
    rank
        The number of streams, J. None means one for each feature.
    iterations
        EM iterations, each with a minimum-divergence step.
    solver
        "exact" solves equation 11 for any covariances. "rows" is the paper's equation 12, which
        holds for diagonal covariances, so the model then takes the UBM's diagonal ones.

    Attributes
    ----------
    loadings_
        V, as (F, J), in the rotation that lies nearest to the feature axes.
    history_
        Before each iteration, the log-likelihood of a frame above the UBM's.
    """

    title = "LVM"

    rank: int | None = None
    solver: str = "exact"

    loadings_: Array = learned("F J")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank)
        check_choice("solver", self.solver, SOLVERS)

    def check_sizes(self, components: int, dim: int) -> None:
        if (self.rank or dim) > dim:
            raise FastfaError(
                f"the LVM's rank can be at most {dim}, the number of features, not {self.rank}"
            )

    def set_parameters(self, loadings: ArrayLike, ubm: Mixture) -> Self:
        self.loadings_ = as_array(loadings, "V", ubm.means_.shape[1], self.rank or "J")
        self.precisions_, self.history_ = self._precisions_of(ubm), []
        return self

    def _precisions_of(self, ubm: Mixture) -> Array:
        if self.solver == "rows":
            return (np.eye(ubm.means_.shape[1]) / ubm.variances_[:, None, :]).astype(np.float32)
        return super()._precisions_of(ubm)

    def means(self, stats: Stats) -> Array:
        """Local variability vectors (R, J, C): equations 7 to 9."""
        out = np.zeros((*stats.n.shape, self.loadings_.shape[1]), np.float32)
        single = (x.astype(np.float32) for x in self._diagonalised)
        launch(kernels.local_means, stats.n.shape[1], stats.n, stats.f, *single, out)
        return out.transpose(0, 2, 1)

    def accumulate(self, stats: Stats, total: LocalSums | None = None) -> LocalSums:
        count, (dim, rank) = len(self.precisions_), self.loadings_.shape
        total = total or LocalSums(
            np.zeros((count, dim, rank)), np.zeros((count, rank, rank)), np.zeros(count)
        )
        sums = total.cross, total.second, total.logliks
        launch(kernels.local_moments, count, stats.n, stats.f, *self._single, *sums)
        total.frames += float(stats.n.sum(dtype=float))
        total.touched += int(np.count_nonzero(stats.n))
        return total

    def solve(self, total: LocalSums) -> Array:
        """The V (F, J) that maximises equation 10."""
        axes, precisions = self._diagonalised[2], self.precisions_.astype(float)
        second = stackwise(lambda u, m: u @ m @ u.transpose(0, 2, 1), axes, total.second)
        a = stackwise(lambda p, k, u: p @ k @ u.transpose(0, 2, 1), precisions, total.cross, axes)
        a = a.sum(axis=0)  # equation 13
        if self.solver == "exact":
            return solve_exactly(precisions, second, a)
        return solve_by_rows(precisions, second, a)

    def update(self, total: LocalSums) -> None:
        if not total.touched:
            raise FastfaError("the statistics hold no frames to train on")
        # Minimum divergence needs Σ E[ww']. As (I + NΛ) E[w] = U'V'Σ⁻¹F, the sums already hold it.
        projections, values, axes = self._diagonalised
        spread = stackwise(
            lambda p, k, v, m, u: u @ (p @ k - v[..., None] * m) @ u.transpose(0, 2, 1),
            *(projections, total.cross, values, total.second, axes),
        ).sum(axis=0)
        spread = (spread + spread.T) / (2 * total.touched) + np.eye(len(spread))
        self._set_rotated(self.solve(total) @ cholesky(spread, self.title))
        self.history_ = extended(self.history_, total.logliks.sum() / total.frames, self.title)

    @cached_property
    def _diagonalised(self) -> tuple[Array, Array, Array]:
        """U'V'Σc⁻¹ (C, J, F), λ (C, J) and U (C, J, J), where V'Σc⁻¹V = U diag(λ) U'."""

        def diagonalise(precisions: Array) -> tuple[Array, Array, Array]:
            weighted = self.loadings_.T @ precisions
            values, axes = np.linalg.eigh(weighted @ self.loadings_)
            return axes.transpose(0, 2, 1) @ weighted, values.clip(min=0), axes

        groups = np.array_split(self.precisions_, -(-len(self.precisions_) // 8))
        projections, values, axes = zip(*thread_map(diagonalise, groups), strict=True)
        return np.concatenate(projections), np.concatenate(values), np.concatenate(axes)

    @cached_property
    def _single(self) -> tuple[Array, ...]:
        return tuple(x.astype(np.float32) for x in self._diagonalised[:2])

    def _start(self, chunks: Chunks[Stats], ubm: Mixture) -> None:
        """Speakers move the means by some tenths of a Gaussian's spread, most in low cepstra."""
        scales = np.sqrt(ubm.weights_ @ ubm.variances_)
        precision = np.tensordot(ubm.weights_, self.precisions_, 1) * np.outer(scales, scales)
        values, axes = np.linalg.eigh(precision)
        root = scales[:, None] * (axes / np.sqrt(values)) @ axes.T
        rank = self.rank or len(root)
        # A little of every feature in each column, so that EM can reach any subspace.
        mixing = np.eye(len(root), rank) + 0.1 * np.cos(
            np.outer(range(len(root)), range(1, rank + 1))
        )
        self.loadings_ = 0.4 * root @ np.linalg.qr(mixing)[0]

    def _set_rotated(self, loadings: Array) -> None:
        """The likelihood leaves V's rotation free: take the one nearest to the feature axes."""
        scales = np.sqrt(np.diagonal(self.precisions_.mean(axis=0, dtype=float)))
        left, _, right = np.linalg.svd((scales[:, None] * loadings)[: loadings.shape[1]])
        self.loadings_ = loadings @ (left @ right).T


def solve_by_rows(precisions: Array, second: Array, a: Array) -> Array:
    """Equation 12, given Σc⁻¹ (C, F, F), Σr N E[ww'] (C, J, J) and A (F, J)."""
    rows, diagonals = a.copy(), np.diagonal(precisions, axis1=1, axis2=2).copy()
    launch(kernels.solve_by_rows, len(rows), diagonals, np.ascontiguousarray(second), rows)
    if not np.isfinite(rows).all():
        raise FastfaError("the statistics are too few to estimate V: add recordings")
    return rows


def solve_exactly(precisions: Array, second: Array, a: Array) -> Array:
    """Solve equation 11, Σc Σc⁻¹ V second[c] = A, for any covariances.

    This is one positive definite system in vec V, with the matrix Σc second[c] ⊗ Σc⁻¹.
    Conjugate gradients solve it without forming that matrix: the Kronecker product of the two
    averages is so near to it that they reach rounding error in about a dozen steps.
    """
    from scipy.sparse.linalg import LinearOperator, cg  # slow to import, and only training needs it

    count, dim, _ = precisions.shape
    weights = np.trace(second, axis1=1, axis2=2)
    left = np.linalg.inv(np.tensordot(weights / weights.sum(), precisions, 1))
    right = np.linalg.inv(second.sum(axis=0))
    groups = [slice(start, start + 16) for start in range(0, count, 16)]

    def apply(flat: Array) -> Array:
        def part(group: slice) -> Array:
            turned = (flat.reshape(a.shape) @ second[group]).reshape(-1, a.shape[1])
            return precisions[group].reshape(-1, dim).T @ turned

        return np.sum(thread_map(part, groups), axis=0).ravel()

    def precondition(flat: Array) -> Array:
        return (left @ flat.reshape(a.shape) @ right).ravel()

    system, near = (LinearOperator((a.size, a.size), f, dtype=float) for f in (apply, precondition))
    solution, unfinished = cg(system, a.ravel(), rtol=1e-9, M=near)
    if unfinished:
        raise FastfaError("the statistics are too few to estimate V: add recordings")
    return solution.reshape(a.shape)
