"""Turn the scores of one or more systems into log-likelihood ratios."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from fastfa.base import Array, as_array, as_targets
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned

_LEAST_RANGE = np.log(2)


@dataclass(eq=False, kw_only=True)
class Calibration(Estimator):
    """Linear calibration and fusion by logistic regression: ``scores @ weights_ + offset_``.

    Parameters
    ----------
    prior
        The weight of the target trials in training. It does not enter the result.

    Examples
    --------
    >>> calibration = fastfa.Calibration().fit([0.1, 0.2, 0.7, 0.9], [False, False, True, True])
    >>> calibration.transform([0.0, 1.0]).round(1)
    array([-1.5,  1.7])
    """

    prior: float = 0.5

    weights_: Array = learned("M")
    offset_: float = learned()

    def __post_init__(self) -> None:
        if not 0 < self.prior < 1:
            raise FastfaError(f"`prior` must lie between 0 and 1, not {self.prior}")

    def fit(self, scores: ArrayLike, is_target: ArrayLike) -> Self:
        """Learn the weights and the offset.

        Parameters
        ----------
        scores : (N,) or (N, M)
            Those of one system, or of several.
        is_target : (N,)
            Whether each trial has one speaker on both sides.

        Returns
        -------
        Self
        """
        x = _columns(scores, "M")
        weights = logistic_regression(x, as_targets(is_target, len(x)), self.prior)
        self.weights_, self.offset_ = weights[:-1], float(weights[-1])
        return self

    def transform(self, scores: ArrayLike) -> Array:
        """Calibrate scores.

        Parameters
        ----------
        scores : (N,) or (N, M)
            From the systems of training.

        Returns
        -------
        array (N,)
            Natural-log likelihood ratios.
        """
        return _columns(scores, len(self.weights_)) @ self.weights_ + self.offset_


@dataclass(eq=False, kw_only=True)
class DurationCalibration(Estimator):
    """Calibration whose slope and offset depend on how much speech the two sides have.

    With u = log(1/a + 1/b) for a and b seconds of speech, the ratio is
    (w0 + w1 u) × score + w2 u + w3. Beyond the range of u in training, its nearest end holds.

    Attributes
    ----------
    weights_, range_
        w0 to w3, and the range of u, which is None if durations are not used.
    """

    weights_: Array = learned("W")
    range_: Array | None = learned("B")

    @property
    def uses_duration(self) -> bool:
        """Whether ``transform`` needs the seconds of speech."""
        return self.range_ is not None

    def fit(
        self, scores: ArrayLike, is_target: ArrayLike, seconds: ArrayLike | None = None
    ) -> Self:
        """Learn from scores (N,) and, if known, the seconds of speech on each side (N, 2)."""
        s = as_array(scores, "scores", "N")
        labels = as_targets(is_target, len(s))
        if seconds is not None:
            u = _uncertainty(seconds, len(s))
            self.range_ = np.quantile(u, [0.002, 0.998])
            u = u.clip(*self.range_)
            self.weights_ = logistic_regression(np.column_stack([s, s * u, u]), labels)
            # Durations that hardly vary teach nothing, and no duration may reverse the scores.
            slopes = self.weights_[0] + self.weights_[1] * self.range_
            if np.ptp(self.range_) > _LEAST_RANGE and slopes.min() > 0:
                return self
        slope, offset = logistic_regression(s[:, None], labels)
        self.weights_, self.range_ = np.array([slope, 0, 0, offset]), None
        return self

    def transform(self, scores: ArrayLike, seconds: ArrayLike | None = None) -> Array:
        """Natural-log likelihood ratios (N,)."""
        s, (w0, w1, w2, w3) = as_array(scores, "scores", "N"), self.weights_
        u = 0 if self.range_ is None else _uncertainty(seconds, len(s)).clip(*self.range_)
        return (w0 + w1 * u) * s + (w2 * u + w3)


def _uncertainty(seconds: ArrayLike | None, count: int) -> Array:
    if seconds is None or (sides := as_array(seconds, "seconds", count, 2)).min(initial=1) <= 0:
        raise FastfaError("this calibration needs each side's seconds of speech, above zero")
    return np.log(1 / sides[:, 0] + 1 / sides[:, 1])


def _columns(scores: ArrayLike, systems: int | str) -> Array:
    x = np.asarray(scores)
    return as_array(x[:, None] if x.ndim == 1 else x, "scores", "N", systems)


def logistic_regression(x: Array, labels: Array, prior: float = 0.5) -> Array:
    """The weights of the columns, then the offset, that minimise the cross-entropy at a prior.

    Each class keeps the doubt of one trial in the other (Platt's targets), so scores that
    separate the classes perfectly still give ratios no larger than the trials can support.
    """
    class_sizes = np.where(labels, labels.sum(), (~labels).sum())
    share = np.where(labels, prior, 1 - prior) / class_sizes
    wanted = np.where(labels, class_sizes + 1, 1) / (class_sizes + 2)
    centre = share @ x
    scale = np.sqrt(share @ (x - centre) ** 2)
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant column gets no weight
    design = np.column_stack([(x - centre) / scale, np.ones(len(x))])

    def loss(w: Array) -> float:
        odds = design @ w
        return float(share @ (np.logaddexp(0, odds) - wanted * odds))

    w = np.zeros(design.shape[1])
    least = loss(w)
    for _ in range(100):  # Newton's method, with the step halved until it helps
        p = expit(design @ w)
        gradient = design.T @ (share * (p - wanted))
        step = np.linalg.lstsq((design.T * (share * p * (1 - p))) @ design, gradient, 1e-12)[0]
        if gradient @ step < 1e-13:
            break
        while (lower := loss(w - step)) > least:
            step /= 2
        w, least = w - step, lower
    weights = w[:-1] / scale
    return np.append(weights, w[-1] - centre @ weights - logit(prior))
