"""Heteroscedastic LDA and its relatives (Shon et al., equations 3 to 7)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from fastfa.backend.linear import Reduction, check_dim, discriminants
from fastfa.backend.scatter import Scatter, sum_by
from fastfa.base import Array, as_array, check_count, learned
from fastfa.compute.arrays import matmul, stackwise
from fastfa.compute.blas import blas_threads
from fastfa.compute.progress import track
from fastfa.errors import FastfaError

_BLOCK_VALUES = 2**25  # in a stack of D × D matrices


class Heteroscedasticity(NamedTuple):
    """How much speakers' covariances differ from their average, and in which directions."""

    matrix: Array  # (D, D) equation 5
    eigenvalues: Array  # (D,) largest first

    @property
    def energy(self) -> Array:
        """The share of the eigenvalues' sum in the first 1, 2, ... of them."""
        return np.cumsum(self.eigenvalues) / max(self.eigenvalues.sum(), 1e-300)

    def useful_dim(self, share: float = 0.9) -> int:
        """The fewest dimensions that hold this share of the energy."""
        return min(int(np.searchsorted(self.energy, share)) + 1, len(self.eigenvalues))


def heteroscedasticity(vectors: ArrayLike, speakers: ArrayLike) -> Heteroscedasticity:
    """The mean over speakers of (Σj - Sw)(Σj - Sw)': equations 3 to 5.

    A speaker with one recording has no covariance, and is left out.
    """
    x = as_array(vectors, "vectors", "R", "D")
    scatter = Scatter.of(x, speakers)
    groups = _residuals(x, scatter)
    average = scatter.within / sum(map(len, groups))
    matrix = _mean_square(groups, average, np.ones(len(groups)))
    return Heteroscedasticity(matrix, np.linalg.eigvalsh(matrix)[::-1].clip(min=0))


def _residuals(vectors: Array, scatter: Scatter) -> list[Array]:
    """For each speaker with several vectors, those less the speaker's mean."""
    residuals = vectors - scatter.mean - scatter.offsets[scatter.codes]
    ordered = residuals[np.argsort(scatter.codes, kind="stable")]
    return [x for x in np.split(ordered, np.cumsum(scatter.counts)[:-1]) if len(x) > 1]


def _mean_square(groups: list[Array], centre: Array, weights: Array) -> Array:
    """The weighted mean of (Σj - centre)², from the residuals, with no Σj stored."""
    weights = weights / weights.sum()
    rows = np.concatenate(groups)
    scales = np.repeat(weights / [len(x) for x in groups], [len(x) for x in groups])[:, None]
    times_own = np.concatenate([np.linalg.multi_dot([x, x.T, x]) / len(x) for x in groups])
    cross = (rows * scales).T @ rows @ centre
    square = (rows * scales).T @ times_own - cross - cross.T + centre @ centre
    return (square + square.T) / 2


class _Problem:
    """HLDA's likelihood, in a space where the total covariance is the identity.

    Speaker j has the covariance ``own × Σj + (1 - own) × Sw``.
    """

    def __init__(self, vectors: Array, scatter: Scatter, own: float) -> None:
        between, within = scatter.covariances()
        rows, self.ratios = discriminants(between, within)
        self.whitener = rows / np.sqrt(1 + self.ratios)[:, None]  # its axes are LDA's
        self.within, self.own = 1 / (1 + self.ratios), own
        self.groups = [x @ self.whitener.T for x in _residuals(vectors, scatter)]
        sizes = np.array([len(x) for x in self.groups])
        self.residuals, self.sizes = np.concatenate(self.groups), sizes
        self.codes = np.repeat(np.arange(len(sizes)), sizes)
        self.shares = sizes / len(vectors)
        self.single = 1 - self.shares.sum()  # speakers with one recording are given Sw

    def variances(self, useful: Array) -> tuple[Array, Array]:
        """Along each useful row, each speaker's variance (S, p) and their average (p,)."""
        squares = sum_by(self.codes, (self.residuals @ useful.T) ** 2, len(self.sizes))
        average = useful**2 @ self.within
        return self.own * squares / self.sizes[:, None] + (1 - self.own) * average, average

    def loglik(self, a: Array, p: int) -> float:
        """For each vector, above that of one Gaussian for all."""
        own, average = self.variances(a[:p])
        logs = (self.shares @ np.log(own)).sum() + self.single * np.log(average).sum()
        return float(np.linalg.slogdet(a)[1] - (logs + np.log((a[p:] ** 2).sum(1)).sum()) / 2)

    def start(self, p: int) -> Array:
        """LDA or, if they fit better, the directions in which covariances differ the most."""
        identity = np.eye(len(self.within))
        differences = _mean_square(self.groups, identity, self.shares)
        other = np.linalg.eigh(differences)[1].T[::-1].copy()
        return max(identity, other, key=lambda a: self.loglik(a, p))

    def factors(self, useful: Array) -> Iterator[Array]:
        """For each row, the Cholesky factor of Gales' G = Σj (Nj / N) Σj / (its variance)."""
        own, average = self.variances(useful)
        weights = self.shares[:, None] / own
        pooled = (1 - self.own) * weights.sum(axis=0) + self.single / average
        weights = (self.own * weights / self.sizes[:, None]).astype(np.float32)
        dim = len(self.within)
        step, diagonal = max(1, _BLOCK_VALUES // dim**2), np.arange(dim)
        for first in range(0, len(useful), step):
            rows = slice(first, first + step)
            sums = np.zeros((len(pooled[rows]), dim * dim), np.float32)
            for start in range(0, len(self.groups), step):
                single = (x.astype(np.float32) for x in self.groups[start : start + step])
                scatters = np.stack([(x.T @ x).ravel() for x in single])
                matmul(weights[start : start + step, rows].T, scatters, add_to=sums)
            stack = sums.reshape(-1, dim, dim)
            stack[:, diagonal, diagonal] += pooled[rows, None] * self.within
            yield from stackwise(np.linalg.cholesky, stack)

    def sweep(self, a: Array, p: int) -> None:
        """Replace each row by c G⁻¹ / √(c G⁻¹ c'), where c is its row of cofactors."""
        inverse, factors = np.asfortranarray(np.linalg.inv(a)), self.factors(a[:p].copy())
        for i in range(len(a)):
            cofactors = inverse[:, i].copy()
            row = cofactors  # a nuisance row's G is a multiple of the identity
            if i < p:
                row = linalg.cho_solve((next(factors).T, False), cofactors, check_finite=False)
            row = row / np.sqrt(row @ cofactors)
            change = (row - a[i]) @ inverse / (row @ cofactors)
            inverse = linalg.blas.dger(-1, cofactors, change, a=inverse, overwrite_a=True)
            a[i] = row

    def ranked(self, a: Array, p: int) -> Array:
        """The useful rows, then the others, each block by between- over within-speaker variance."""
        useful = a[:p] / np.sqrt(a[:p] ** 2 @ self.within)[:, None]
        blocks = [useful[np.argsort(-(useful**2).sum(axis=1), kind="stable")]]
        if p < len(a):  # the likelihood fixes only the span of the nuisance rows
            rest = a[p:]
            blocks.append(discriminants(rest @ rest.T, (rest * self.within) @ rest.T)[0] @ rest)
        return np.vstack(blocks) @ self.whitener


@dataclass(eq=False, kw_only=True)
class HLDA(Reduction):
    """Heteroscedastic LDA by Gales' row updates: equation 6.

    Parameters
    ----------
    dim
        The output dimension, q.
    useful
        The dimensions in which speakers differ, p. None means q, and "auto" the fewest that hold
        90 % of the ``heteroscedasticity``. It may exceed q.
    alpha
        Each speaker's covariance Σ becomes αΣ + (1 - α)Sw. Below 1, this is SHLDA.
    floor
        The least share of Sw in any covariance. Without it, a speaker with fewer recordings than
        dimensions would make the likelihood unbounded.
    iterations, tolerance
        Sweeps over the rows stop after this many, or on a smaller gain for each useful row.

    Attributes
    ----------
    useful_
        The p that was used.
    history_
        The log-likelihood of a vector at the start and after each sweep.
    """

    useful: int | Literal["auto"] | None = None
    alpha: float = 1.0
    floor: float = 0.05
    iterations: int = 15
    tolerance: float = 1e-6

    useful_: int = learned()
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("useful", None if self.useful == "auto" else self.useful)
        check_count("iterations", self.iterations)
        if not (0 <= self.alpha <= 1 and 0 < self.floor <= 1):
            raise FastfaError("alpha must be from 0 to 1, and floor above 0 and at most 1")

    def check_sizes(self, size: int, speakers: int) -> None:
        super().check_sizes(size, speakers)
        check_dim("the useful dimension p", self.useful, size, "the input dimension")

    def _rows(self, vectors: Array, scatter: Scatter, dim: int) -> Array:
        if self.useful == "auto":
            p = heteroscedasticity(vectors, scatter.codes).useful_dim()
        else:
            p = self.useful or dim
        problem = _Problem(vectors, scatter, min(self.alpha, 1 - self.floor))
        a = problem.start(p)
        history = [problem.loglik(a, p)]
        with blas_threads(1):
            for _ in track(range(self.iterations), type(self).__name__):
                problem.sweep(a, p)
                history.append(problem.loglik(a, p))
                if history[-1] - history[-2] < self.tolerance * p:
                    break
        self.useful_, self.history_ = p, history
        return self._choose(problem.ranked(a, p), scatter, dim)

    def _choose(self, rows: Array, scatter: Scatter, dim: int) -> Array:
        return rows[:dim]


@dataclass(eq=False, kw_only=True)
class SHLDA(HLDA):
    """Smoothed HLDA, with the paper's α of 0.75."""

    alpha: float = 0.75


@dataclass(eq=False, kw_only=True)
class UHLDA(HLDA):
    """Unified HLDA, equation 7: the first q/2 rows of HLDA, then the first q/2 of LDA."""

    def most(self, size: int, speakers: int) -> int:
        return min(size, 2 * speakers - 1)

    def _choose(self, rows: Array, scatter: Scatter, dim: int) -> Array:
        return unify(rows, discriminants(*scatter.covariances())[0], dim)


def unify(hlda: Array, lda: Array, dim: int) -> Array:
    """Equation 7, from the ranked rows of the two maps. An odd row goes to HLDA."""
    return np.vstack([hlda[: dim - dim // 2], lda[: dim // 2]])
