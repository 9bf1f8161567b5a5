"""Calibration that knows how much speech each side has, and how many recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.held_out_trials import HeldOutTrials, TrialSides
from fastfa.calibration.logistic import logistic_regression, minimise_cross_entropy
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned

_LEAST_RANGE = np.log(2)  # of u. Durations that vary by less than this teach nothing
_HELD_FIXED = 1e3  # a penalty so strong that the weight stays where it starts
_ENROLMENT_PENALTY = 1e-4  # draws e0 and e1 towards 0
_LEAST_FACTOR = -0.9  # of e0, so that more recordings never reverse a ratio


@dataclass(eq=False, kw_only=True)
class DurationCalibration(Estimator):
    """Calibration whose slope and offset depend on how much speech the two sides have.

    With u = log(1/a + 1/b) for a and b seconds of speech, the ratio is
    (w0 + w1 u) × score + w2 u + w3. Beyond the range of u in training, its nearest end holds.

    The recordings of one enrolment are not independent, so the ratio r for n of them becomes
    r + (1 - 1/n) (e0 r + e1).

    Last, negative and positive log ratios each get a factor, which allows for new domains.

    Attributes
    ----------
    factors_
        Those two factors.
    weights_, range_
        w0 to w3, and the range of u, which is None if durations are not used.
    enrolment_
        e0 and e1.
    """

    factors_: Sequence[float] = learned()
    weights_: Array = learned("W")
    range_: Array | None = learned("B")
    enrolment_: Sequence[float] = learned()

    @property
    def uses_duration(self) -> bool:
        """Whether ``transform`` needs the seconds of speech."""
        return self.range_ is not None

    def fit(self, scores: Array, trials: HeldOutTrials) -> Self:
        """Learn from one score (N,) for each of some trials."""
        is_single = trials.sides.enrolment_sizes() == 1
        self._fit_line(scores[is_single], trials.subset(is_single))
        self.enrolment_, self.factors_ = [0.0, 0.0], [1.0, 1.0]
        if (several := trials.subset(~is_single)).has_both_labels():
            self._fit_enrolments(scores[~is_single], several)
        return self

    def _fit_line(self, scores: Array, trials: HeldOutTrials) -> None:
        labels, weights, seconds = trials.is_target, trials.weights(), trials.sides.seconds()
        if np.isfinite(seconds).all():
            u = _uncertainty(seconds)
            self.range_ = np.quantile(u, [0.002, 0.998])
            u = u.clip(*self.range_)
            design = np.column_stack([scores, scores * u, u])
            self.weights_ = logistic_regression(design, labels, weights)
            slopes = self.weights_[0] + self.weights_[1] * self.range_
            if np.ptp(self.range_) > _LEAST_RANGE and slopes.min() > 0:
                return
        slope, offset = logistic_regression(scores[:, None], labels, weights)
        self.weights_, self.range_ = np.array([slope, 0, 0, offset]), None

    def _fit_enrolments(self, scores: Array, trials: HeldOutTrials) -> None:
        ratios = self.transform(scores, trials.sides)
        excess = 1 - 1 / trials.sides.enrolment_sizes()
        design = np.column_stack([ratios, excess * ratios, excess])
        penalties = np.array([_HELD_FIXED, _ENROLMENT_PENALTY, _ENROLMENT_PENALTY])
        _, factor, shift = minimise_cross_entropy(
            design, trials.is_target, trials.weights(), penalties, np.array([1.0, 0, 0])
        )
        self.enrolment_ = [max(float(factor), _LEAST_FACTOR), float(shift)]

    def transform(self, scores: Array, sides: TrialSides) -> Array:
        """Turn scores (N,) into natural-log likelihood ratios."""
        w0, w1, w2, w3 = self.weights_
        u = 0 if self.range_ is None else _uncertainty(sides.seconds()).clip(*self.range_)
        ratios = (w0 + w1 * u) * scores + (w2 * u + w3)
        if (sides.enrol.sizes > 1).any():
            factor, shift = self.enrolment_
            ratios += (1 - 1 / sides.enrolment_sizes()) * (factor * ratios + shift)
        if (factors := self.factors_)[0] != 1 or factors[1] != 1:
            ratios *= np.where(ratios < 0, *factors)
        return ratios


def _uncertainty(seconds: Array) -> Array:
    if not seconds.min(initial=1) > 0:
        raise FastfaError("this calibration needs each side's seconds of speech, above zero")
    return np.log(1 / seconds[:, 0] + 1 / seconds[:, 1])
