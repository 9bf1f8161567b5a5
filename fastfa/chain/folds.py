"""Trials among labelled recordings, for calibration."""

from dataclasses import dataclass, replace

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.evaluation.drawing import draw_trials
from fastfa.io.labels import Labels

MIN_SPEAKERS = 12
_FOLDS, _LEAST_IN_FOLD = 4, 4
_MOST_RECORDINGS, _MOST_EACH = 1000, 24
_MOST_TARGETS, _MOST_NONTARGETS = 10_000, 20_000


@dataclass(frozen=True)
class Fold:
    """Trial i compares the recordings ``rows[left[i]]`` and ``rows[right[i]]``."""

    speakers: Array  # all of whose recordings are held out
    rows: Array
    left: Array
    right: Array
    is_target: Array


def make_folds(labels: Labels, rng: np.random.Generator, single: bool = False) -> list[Fold]:
    """Deal the speakers into folds and draw trials in each, or none if speakers are too few.

    Target trials cross sessions and non-target trials stay within a sex, wherever the labels
    allow: the others are too easy. Speakers who can give no target trial stay out altogether,
    so that nothing but the voices tells the two kinds of trial apart.
    """
    speakers, sexes = labels.speaker_codes(), np.array(labels.sexes)
    alone = len(labels) + np.arange(len(labels))
    named = np.unique(labels.sessions, return_inverse=True)[1]
    for sessions in (np.where(np.array(labels.sessions) == "", -1, named), alone):
        owners = np.unique(np.column_stack([speakers, sessions]), axis=0)[:, 0]
        usable = np.flatnonzero(np.bincount(owners) > 1)
        if len(usable) >= MIN_SPEAKERS:
            break
    else:
        return []
    members = np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers)))
    usable = rng.permutation(usable)
    usable = usable[np.argsort([sexes[members[s][0]] for s in usable], kind="stable")]
    count = 1 if single else min(_FOLDS, len(usable) // _LEAST_IN_FOLD)
    folds = []
    for k in range(count):
        held = rng.permutation(usable[k::count])[: _MOST_RECORDINGS // 4]
        each = min(_MOST_EACH, _MOST_RECORDINGS // len(held))
        rows = np.sort(np.concatenate([_spread(members[s], sessions, each, rng) for s in held]))
        part = labels.subset(rows)
        if sessions is alone:
            part = replace(part, sessions=part.ids)
        trials = draw_trials(part, _MOST_TARGETS, _MOST_NONTARGETS, rng)
        folds.append(Fold(held, rows, trials.enrol, trials.test, trials.is_target))
    return folds


def development_fold(labels: Labels, random_state: int) -> Fold:
    """The trials of a development set."""
    folds = make_folds(labels, np.random.default_rng(random_state), single=True)
    if not folds:
        raise FastfaError(
            f"{labels.source} is too small to calibrate on: it needs {MIN_SPEAKERS} speakers with "
            "two or more recordings each"
        )
    return folds[0]


def _spread(rows: Array, sessions: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw some of a speaker's recordings, from at least two sessions."""
    rows = rng.permutation(rows)
    other = int(np.argmax(sessions[rows] != sessions[rows[0]]))
    rows[[1, other]] = rows[[other, 1]]
    return rows[:count]
