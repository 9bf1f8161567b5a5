"""Tell a recording's condition from its profile, and notice one that is like none in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from fastfa.backend.scatter import scarcity
from fastfa.base import Array
from fastfa.estimator import Estimator, clone, learned
from fastfa.features.profile import channel_part, misfit_part

_MOST_RECORDINGS = 20_000
_POOLING = 0.3  # of the average covariance, in each condition's own
_FAR = 1e30  # the distance to a condition that training lacks
_RIDGE = 0.01  # on every standardised variance
_PRIOR_RECORDINGS = 50  # the weight of all conditions' spread of novelty, in each one's own
_DOMAIN = "recalibrated"


@dataclass(eq=False, kw_only=True)
class ConditionModel(Estimator):
    """A Gaussian for each condition's profiles.

    A recording's novelty is the largest of three measures: how far its profile lies from its
    condition, the same for the channel measures alone, and how badly the UBM fits it. Each
    is in standard deviations above what a new speaker with that much speech would give.

    Parameters
    ----------
    names
        The conditions.
    temperature
        Divides the log-likelihoods. Profiles are not Gaussian, so posteriors would be too sure.
    durations
        The least and the most seconds of speech that the usual novelty depends on.
    """

    names: Sequence[str] = ("clean",)
    temperature: float = 2.0
    durations: Sequence[float] = (1.0, 20.0)

    priors_: Array = learned("K")
    means_: Array = learned("K P")
    whiteners_: Array = learned("K P P")  # triangular, so that the channel measures stand alone
    trends_: Array = learned("T N")
    spreads_: Array = learned("K N")

    @classmethod
    def of_domain(cls, profiles: Array, seconds: Array, speakers: Array) -> Self:
        """Model recalibration's recordings as one condition."""
        return cls(names=[_DOMAIN]).fit(profiles, np.zeros(len(profiles), int), seconds, speakers)

    def fit(self, profiles: Array, conditions: Array, seconds: Array, speakers: Array) -> Self:
        """Learn from profiles (R, P), each with its index in ``names``, seconds and speaker."""
        rows = np.unique(np.linspace(0, len(profiles) - 1, _MOST_RECORDINGS).astype(int))
        profiles = profiles[rows].astype(float)
        conditions, seconds = conditions[rows], seconds[rows]
        self._fit_gaussians(profiles, conditions)
        # What is usual is measured on speakers that the Gaussians have not seen.
        halves = np.unique(speakers[rows], return_inverse=True)[1] % 2
        posteriors, novelties = self._measure(profiles)
        for half in (halves == 0, halves == 1):
            other = clone(self)._fit_gaussians(profiles[~half], conditions[~half])
            novelties[half] = other._measure(profiles[half])[1]
        predictors = self._predictors(posteriors, seconds)
        gram = predictors.T @ predictors + 1e-3 * np.eye(predictors.shape[1])
        self.trends_ = np.linalg.solve(gram, predictors.T @ novelties)
        squares = (novelties - predictors @ self.trends_) ** 2
        pooled = _PRIOR_RECORDINGS * squares.mean(axis=0)
        sizes = posteriors.sum(axis=0)[:, None] + _PRIOR_RECORDINGS
        variances = (posteriors.T @ squares + pooled) / sizes
        self.spreads_ = np.sqrt(variances).clip(min=0.05)
        return self

    def _fit_gaussians(self, profiles: Array, conditions: Array) -> Self:
        count, size = len(self.names), profiles.shape[1]
        members = np.eye(count)[conditions]
        sizes = members.sum(axis=0)
        self.priors_ = sizes / sizes.sum()
        self.means_ = members.T @ profiles / sizes.clip(min=1)[:, None]
        residuals = profiles - self.means_[conditions]
        scales = residuals.std(axis=0).clip(min=1e-2)
        residuals /= scales
        ridge = max(_RIDGE, scarcity(size, len(profiles)))
        pooled = residuals.T @ residuals / len(profiles) + ridge * np.eye(size)
        whiteners = []
        for k, own_size in enumerate(sizes):
            own, pooling = residuals[conditions == k], max(_POOLING, scarcity(size, own_size))
            covariance = (1 - pooling) * own.T @ own / max(own_size, 1) + pooling * pooled
            whiteners.append(np.linalg.cholesky(np.linalg.inv(covariance)).T / scales)
        self.whiteners_ = np.array(whiteners, np.float32)
        return self

    def assess(self, profiles: Array, seconds: Array) -> tuple[Array, Array]:
        """Each condition's posterior (R, K), and each recording's novelty (R,)."""
        posteriors, measures = self._measure(profiles)
        excess = measures - self._predictors(posteriors, seconds) @ self.trends_
        return posteriors, np.max(excess / (posteriors @ self.spreads_), axis=1)

    def _measure(self, profiles: Array) -> tuple[Array, Array]:
        whole, channel = np.full((2, len(profiles), len(self.names)), _FAR)
        for k in np.flatnonzero(self.priors_):
            squares = ((profiles - self.means_[k]) @ self.whiteners_[k].T) ** 2
            whole[:, k] = squares.sum(axis=1)
            channel[:, k] = channel_part(squares).sum(axis=1)
        logdets = np.log(np.diagonal(self.whiteners_, axis1=1, axis2=2)).sum(axis=1)
        logliks = (logdets - whole / 2) / self.temperature
        posteriors = softmax(logliks + np.log(self.priors_.clip(min=1e-30)), axis=1)
        nearest = np.sum(posteriors * np.log1p([whole, channel]), axis=2)
        return posteriors, np.column_stack([*nearest, misfit_part(profiles).sum(axis=1)])

    def _predictors(self, posteriors: Array, seconds: Array) -> Array:
        """What the novelty of a familiar recording depends on."""
        least, most = self.durations
        length = np.log(np.clip(seconds, least, most))
        return np.column_stack([posteriors, length, length**2])
