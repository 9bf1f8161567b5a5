"""Turn the scores of one or more systems into log-likelihood ratios."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.logistic import logistic_regression, minimise_cross_entropy
from fastfa.backend.scored import ScoredTrials, Sides
from fastfa.base import Array, as_array, as_targets
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned

_LEAST_RANGE = np.log(2)
_TARGETS_PER_SPEAKER, _NONTARGETS_PER_PAIR = 100, 30  # the most that count as independent
_FIXED, _PULL, _LEAST_FACTOR = 1e3, 1e-4, -0.9  # in the fit for enrolments
_BEND = 2.0  # how far inside the limits a ratio starts to be held back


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
        weights = logistic_regression(x, as_targets(is_target, len(x)), prior=self.prior)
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

    The recordings of one enrolment are not independent, so the ratio r for n of them becomes
    r + (1 - 1/n) (e0 r + e1).

    Attributes
    ----------
    weights_, range_
        w0 to w3, and the range of u, which is None if durations are not used.
    enrolment_
        e0 and e1.
    """

    weights_: Array = learned("W")
    range_: Array | None = learned("B")
    enrolment_: Sequence[float] = learned()

    @property
    def uses_duration(self) -> bool:
        """Whether ``transform`` needs the seconds of speech."""
        return self.range_ is not None

    def fit(
        self,
        scores: Array,
        is_target: Array,
        seconds: Array | None = None,
        shares: Array | None = None,
    ) -> Self:
        """Learn from single enrolments' scores (N,) and, if known, both sides' seconds (N, 2)."""
        self.enrolment_ = [0.0, 0.0]
        if seconds is not None:
            u = _uncertainty(seconds)
            self.range_ = np.quantile(u, [0.002, 0.998])
            u = u.clip(*self.range_)
            self.weights_ = logistic_regression(
                np.column_stack([scores, scores * u, u]), is_target, shares
            )
            # Durations that hardly vary teach nothing, and no duration may reverse the scores.
            slopes = self.weights_[0] + self.weights_[1] * self.range_
            if np.ptp(self.range_) > _LEAST_RANGE and slopes.min() > 0:
                return self
        slope, offset = logistic_regression(scores[:, None], is_target, shares)
        self.weights_, self.range_ = np.array([slope, 0, 0, offset]), None
        return self

    def fit_trials(self, scores: Array, trials: ScoredTrials, durations: bool = True) -> Self:
        """Learn from a score for each of some trials, with enrolments of any size."""
        single, seconds = trials.single(), trials.sides.seconds()
        known = seconds[single] if durations and np.isfinite(seconds).all() else None
        self.fit(scores[single], trials.is_target[single], known, trials.subset(single).shares())
        several = trials.subset(~single)
        if len(np.unique(several.is_target)) == 2:
            ratios = self.transform(scores[~single], seconds[~single])
            excess = 1 - 1 / several.sides.enrol.sizes[several.sides.left]
            design = np.column_stack([ratios, excess * ratios, excess])
            pulls, rest = np.array([_FIXED, _PULL, _PULL]), np.array([1.0, 0, 0])
            _, factor, shift = minimise_cross_entropy(
                design, several.is_target, several.shares(), pulls, rest
            )
            self.enrolment_ = [max(float(factor), _LEAST_FACTOR), float(shift)]
        return self

    def transform(self, scores: Array, seconds: Array | None = None) -> Array:
        """Natural-log likelihood ratios (N,), for single enrolments."""
        w0, w1, w2, w3 = self.weights_
        u = 0 if self.range_ is None else _uncertainty(seconds).clip(*self.range_)
        return (w0 + w1 * u) * scores + (w2 * u + w3)

    def transform_trials(self, scores: Array, sides: Sides) -> Array:
        """Natural-log likelihood ratios (N,), for enrolments of any size."""
        ratios = self.transform(scores, sides.seconds() if self.uses_duration else None)
        if (sides.enrol.sizes > 1).any():
            factor, shift = self.enrolment_
            ratios += (1 - 1 / sides.enrol.sizes.take(sides.left)) * (factor * ratios + shift)
        return ratios


def _uncertainty(seconds: Array | None) -> Array:
    if seconds is None or not seconds.min(initial=1) > 0:
        raise FastfaError("this calibration needs each side's seconds of speech, above zero")
    return np.log(1 / seconds[:, 0] + 1 / seconds[:, 1])


def _columns(scores: ArrayLike, systems: int | str) -> Array:
    x = np.asarray(scores)
    return as_array(x[:, None] if x.ndim == 1 else x, "scores", "N", systems)


def supported_ratios(is_target: Array, speakers: Sequence[int]) -> Array:
    """The least and the greatest log ratio that some trials can vouch for.

    A ratio of L to 1 is wrong in at most one non-target trial in L, so it takes L of those to see
    it. The trials of a few speakers are far from independent, and count for less. ``speakers`` are
    their numbers in each fold.
    """
    pairs = sum(count * (count - 1) // 2 for count in speakers)
    targets = min(int(is_target.sum()), _TARGETS_PER_SPEAKER * sum(speakers))
    nontargets = min(int((~is_target).sum()), _NONTARGETS_PER_PAIR * pairs)
    return np.array([-np.log(max(targets, 10)), np.log(max(nontargets, 10))])


def bounded(ratios: Array, limits: Array | None) -> Array:
    """Bend log ratios that near the limits so that they stay within them, in the same order."""
    if limits is None:
        return ratios
    inner = np.clip(ratios, limits[0] + _BEND, limits[1] - _BEND)
    excess = ratios - inner
    return inner + excess / (1 + np.abs(excess) / _BEND)
