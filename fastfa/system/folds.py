"""Hold speakers out of training, and draw the trials that calibration learns from."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastfa.backend.scatter import with_two_sessions
from fastfa.base import Array, as_codes
from fastfa.errors import FastfaError
from fastfa.evaluation.drawing import draw_pairs, draw_trials
from fastfa.io.labels import Labels

MIN_SPEAKERS = 12
FOLDS = 4
NO_FOLD = -1

_LEAST_IN_FOLD, _MOST_SPEAKERS = 4, 250
_MOST_RECORDINGS, _MOST_EACH = 1000, 60  # in a fold's trials, and of a speaker
_MOST_TARGETS = 5000  # of each kind in a fold, with twice as many non-targets
_ENROLMENT_SIZES = (2, 4, 10)


class Kind(IntEnum):
    """What the two sides of a trial are."""

    CLEAN = 0
    ONE_SIDE_DAMAGED = 1
    BOTH_DAMAGED = 2
    SAME_CONDITION = 3
    SAME_CHANNEL = 4
    SEVERAL_ENROLLED = 5


# How much each kind weighs in calibration. Half of the trials within a condition share a channel.
KIND_WEIGHTS = np.array([2.0, 1.0, 0.5, 0.5, 0.5, 1.0])


class Items(NamedTuple):
    """What is trained on: each recording, followed by its damaged copies.

    Attributes
    ----------
    labels
        The recordings'.
    channels, conditions : (R, 1 + copies)
        Each item's channel, or -1 for a recording as it was given, and its index in ``CONDITIONS``.
    """

    labels: Labels
    channels: Array
    conditions: Array

    @classmethod
    def undamaged(cls, labels: Labels) -> "Items":
        """Recordings with no copies."""
        return cls(labels, np.full((len(labels), 1), -1), np.zeros((len(labels), 1), int))

    @property
    def each(self) -> int:
        """The items of one recording."""
        return self.channels.shape[1]

    def speakers(self) -> Array:
        """Each item's speaker, from 0."""
        return self.labels.speaker_codes().repeat(self.each)

    def originals(self) -> Array:
        """Mark the items that are no copies."""
        return self.channels.ravel() < 0

    def followed_by(self, other: "Items") -> "Items":
        """These, and then another set's with as many copies."""
        speakers = [*self.labels.speakers, *other.labels.speakers]
        labels = Labels.of(
            list(map(str, range(len(speakers)))), self.labels.source, speakers=speakers
        )
        return Items(
            labels,
            np.vstack([self.channels, other.channels]),
            np.vstack([self.conditions, other.conditions]),
        )

    def subset(self, rows: Array) -> "Items":
        """Those of some recordings."""
        return Items(self.labels.subset(rows), self.channels[rows], self.conditions[rows])


@dataclass(frozen=True)
class Fold:
    """Trial i tests the item ``rows[right[i]]`` against the model ``left[i]``.

    Model m is enrolled from the items ``rows[members[models == m]]``. The first models are the
    ``rows`` one by one.
    """

    held_out: Array  # marks every item of the fold's speakers
    rows: Array
    members: Array
    models: Array
    left: Array
    right: Array
    is_target: Array
    kinds: Array


def deal_speakers(labels: Labels, random_state: int, most: int = FOLDS) -> Array:
    """Each recording's fold, or ``NO_FOLD``, which all get if the speakers are too few.

    Speakers who can give no target trial stay out, so that nothing but the voices tells the two
    kinds of trial apart.
    """
    if not all(labels.speakers):
        return np.full(len(labels), NO_FOLD)
    rng, speakers = np.random.default_rng(random_state), labels.speaker_codes()
    usable = rng.permutation(with_two_sessions(speakers, _sessions(labels)))
    fold_of = np.full(speakers.max() + 1, NO_FOLD)
    if len(usable) >= MIN_SPEAKERS:
        sexes = np.array(labels.sexes)[np.unique(speakers, return_index=True)[1]]
        usable = usable[np.argsort(sexes[usable], kind="stable")]  # so each fold gets its share
        count = min(most, len(usable) // _LEAST_IN_FOLD)
        for k in range(count):
            fold_of[rng.permutation(usable[k::count])[:_MOST_SPEAKERS]] = k
    return fold_of[speakers]


def draw_folds(items: Items, fold_of: Array, random_state: int) -> list[Fold]:
    """Draw each fold's trials. ``fold_of`` is what ``deal_speakers`` gave for these recordings.

    Target trials cross sessions and non-target trials stay within a sex, wherever the labels
    allow: the others are too easy.
    """
    rng, folds = np.random.default_rng(random_state), []
    speakers, sessions = items.labels.speaker_codes(), _sessions(items.labels)
    for k in range(fold_of.max() + 1):
        inside = np.flatnonzero(fold_of == k)
        members = with_two_sessions(speakers[inside], sessions[inside])
        if len(members) < 2:  # the others' recordings were skipped
            continue
        each = min(_MOST_EACH, _MOST_RECORDINGS // len(members))
        drawn = [
            _across_sessions(inside[speakers[inside] == x], sessions, each, rng) for x in members
        ]
        recordings = np.sort(np.concatenate(drawn))
        chosen = items.subset(recordings)
        labels = replace(chosen.labels, sessions=sessions[recordings].astype(str).tolist())
        rows = (items.each * recordings[:, None] + np.arange(items.each)).ravel()
        trials = _draw_trials(chosen._replace(labels=labels), rng)
        folds.append(Fold((fold_of == k).repeat(items.each), rows, *trials))
    return folds


def most_trials(each: int, recordings: int) -> int:
    """A bound on the trials in all the folds, for ``each`` item of a recording."""
    in_a_fold = (13 if each > 1 else 5) * _MOST_TARGETS  # as ``_draw_trials`` adds up
    return min(FOLDS * in_a_fold, (each * recordings) ** 2 // FOLDS)


def development_speakers(labels: Labels, random_state: int) -> Array:
    """As ``deal_speakers``, for a development set, which is one fold."""
    labels.speaker_codes()  # refuses a set with no speakers
    fold_of = deal_speakers(labels, random_state, most=1)
    if (fold_of == NO_FOLD).all():
        raise FastfaError(
            f"{labels.source} is too small to calibrate on: it needs {MIN_SPEAKERS} speakers with "
            "two or more recordings each"
        )
    return fold_of


def development_rows(labels: Labels, random_state: int) -> Array:
    """The recordings of a development set that its trials need."""
    fold_of = development_speakers(labels, random_state)
    return draw_folds(Items.undamaged(labels), fold_of, random_state)[0].rows


def _sessions(labels: Labels) -> Array:
    """Each recording's session. If too few speakers have two, each recording is one."""
    sessions = as_codes(labels.sessions, len(labels))
    enough = len(with_two_sessions(labels.speaker_codes(), sessions)) >= MIN_SPEAKERS
    return sessions if enough else labels.originals()


def _across_sessions(rows: Array, sessions: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw some of a speaker's recordings, from at least two sessions."""
    rows = rng.permutation(rows)
    other = int(np.argmax(sessions[rows] != sessions[rows[0]]))
    rows[[1, other]] = rows[[other, 1]]
    return rows[:count]


def _draw_trials(items: Items, rng: np.random.Generator) -> tuple[Array, ...]:
    """The fields of a ``Fold`` from ``members`` on, with the items numbered from 0."""
    labels, each = items.labels, items.each
    speakers, count = items.speakers(), items.channels.size
    sessions, sexes = (
        as_codes(x, len(labels)).repeat(each) for x in (labels.sessions, labels.sexes)
    )
    clean = draw_trials(labels, _MOST_TARGETS, 2 * _MOST_TARGETS, rng)
    left, right = each * clean.enrol, each * clean.test
    pairs = {Kind.CLEAN: (left, right)}
    if each > 1:
        copies = rng.integers(1, each, (3, len(clean)))
        pairs[Kind.ONE_SIDE_DAMAGED] = left, right + copies[0]
        pairs[Kind.BOTH_DAMAGED] = (left + copies[1])[::2], (right + copies[2])[::2]
        damaged = np.flatnonzero(~items.originals())
        shared = {Kind.SAME_CONDITION: items.conditions, Kind.SAME_CHANNEL: items.channels}
        for kind, values in shared.items():
            columns = (x[damaged] for x in (values.ravel(), speakers, sessions, sexes))
            pairs[kind] = tuple(damaged[_pairs_sharing(rng, *columns)])

    originals = np.flatnonzero(items.originals())
    groups = _enrolments(originals, speakers, sessions, rng)
    firsts = np.array([*range(count), *(group[0] for group in groups)])
    if groups:
        allowed = sexes[firsts[count:], None] == sexes[originals]
        same_speaker = speakers[firsts[count:], None] == speakers[originals]
        for k, group in enumerate(groups):
            allowed[k] &= ~(same_speaker[k] & np.isin(sessions[originals], sessions[group]))
        found = [
            rng.permutation(np.argwhere(allowed & x))[:_MOST_TARGETS]
            for x in (same_speaker, ~same_speaker)
        ]
        models, tests = np.concatenate(found).T
        pairs[Kind.SEVERAL_ENROLLED] = count + models, originals[tests]

    members = np.concatenate([np.arange(count), *groups])
    models = np.arange(len(firsts)).repeat([1] * count + [len(group) for group in groups])
    left, right = np.hstack(list(pairs.values())).astype(np.int32)
    kinds = np.repeat(list(pairs), [len(tests) for _, tests in pairs.values()])
    return members, models, left, right, speakers[firsts[left]] == speakers[right], kinds


def _pairs_sharing(
    rng: np.random.Generator, values: Array, speakers: Array, sessions: Array, sexes: Array
) -> Array:
    """Target and non-target pairs (2, N) whose sides have the same value."""

    def within(codes: Array) -> Array:
        return as_codes(values * (codes.max() + 1) + codes, len(values))

    targets = draw_pairs(within(speakers), sessions, _MOST_TARGETS // 2, rng)
    nontargets = draw_pairs(within(sexes), speakers, _MOST_TARGETS, rng)
    return np.array(np.divmod(np.concatenate([targets, nontargets]), len(values)))


def _enrolments(
    rows: Array, speakers: Array, sessions: Array, rng: np.random.Generator
) -> list[Array]:
    """Groups of one speaker's recordings. Those of one sitting say least, so they are preferred."""
    groups = []
    for speaker in np.unique(speakers[rows]):
        own = rng.permutation(rows[speakers[rows] == speaker])
        sittings = [own[sessions[own] == session] for session in np.unique(sessions[own])]
        if len(sittings) == len(own):
            sittings = [own[1:], own[:-1]]
        for sitting in sittings:
            sizes = sorted({min(size, len(sitting)) for size in _ENROLMENT_SIZES} - {1})
            groups += [rng.permutation(sitting)[:size] for size in sizes]
    return groups
