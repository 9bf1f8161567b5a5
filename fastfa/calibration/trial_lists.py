"""Draw the trials that calibration learns from, among speakers who are held out."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastfa.base import Array, as_codes
from fastfa.calibration.folds import FOLDS, MIN_SPEAKERS, Domain, assign_folds, domains_in
from fastfa.calibration.held_out_trials import Kind
from fastfa.errors import FastfaError, some
from fastfa.evaluation.drawing import draw_pairs, draw_trials
from fastfa.evaluation.folds import NO_FOLD, with_two_sessions
from fastfa.io.lists.labels import Labels
from fastfa.io.lists.trials import Trials

log = logging.getLogger(__name__)

_MOST_RECORDINGS = 1000  # in a fold's trials; with many domains, up to twice that
_MOST_EACH = 60  # of one speaker's recordings
_ENROLMENT_SIZES = (2, 4, 10)
_LEAST_LISTED = 50  # target trials in a user's list, and non-target ones
# The most target and non-target trials of each kind, in one fold.
_MOST_TRIALS = {
    Kind.CLEAN: (5000, 10_000),
    Kind.ONE_SIDE_DAMAGED: (5000, 10_000),
    Kind.BOTH_DAMAGED: (2500, 5000),
    Kind.SAME_CONDITION: (2500, 5000),
    Kind.SAME_CHANNEL: (2500, 5000),
    Kind.SEVERAL_ENROLLED: (5000, 5000),
}


class Utterances(NamedTuple):
    """What is trained on. An utterance is a recording or one of the damaged copies that follow it.

    Attributes
    ----------
    labels
        The recordings'.
    channels, conditions : (R, 1 + copies)
        Each utterance's channel, which is -1 for an undamaged recording, and its index in
        ``CONDITIONS``.
    """

    labels: Labels
    channels: Array
    conditions: Array

    @classmethod
    def undamaged(cls, labels: Labels) -> "Utterances":
        """Recordings with no copies."""
        return cls(labels, np.full((len(labels), 1), -1), np.zeros((len(labels), 1), int))

    @property
    def each(self) -> int:
        """The utterances of one recording."""
        return self.channels.shape[1]

    def speakers(self) -> Array:
        """Each utterance's speaker, from 0."""
        return self.labels.speaker_codes().repeat(self.each)

    def originals(self) -> Array:
        """Mark the utterances that are no copies."""
        return self.channels.ravel() < 0

    def followed_by(self, other: "Utterances") -> "Utterances":
        """These, and then another set's with as many copies."""
        speakers = [*self.labels.speakers, *other.labels.speakers]
        labels = Labels.of(
            list(map(str, range(len(speakers)))), self.labels.source, speakers=speakers
        )
        return Utterances(
            labels,
            np.vstack([self.channels, other.channels]),
            np.vstack([self.conditions, other.conditions]),
        )

    def subset(self, rows: Array) -> "Utterances":
        """Those of some recordings."""
        return Utterances(self.labels.subset(rows), self.channels[rows], self.conditions[rows])


@dataclass(frozen=True)
class Fold:
    """Some held-out speakers, and trials among them.

    Attributes
    ----------
    held_out
        Marks every utterance of the speakers.
    rows
        The utterances that the trials use. The next three count among these.
    enrolments
        The utterances of each enrolment. The first enrolments are the ``rows`` one by one.
    left, right
        Each trial's enrolment, and its test utterance.
    speakers
        Each of the ``rows``' speaker.
    domains, domain_of
        The corpus's domains, and each of the ``rows``' place among them.
    """

    held_out: Array
    rows: Array
    enrolments: list[Array]
    left: Array
    right: Array
    is_target: Array
    kinds: Array
    speakers: Array
    domains: list[Domain]
    domain_of: Array

    def speaker_counts(self) -> tuple[int, ...]:
        """The number of speakers in the trials of each domain."""
        tested = np.bincount(self.right).nonzero()
        pairs = np.unique([self.domain_of[tested], self.speakers[tested]], axis=1)
        return tuple(np.bincount(pairs[0]).tolist())


def draw_folds(utterances: Utterances, fold_of: Array, random_state: int) -> list[Fold]:
    """Draw each fold's trials. ``fold_of`` is what ``assign_folds`` gave for these recordings.

    Target trials cross sessions, and non-target trials stay within a sex and a domain, wherever
    the labels allow: the others are too easy.
    """
    if (fold_of == NO_FOLD).all():
        return []
    rng, folds = np.random.default_rng(random_state), []
    domains = domains_in(utterances.labels, fold_of != NO_FOLD)
    sessions, domain_of = np.zeros((2, len(fold_of)), int)
    for k, domain in enumerate(domains):
        sessions[domain.rows], domain_of[domain.rows] = domain.sessions, k
    most = _MOST_RECORDINGS * min(len(domains), 2) // len(domains)
    for k in range(fold_of.max() + 1):
        drawn = [rows for x in domains for rows in _recordings_for(x, fold_of == k, most, rng)]
        if not drawn:  # most of the recordings were skipped
            continue
        recordings = np.sort(np.concatenate(drawn))
        chosen, each = utterances.subset(recordings), utterances.each
        labels = replace(
            chosen.labels,
            sessions=sessions[recordings].astype(str).tolist(),
            domains=domain_of[recordings].astype(str).tolist(),
        )
        rows = (each * recordings[:, None] + np.arange(each)).ravel()
        trials = _draw_trials(chosen._replace(labels=labels), rng)
        sides = chosen.speakers(), domains, domain_of[recordings].repeat(each)
        folds.append(Fold((fold_of == k).repeat(each), rows, *trials, *sides))
    return folds


def _recordings_for(
    domain: Domain, in_fold: Array, most: int, rng: np.random.Generator
) -> list[Array]:
    """Draw up to ``most`` of a domain's recordings in one fold, evenly over its speakers."""
    inside, drawn = in_fold[domain.rows], []
    members = with_two_sessions(domain.speakers[inside], domain.sessions[inside])
    for speaker in members if len(members) > 1 else []:
        own = rng.permutation(np.flatnonzero(inside & (domain.speakers == speaker)))
        other = int(np.argmax(domain.sessions[own] != domain.sessions[own[0]]))
        own[[1, other]] = own[[other, 1]]  # so that there are at least two sessions
        drawn.append(domain.rows[own[: np.clip(most // len(members), 2, _MOST_EACH)]])
    return drawn


def most_trials(each: int, recordings: int) -> int:
    """A bound on the trials in all the folds, for ``each`` utterance of a recording."""
    kinds = list(Kind) if each > 1 else [Kind.CLEAN, Kind.SEVERAL_ENROLLED]
    in_a_fold = sum(sum(_MOST_TRIALS[kind]) for kind in kinds)
    return min(FOLDS * in_a_fold, (each * recordings) ** 2 // FOLDS)


def development_fold(utterances: Utterances, random_state: int, seen: Array | None = None) -> Fold:
    """Draw trials from a development set, less the recordings that are marked as ``seen``."""
    labels = utterances.labels
    labels.speaker_codes()  # refuses a set with no speakers
    fold_of = assign_folds(labels, random_state, seen, folds=1)
    is_too_small = (fold_of == NO_FOLD).all()
    if seen is not None and seen.any():
        names = sorted(set(labels.subset(seen).speakers))
        problem = (
            f"the model was trained on {len(names)} speaker(s) of {labels.source} ({some(names)})"
        )
        if is_too_small:
            raise FastfaError(
                f"{problem}, which would make it overconfident: give {MIN_SPEAKERS} others"
            )
        log.warning(f"{problem}, so they are left out")
    if is_too_small:
        raise FastfaError(
            f"{labels.source} is too small to calibrate on: it needs {MIN_SPEAKERS} speakers with "
            "two or more recordings each"
        )
    return draw_folds(utterances, fold_of, random_state)[0]


def development_rows(labels: Labels, random_state: int) -> Array:
    """The recordings of a development set that its trials need."""
    return development_fold(Utterances.undamaged(labels), random_state).rows


def listed_fold(trials: Trials, speakers: Array, seen: Array) -> Fold:
    """Take a user's trials, less those with a recording that is marked as ``seen``."""
    usable, rows = ~(seen[trials.enrol] | seen[trials.test]), np.arange(len(seen))
    left, right, is_target = trials.enrol[usable], trials.test[usable], trials.is_target[usable]
    if not usable.all():
        log.warning(
            f"{np.count_nonzero(~usable)} trial(s) of {trials.source} have speakers that the model "
            "was trained on, so they are left out"
        )
    if min(is_target.sum(), (~is_target).sum()) < _LEAST_LISTED:
        raise FastfaError(
            f"{trials.source} is too small to calibrate on: it needs {_LEAST_LISTED} target and "
            f"{_LEAST_LISTED} non-target trials, of speakers that the model was not trained on"
        )
    kinds, domains = np.full(len(left), Kind.CLEAN), [Domain("", rows, speakers, rows, True)]
    enrolments = list(rows[:, None])
    return Fold(~seen, rows, enrolments, left, right, is_target, kinds, speakers, domains, 0 * rows)


def _draw_trials(
    utterances: Utterances, rng: np.random.Generator
) -> tuple[list[Array], Array, Array, Array, Array]:
    """Draw trials among some utterances: a ``Fold``'s fields from ``enrolments`` to ``kinds``."""
    labels, each = utterances.labels, utterances.each
    speakers, count = utterances.speakers(), utterances.channels.size
    sessions = as_codes(labels.sessions, len(labels)).repeat(each)
    peers = labels.peer_groups().repeat(each)
    clean = draw_trials(labels, *_MOST_TRIALS[Kind.CLEAN], rng)
    left, right = each * clean.enrol, each * clean.test
    pairs = {Kind.CLEAN: (left, right)}
    if each > 1:
        copies = rng.integers(1, each, (3, len(clean)))
        pairs[Kind.ONE_SIDE_DAMAGED] = left, right + copies[0]
        pairs[Kind.BOTH_DAMAGED] = (left + copies[1])[::2], (right + copies[2])[::2]
        damaged = np.flatnonzero(~utterances.originals())
        shared = {
            Kind.SAME_CONDITION: utterances.conditions,
            Kind.SAME_CHANNEL: utterances.channels,
        }
        for kind, values in shared.items():
            columns = (x[damaged] for x in (values.ravel(), speakers, sessions, peers))
            pairs[kind] = tuple(damaged[_pairs_sharing(rng, _MOST_TRIALS[kind], *columns)])

    originals = np.flatnonzero(utterances.originals())
    groups = _enrolments(originals, speakers, sessions, rng)
    firsts = np.array([*range(count), *(group[0] for group in groups)])
    if groups:
        allowed = peers[firsts[count:], None] == peers[originals]
        same_speaker = speakers[firsts[count:], None] == speakers[originals]
        for k, group in enumerate(groups):
            allowed[k] &= ~(same_speaker[k] & np.isin(sessions[originals], sessions[group]))
        found = [
            rng.permutation(np.argwhere(allowed & (same_speaker == label)))[:most]
            for label, most in zip((True, False), _MOST_TRIALS[Kind.SEVERAL_ENROLLED], strict=True)
        ]
        models, tests = np.concatenate(found).T
        pairs[Kind.SEVERAL_ENROLLED] = count + models, originals[tests]

    left, right = np.hstack(list(pairs.values())).astype(np.int32)
    kinds = np.repeat(list(pairs), [len(tests) for _, tests in pairs.values()])
    is_target = speakers[firsts[left]] == speakers[right]
    return [*np.arange(count)[:, None], *groups], left, right, is_target, kinds


def _pairs_sharing(
    rng: np.random.Generator,
    most: tuple[int, int],
    values: Array,
    speakers: Array,
    sessions: Array,
    peers: Array,
) -> Array:
    """Target and non-target pairs (2, N) whose sides have the same value."""

    def within(codes: Array) -> Array:
        return as_codes(values * (codes.max() + 1) + codes, len(values))

    targets = draw_pairs(within(speakers), sessions, most[0], rng)
    nontargets = draw_pairs(within(peers), speakers, most[1], rng)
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
