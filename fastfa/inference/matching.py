"""Work out which recordings a trial list needs, and how they pair up."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import StoredFeatures
from fastfa.io.lists.trials import Trials
from fastfa.io.vectors import Vectors

log = logging.getLogger(__name__)

Enrolment = Mapping[str, Sequence[str]]
MISSING = -1  # the row of a recording that is skipped


def names_in(trials: Trials, enrolment: Enrolment | None) -> Iterator[str]:
    """Every name that scoring a list may look up."""
    yield from trials.full_names
    if enrolment is not None:
        for name in trials.full_names:
            yield from _members(name, enrolment)


@dataclass(frozen=True)
class MatchedTrials:
    """Trial i tests recording ``right[i]`` of ``test`` against enrolment ``left[i]``.

    Enrolment e is the recordings ``groups[e]`` of ``enrol`` or, without groups, its recording e.
    ``enrol`` and ``test`` hold only what the trials need, and may be one object.
    """

    enrol: Corpus | Vectors
    test: Corpus | Vectors
    left: Array
    right: Array
    groups: list[Array] | None = None

    @classmethod
    def of(
        cls,
        trials: Trials,
        data: Corpus | Vectors,
        enrolment: Enrolment | None = None,
        enrol_from: Corpus | Vectors | None = None,
        skip_unusable: bool = False,
    ) -> Self:
        """Match the list's names to recordings. A left name that is no model is a recording."""
        if enrolment is None and enrol_from is None:
            both, rows = _select(data, trials.full_names, trials.source, skip_unusable)
            return cls(both, both, rows.take(trials.enrol), rows.take(trials.test))
        models, left = _distinct(trials, trials.enrol)
        tests, right = _distinct(trials, trials.test)
        members = [_members(model, enrolment or {}) for model in models]
        enrolled = _flattened(members)
        lists = trials.source if enrolment is None else f"{trials.source} or the enrolment map"
        if enrol_from is None:
            test, rows = _select(data, tests + enrolled, lists, skip_unusable)
            enrol, (test_rows, enrol_rows) = test, np.split(rows, [len(tests)])
        else:
            test, test_rows = _select(data, tests, trials.source, skip_unusable)
            enrol, enrol_rows = _select(enrol_from, enrolled, lists, skip_unusable)
        return cls(enrol, test, left, test_rows.take(right), _regrouped(enrol_rows, members))

    def subset(self, chosen: Array) -> Self:
        """The trials under a mask, with only the recordings that they need."""
        left, right, groups = self.left[chosen], self.right[chosen], self.groups
        enrol_rows = left
        if groups is not None:
            models, left = np.unique(left, return_inverse=True)
            groups = [groups[model] for model in models]
            enrol_rows = np.concatenate(groups)
        if self.enrol is self.test:
            enrol_rows = test_rows = np.setdiff1d(np.append(enrol_rows, right), [MISSING])
        else:
            enrol_rows, test_rows = (
                np.setdiff1d(enrol_rows, [MISSING]),
                np.setdiff1d(right, [MISSING]),
            )
        test = self.test.subset(test_rows)
        enrol = test if self.enrol is self.test else self.enrol.subset(enrol_rows)
        enrol_places = _places(enrol_rows, len(self.enrol))
        if groups is None:
            left = enrol_places[left]
        else:
            groups = [enrol_places[group] for group in groups]
        return type(self)(enrol, test, left, _places(test_rows, len(self.test))[right], groups)

    def among(self, enrol_rows: Array, test_rows: Array) -> tuple[Array, Self]:
        """Mark the trials that some usable rows allow, and give those trials, among those rows."""
        enrol_places = _places(enrol_rows, len(self.enrol))
        right, groups = _places(test_rows, len(self.test))[self.right], self.groups
        if groups is None:
            left = enrol_places[self.left]
        else:
            listed = np.array([len(group) for group in groups])
            groups = [np.setdiff1d(enrol_places[group], [MISSING]) for group in groups]
            sizes = np.array([len(group) for group in groups])
            if reduced := np.count_nonzero((sizes > 0) & (sizes < listed)):
                log.warning(f"{reduced} model(s) are enrolled from their other recordings")
            left = _places(np.flatnonzero(sizes), len(groups))[self.left]
            groups = [group for group in groups if len(group)]
        usable = (left != MISSING) & (right != MISSING)
        return usable, replace(self, left=left[usable], right=right[usable], groups=groups)


def match_trials(
    data: Corpus | Vectors, trials: Trials, *, skip_unusable: bool = False
) -> tuple[Corpus | Vectors, Trials]:
    """Find the recordings that a list of trials names, by path, stem or side, as scoring does.

    Returns those recordings, and the same trials with their ids as the ``names``. With
    ``skip_unusable``, a trial whose vectors are absent is left out and not refused.
    """
    matched = MatchedTrials.of(trials, data, skip_unusable=skip_unusable)
    if not (found := (matched.left != MISSING) & (matched.right != MISSING)).all():
        return match_trials(data, trials.subset(found))
    exact = Trials(matched.test.ids, matched.left, matched.right, trials.labels, trials.source)
    return matched.test, exact


def match_models(
    data: Corpus | Vectors, enrolment: Enrolment
) -> tuple[Corpus | Vectors, list[Array]]:
    """The recordings that an enrolment map names, and each of its models' rows among them."""
    members = [_members(model, enrolment) for model in enrolment]
    recordings, rows = _select(data, _flattened(members), "the enrolment map", False)
    return recordings, _regrouped(rows, members)


def _flattened(members: list[Sequence[str]]) -> list[str]:
    if not members or not all(map(len, members)):
        raise FastfaError("every model in the enrolment map needs at least one recording")
    return [name for group in members for name in group]


def _regrouped(rows: Array, members: list[Sequence[str]]) -> list[Array]:
    groups = np.split(rows, np.cumsum([len(group) for group in members[:-1]], dtype=int))
    return [np.unique(group) for group in groups]  # one that is listed twice still counts once


def _members(model: str, enrolment: Enrolment) -> Sequence[str]:
    recordings = enrolment.get(model, model)
    return [
        str(x) for x in ([recordings] if isinstance(recordings, str | PurePath) else recordings)
    ]


def _distinct(trials: Trials, codes: Array) -> tuple[list[str], Array]:
    """The names on one side of a list, and each trial's index into them."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(trials.names)))
    return [trials.full_names[k] for k in used.tolist()], _places(used, len(trials.names))[codes]


def _places(rows: Array, count: int) -> Array:
    """For each of ``count`` rows, and for ``MISSING``, its place in ``rows`` or ``MISSING``."""
    places = np.full(count + 1, MISSING, np.int32)
    places[rows] = np.arange(len(rows))
    return places


def _select(
    data: Corpus | Vectors, names: Sequence[str], wanted_by: str, skip_unusable: bool
) -> tuple[Corpus | Vectors, Array]:
    """The distinct recordings that some names stand for, and each name's row among them."""
    index = data.labels.index
    has_channels = isinstance(data, Corpus) and data.has_audio
    found = [index.find_side(name, has_channels) for name in names]
    unknown = [name for name, (row, _) in zip(names, found, strict=True) if row is None]
    wanted = sorted({(row, channel) for row, channel in found if row is not None})
    if skip_unusable and wanted and isinstance(data, Vectors):  # as embed leaves them out
        for name in dict.fromkeys(unknown):
            log.warning(f"skipped {name}: {data.labels.source} has no vector for it")
    else:
        index.refuse_unknown(unknown, wanted_by)
    places: dict[tuple[int | None, int], int] = {side: k for k, side in enumerate(wanted)}
    rows = np.array([places.get(side, MISSING) for side in found], np.int32)
    return _on_channels(data, wanted), rows


def _on_channels(data: Corpus | Vectors, wanted: list[tuple[int, int]]) -> Corpus | Vectors:
    """Some rows, each on a channel from 1, or as it is for 0."""
    rows = [row for row, _ in wanted]
    part = data if rows == list(range(len(data))) else data.subset(rows)
    if isinstance(part, Vectors) or not part.has_audio:
        if second := [data.ids[row] for row, channel in wanted if channel == 2]:
            raise FastfaError(
                f"side b of {some(second)} is wanted, but {data.labels.source} has one entry for "
                "each: score the audio, or give each side an id of its own, such as call-b"
            )
        return part
    recordings = list(part.recordings)
    for k, (recording, (row, channel)) in enumerate(zip(recordings, wanted, strict=True)):
        assert not isinstance(recording, StoredFeatures)
        if channel and recording.channel not in (None, channel):
            raise FastfaError(
                f"channel {channel} of {data.ids[row]} is wanted, but {data.labels.source} takes "
                f"channel {recording.channel} of it: list the plain file there"
            )
        recordings[k] = replace(recording, channel=channel or recording.channel)
    ids = [data.ids[row] + ("", ":a", ":b")[channel] for row, channel in wanted]
    return replace(part, recordings=recordings, labels=replace(part.labels, ids=ids))
