"""The local variability model (Chen et al., equations 6 to 13)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_choice, check_count
from fastfa.compute.arrays import stackwise
from fastfa.compute.chunks import Chunks, Sums
from fastfa.compute.threads import launch, thread_map
from fastfa.convergence import cholesky, extended
from fastfa.embeddings.factor_model import FactorModel
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa_kernels import lvm as kernels

SOLVERS = ("exact", "rows")
_TYPICAL_SHIFT = 0.4  # of a recording's means, in standard deviations of the frames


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

    Examples
    --------
    >>> frames = np.random.default_rng(0).normal(size=(40, 200, 3))  # of 40 recordings
    >>> ubm = fastfa.UBM(components=4).fit(list(frames))
    >>> stats = ubm.stats(frames)
    >>> fastfa.LocalVariability(rank=2).fit(stats, ubm).transform(stats).shape
    (40, 2, 4)
    """

    title = "LVM"
    holding_out = "none"  # V has only F × J values

    rank: int | None = None
    solver: str = "exact"

    loadings_: Array = learned("F J")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank)
        check_choice("solver", self.solver, SOLVERS)

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        if (self.rank or dim) > dim:
            raise FastfaError(
                f"the LVM's rank can be at most {dim}, the number of features, not {self.rank}"
            )
        return self.rank or dim, components

    def memory(self, components: int, dim: int, batch: int) -> float:
        vectors = 4 * batch * components * (self.rank or dim)
        return 4 * vectors + 3 * 8 * components * dim * dim

    def training_memory(self, components: int, dim: int, batch: int) -> float:
        return self.memory(components, dim, batch) + 5 * 8 * components * dim * dim

    def describe(self) -> str:
        return f"an LVM of {self.loadings_.shape[1]} streams"

    def set_parameters(self, loadings: ArrayLike, ubm: UBM) -> Self:
        self.loadings_ = as_array(loadings, "V", ubm.means_.shape[1], self.rank or "J")
        self.precisions_, self.history_ = self._precisions_of(ubm), []
        return self

    def _precisions_of(self, ubm: UBM) -> Array:
        if self.solver == "rows":
            return (np.eye(ubm.means_.shape[1]) / ubm.variances_[:, None, :]).astype(np.float32)
        return super()._precisions_of(ubm)

    def _means(self, stats: Stats) -> Array:
        """Local variability vectors (R, J, C): equations 7 to 9."""
        out = np.zeros((*stats.n.shape, self.loadings_.shape[1]), np.float32)
        tables = (x.astype(np.float32) for x in self._diagonalised)
        launch(kernels.local_means, stats.n.shape[1], stats.n, stats.f, *tables, out)
        if not np.isfinite(out.sum()):
            raise FastfaError("some statistics are NaN, or too large for float32: check them")
        return out.transpose(0, 2, 1)

    def accumulate(self, stats: Stats, total: LocalSums | None = None) -> LocalSums:
        count, (dim, rank) = len(self.precisions_), self.loadings_.shape
        total = total or LocalSums(
            np.zeros((count, dim, rank)), np.zeros((count, rank, rank)), np.zeros(count)
        )
        sums = total.cross, total.second, total.logliks
        launch(kernels.local_moments, count, stats.n, stats.f, *self._in_float32, *sums)
        total.frames += float(stats.n.sum(dtype=float))
        total.touched += int(np.count_nonzero(stats.n))
        return total

    def solve(self, total: LocalSums) -> Array:
        """Find the V that maximises equation 10.

        Parameters
        ----------
        total
            What ``accumulate`` gave for all the recordings.

        Returns
        -------
        array (F, J)
        """
        axes, precisions = self._diagonalised[2], self.precisions_.astype(float)
        second = stackwise(_turned_back, axes, total.second)
        a = stackwise(_product_with_transpose, precisions, total.cross, axes).sum(axis=0)  # eq. 13
        if self.solver == "exact":
            return solve_exactly(precisions, second, a)
        return solve_by_rows(precisions, second, a)

    def update(self, total: LocalSums) -> Array:
        if not total.touched:
            raise FastfaError("the statistics hold no frames to train on")
        # Minimum divergence needs Σ E[ww']. As (I + NΛ) E[w] = U'V'Σ⁻¹F, the sums already hold it.
        projections, values, axes = self._diagonalised
        excess = stackwise(np.matmul, projections, total.cross) - values[..., None] * total.second
        excess = stackwise(_turned_back, axes, excess).sum(axis=0)
        spread = (excess + excess.T) / (2 * total.touched) + np.eye(len(excess))
        loadings, mixing = self.solve(total), cholesky(spread, self.title)
        mixing = mixing @ self._rotation_to_features(loadings @ mixing)
        self.loadings_ = loadings @ mixing
        self.history_ = extended(self.history_, total.logliks.sum() / total.frames, self.title)
        return mixing

    @cached_property
    def _diagonalised(self) -> tuple[Array, Array, Array]:
        """U'V'Σc⁻¹ (C, J, F), λ (C, J) and U (C, J, J), where V'Σc⁻¹V = U diag(λ) U'."""

        def diagonalise(precisions: Array) -> tuple[Array, Array, Array]:
            weighted = self.loadings_.T @ precisions
            values, axes = np.linalg.eigh(weighted @ self.loadings_)
            return axes.transpose(0, 2, 1) @ weighted, values.clip(min=0), axes

        groups = np.array_split(self.precisions_, math.ceil(len(self.precisions_) / 8))
        projections, values, axes = zip(*thread_map(diagonalise, groups), strict=True)
        return np.concatenate(projections), np.concatenate(values), np.concatenate(axes)

    @cached_property
    def _in_float32(self) -> tuple[Array, ...]:
        return tuple(x.astype(np.float32) for x in self._diagonalised[:2])

    def _start(self, stats: Chunks[Stats], ubm: UBM) -> None:
        """Speakers move the means by some tenths of a Gaussian's spread, most in low cepstra."""
        scales = np.sqrt(ubm.weights_ @ ubm.variances_)
        precision = np.tensordot(ubm.weights_, self.precisions_, 1) * np.outer(scales, scales)
        values, axes = np.linalg.eigh(precision)
        root = scales[:, None] * (axes / np.sqrt(values)) @ axes.T
        rank = self.rank or len(root)
        # A little of every feature in each column, so that EM can reach any subspace.
        ripple = np.cos(np.outer(np.arange(len(root)), np.arange(1, rank + 1)))
        mixing = np.eye(len(root), rank) + 0.1 * ripple
        self.loadings_ = _TYPICAL_SHIFT * root @ np.linalg.qr(mixing)[0]

    def _rotation_to_features(self, loadings: Array) -> Array:
        """The likelihood leaves V's rotation free: this takes it nearest to the feature axes."""
        scales = np.sqrt(np.diagonal(self.precisions_.mean(axis=0, dtype=float)))
        left, _, right = np.linalg.svd((scales[:, None] * loadings)[: loadings.shape[1]])
        return (left @ right).T


def _product_with_transpose(a: Array, b: Array, c: Array) -> Array:
    """A B C' for each matrix of three stacks."""
    return a @ b @ c.transpose(0, 2, 1)


def _turned_back(axes: Array, matrices: Array) -> Array:
    """Take each Gaussian's matrix from that Gaussian's own axes to the common ones."""
    return _product_with_transpose(axes, matrices, axes)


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

    system = LinearOperator((a.size, a.size), apply, dtype=float)
    preconditioner = LinearOperator((a.size, a.size), precondition, dtype=float)
    solution, unfinished = cg(system, a.ravel(), rtol=1e-9, M=preconditioner)
    if unfinished:
        raise FastfaError("the statistics are too few to estimate V: add recordings")
    return solution.reshape(a.shape)
