"""Fusion and calibration that know each side's condition."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.calibration import DurationCalibration
from fastfa.backend.conditions import ConditionModel
from fastfa.backend.logistic import minimise_cross_entropy
from fastfa.backend.scored import ScoredTrials, Sides
from fastfa.base import Array
from fastfa.estimator import Estimator, learned
from fastfa_kernels.scoring import bilinear

UNFAMILIAR = "unfamiliar"

_PULL_TO_COMMON = 1e-4  # on how far a pair of conditions' weights lie from the common ones
_PULL_TO_PRESENT = 3e-3  # on what recalibration changes, so that absent conditions stay as they are
# The factor and the shift for a ratio with one unfamiliar side, and with two. Two strangers in one
# strange channel sound alike. A system that was trained on one condition is fooled far more.
_CAUTION = {"many conditions": ((0.5, 0.0), (0.3, -1.0)), "one": ((0.1, 0.0), (0.03, -0.1))}


@dataclass(eq=False, kw_only=True)
class ConditionCalibration(Estimator):
    """Turns the branches' scores into likelihood ratios in three steps.

    1. Each pair of conditions has its own weights and offset. A trial gets their mean under the
       posteriors of its two sides' conditions.
    2. ``DurationCalibration`` allows for the seconds of speech and the size of the enrolment.
    3. A factor and a shift depend on each side's group: its condition if it is familiar, else a
       domain that recalibration added, else none. They start as 1 and 0 for familiar sides, and
       they are all that recalibration changes.

    Attributes
    ----------
    conditions_, domains_
        The models of training's conditions, and of each added domain.
    fusion_ : (K, K, branches + 1)
    durations_
    trust_ : (G, G, 2)
    """

    conditions_: ConditionModel = learned()
    domains_: list[ConditionModel] = learned()
    fusion_: Array = learned("K K B")
    durations_: DurationCalibration = learned()
    trust_: Array = learned("G G W")

    def fit(self, conditions: ConditionModel, trials: ScoredTrials) -> Self:
        """Learn from trials whose sides' ``conditions`` are the posteriors under that model."""
        self.conditions_, self.domains_ = conditions, []
        count, single = len(conditions.names), trials.with_single_enrolments()
        centre, scale = single.columns.mean(axis=0), single.columns.std(axis=0).clip(min=1e-12)
        scores = _with_ones((single.columns - centre) / scale)
        design = np.hstack([scores, _for_each_pair(single.sides, slice(count), scores)])
        pulls = np.full(design.shape[1], _PULL_TO_COMMON)
        pulls[: scores.shape[1]] = 0
        weights = minimise_cross_entropy(design, single.is_target, single.shares(), pulls)
        common, own = np.split(weights, [scores.shape[1]])
        self.fusion_ = common + _symmetric(own, count)
        self.fusion_[..., :-1] /= scale
        self.fusion_[..., -1] -= self.fusion_[..., :-1] @ centre
        self.durations_ = DurationCalibration().fit_trials(
            self._fuse(trials.columns, trials.sides), trials
        )

        one_side, both = _CAUTION["many conditions" if count > 1 else "one"]
        self.trust_ = np.tile([1.0, 0.0], (count + 1, count + 1, 1))
        self.trust_[-1] = self.trust_[:, -1] = one_side
        self.trust_[-1, -1] = both
        return self

    def assess(self, profiles: Array, seconds: Array) -> Array:
        """For each recording, its K conditions' posteriors, then its shares in the G groups."""
        posteriors, familiar = self.conditions_.assess(profiles, seconds)
        groups, rest = [posteriors * familiar[:, None]], 1 - familiar
        for domain in self.domains_:
            groups.append(rest * domain.assess(profiles, seconds)[1])
            rest = rest - groups[-1]
        return np.column_stack([posteriors, *groups, rest])

    def name(self, assessed: Array) -> str:
        """The likeliest group of one row of ``assess``."""
        names = [*self.conditions_.names, *(x.names[0] for x in self.domains_), UNFAMILIAR]
        groups = assessed[len(self.fusion_) :]
        familiar = groups[: len(self.fusion_)]
        if familiar.sum() >= groups[len(familiar) :].max():
            return names[int(familiar.argmax())]
        return names[len(familiar) + int(groups[len(familiar) :].argmax())]

    def transform(self, columns: Array, sides: Sides) -> Array:
        """Natural-log likelihood ratios, from each branch's scores (N, branches)."""
        ratios = self.familiar_ratios(columns, sides)
        factors, shifts = _between(self.trust_, sides, slice(len(self.fusion_), None)).T
        return factors * ratios + shifts

    def with_domain(self, domain: ConditionModel) -> Self:
        """A copy with a new group, which is trusted as little as an unfamiliar one so far."""
        other, places = copy(self), [*range(len(self.trust_)), len(self.trust_) - 1]
        other.domains_, other.trust_ = [*self.domains_, domain], self.trust_[np.ix_(places, places)]
        return other

    def recalibrated(self, trials: ScoredTrials) -> Self:
        """A copy in which the pairs of groups in some new trials are calibrated on those."""
        trials, groups = trials.with_single_enrolments(), slice(len(self.fusion_), None)
        ratios = _with_ones(self.familiar_ratios(trials.columns, trials.sides))
        design = _for_each_pair(trials.sides, groups, ratios)
        present = self.trust_[np.triu_indices(len(self.trust_))].ravel()
        pulls = np.full(len(present), _PULL_TO_PRESENT)
        weights = minimise_cross_entropy(design, trials.is_target, trials.shares(), pulls, present)
        other = copy(self)
        other.trust_ = _symmetric(weights, len(self.trust_))
        other.trust_[-1, :], other.trust_[:, -1] = self.trust_[-1, :], self.trust_[:, -1]
        other.trust_[..., 0] = other.trust_[..., 0].clip(min=0)
        return other

    def _fuse(self, columns: Array, sides: Sides) -> Array:
        weights = _between(self.fusion_, sides, slice(len(self.fusion_)))
        return np.einsum("nb,nb->n", weights[:, :-1], columns) + weights[:, -1]

    def familiar_ratios(self, columns: Array, sides: Sides) -> Array:
        """The ratios after the first two steps."""
        return self.durations_.transform_trials(self._fuse(columns, sides), sides)


def _with_ones(values: Array) -> Array:
    return np.column_stack([values, np.ones(len(values))])


def _between(table: Array, sides: Sides, part: slice) -> Array:
    """For each trial, the mean of a table's entries under a part of both sides' ``conditions``."""
    enrol, test = sides.enrol.conditions, sides.test.conditions
    return bilinear(
        np.ascontiguousarray(table), enrol, test, part.start or 0, sides.left, sides.right
    )


def _for_each_pair(sides: Sides, part: slice, values: Array) -> Array:
    """Each trial's values (N, V), times its share in each unordered pair of conditions."""
    left, right = sides.enrol.conditions[sides.left, part], sides.test.conditions[sides.right, part]
    a, b = np.triu_indices(left.shape[1])
    shares = left[:, a] * right[:, b] + left[:, b] * right[:, a] * (a != b)
    return np.einsum("np,nv->npv", shares, values, dtype=np.float32, casting="same_kind").reshape(
        len(values), -1
    )


def _symmetric(weights: Array, count: int) -> Array:
    """The table (count, count, V) whose upper triangle has these weights."""
    a, b = np.triu_indices(count)
    table = np.empty((count, count, len(weights) // len(a)))
    table[a, b] = table[b, a] = weights.reshape(len(a), -1)
    return table
