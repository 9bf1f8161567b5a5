"""Fusion and calibration that know each side's condition."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.by_duration import DurationCalibration
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.held_out_trials import HeldOutTrials, TrialSides
from fastfa.calibration.logistic import minimise_cross_entropy
from fastfa.estimator import Estimator, learned
from fastfa_kernels.scoring import pair_products

UNFAMILIAR = "unfamiliar"

_PULL_TO_COMMON = 1e-4  # a penalty on how far each pair of conditions lies from the common weights
_PULL_TO_PRESENT = 3e-3  # one on what recalibration changes, so that absent groups stay as they are
_CALLED_UNFAMILIAR = 2.5  # the novelty from which users are told so
_MOST_REPORTED = 4.0  # novelty
_NEW_DOMAIN = 0.6  # the mean novelty from which recalibration's recordings become a domain
# The factor and the shift for a log ratio: a familiar, an unusual and an unfamiliar side, against
# each of those. Two strangers in one strange channel sound alike, and the more so the stranger it
# is. A shift allows for that, and spoils the scores' order far less than a small factor would. A
# system that was trained on one condition is fooled far more. Both tables were fitted on corpora
# and kinds of damage that the models had not met, and then rounded.
_CAUTION_WITH_COPIES = [
    [(1, 0), (0.4, 0), (0.3, 0)],
    [(0.4, 0), (0.6, -2), (0.45, -2)],
    [(0.3, 0), (0.45, -2), (0.3, -1.6)],
]
_CAUTION_WITHOUT = [
    [(1, 0), (0.25, 0), (0.12, 0.1)],
    [(0.25, 0), (0.25, -1), (0.06, -0.3)],
    [(0.12, 0.1), (0.06, -0.3), (0.02, -0.2)],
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

    Parameters
    ----------
    familiar, unusual, unfamiliar
        The novelty up to which a recording is wholly familiar, and those at which it is wholly in
        the other two groups.
    in_domain
        The novelties, measured within a domain, between which a recording leaves that domain.

    Attributes
    ----------
    conditions_, domains_
        The models of training's K conditions, and of each added domain.
    fusion_ : (K, K, branches + 1)
        The weights and the offset of step 1.
    durations_
        Step 2.
    trust_ : (G, G, 2)
        The factor and the shift of step 3. The G groups are the K conditions, then the domains,
        then the unusual and the unfamiliar.
    """

    familiar: float = 0.3
    unusual: float = 3.0
    unfamiliar: float = 8.0
    in_domain: Sequence[float] = (1.5, 3.0)
    conditions_: ConditionModel = learned()
    domains_: list[ConditionModel] = learned()
    fusion_: Array = learned("K K B")
    durations_: DurationCalibration = learned()
    trust_: Array = learned("G G W")

    @classmethod
    def start(cls, conditions: ConditionModel) -> Self:
        """Make one that can ``assess`` recordings, and is otherwise untrained."""
        calibration = (
            cls() if len(conditions.names) > 1 else cls(familiar=0.0, unusual=2.0, unfamiliar=4.0)
        )
        calibration.conditions_, calibration.domains_ = conditions, []
        return calibration

    def fit(self, trials: HeldOutTrials) -> Self:
        """Learn from trials whose sides' conditions are known."""
        count, single = len(self.conditions_.names), trials.with_single_enrolments()
        centre, scale = single.scores.mean(axis=0), single.scores.std(axis=0).clip(min=1e-12)
        scores = _with_ones((single.scores - centre) / scale)
        pairs = _pair_shares(single.sides, "conditions")
        design = _products(np.column_stack([np.ones(len(pairs), np.float32), pairs]), scores)
        penalties = np.full(design.shape[1], _PULL_TO_COMMON)
        penalties[: scores.shape[1]] = 0
        weights = minimise_cross_entropy(design, single.is_target, single.weights(), penalties)
        common, own = np.split(weights, [scores.shape[1]])
        self.fusion_ = common + _symmetric(own, count)
        self.fusion_[..., :-1] /= scale
        self.fusion_[..., -1] -= self.fusion_[..., :-1] @ centre

        self.durations_ = DurationCalibration().fit(self._fuse(trials.scores, trials.sides), trials)
        levels = [0] * count + [1, 2]
        caution = np.array(_CAUTION_WITH_COPIES if count > 1 else _CAUTION_WITHOUT, float)
        self.trust_ = caution[np.ix_(levels, levels)]
        return self

    def weaken(self, factors: Sequence[float]) -> None:
        """Set the factors of step 2. They do some of step 3's work, so that becomes milder."""
        self.durations_.factors_, for_positive = factors, factors[1]
        self.trust_[..., 0] = np.minimum(self.trust_[..., 0] / for_positive, 1)
        self.trust_[..., 1] *= for_positive

    def assess(self, profiles: Array, seconds: Array) -> tuple[Array, Array]:
        """Each recording's posteriors of the conditions (R, K), and its shares in the groups."""
        posteriors, novelty = self.conditions_.assess(profiles, seconds)
        beyond_familiar = _ramp(novelty, self.familiar, self.unusual)
        unfamiliar = _ramp(novelty, self.unusual, self.unfamiliar)
        groups, outside = [posteriors * (1 - beyond_familiar[:, None])], np.ones(len(novelty))
        for domain in self.domains_:
            inside = outside * (1 - _ramp(domain.assess(profiles, seconds)[1], *self.in_domain))
            groups.append(beyond_familiar * inside)
            outside = outside - inside
        groups += [(beyond_familiar - unfamiliar) * outside, unfamiliar * outside]
        return posteriors, np.column_stack(groups)

    def novelty(self, groups: Array) -> Array:
        """The novelty that shares in the groups leave outside every domain."""
        return np.minimum(groups[..., -2:] @ [self.unusual, self.unfamiliar], _MOST_REPORTED)

    def is_unfamiliar(self, groups: Array) -> Array:
        """Mark the recordings that users are to be warned of."""
        return self.novelty(groups) > _CALLED_UNFAMILIAR

    def name(self, posteriors: Array, groups: Array) -> str:
        """Name one recording's condition, or else its domain, or call it "unfamiliar"."""
        if self.is_unfamiliar(groups):
            return UNFAMILIAR
        domain_shares = groups[len(posteriors) : -2]
        if domain_shares.sum() > 0.5:
            return self.domains_[domain_shares.argmax()].names[0]
        return self.conditions_.names[int(posteriors.argmax())]

    def transform(self, scores: Array, sides: TrialSides) -> Array:
        """Turn each branch's scores (N, branches) into natural-log likelihood ratios."""
        factors, shifts = _between(self.trust_, sides, "groups").T
        return factors * self.familiar_ratios(scores, sides) + shifts

    def familiar_ratios(self, scores: Array, sides: TrialSides) -> Array:
        """The ratios after the first two steps."""
        return self.durations_.transform(self._fuse(scores, sides), sides)

    def _fuse(self, scores: Array, sides: TrialSides) -> Array:
        weights = _between(self.fusion_, sides, "conditions")
        return np.einsum("nb,nb->n", weights[:, :-1], scores) + weights[:, -1]

    def with_domain_for(self, profiles: Array, seconds: Array, speakers: Array) -> Self:
        """Add a domain for some recordings, if they are unusual. It is not trusted yet."""
        if self.novelty(self.assess(profiles, seconds)[1]).mean() <= _NEW_DOMAIN:
            return self
        unusual = len(self.trust_) - 2
        other, places = copy(self), [*range(unusual), unusual, unusual, unusual + 1]
        other.domains_ = [*self.domains_, ConditionModel.of_domain(profiles, seconds, speakers)]
        other.trust_ = self.trust_[np.ix_(places, places)]
        return other

    def refit(self, trials: HeldOutTrials) -> Self:
        """Make a copy in which the pairs of groups in some new trials are calibrated on those."""
        trials = trials.with_single_enrolments()
        ratios = _with_ones(self.familiar_ratios(trials.scores, trials.sides))
        design = _products(_pair_shares(trials.sides, "groups"), ratios)
        present = self.trust_[np.triu_indices(len(self.trust_))].ravel()
        penalties = np.full(len(present), _PULL_TO_PRESENT)
        found = minimise_cross_entropy(
            design, trials.is_target, trials.weights(), penalties, present
        )
        other = copy(self)
        other.trust_ = _symmetric(found, len(self.trust_))
        other.trust_[-2:], other.trust_[:, -2:] = self.trust_[-2:], self.trust_[:, -2:]
        other.trust_[..., 0] = other.trust_[..., 0].clip(min=0)
        return other


def _ramp(values: Array, low: float, high: float) -> Array:
    return ((values - low) / (high - low)).clip(0, 1)


def _with_ones(values: Array) -> Array:
    return np.column_stack([values, np.ones(len(values))])


def _between(table: Array, sides: TrialSides, shares: str) -> Array:
    """For each trial, the mean of a table's entries under both sides' conditions or groups."""
    enrol, left = _rows_in_use(getattr(sides.enrol, shares), sides.left)
    test, right = _rows_in_use(getattr(sides.test, shares), sides.right)
    size, width = table.shape[1:]
    for_enrol = enrol @ table.transpose(0, 2, 1).reshape(size, width * size)
    return pair_products(for_enrol.reshape(len(enrol), width, size), test, left, right)


def _rows_in_use(values: Array, rows: Array) -> tuple[Array, Array]:
    """No more values than there are ``rows``, and the place of each of those among them."""
    first, last = (rows.min(), rows.max()) if len(rows) else (0, 0)
    if last - first < len(rows):
        return values[first : last + 1].copy(), (rows - first).astype(np.intp)
    return values[rows], np.arange(len(rows))


def _pair_shares(sides: TrialSides, shares: str) -> Array:
    """Each trial's share in each unordered pair of conditions, or of groups."""
    left = getattr(sides.enrol, shares).astype(np.float32)[sides.left]
    right = getattr(sides.test, shares).astype(np.float32)[sides.right]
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
