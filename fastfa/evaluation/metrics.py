"""Detection metrics: EER, minimum and actual DCF, Cllr and minCllr."""

import logging
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from fastfa.base import Array, as_array, as_codes, as_targets
from fastfa.errors import FastfaError

log = logging.getLogger(__name__)

_REVERSED_ABOVE = 0.52  # EER


@dataclass(frozen=True)
class Cost:
    """An application, which sets the threshold of a decision.

    Parameters
    ----------
    prior
        The probability of a target trial.
    miss, false_alarm
        The cost of each kind of error.
    """

    prior: float = 0.5
    miss: float = 1.0
    false_alarm: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.prior < 1:
            raise FastfaError(f"`prior` must lie between 0 and 1, not {self.prior}")
        if not (0 < self.miss < math.inf and 0 < self.false_alarm < math.inf):
            raise FastfaError(f"costs must be positive, not {self.miss} and {self.false_alarm}")

    @property
    def threshold(self) -> float:
        """The log-likelihood ratio above which accepting is the cheaper decision."""
        return math.log(self.false_alarm * (1 - self.prior) / (self.miss * self.prior))

    def normalised(self, misses: ArrayLike, false_alarms: ArrayLike) -> Array:
        """Weigh two error rates into one cost, where 1 is that of the best fixed decision."""
        weights = self.miss * self.prior, self.false_alarm * (1 - self.prior)
        total = weights[0] * np.asarray(misses) + weights[1] * np.asarray(false_alarms)
        return total / min(weights)


DCF08 = Cost(0.01, 10, 1)  # Pmiss + 9.9 Pfa
DCF10 = Cost(0.001, 1, 1)  # Pmiss + 999 Pfa


@dataclass(frozen=True)
class Roc:
    """The share of targets and of non-targets in each bin of scores, from low to high."""

    targets: Array
    nontargets: Array

    @classmethod
    def of(cls, scores: ArrayLike, is_target: ArrayLike) -> Self:
        """Bin the trials, with one sort."""
        bins, labels = score_bins(scores, is_target)
        return cls.from_counts(np.bincount(bins, labels), np.bincount(bins, ~labels))

    @classmethod
    def from_counts(cls, targets: Array, nontargets: Array) -> Self:
        """From the number, or the weight, of trials in each bin."""
        used = targets + nontargets > 0
        return cls(targets[used] / targets.sum(), nontargets[used] / nontargets.sum())

    def hull(self) -> Self:
        """Pool adjacent bins until the ratio never falls, which gives the convex hull."""
        from scipy.optimize import isotonic_regression  # slow to import, and verify needs only Cost

        weights = self.targets + self.nontargets
        starts = isotonic_regression(self.targets / weights, weights=weights).blocks[:-1]
        return type(self)(*(np.add.reduceat(x, starts) for x in (self.targets, self.nontargets)))

    def rates(self) -> tuple[Array, Array]:
        """The miss and false-alarm rates at each threshold, from accepting all to none."""
        false_alarms = np.append(np.cumsum(self.nontargets[::-1])[::-1], 0)
        return np.append(0, np.cumsum(self.targets)), false_alarms

    def eer(self) -> float:
        """The error rate where the convex hull's two rates are equal."""
        return self.hull().usual_eer()

    def usual_eer(self) -> float:
        """The error rate where the two rates cross as the threshold rises."""
        misses, false_alarms = self.rates()
        return float(np.interp(0, misses - false_alarms, misses))

    def warn_if_reversed(self) -> Self:
        """Say so if the scores would do clearly better with their sign reversed."""
        if self.usual_eer() > _REVERSED_ABOVE:
            log.warning(
                "targets score lower than non-targets: with the sign reversed, the EER would be "
                f"{1 - self.usual_eer():.2%}. Negate the scores if they are distances, or check "
                "the labels"
            )
        return self

    def min_dcf(self, cost: Cost) -> float:
        """The normalised cost at the best threshold."""
        return float(cost.normalised(*self.rates()).min())

    def min_cllr(self) -> float:
        """Cllr after the best monotonic calibration."""
        hull = self.hull()
        total = hull.targets + hull.nontargets
        loss = sum(xlogy(side, side / total).sum() for side in (hull.targets, hull.nontargets))
        return abs(float(loss)) / (2 * math.log(2))


def _checked(scores: ArrayLike, is_target: ArrayLike) -> tuple[Array, Array]:
    values = as_array(scores, "scores", "N", finite=False)
    return values, as_targets(is_target, len(values))


def score_bins(scores: ArrayLike, is_target: ArrayLike) -> tuple[Array, Array]:
    """Each trial's bin and label, where bins rise with the score.

    Tied scores share a bin, and so does a run of one class, within which no threshold matters.
    """
    values, labels = _checked(scores, is_target)
    order = np.argsort(values)
    ordered = values[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] > ordered[:-1]))
    sizes = np.diff(starts, append=len(values))
    share = np.add.reduceat(labels[order], starts, dtype=np.intp) / sizes
    bins = np.empty(len(values), np.intp)
    bins[order] = np.repeat(np.cumsum(np.append(False, np.diff(share) != 0)), sizes)
    return bins, labels


def eer(scores: ArrayLike, is_target: ArrayLike) -> float:
    """Compute the equal error rate, as a fraction, from scores (N,) and the trials' labels.

    It is that of the ROC convex hull. Higher scores must mean speakers who are more alike.

    Examples
    --------
    >>> fastfa.eer([0, 2, 1, 3], [False, False, True, True])
    0.25
    """
    return Roc.of(scores, is_target).warn_if_reversed().eer()


def min_dcf(scores: ArrayLike, is_target: ArrayLike, cost: Cost = DCF08) -> float:
    """Compute the normalised detection cost of scores (N,) at their best threshold."""
    return Roc.of(scores, is_target).min_dcf(cost)


def actual_dcf(scores: ArrayLike, is_target: ArrayLike, cost: Cost = DCF08) -> float:
    """Compute the normalised detection cost of natural-log ratios (N,) at the Bayes threshold."""
    values, labels = _checked(scores, is_target)
    accepted = values >= cost.threshold
    return float(cost.normalised(1 - accepted[labels].mean(), accepted[~labels].mean()))


def cllr(scores: ArrayLike, is_target: ArrayLike) -> float:
    """Compute the cost of natural-log likelihood ratios (N,), in bits. Always saying 0 costs 1."""
    values, labels = _checked(scores, is_target)
    loss = np.logaddexp(0, -values[labels]).mean() + np.logaddexp(0, values[~labels]).mean()
    return float(loss / (2 * math.log(2)))


def min_cllr(scores: ArrayLike, is_target: ArrayLike) -> float:
    """Compute Cllr after the best monotonic calibration of these very scores."""
    return Roc.of(scores, is_target).min_cllr()


def evaluate(scores: ArrayLike, is_target: ArrayLike, cost: Cost | None = None) -> dict[str, float]:
    """Compute all the metrics of scores (N,), by the names that ``fastfa eval --json`` gives.

    With a ``cost``, its ``min_dcf`` and ``act_dcf`` are added.

    Examples
    --------
    >>> results = fastfa.evaluate([-3, -1, 2, 4], [False, False, True, True])
    >>> results["eer"], round(results["cllr"], 2)
    (0.0, 0.18)
    """
    values, labels = _checked(scores, is_target)
    roc = Roc.of(values, labels).warn_if_reversed()
    results = {"eer": roc.eer(), "usual_eer": roc.usual_eer()}
    for suffix, application in {"08": DCF08, "10": DCF10, "": cost}.items():
        if application is not None:
            results[f"min_dcf{suffix}"] = roc.min_dcf(application)
            results[f"act_dcf{suffix}"] = actual_dcf(values, labels, application)
    counts = {"targets": int(labels.sum()), "nontargets": int((~labels).sum())}
    return results | {"cllr": cllr(values, labels), "min_cllr": roc.min_cllr()} | counts


def negative_eer(estimator: Any, data: Any, speakers: ArrayLike) -> float:
    """Give minus the EER on all pairs of some recordings, as scikit-learn's ``scoring``.

    The estimator is anything with ``score_matrix``, or a ``Pipeline`` that ends in it.
    """
    if not hasattr(estimator, "score_matrix"):
        *steps, estimator = [x for _, x in estimator.steps if x not in (None, "passthrough")]
        for step in steps:
            data = step.transform(data)
    scores = estimator.score_matrix(data, data)
    codes, (left, right) = as_codes(speakers, len(scores)), np.triu_indices(len(scores), 1)
    return -eer(scores[left, right], codes[left] == codes[right])
