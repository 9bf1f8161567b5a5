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
from fastfa_kernels.scoring import pair_products

UNFAMILIAR = "unfamiliar"

_PULL_TO_COMMON = 1e-4  # on how far a pair of conditions' weights lie from the common ones
_PULL_TO_PRESENT = 3e-3  # on what recalibration changes, so that absent conditions stay as they are
_UNUSUAL, _UNFAMILIAR = 2.0, 4.0  # the novelties at which a recording is wholly in those groups
_IN_DOMAIN = 1.5, 3.0  # the novelties, within a domain, between which a recording leaves it
_NAMED = 2.5  # the novelty from which a recording is called unfamiliar

# The factor and the shift for a ratio: a familiar, an unusual and an unfamiliar side, against each
# of those. Two strangers in one strange channel sound alike, so that is the dangerous trial. A
# system that was trained on one condition is fooled far more.
_CAUTION_WITH_COPIES = [
    [(1, 0), (0.9, 0), (0.6, 0)],
    [(0.9, 0), (0.17, -0.5), (0.15, -0.5)],
    [(0.6, 0), (0.15, -0.5), (0.13, -0.5)],
]
_CAUTION_WITHOUT = [
    [(1, 0), (0.4, 0.2), (0.1, 0.1)],
    [(0.4, 0.2), (0.05, -0.2), (0.03, -0.2)],
    [(0.1, 0.1), (0.03, -0.2), (0.02, -0.2)],
]


@dataclass(eq=False, kw_only=True)
class ConditionCalibration(Estimator):
    """Turns the branches' scores into likelihood ratios in three steps.

    1. Each pair of conditions has its own weights and offset. A trial gets their mean under the
       posteriors of its two sides' conditions.
    2. ``DurationCalibration`` allows for the seconds of speech and the size of the enrolment.
    3. A factor and a shift depend on each side's group. As its novelty grows, a recording passes
       from its condition's group to the unusual and then the unfamiliar one, unless it is in a
       domain that recalibration added. Recalibration changes nothing else.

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
        pairs = _pair_shares(single.sides, slice(count))
        design = _products(np.column_stack([np.ones(len(pairs), np.float32), pairs]), scores)
        pulls = np.full(design.shape[1], _PULL_TO_COMMON)
        pulls[: scores.shape[1]] = 0
        weights = minimise_cross_entropy(design, single.is_target, single.shares(), pulls)
        common, own = np.split(weights, [scores.shape[1]])
        self.fusion_ = common + _symmetric(own, count)
        self.fusion_[..., :-1] /= scale
        self.fusion_[..., -1] -= self.fusion_[..., :-1] @ centre
        fused = self._fuse(trials.columns, trials.sides)
        self.durations_ = DurationCalibration().fit_trials(fused, trials)

        levels = [0] * count + [1, 2]
        caution = np.array(_CAUTION_WITH_COPIES if count > 1 else _CAUTION_WITHOUT, float)
        self.trust_ = caution[np.ix_(levels, levels)]
        return self

    def assess(self, profiles: Array, seconds: Array) -> Array:
        """For each recording, its K conditions' posteriors, then its shares in the G groups."""
        posteriors, novelty = self.conditions_.assess(profiles, seconds)
        beyond_familiar = _ramp(novelty, 0, _UNUSUAL)
        unfamiliar = _ramp(novelty, _UNUSUAL, _UNFAMILIAR)
        groups, outside = [posteriors * (1 - beyond_familiar[:, None])], np.ones(len(novelty))
        for domain in self.domains_:
            inside = outside * (1 - _ramp(domain.assess(profiles, seconds)[1], *_IN_DOMAIN))
            groups.append(beyond_familiar * inside)
            outside = outside - inside
        groups += [(beyond_familiar - unfamiliar) * outside, unfamiliar * outside]
        return np.column_stack([posteriors, *groups])

    @staticmethod
    def novelty(assessed: Array) -> Array:
        """The novelty, from 0 to 4, that the rows of ``assess`` leave outside every domain."""
        return _UNUSUAL * assessed[..., -2] + _UNFAMILIAR * assessed[..., -1]

    @classmethod
    def is_unfamiliar(cls, assessed: Array) -> Array:
        """Mark those rows of ``assess`` that are to be called so."""
        return cls.novelty(assessed) > _NAMED

    def name(self, assessed: Array) -> str:
        """The condition of one row of ``assess``, or else its domain, or "unfamiliar"."""
        if self.is_unfamiliar(assessed):
            return UNFAMILIAR
        count = len(self.fusion_)
        in_domains = assessed[2 * count : -2]
        if in_domains.sum() > 0.5:
            return self.domains_[in_domains.argmax()].names[0]
        return self.conditions_.names[int(assessed[:count].argmax())]

    def transform(self, columns: Array, sides: Sides) -> Array:
        """Natural-log likelihood ratios, from each branch's scores (N, branches)."""
        ratios = self.familiar_ratios(columns, sides)
        factors, shifts = _between(self.trust_, sides, slice(len(self.fusion_), None)).T
        return factors * ratios + shifts

    def with_domain(self, domain: ConditionModel) -> Self:
        """A copy with a new group, which is trusted as little as the unusual one so far."""
        unusual = len(self.trust_) - 2
        other, places = copy(self), [*range(unusual), unusual, unusual, unusual + 1]
        other.domains_, other.trust_ = [*self.domains_, domain], self.trust_[np.ix_(places, places)]
        return other

    def recalibrated(self, trials: ScoredTrials) -> Self:
        """A copy in which the pairs of groups in some new trials are calibrated on those."""
        trials, groups = trials.with_single_enrolments(), slice(len(self.fusion_), None)
        ratios = _with_ones(self.familiar_ratios(trials.columns, trials.sides))
        design = _products(_pair_shares(trials.sides, groups), ratios)
        present = self.trust_[np.triu_indices(len(self.trust_))].ravel()
        pulls = np.full(len(present), _PULL_TO_PRESENT)
        weights = minimise_cross_entropy(design, trials.is_target, trials.shares(), pulls, present)
        other = copy(self)
        other.trust_ = _symmetric(weights, len(self.trust_))
        other.trust_[-2:], other.trust_[:, -2:] = self.trust_[-2:], self.trust_[:, -2:]
        other.trust_[..., 0] = other.trust_[..., 0].clip(min=0)
        return other

    def _fuse(self, columns: Array, sides: Sides) -> Array:
        weights = _between(self.fusion_, sides, slice(len(self.fusion_)))
        return np.einsum("nb,nb->n", weights[:, :-1], columns) + weights[:, -1]

    def familiar_ratios(self, columns: Array, sides: Sides) -> Array:
        """The ratios after the first two steps."""
        return self.durations_.transform_trials(self._fuse(columns, sides), sides)


def _ramp(values: Array, low: float, high: float) -> Array:
    return ((values - low) / (high - low)).clip(0, 1)


def _with_ones(values: Array) -> Array:
    return np.column_stack([values, np.ones(len(values))])


def _between(table: Array, sides: Sides, part: slice) -> Array:
    """For each trial, the mean of a table's entries under a part of both sides' ``conditions``."""
    enrol, left = _rows_in_use(sides.enrol.conditions[:, part], sides.left)
    test, right = _rows_in_use(sides.test.conditions[:, part], sides.right)
    size, width = table.shape[1:]
    for_enrol = enrol @ table.transpose(0, 2, 1).reshape(size, width * size)
    return pair_products(for_enrol.reshape(len(enrol), width, size), test, left, right)


def _rows_in_use(values: Array, rows: Array) -> tuple[Array, Array]:
    """No more values than there are ``rows``, and the place of each of those among them."""
    first, last = (rows.min(), rows.max()) if len(rows) else (0, 0)
    if last - first < len(rows):
        return values[first : last + 1].copy(), (rows - first).astype(np.intp)
    return values[rows], np.arange(len(rows))


def _pair_shares(sides: Sides, part: slice) -> Array:
    """Each trial's share in each unordered pair of conditions."""
    left = sides.enrol.conditions[:, part].astype(np.float32)[sides.left]
    right = sides.test.conditions[:, part].astype(np.float32)[sides.right]
    a, b = np.triu_indices(left.shape[1])
    return left[:, a] * right[:, b] + left[:, b] * right[:, a] * (a != b)


def _products(shares: Array, values: Array) -> Array:
    """For each trial, each of its shares (N, P) times each of its values (N, V)."""
    return (shares[:, :, None] * values.astype(np.float32)[:, None]).reshape(len(values), -1)


def _symmetric(weights: Array, count: int) -> Array:
    """The table (count, count, V) whose upper triangle has these weights."""
    a, b = np.triu_indices(count)
    table = np.empty((count, count, len(weights) // len(a)))
    table[a, b] = table[b, a] = weights.reshape(len(a), -1)
    return table
