"""PLDA in its simplified form: a speaker subspace and a full residual covariance."""

from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.comparison import LinearPLDA
from fastfa.backend.reduction.linear import check_dim, discriminants, ledoit_wolf
from fastfa.backend.scatter import Scatter
from fastfa.base import Array, as_array, check_count
from fastfa.convergence import check_rise, cholesky
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

_NEGLIGIBLE = 1e-10  # as a share


@dataclass(eq=False, kw_only=True)
class PLDA(LinearPLDA):
    """x = μ + Fy + ε, with y ~ N(0, I) for each speaker and ε ~ N(0, W) for each recording.

    Parameters
    ----------
    rank
        The columns of F. None allows any between-speaker covariance.
    shrinkage
        How far to draw the between-speaker eigenvalues towards their mean, from 0 to 1. Few
        speakers make them look more unequal than they are; "auto" estimates by how much.
        0 gives plain maximum likelihood, with no prior on W either.
    within_shrinkage
        How far to draw W towards a multiple of the identity, after training. Recordings from few
        sessions say less about it than their number suggests. It needs the full ``rank``.
    iterations
        EM iterations.

    Attributes
    ----------
    shrinkage_
        The amount that was used.
    history_
        The log-likelihood of a vector before each iteration.

    Examples
    --------
    >>> plda = fastfa.PLDA().fit(vectors, speakers)
    >>> same, different = plda.score(vectors[[0, 0]], vectors[[1, 100]])
    >>> bool(same > different)
    True
    """

    rank: int | None = None
    shrinkage: float | Literal["auto"] = "auto"
    within_shrinkage: float = 0.0
    iterations: int = 10

    shrinkage_: float = learned()
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        check_count("iterations", self.iterations)
        if self.shrinkage != "auto" and not 0 <= self.shrinkage <= 1:
            raise FastfaError(f"`shrinkage` must be auto, or from 0 to 1, not {self.shrinkage}")
        if not 0 <= self.within_shrinkage <= 1 or (self.within_shrinkage and self.rank):
            raise FastfaError("`within_shrinkage` must be from 0 to 1, and needs no `rank`")

    def check_sizes(self, size: int, speakers: int, recordings: int) -> None:
        check_dim("a PLDA rank", self.rank, size, "the dimension of its vectors")

    def limited_to(self, size: int, speakers: int, recordings: int) -> Self:
        return clone(self, rank=None if self.rank is None else min(self.rank, size))

    @property
    def shrinks(self) -> bool:
        return self.shrinkage != 0

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        scatter = Scatter.of(vectors, speakers)
        speaker_count, dim = scatter.offsets.shape
        self.check_sizes(dim, speaker_count, scatter.count)
        shift, loadings, within = self._maximise_likelihood(scatter)

        # Columns of F beyond the speakers' span could lie anywhere in the rest of the space, so
        # all of that is kept, and shares the variance that shrinkage gives them.
        columns, spanned = self.rank or dim, loadings.shape[1]
        kept = dim if columns > spanned else spanned
        rows, ratios = discriminants(loadings @ loadings.T, within)
        rows, ratios = rows[:kept], ratios[:kept]
        prior_ratios = np.full(kept, ratios.sum() / columns)
        if kept > spanned:
            prior_ratios[spanned:] *= (columns - spanned) / (kept - spanned)

        self.mean_, self.projection_ = scatter.mean + shift, np.ascontiguousarray(rows)
        if self.shrinkage == "auto":
            self.shrinkage_ = shrinkage_for((scatter.offsets - shift) @ rows.T)
        else:
            self.shrinkage_ = self.shrinkage
        self.between_ = (1 - self.shrinkage_) * ratios + self.shrinkage_ * prior_ratios
        if share := self.within_shrinkage:
            between, within = self.covariances()
            within = (1 - share) * within + share * np.trace(within) / dim * np.eye(dim)
            self.projection_, self.between_ = discriminants(between, within)
        return self

    def _maximise_likelihood(self, scatter: Scatter) -> tuple[Array, Array, Array]:
        """Run EM. Returns μ less the vectors' mean, F and W."""
        speaker_count, dim = scatter.offsets.shape
        freedom = scatter.count - speaker_count
        prior, weight = scatter.within_prior()
        if not self.shrinks:
            if freedom < dim:
                raise FastfaError(
                    f"{scatter.count} vectors of {speaker_count} speakers cannot give a "
                    f"covariance in {dim} dimensions with `shrinkage=0`: leave that out"
                )
            weight = _NEGLIGIBLE
        within = (1 - weight) * scatter.within / freedom + weight * prior
        rows, ratios = discriminants(scatter.offsets.T @ scatter.offsets / speaker_count, within)
        spanned = max(1, int(np.sum(ratios > _NEGLIGIBLE * ratios[0])))
        rank = min(self.rank or dim, speaker_count - 1, spanned)
        loadings = within @ rows[:rank].T * np.sqrt(ratios[:rank] + 1e-6)

        total, shift = scatter.within + scatter.between, np.zeros(dim)
        self.history_, previous = [], -np.inf
        for _ in range(self.iterations):
            logdet = 2 * np.log(np.diag(cholesky(within, "PLDA"))).sum()
            precision = np.linalg.inv(within)
            # What EM raises is the likelihood together with W's prior.
            penalty = logdet + np.sum(precision * prior)
            shift, loadings, within = self._step(scatter, total, shift, loadings, precision, logdet)
            within = (1 - weight) * within + weight * prior
            objective = (1 - weight) * self.history_[-1] - weight * penalty / 2
            check_rise("PLDA", previous, objective)
            previous = objective
        return shift, loadings, within

    def _step(
        self,
        scatter: Scatter,
        total: Array,
        shift: Array,
        loadings: Array,
        precision: Array,
        logdet: float,
    ) -> tuple[Array, Array, Array]:
        """One EM iteration, from W⁻¹ and log |W|. F'W⁻¹F's axes make each posterior diagonal."""
        n, count, dim = scatter.sizes[:, None], scatter.count, len(shift)
        weighted = precision @ loadings
        values, axes = np.linalg.eigh(loadings.T @ weighted)
        evidence = n * ((scatter.offsets - shift) @ (weighted @ axes))
        variances = 1 / (1 + n * values.clip(min=0))
        y = evidence * variances

        distance = np.sum(precision * total) / count + shift @ precision @ shift
        gain = np.sum(evidence * y + np.log(variances)) / count
        logdet += dim * np.log(2 * np.pi)
        self.history_ = [*self.history_, float(gain - distance - logdet) / 2]

        # Regress the vectors on y, both centred over recordings.
        centre = scatter.sizes @ y / count
        y -= centre
        cross = scatter.offsets.T @ (n * y)
        second = y.T @ (n * y) + np.diag(scatter.sizes @ variances)
        loadings = np.linalg.solve(second, cross.T).T
        within = (total - loadings @ cross.T) / count
        # Minimum divergence: absorb the mean and covariance of y over speakers.
        spread = np.atleast_2d(np.cov(y.T, bias=True)) + np.diag(variances.mean(axis=0))
        shift = loadings @ y.mean(axis=0)
        return shift, loadings @ cholesky(spread, "PLDA"), (within + within.T) / 2

    @classmethod
    def from_covariances(cls, mean: ArrayLike, between: ArrayLike, within: ArrayLike) -> Self:
        """Make a model from its mean (D,), and the covariances between and within speakers."""
        centre = as_array(mean, "mean", "D")
        matrices = (
            as_array(x, "a covariance", len(centre), len(centre)) for x in (between, within)
        )
        try:
            rows, ratios = discriminants(*matrices)
        except np.linalg.LinAlgError:
            raise FastfaError("the within-speaker covariance must be positive definite") from None
        return cls.from_diagonal(centre, rows, ratios)

    @classmethod
    def from_diagonal(cls, mean: ArrayLike, projection: ArrayLike, between: ArrayLike) -> Self:
        """Make a model from its diagonal form, as Kaldi stores it.

        ``projection`` (Q, D) takes the within-speaker covariance to the identity, and ``between``
        (Q,) are the between-speaker variances after it.
        """
        plda = cls(shrinkage=0.0)
        plda.mean_ = as_array(mean, "the mean", "D")
        plda.projection_ = as_array(projection, "the transform", "Q", len(plda.mean_))
        plda.between_ = as_array(between, "the variances", len(plda.projection_))
        if not plda.between_.size or (plda.between_ < 0).any():
            raise FastfaError("between-speaker variances must be there, and not negative")
        plda.shrinkage_, plda.history_ = 0.0, []
        return plda

    def covariances(self) -> tuple[Array, Array]:
        """Give the between- and the within-speaker covariance (D, D) of a model of full rank."""
        if self.projection_.shape[0] != self.projection_.shape[1]:
            raise FastfaError("a PLDA of lower rank keeps only what its scores need")
        inverse = np.linalg.inv(self.projection_)
        return (inverse * self.between_) @ inverse.T, inverse @ inverse.T

    def adapted(self, vectors: ArrayLike, within: float = 0.3, between: float = 0.7) -> Self:
        """Make a copy for a new domain from unlabelled vectors (R, D), as ivector-adapt-plda does.

        It takes the new mean. Where the vectors vary more than the model expects, the shares
        ``within`` and ``between`` of the excess are added to the two covariances. That does harm
        unless the vectors are of many speakers; ``Verifier.adapted`` allows for their number.
        """
        x = as_array(vectors, "vectors", "R", len(self.mean_))
        if len(x) < 2 or within < 0 or between < 0:
            raise FastfaError("adaptation needs 2 or more vectors, and shares of at least 0")
        total = 1 + self.between_
        unit = self.projection_ / np.sqrt(total)[:, None]
        projected = (x - self.mean_) @ unit.T
        values, axes = np.linalg.eigh(projected.T @ projected / len(x))
        excess = (axes * (values - 1).clip(min=0)) @ axes.T
        rows, ratios = discriminants(
            np.diag(self.between_ / total) + between * excess, np.diag(1 / total) + within * excess
        )
        plda = copy(self)
        plda.mean_, plda.projection_, plda.between_ = x.mean(axis=0), rows @ unit, ratios
        return plda


def shrinkage_for(means: Array) -> float:
    """Ledoit and Wolf's shrinkage for speakers' means, which a handful of them would understate."""
    amount = ledoit_wolf(means, np.linalg.eigvalsh(means.T @ means / len(means)))
    return max(amount, 2 / len(means))
