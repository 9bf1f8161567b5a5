"""Correct a raw score before calibration: by AS-norm, or by measures of each side's quality."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.asnorm import TOP, normalise_scores
from fastfa.base import Array
from fastfa.calibration.held_out_trials import TrialSides
from fastfa.estimator import Estimator, learned

SCORE, NORMALISED, LENGTH, COHORT_SCORE = "score", "AS-norm", "length", "cohort score"
_LEAST_TOP = 10  # cohort scores


@dataclass(eq=False, kw_only=True)
class Quality(Estimator):
    """A weighted sum of the raw score, its normalised form, and measures of the two sides.

    Training makes only plain AS-norm. Models from 0.3.0 may also weigh the smaller and the larger
    of the sides' log lengths and mean cohort scores.

    Attributes
    ----------
    terms_, weights_
        The names of the terms, and their weights. A measure has two.
    ranges_ : (2, 3)
        The least and the greatest log length and mean cohort score, in the first two columns.
    cohort_, top_
        The cohort's projected vectors, if a term needs them, and how many best scores count.
    """

    terms_: list[str] = learned()
    weights_: Array = learned("W")
    ranges_: Array = learned("B M")
    cohort_: Array | None = learned("C K")
    top_: int = learned()

    @classmethod
    def normalising(cls, cohort: Array) -> Self:
        """AS-norm against some projected vectors, with the best tenth of the scores."""
        quality = cls()
        quality.terms_, quality.weights_, quality.ranges_ = (
            [NORMALISED],
            np.ones(1),
            np.zeros((2, 3)),
        )
        quality.cohort_, quality.top_ = cohort, int(np.clip(len(cohort) // 10, _LEAST_TOP, TOP))
        return quality

    def transform(self, scores: Array, sides: TrialSides) -> Array:
        """Correct raw scores (N,)."""
        enrol, test = sides.enrol.rows(sides.left), sides.test.rows(sides.right)
        measures = {
            LENGTH: (enrol.log_lengths[:, :1], test.log_lengths[:, :1]),
            COHORT_SCORE: (enrol.cohort_moments[:, :1], test.cohort_moments[:, :1]),
        }
        columns = []
        for term in self.terms_:
            if term == NORMALISED:
                columns.append(normalise_scores(scores, enrol.cohort_moments, test.cohort_moments))
            elif term in measures:
                both = np.hstack(measures[term]).clip(*self.ranges_[:, [*measures].index(term)])
                columns += [both.min(axis=1), both.max(axis=1)]
            else:
                columns.append(scores)
        return np.einsum("nw,w->n", np.column_stack(columns), self.weights_)
