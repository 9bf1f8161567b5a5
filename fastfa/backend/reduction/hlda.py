"""Heteroscedastic LDA and its relatives (Shon et al., equations 3 to 7)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import linalg

from fastfa.backend.reduction.heteroscedasticity import (
    heteroscedasticity,
    mean_square,
    speaker_residuals,
)
from fastfa.backend.reduction.linear import Reduction, check_dim, discriminants
from fastfa.backend.scatter import Scatter, sum_by
from fastfa.base import Array, check_count
from fastfa.compute.arrays import matmul
from fastfa.compute.blas import blas_threads
from fastfa.compute.progress import track
from fastfa.compute.threads import launch, thread_map
from fastfa.convergence import extended
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned
from fastfa_kernels.ivector import packed_grams, solve_posteriors

Variances = tuple[Array, Array]

_BLOCK_VALUES = 2**25  # in a stack of packed D × D matrices
_ROWS_IN_A_JOB = 50
_FOLD_SWEEPS = 3  # for calibration's copies. Later ones hardly move the scale of the scores
_NEGLIGIBLE = 1e-9  # of the largest ratio of between- to within-speaker variance


def _order_ties(rows: Array, ratios: Array, groups: list[Array]) -> Array:
    """Turn LDA's arbitrary rows, those beyond the speakers' span, to where covariances differ."""
    tied = ratios <= _NEGLIGIBLE * ratios[0]
    if np.count_nonzero(tied) < 2:
        return rows
    projected = [x @ rows[tied].T for x in groups]
    differences = mean_square(projected, np.eye(tied.sum()), np.array([len(x) for x in groups]))
    return np.vstack([rows[~tied], np.linalg.eigh(differences)[1].T[::-1] @ rows[tied]])


class _Problem:
    """HLDA's likelihood, in a space where the total covariance is the identity.

    Speaker j has the covariance ``own × Σj + (1 - own) × Sw``.
    """

    def __init__(self, vectors: Array, speakers: Array, scatter: Scatter, own: float) -> None:
        between, within = scatter.covariances()
        rows, self.ratios = discriminants(between, within)
        residuals = speaker_residuals(vectors, speakers, scatter)
        rows = _order_ties(rows, self.ratios, residuals)
        self.whitener = rows / np.sqrt(1 + self.ratios)[:, None]  # its axes are LDA's
        self.within, self.own = 1 / (1 + self.ratios), own
        self.groups = [x @ self.whitener.T for x in residuals]
        sizes = np.array([len(x) for x in self.groups])
        self.residuals, self.sizes = np.concatenate(self.groups), sizes
        self.codes = np.repeat(np.arange(len(sizes)), sizes)
        self.shares = sizes / len(vectors)
        self.single_share = 1 - self.shares.sum()  # speakers with one recording are given Sw
        # In these units Sw is the identity, and so G is near enough to it for float32.
        self.units = self.within**-0.5
        self.scaled = (self.residuals * self.units).astype(np.float32)
        self.edges = np.append(0, np.cumsum(sizes))

    def variances(self, useful: Array) -> Variances:
        """Along each useful row, each speaker's variance (S, p) and their average (p,)."""

        def squares(first: int) -> Array:
            projected = self.residuals @ useful[first : first + _ROWS_IN_A_JOB].T
            return sum_by(self.codes, np.square(projected, out=projected), len(self.sizes))

        sums = np.hstack(thread_map(squares, range(0, len(useful), _ROWS_IN_A_JOB)))
        average = useful**2 @ self.within
        return self.own * sums / self.sizes[:, None] + (1 - self.own) * average, average

    def loglik(self, a: Array, variances: Variances) -> float:
        """For each vector, above that of one Gaussian for all."""
        own, average = variances
        logs = (self.shares @ np.log(own)).sum() + self.single_share * np.log(average).sum()
        logs += np.log((a[len(average) :] ** 2).sum(axis=1)).sum()
        return float(np.linalg.slogdet(a)[1] - logs / 2)

    def start(self, p: int) -> Array:
        """LDA or, if they fit better, the directions in which covariances differ the most."""
        identity = np.eye(len(self.within))
        differences = mean_square(self.groups, identity, self.shares)
        other = np.linalg.eigh(differences)[1].T[::-1].copy()
        return max(identity, other, key=lambda a: self.loglik(a, self.variances(a[:p])))

    def inverses(self, variances: Variances) -> Iterator[Array]:
        """For each row, the packed inverse of Gales' G = Σj (Nj / N) Σj / (its variance).

        It is in ``units``, and of any scale, as that changes only the length of the row.
        """
        own, average = variances
        weights = self.shares[:, None] * average / own
        pooled = (1 - self.own) * weights.sum(axis=0) + self.single_share
        weights = (self.own * weights / self.sizes[:, None]).astype(np.float32)
        dim, speakers = len(self.within), len(self.sizes)
        diagonal = np.cumsum(np.arange(1, dim + 1)) - 1
        size = int(diagonal[-1]) + 1
        step = max(1, _BLOCK_VALUES // size)
        scatters = np.empty((min(step, speakers), size), np.float32)
        for first in range(0, len(average), step):
            rows = slice(first, first + step)
            packed = np.zeros((len(pooled[rows]), size), np.float32)
            for start in range(0, speakers, step):
                some = scatters[: speakers - start]
                launch(packed_grams, len(some), self.scaled, self.scaled, self.edges[start:], some)
                matmul(weights[start : start + step, rows].T, some, add_to=packed)
            packed[:, diagonal] += pooled[rows, None] - 1  # the kernel adds the identity
            unused, logliks = np.zeros((len(packed), dim), np.float32), np.empty(len(packed))
            launch(solve_posteriors, len(packed), packed, unused, True, 0.0, logliks)
            if np.isnan(logliks).any():
                raise FastfaError("HLDA met a singular covariance: raise `floor`, or lower `alpha`")
            yield from packed

    def sweep(self, a: Array, variances: Variances) -> None:
        """Replace each row by c G⁻¹ / √(c G⁻¹ c'), where c is its row of cofactors."""
        inverse, inverses = np.asfortranarray(np.linalg.inv(a)), self.inverses(variances)
        for i in range(len(a)):
            cofactors = inverse[:, i].copy()
            row = cofactors  # a nuisance row's G is a multiple of the identity
            if (packed := next(inverses, None)) is not None:
                row = self.units * linalg.blas.sspmv(len(a), 1, packed, self.units * cofactors)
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
            rows, totals = discriminants(rest @ rest.T, (rest * self.within) @ rest.T)
            blocks.append(_order_ties(rows @ rest, totals - 1, self.groups))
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
        90 % of the ``heteroscedasticity`` above chance, or q if there is none. It may exceed q.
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

    Examples
    --------
    >>> fastfa.HLDA(dim=10).fit(vectors, speakers).projection_.shape
    (10, 32)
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
        if not 0 <= self.alpha <= 1:
            raise FastfaError(f"`alpha` must be from 0 to 1, not {self.alpha}")
        if not 0 < self.floor <= 1:
            raise FastfaError(f"`floor` must be above 0 and at most 1, not {self.floor}")

    def check_sizes(self, size: int, speakers: int) -> None:
        super().check_sizes(size, speakers)
        check_dim("the useful dimension p", self.useful, size, "the input dimension")

    def for_fold(self, size: int, speakers: int) -> Self:
        return clone(
            super().for_fold(size, speakers), iterations=min(self.iterations, _FOLD_SWEEPS)
        )

    def find_rows(self, vectors: Array, speakers: Array, dim: int) -> Array:
        scatter = Scatter.of(vectors, speakers)
        if self.useful == "auto":
            p = heteroscedasticity(vectors, speakers).useful_dim() or dim
        else:
            p = self.useful or dim
        problem = _Problem(vectors, speakers, scatter, min(self.alpha, 1 - self.floor))
        a = problem.start(p)
        with blas_threads(1):
            variances = problem.variances(a[:p])
            history = [problem.loglik(a, variances)]
            for _ in track(range(self.iterations), type(self).__name__):
                problem.sweep(a, variances)
                variances = problem.variances(a[:p])
                history = extended(history, problem.loglik(a, variances), type(self).__name__)
                if history[-1] - history[-2] < self.tolerance * p:
                    break
        self.useful_, self.history_ = p, history
        return self._choose(problem.ranked(a, p), scatter, dim)

    def describe(self) -> str:
        chosen = f" with p = {self.useful_}" if self.useful == "auto" else ""
        return super().describe() + chosen

    def _choose(self, rows: Array, scatter: Scatter, dim: int) -> Array:
        return rows[:dim]


@dataclass(eq=False, kw_only=True)
class SHLDA(HLDA):
    """Smoothed HLDA, with the paper's α of 0.75.

    Parameters
    ----------
    dim, useful, alpha, floor, iterations, tolerance
        As in ``HLDA``.
    """

    alpha: float = 0.75


@dataclass(eq=False, kw_only=True)
class UHLDA(HLDA):
    """Unified HLDA, equation 7: the first q/2 rows of HLDA, then the first q/2 of LDA.

    Parameters
    ----------
    dim, useful, alpha, floor, iterations, tolerance
        As in ``HLDA``.
    """

    def _largest_dim(self, size: int, speakers: int) -> int:
        return min(size, 2 * speakers - 1)

    def _choose(self, rows: Array, scatter: Scatter, dim: int) -> Array:
        lda_rows, _ = discriminants(*scatter.covariances())
        return np.vstack([rows[: dim - dim // 2], lda_rows[: dim // 2]])  # an odd row is HLDA's
