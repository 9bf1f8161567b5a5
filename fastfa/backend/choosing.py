"""Choose, on held-out speakers, where to stand between the cosine and a full PLDA."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.comparison import Comparison
from fastfa.backend.linear import discriminants
from fastfa.backend.normalised_plda import normalised
from fastfa.backend.scatter import Scatter, evenly, with_two_sessions
from fastfa.base import Array
from fastfa.compute.threads import thread_map

_WITHIN = (1.0, 0.9, 0.7, 0.4, 0.15, 0.0)
_BETWEEN = (1.0, 0.9, 0.7, 0.4, 0.15, 0.0)
_LEAST_RIDGE = 1e-6
_ALMOST_ALL = 1 - 1e-7  # of shrinkage, so that the axes stay in order of importance
_LEAST_SPEAKERS, _FEW_SPEAKERS, _MOST_HELD_OUT = 4, 100, 200
_PARTS, _ROUNDS = 4, 2  # few speakers are dealt into parts several times
_MOST_RECORDINGS, _MOST_PAIRS = 600, 20_000  # in the trials of a split
_CAUTION = 1.0  # over the root of the speakers: the gain in log cost that a full PLDA must show
_NEGLIGIBLE_COST = 0.002


class Amounts(NamedTuple):
    """A member of the family. ``ShrunkPLDA`` describes the fields."""

    within: float
    between: float
    centre: bool

    @property
    def boldness(self) -> float:
        """How much it relies on the training set: from 0 for the cosine to 1."""
        return float(np.sqrt((2 - self.within - self.between + self.centre) / 3))


COSINE = Amounts(1.0, 1.0, False)


class Axes(NamedTuple):
    """Rows that make a shrunk within-speaker covariance the identity, and the between-speaker
    covariance ``diag(ratios)``."""

    rows: Array
    ratios: Array

    @classmethod
    def of(cls, scatter: Scatter, shrinkage: float) -> Self:
        """Estimate both covariances by their moments."""
        prior, weight = scatter.within_prior()
        weight = max(weight, _LEAST_RIDGE)
        within = scatter.within / (scatter.count - len(scatter.sizes))
        shares = scatter.sizes / (scatter.sizes + 1)  # the mean of more recordings says more
        shares /= shares.sum()
        between = (scatter.offsets.T * shares) @ scatter.offsets
        between -= np.sum(shares / scatter.sizes) * within
        sphere = np.trace(within) / len(within) * np.eye(len(within))
        within = (1 - shrinkage) * ((1 - weight) * within + weight * prior) + shrinkage * sphere
        return cls(*discriminants(between, within))

    def shrunk_ratios(self, shrinkage: float) -> Array:
        """The ratios, drawn towards their mean."""
        shrinkage = min(shrinkage, _ALMOST_ALL)
        return (1 - shrinkage) * self.ratios + shrinkage * max(self.ratios.mean(), _LEAST_RIDGE)


class Split(NamedTuple):
    """Some speakers to hold out, and trials among some ``rows`` of theirs.

    A trial is the place of a pair in the flattened matrix of those rows.
    """

    held_out: Array
    rows: Array
    targets: Array
    nontargets: Array


def draw_splits(speakers: Array, sessions: Array, random_state: int) -> list[Split]:
    """Hold parts of the speakers out in turn. Target trials cross sessions, if enough can."""
    rng, splits = np.random.default_rng(random_state), []
    if len(with_two_sessions(speakers, sessions)) < _LEAST_SPEAKERS:
        sessions = np.arange(len(speakers))
    usable = with_two_sessions(speakers, sessions)
    if len(usable) < _LEAST_SPEAKERS:
        return []
    for _ in range(_ROUNDS if len(usable) < _FEW_SPEAKERS else 1):
        for part in np.array_split(rng.permutation(usable), min(_PARTS, len(usable) // 2)):
            held_out = np.isin(speakers, part[:_MOST_HELD_OUT])
            rows = evenly(rng.permutation(np.flatnonzero(held_out)), speakers, _MOST_RECORDINGS)
            same_speaker = speakers[rows, None] == speakers[rows]
            kinds = same_speaker & (sessions[rows, None] != sessions[rows]), ~same_speaker
            pairs = [rng.permutation(np.flatnonzero(np.triu(x, 1)))[:_MOST_PAIRS] for x in kinds]
            if len(pairs[0]):
                splits.append(Split(held_out, rows, *map(np.sort, pairs)))
    return splits


def choose(
    options: Sequence[float | str], whole: Scatter, splits: Sequence[tuple[Split, Scatter, Array]]
) -> Amounts:
    """Fill in the ``Amounts`` that are "auto".

    Each split comes with the scatter of the other speakers, and the vectors of its rows. Without
    any, the choice is the cosine, centred if most of the vectors' power is in their mean.
    """
    spread = (np.trace(whole.within) + np.trace(whole.between)) / whole.count
    centres = (False, True) if splits else (bool(whole.mean @ whole.mean > spread),)
    grids = zip(options, (_WITHIN, _BETWEEN, centres), strict=True)
    choices = [grid if value == "auto" else (value,) for value, grid in grids]
    members = [Amounts(*values) for values in product(*choices)]  # type: ignore[arg-type]
    if not splits:
        return members[0]

    def costs_of(job: tuple[tuple[Split, Scatter, Array], float]) -> list[float]:
        (split, rest, vectors), within = job
        return _costs([x for x in members if x.within == within], split, rest, vectors)

    jobs = list(product(splits, dict.fromkeys(member.within for member in members)))
    costs = np.reshape(thread_map(costs_of, jobs), (len(splits), len(members))).mean(axis=0)
    boldness = np.array([member.boldness for member in members])
    penalties = _CAUTION / np.sqrt(len(whole.sizes)) * boldness
    return members[int(np.argmin(np.log(costs + _NEGLIGIBLE_COST) + penalties))]


def _costs(members: list[Amounts], split: Split, rest: Scatter, vectors: Array) -> list[float]:
    """For members with one ``within``: the mean, over target trials, of the root of the share of
    non-targets that score higher. It is about the size of the EER, and steadier."""
    axes, costs = Axes.of(rest, members[0].within), []
    projected = {False: vectors @ axes.rows.T, True: (vectors - rest.mean) @ axes.rows.T}
    for member in members:
        ratios = axes.shrunk_ratios(member.between)
        deviations = np.sqrt(1 + ratios)
        rows = normalised(projected[member.centre] / deviations) * deviations
        scores = Comparison(ratios).matrix(rows, np.ones(len(rows)), rows).ravel()
        nontargets = np.sort(scores[split.nontargets])
        higher = 1 - np.searchsorted(nontargets, scores[split.targets]) / len(nontargets)
        costs.append(float(np.sqrt(higher).mean()))
    return costs
