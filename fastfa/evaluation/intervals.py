"""Confidence intervals, by resampling speakers.

Trials that share a speaker are not independent, so resampling trials would give intervals that
are far too narrow.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastfa.base import Array, as_array, as_codes, check_count
from fastfa.errors import FastfaError, some
from fastfa.evaluation.metrics import DCF08, DCF10, Roc, score_bins
from fastfa.io.lists.trials import Trials

_METRICS = ("eer", "min_dcf08", "min_dcf10", "cllr", "min_cllr")


class Interval(NamedTuple):
    """A measured value and the bounds of its interval."""

    value: float
    low: float
    high: float


def confidence_intervals(
    scores: ArrayLike,
    trials: Trials,
    *,
    baseline: ArrayLike | None = None,
    speakers: Mapping[str, str] | None = None,
    level: float = 0.95,
    resamples: int = 1000,
    random_state: int = 0,
) -> dict[str, Interval]:
    """Put percentile intervals on the metrics, by resampling speakers.

    A target trial is drawn as often as its speaker, and a non-target trial as often as the product
    of its two.

    Parameters
    ----------
    scores : (N,)
    trials
        The labelled list that they belong to.
    baseline : (N,), optional
        Another system's scores. The intervals are then those of the difference from it.
    speakers
        The speaker of each of the list's names. Without it, names that are linked by target
        trials count as one speaker.
    level, resamples, random_state
        The intervals' coverage, the number of resamples, and their seed.

    Returns
    -------
    dict
        For each metric, its ``value``, ``low`` and ``high``.
    """
    check_count("resamples", resamples)
    if not 0 < level < 1:
        raise FastfaError(f"`level` must lie between 0 and 1, not {level}")
    labels, codes = trials.is_target, _speaker_codes(trials, speakers)
    systems = [_System(x, labels) for x in (scores, baseline) if x is not None]
    owners = codes[trials.enrol[labels]]  # of the target trials
    claimed, impostors = codes[trials.enrol[~labels]], codes[trials.test[~labels]]
    if len(np.unique(owners)) < 2:
        raise FastfaError("an interval needs target trials of at least 2 speakers")

    def measure(drawn: Array) -> Array | None:
        """The metrics when each speaker is drawn so many times, if both kinds of trial remain."""
        weights = drawn[owners], drawn[claimed] * drawn[impostors]
        if not (weights[0].any() and weights[1].any()):
            return None
        first, *others = (system.metrics(*weights) for system in systems)
        with np.errstate(invalid="ignore"):  # two infinite costs have no difference
            return first - sum(others)

    count, rng = codes.max() + 1, np.random.default_rng(random_state)
    draws: list[Array] = []
    while len(draws) < resamples:
        drawn = np.bincount(rng.integers(count, size=count), minlength=count).astype(float)
        if (result := measure(drawn)) is not None:
            draws.append(result)
    bounds = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
    table = np.vstack([np.asarray(measure(np.ones(count))), bounds]).T.tolist()
    return {name: Interval(*row) for name, row in zip(_METRICS, table, strict=True)}


class _System:
    """One system's trials, sorted once and measured under many weightings."""

    def __init__(self, scores: ArrayLike, labels: Array) -> None:
        values = as_array(scores, "scores", len(labels), finite=False)
        bins, _ = score_bins(values, labels)
        self.size, self.bins = bins.max() + 1, (bins[labels], bins[~labels])
        self.losses = np.logaddexp(0, -values[labels]), np.logaddexp(0, values[~labels])

    def metrics(self, *weights: Array) -> Array:
        counts = (np.bincount(b, w, self.size) for b, w in zip(self.bins, weights, strict=True))
        hull = Roc.from_counts(*counts).hull()
        sides = zip(self.losses, weights, strict=True)
        loss = sum(np.average(x[w > 0], weights=w[w > 0]) for x, w in sides)  # x may be infinite
        costs = hull.min_dcf(DCF08), hull.min_dcf(DCF10)
        return np.array([hull.eer(), *costs, loss / (2 * math.log(2)), hull.min_cllr()])


def linked_speakers(trials: Trials) -> Array:
    """A speaker for each of a list's names: those that target trials link are one."""
    links, count = (
        (trials.enrol[trials.is_target], trials.test[trials.is_target]),
        len(trials.names),
    )
    graph = sparse.csr_matrix((np.ones(len(links[0])), links), (count, count))
    return connected_components(graph, directed=False)[1]


def _speaker_codes(trials: Trials, speakers: Mapping[str, str] | None) -> Array:
    count = len(trials.names)
    if speakers is None:
        return linked_speakers(trials)
    if unknown := [name for name in trials.names if not speakers.get(name)]:
        raise FastfaError(f"{len(unknown)} name(s) have no speaker: {some(unknown)}. List them all")
    return as_codes([speakers[name] for name in trials.names], count)
