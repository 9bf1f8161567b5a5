"""Calibrate on a gallery's own people, who are labelled speech from the domain in question."""

from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.logistic import minimise_cross_entropy
from fastfa.inference.engine import UNBOUNDED, Engine
from fastfa.inference.matching import MatchedTrials
from fastfa.inference.router import Router
from fastfa.io.vectors import Vectors

_LEAST_PEOPLE, _MOST_PEOPLE, _MOST_EACH = 3, 100, 5  # of those whom it learns from
_PULL = np.array([1.0, 0.1])  # of the slope and the offset to where they start, for one person
# A person's recordings are mostly from one sitting, and so more alike than a later test will be.
# Their scores are lowered by this share of their lead over the likelier strangers.
_OTHER_DAY = 0.25
_LIKELIER_STRANGERS = 0.95  # a quantile
_TOP_SHARE = 0.01  # of the strangers: those whose ratios are examined
_TOP_RATIO = 1.0  # the log ratio that they pass if all is well
_TOP_DEVIATIONS = 2.33  # above the mean, which that share of a normal distribution passes
_FEW_PEOPLE = 10  # who make too few pairs to show the strangers' highest ratios
_PAIRS_TO_RAISE = 100  # of people: with so many, low ratios are raised half way
_LEAST_SLOPE = 0.25


class Line(NamedTuple):
    """A correction of a model's log ratios."""

    slope: float = 1.0
    offset: float = 0.0

    @classmethod
    def fit(cls, engine: Engine | Router, enrolled: Vectors, people: list[Array]) -> Self:
        """Learn from the rows of each person. The fewer they are, the less is changed.

        The strangers among them fix the offset. People with several recordings also give target
        trials, and then logistic regression refines the whole line.
        """
        people = people[:: (len(people) - 1) // _MOST_PEOPLE + 1]
        if len(people) < _LEAST_PEOPLE:
            return cls()
        vectors = enrolled.subset(np.concatenate([rows[:_MOST_EACH] for rows in people]))
        owners = np.repeat(np.arange(len(people)), [len(rows[:_MOST_EACH]) for rows in people])
        groups = [np.flatnonzero(owners == k) for k in range(len(people))]
        scores = engine.matrix(vectors, groups, vectors, UNBOUNDED)
        strangers = scores[owners != np.arange(len(people))[:, None]]
        top, at_top = _highest_strangers(strangers, len(people))
        if (several := sum(len(rows) > 1 for rows in groups)) < _LEAST_PEOPLE:
            return cls(1.0, at_top - top)
        targets = _leaving_one_out(engine, vectors, groups)
        targets -= _OTHER_DAY * max(targets.mean() - np.quantile(strangers, _LIKELIER_STRANGERS), 0)
        ratios = np.concatenate([targets, strangers])
        is_target = np.arange(len(ratios)) < len(targets)
        weights = np.where(is_target, 0.5 / len(targets), 0.5 / len(strangers))
        design, start = np.column_stack([ratios - top, np.ones(len(ratios))]), np.array([1, at_top])
        slope, at_top = minimise_cross_entropy(design, is_target, weights, _PULL / several, start)
        slope = max(slope, _LEAST_SLOPE)
        return cls(float(slope), float(at_top - slope * top))

    def apply(self, ratios: Array, engine: Engine | Router) -> Array:
        """Correct some unbounded log ratios, and keep them within the model's limits."""
        calibrator = engine.first.scorer.calibration
        assert calibrator is not None
        return calibrator.bound(self.slope * ratios + self.offset)


def _highest_strangers(ratios: Array, people: int) -> tuple[float, float]:
    """A log ratio that few strangers pass, and what it should become.

    A few pairs can show that the ratios are too high. It takes many to show that they are too low.
    """
    share = min(_TOP_SHARE, _TOP_SHARE * _FEW_PEOPLE / people)
    top = float(np.quantile(ratios, 1 - share))
    if people < _FEW_PEOPLE:
        top = max(top, float(ratios.mean() + _TOP_DEVIATIONS * ratios.std()))
    wanted, pairs = _TOP_RATIO + np.log(_TOP_SHARE / share), people * (people - 1) / 2
    trust = people / (people + _LEAST_PEOPLE) if wanted < top else pairs / (pairs + _PAIRS_TO_RAISE)
    return top, top + trust * (wanted - top)


def _leaving_one_out(engine: Engine | Router, vectors: Vectors, groups: list[Array]) -> Array:
    """Score each recording against its person's others."""
    pairs = [(rows[rows != row], row) for rows in groups if len(rows) > 1 for row in rows]
    others, tests = zip(*pairs, strict=True)
    matched = MatchedTrials(vectors, vectors, np.arange(len(tests)), np.array(tests), list(others))
    return engine.pairs(matched, UNBOUNDED)[:, 0]
