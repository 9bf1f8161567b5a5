"""Trial lists."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_flags
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.lists.names import split_side
from fastfa.io.tables.fields import (
    channel_fit,
    label_fit,
    parse_label,
    parse_side,
    score_fit,
    side_fit,
)
from fastfa.io.tables.layout import Form
from fastfa.io.tables.reading import Block, Names, open_table
from fastfa.io.tables.writing import write_pairs

_RECORDING = "(id|name|file|filename|path|wav|audio|utt|utterance|segment|recording)*"
_ENROL, _TEST = "(enroll?(ment)?|enrolled|model|ref|reference)", "(test|segment|probe|query|com)"
SIDE_HEADINGS = ("(test|segment)?side|side[2b]", "(test|segment)?channel|channel[2b]")
LABELLED_SCORES = (
    ("enrol", "test", "score", "label"),
    ("enrol", "test", "label", "score"),
    ("label", "enrol", "test", "score"),
    ("enrol", "test", "score", "label", "", "", "", ""),  # WeSpeaker's, with quality measures
)
TRIAL_LIST = Form(
    description="'enrol test', 'enrol test target|nontarget' or '1|0 enrol test'",
    headings={
        "enrol": (
            f"{_ENROL}{_RECORDING}|(file|path|wav|audio)[1a]",
            f"{_ENROL}(speaker|spk){_RECORDING}",
        ),
        "test": (
            f"{_TEST}{_RECORDING}|(file|path|wav|audio)[2b]",
            f"{_TEST}(speaker|spk){_RECORDING}",
        ),
        "label": (
            "label|lab|(is)?target(type)?|truth|(is)?same(speaker)?",
            "key|type|class|answer",
        ),
        "score": ("scores?|llr|similarity",),
        "enrol side": (f"{_ENROL}side|side[1a]", f"{_ENROL}channel|channel[1a]"),
        "side": SIDE_HEADINGS,
    },
    required=("enrol", "test"),
    orders=(
        ("enrol", "test", "label"),
        ("label", "enrol", "test"),
        ("enrol", "test"),
        ("enrol", "test", "side", "label"),
        ("enrol", "test", "side"),
        *LABELLED_SCORES,
    ),
    fits={"label": label_fit, "score": score_fit, "side": side_fit, "enrol side": side_fit},
    headed_fits={"side": channel_fit, "enrol side": channel_fit},
)
_LABEL_FIELDS = np.array(["nontarget\n", "target\n"], object)


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Pairs of names to compare. Make them with ``read``, ``from_pairs`` or ``draw_trials``.

    Parameters
    ----------
    names, enrol, test
        Trial i is ``names[enrol[i]]`` against ``names[test[i]]``.
    labels : (N,) of bool, optional
        Whether each is a target trial.
    source
        What messages call the list.
    sided_names
        If the list has a column of sides, each name with its side, as "call:b". ``names`` then
        shows a side only where the list has both sides of a recording.

    Examples
    --------
    >>> fastfa.Trials.from_pairs([("a", "b"), ("a", "c")], [True, False])
    <Trials: 2 trials, 1 of them targets, among 3 names>
    """

    names: Sequence[str]
    enrol: Array
    test: Array
    labels: Array | None = None
    source: str = "the trial list"
    sided_names: Sequence[str] | None = None

    def __repr__(self) -> str:
        targets = "" if self.labels is None else f" {np.sum(self.labels)} of them targets,"
        return f"<Trials: {len(self)} trials,{targets} among {len(self.names)} names>"

    def __len__(self) -> int:
        return len(self.enrol)

    @property
    def full_names(self) -> Sequence[str]:
        """The names, each with its side if it has one."""
        return self.sided_names or self.names

    @property
    def is_target(self) -> Array:
        """Whether the two sides of each trial have the same speaker."""
        if self.labels is None:
            raise FastfaError(f"{self.source} has no labels: add target or nontarget to each line")
        return self.labels

    def describe(self, rows: Iterable[int]) -> str:
        """Name the trials in some rows, for a message."""
        return some(f"'{self.names[self.enrol[i]]} {self.names[self.test[i]]}'" for i in rows)

    def subset(self, rows: ArrayLike) -> Self:
        """Choose some of the trials, by their indices or a mask."""
        rows = np.asarray(rows)
        labels = None if self.labels is None else self.labels[rows]
        used = np.zeros(len(self.names), bool)
        used[self.enrol[rows]] = used[self.test[rows]] = True
        codes = (np.cumsum(used) - 1).astype(np.int32)
        names = list(compress(self.names, used))
        sided_names = self.sided_names and list(compress(self.sided_names, used))
        enrol, test = codes[self.enrol[rows]], codes[self.test[rows]]
        return type(self)(names, enrol, test, labels, self.source, sided_names)

    @classmethod
    def from_pairs(
        cls, pairs: Iterable[tuple[str, str]], is_target: ArrayLike | None = None
    ) -> Self:
        """Make a list from the names ``(enrol, test)`` of each trial, and any labels."""
        known: dict[str, int] = {}
        codes = []
        for pair in pairs:
            if isinstance(pair, str) or not isinstance(pair, Sized) or len(pair) != 2:
                raise FastfaError(f"a trial is a pair of names, not {pair!r:.100}")
            codes += [known.setdefault(str(name), len(known)) for name in pair]
        enrol, test = np.array(codes[::2], np.int32), np.array(codes[1::2], np.int32)
        labels = None
        if is_target is not None:
            labels = as_flags(is_target, len(enrol))
        return cls(list(known), enrol, test, labels)

    @classmethod
    def read(cls, path: PathLike) -> "Trials":
        """Read Kaldi's form, VoxCeleb's, or a table with a header, with labels or without."""
        collector = TrialCollector()
        with open_table(path, TRIAL_LIST) as table:
            for block in table.blocks():
                collector.add(block)
        return collector.trials(path)

    def write(self, path: PathLike) -> None:
        """Write the list in Kaldi's form."""
        names, pairs, labels = self.full_names, (self.enrol, self.test), self.labels
        if labels is None:
            write_pairs(path, names, pairs, TRIAL_LIST, ("enrol", "test"))
            return

        def label_fields(rows: slice) -> list[Array]:
            return [_LABEL_FIELDS[labels[rows].astype(np.intp)]]

        write_pairs(path, names, pairs, TRIAL_LIST, ("enrol", "test", "label"), label_fields)


TrialsLike = Trials | PathLike | Iterable[tuple[str, str]]


def as_trials(trials: TrialsLike) -> Trials:
    """Read a path, or wrap pairs of names."""
    if isinstance(trials, Trials):
        return trials
    if isinstance(trials, str | os.PathLike):
        return Trials.read(trials)
    return Trials.from_pairs(trials)


def pair_keys(trials: Trials) -> Array:
    """A number for each trial, which is the same for the same pair of names."""
    return trials.enrol.astype(np.int64) * len(trials.names) + trials.test


def first_rows(trials: Trials, keys: Array) -> Array:
    """The first trial with each of some ``pair_keys``, in the list's order."""
    rows = np.flatnonzero(np.isin(pair_keys(trials), keys))
    return np.sort(rows[np.unique(pair_keys(trials)[rows], return_index=True)[1]])


def with_sides(block: Block, role: str, side_role: str) -> Sequence[str]:
    """A column of names, as "name:a" or "name:b" where the table has a column of sides."""
    if side_role not in block.table.columns:
        return block[role]
    sides = block.parse(side_role, parse_side, "use a or b, or 1 or 2")
    return list(map(operator.add, block.names(role), sides))


def _short_names(names: Sequence[str]) -> list[str]:
    """The names, without a side wherever there is only one side of that recording."""
    pairs = [(split_side(name)[0], name) for name in names]
    sides = Counter(recording for recording, name in pairs if recording != name)
    return [recording if sides[recording] == 1 else name for recording, name in pairs]


class TrialCollector:
    """Gathers the trials in the blocks of a list or a score file."""

    def __init__(self) -> None:
        self._known = Names()
        self._enrol: list[Array] = []
        self._test: list[Array] = []
        self._labels: list[Array] = []
        self._has_sides = False

    def add(self, block: Block) -> None:
        """Read a block's names and labels."""
        columns = block.table.columns
        self._enrol.append(block.codes(with_sides(block, "enrol", "enrol side"), self._known))
        self._test.append(block.codes(with_sides(block, "test", "side"), self._known))
        self._has_sides = "side" in columns or "enrol side" in columns
        if "label" in columns:
            labels = block.parse("label", parse_label, "use target or nontarget")
            self._labels.append(np.frombuffer(bytes(labels), bool))

    def trials(self, path: PathLike) -> Trials:
        """All the trials. One that is labelled both ways is refused."""
        if not self._enrol:
            raise FastfaError(f"{path} holds nothing but comments")
        enrol, test = np.concatenate(self._enrol), np.concatenate(self._test)
        trials = Trials(self._known.names, enrol, test, None, str(path))
        if self._has_sides:
            trials = replace(trials, names=_short_names(trials.names), sided_names=trials.names)
        if not self._labels:
            return trials
        labels = np.concatenate(self._labels)
        keys = np.sort(pair_keys(trials) * 2 + labels)
        clashes = keys[1:][(keys[1:] ^ keys[:-1]) == 1] // 2
        if len(clashes):
            rows = first_rows(trials, clashes)
            raise FastfaError(
                f"{path} labels {len(rows)} trial(s) as both target and nontarget: "
                f"{trials.describe(rows)}. Keep one label for each"
            )
        return replace(trials, labels=labels)
