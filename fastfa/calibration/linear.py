"""Turn the scores of one or more systems into log-likelihood ratios."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, as_targets
from fastfa.calibration.logistic import logistic_regression
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned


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

    @property
    def n_features_in_(self) -> int:
        """The number of systems, under scikit-learn's name."""
        return len(self.weights_)

    def fit(self, scores: ArrayLike, is_target: ArrayLike) -> Self:
        """Learn from the scores of one system (N,) or of several (N, M), and the trials' labels."""
        x = _columns(scores, "M")
        weights = logistic_regression(x, as_targets(is_target, len(x)), prior=self.prior)
        self.weights_, self.offset_ = weights[:-1], float(weights[-1])
        return self

    def transform(self, scores: ArrayLike) -> Array:
        """Turn scores like those of ``fit`` into natural-log likelihood ratios (N,)."""
        return _columns(scores, len(self.weights_)) @ self.weights_ + self.offset_


def _columns(scores: ArrayLike, systems: int | str) -> Array:
    x = np.asarray(scores)
    return as_array(x[:, None] if x.ndim == 1 else x, "scores", "N", systems)
