"""Hold some speakers out, to compare candidates on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfa.backend.scatter import evenly
from fastfa.base import Array
from fastfa.evaluation.folds import deal_speakers, with_two_sessions

_LEAST_SPEAKERS, _FEW_SPEAKERS, _MOST_HELD_OUT = 4, 100, 200
_FOLDS, _ROUNDS = 4, 2  # few speakers are dealt into folds several times
_MOST_RECORDINGS, _MOST_PAIRS = 600, 20_000  # in the trials of a split
_CAUTION = 1.5  # times what luck may gain: what a candidate of boldness 1 must show
_NEGLIGIBLE_COST = 0.002


class Split(NamedTuple):
    """Some speakers to hold out, and trials among some ``rows`` of theirs.

    A trial is the place of a pair in the flattened matrix of those rows.
    """

    held_out: Array
    rows: Array
    targets: Array
    nontargets: Array

    def cost(self, matrix: Array) -> float:
        """The mean, over target trials, of the root of the share of non-targets that score higher.

        It is about the size of the EER, and steadier.
        """
        nontargets, targets = np.sort(matrix.flat[self.nontargets]), matrix.flat[self.targets]
        return float(np.sqrt(1 - np.searchsorted(nontargets, targets) / len(nontargets)).mean())


def draw_splits(speakers: Array, sessions: Array, random_state: int) -> list[Split]:
    """Hold parts of the speakers out in turn. Target trials cross sessions, if enough can."""
    rng, splits = np.random.default_rng(random_state), []
    if len(with_two_sessions(speakers, sessions)) < _LEAST_SPEAKERS:
        sessions = np.arange(len(speakers))
    usable = with_two_sessions(speakers, sessions)
    if len(usable) < _LEAST_SPEAKERS:
        return []
    for _ in range(_ROUNDS if len(usable) < _FEW_SPEAKERS else 1):
        sizes = 2, _MOST_HELD_OUT
        fold_of = deal_speakers(speakers, sessions, rng, folds=_FOLDS, fold_sizes=sizes)
        for fold in range(fold_of.max() + 1):
            held_out = fold_of == fold
            rows = evenly(rng.permutation(np.flatnonzero(held_out)), speakers, _MOST_RECORDINGS)
            same_speaker = speakers[rows, None] == speakers[rows]
            kinds = same_speaker & (sessions[rows, None] != sessions[rows]), ~same_speaker
            pairs = [rng.permutation(np.flatnonzero(np.triu(x, 1)))[:_MOST_PAIRS] for x in kinds]
            if len(pairs[0]):
                splits.append(Split(held_out, rows, *map(np.sort, pairs)))
    return splits


def best_of(costs: Array, boldness: Sequence[float] | Array, speakers: int) -> int:
    """The best candidate, from each split's costs. A bolder one must win by more."""
    by_luck = min(6 / speakers + 0.3 / speakers**0.5, 0.9)  # the share by which errors may fall
    penalties = _CAUTION * by_luck * np.array(boldness)
    return int(np.argmin(np.log(costs.mean(axis=0) + _NEGLIGIBLE_COST) + penalties))
