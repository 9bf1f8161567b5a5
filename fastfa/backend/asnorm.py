"""Adaptive symmetric score normalisation (AS-norm)."""

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, check_count
from fastfa.errors import FastfaError

TOP = 200


def cohort_moments(cohort_scores: ArrayLike, top: int = TOP) -> Array:
    """Give the mean and the standard deviation (R, 2) of each recording's best cohort scores.

    ``cohort_scores`` (R, M) are against M cohort recordings, and the ``top`` highest are used.
    """
    check_count("top", top, least=2)
    scores = as_array(cohort_scores, "cohort_scores", "R", "M")
    best = best_scores(scores, top)
    if best.shape[1] < 2 or not (deviations := best.std(axis=1)).all():
        raise FastfaError("a cohort needs at least 2 recordings, and they must differ")
    return np.column_stack([best.mean(axis=1), deviations])


def best_scores(scores: Array, top: int) -> Array:
    """The ``top`` highest scores of each row, in no order."""
    return np.partition(scores, -top, axis=1)[:, -top:] if scores.shape[1] > top else scores


def normalise_scores(scores: ArrayLike, enrol_moments: ArrayLike, test_moments: ArrayLike) -> Array:
    """Average each of N scores' two z-scores, from its sides' ``cohort_moments`` (N, 2)."""
    values = as_array(scores, "scores", "N")
    sides = (as_array(x, "moments", len(values), 2) for x in (enrol_moments, test_moments))
    return np.mean([(values - side[:, 0]) / side[:, 1] for side in sides], axis=0)
