"""Score normalisation and quality measures, each kept only if it helps on held-out speakers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.cohort import TOP, cohort_moments, normalise_scores
from fastfa.backend.logistic import logistic_regression
from fastfa.backend.protocol import Backend
from fastfa.backend.scatter import chance_gain
from fastfa.backend.scored import ScoredTrials, Sides
from fastfa.base import Array
from fastfa.embeddings.protocol import Embedded
from fastfa.estimator import Estimator, learned

SCORE, NORMALISED = "score", "AS-norm"
DURATION, LENGTH, COHORT_SCORE = "duration", "length", "cohort score"

_LOG_LENGTH, _MEAN, _DEVIATION = range(3)  # the columns of a recording's measures
_LEAST_TOP = 10
_ROWS_AT_A_TIME = 2048
_GROUPS, _MOST_TRIALS = 4, 20_000
_CAUTION = 1.5  # times the chance gain: the share of the cost that a term must save
_LEAST_GAIN = 0.002  # in nats


class Cohort(NamedTuple):
    """Other speakers' projected vectors (M, K), and how many best scores against them count."""

    rows: Array
    top: int

    @classmethod
    def of(cls, rows: Array) -> Self:
        """Use the best tenth of the scores, within limits."""
        return cls(rows, int(np.clip(len(rows) // 10, _LEAST_TOP, TOP)))


def measures_of(backend: Backend, data: Embedded, rows: Array, cohort: Cohort | None) -> Array:
    """For each recording, its vector's log length and the moments of its best cohort scores."""
    measures = np.zeros((len(data), 3))
    measures[:, _LOG_LENGTH] = np.log(np.linalg.norm(data.values.astype(float), axis=1) + 1e-300)
    for start in range(0, len(rows) if cohort else 0, _ROWS_AT_A_TIME):
        assert cohort is not None
        part = rows[start : start + _ROWS_AT_A_TIME]
        scores = backend.matrix(backend.enrol(part, np.arange(len(part))), cohort.rows)
        measures[start : start + len(part), _MEAN:] = cohort_moments(scores, cohort.top)
    return measures


@dataclass(eq=False, kw_only=True)
class Quality(Estimator):
    """Corrects a raw score, before calibration, by what is known of its two sides.

    The result is a weighted sum of the score, its normalised form, and the smaller and the larger
    of each measure. Beyond a measure's range in training, its nearest end holds.

    Attributes
    ----------
    terms_
        The names of what was kept. The duration is left to ``DurationCalibration``.
    cohort_, top_
        The fields of the ``Cohort``, if a term needs one.
    """

    terms_: list[str] = learned()
    weights_: Array = learned("W")
    ranges_: Array = learned("B M")
    cohort_: Array | None = learned("C K")
    top_: int = learned()

    @property
    def cohort(self) -> Cohort | None:
        """What ``measures_of`` takes."""
        return None if self.cohort_ is None else Cohort(self.cohort_, self.top_)

    def fit(
        self, trials: ScoredTrials, speakers: Array, cohort: Cohort | None, normalise: bool
    ) -> Self:
        """Learn from trials of one branch, with the speaker of each one's test.

        With ``normalise``, the normalised score takes the raw one's place.
        """
        chosen = np.flatnonzero(trials.single())
        chosen = chosen[:: len(chosen) // _MOST_TRIALS + 1]
        trials, speakers = trials.subset(chosen), speakers[chosen]
        self.ranges_ = np.quantile(trials.sides.test.measures, [0.002, 0.998], axis=0)
        candidates = [DURATION] if np.isfinite(trials.sides.seconds()).all() else []
        if np.ptp(self.ranges_[:, _LOG_LENGTH]) > 1e-3:
            candidates.append(LENGTH)
        if cohort is not None:
            candidates += [COHORT_SCORE] if normalise else [NORMALISED, COHORT_SCORE]

        self.terms_ = [NORMALISED if normalise else SCORE]
        cost = self._held_out_cost(self.terms_, trials, speakers) if candidates else 0
        margin = min(_CAUTION * chance_gain(len(np.unique(speakers))), 0.9)
        for name in candidates:
            tried = self._held_out_cost([*self.terms_, name], trials, speakers)
            needed = 0 if name == DURATION else margin * cost + _LEAST_GAIN  # that one is no fluke
            if tried < cost - needed:
                self.terms_, cost = [*self.terms_, name], tried

        design = self._design(self._own_terms, trials.columns[:, 0], trials.sides)
        self.weights_ = np.ones(1)
        if design.shape[1] > 1:
            self.weights_ = logistic_regression(design, trials.is_target)[:-1]
        self.cohort_, self.top_ = None, 0
        if cohort is not None and {NORMALISED, COHORT_SCORE} & {*self.terms_}:
            self.cohort_, self.top_ = cohort
        return self

    def transform(self, scores: Array, sides: Sides) -> Array:
        """Correct raw scores (N,)."""
        if self._own_terms == [SCORE]:
            return scores
        return np.einsum("nw,w->n", self._design(self._own_terms, scores, sides), self.weights_)

    @property
    def _own_terms(self) -> list[str]:
        return [name for name in self.terms_ if name != DURATION]

    def _design(self, terms: list[str], scores: Array, sides: Sides) -> Array:
        enrol, test = sides.enrol.measures[sides.left], sides.test.measures[sides.right]
        columns = []
        for name in terms:
            if name == NORMALISED:
                columns.append(normalise_scores(scores, enrol[:, _MEAN:], test[:, _MEAN:]))
            elif name == DURATION:
                uncertainty = np.log(np.sum(1 / sides.seconds(), axis=1))
                columns += [uncertainty, uncertainty * columns[0]]
            elif name in (LENGTH, COHORT_SCORE):
                k = _LOG_LENGTH if name == LENGTH else _MEAN
                both = np.clip([enrol[:, k], test[:, k]], *self.ranges_[:, k])
                columns += [both.min(axis=0), both.max(axis=0)]
            else:
                columns.append(scores)
        return np.column_stack(columns)

    def _held_out_cost(self, terms: list[str], trials: ScoredTrials, speakers: Array) -> float:
        """The cross-entropy of each group of speakers' trials, with weights from the others'."""
        design, labels = self._design(terms, trials.columns[:, 0], trials.sides), trials.is_target
        groups, ratios = (
            np.unique(speakers, return_inverse=True)[1] % _GROUPS,
            np.zeros(len(labels)),
        )
        for group in range(_GROUPS):
            rest = groups != group
            if len(np.unique(labels[rest])) == 2:
                weights = logistic_regression(design[rest], labels[rest])
                ratios[~rest] = design[~rest] @ weights[:-1] + weights[-1]
        return float(trials.shares() @ np.logaddexp(0, np.where(labels, -ratios, ratios)))
