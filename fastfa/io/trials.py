"""Trial lists and score files."""

import logging
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array, as_flags
from fastfa.compute.threads import thread_count, thread_map
from fastfa.errors import FastfaError, some
from fastfa.io.files import PathLike, write_whole
from fastfa.io.table import Table
from fastfa_kernels import text as kernels

log = logging.getLogger(__name__)

_NOUN = "(id|name|file|filename|path|wav|audio|utt|utterance|segment|recording|speaker|spk)*"
_ROLES = {
    "enrol": f"(enroll?(ment)?|enrolled|model|ref|reference){_NOUN}|(file|path|wav|audio)[1a]",
    "test": f"(test|segment|probe|query|com){_NOUN}|(file|path|wav|audio)[2b]",
    "label": "label|key|(is)?target(type)?|type|truth|(is)?same(speaker)?|class|answer|lab",
    "score": "scores?|llr|similarity",
}
_LABELS = {
    **dict.fromkeys("target tgt tar 1 1.0 true yes same genuine".split(), True),
    **dict.fromkeys("nontarget imp non 0 0.0 -1 false no different impostor".split(), False),
    "imposter": False,
}
_FORMS = "'enrol test', 'enrol test target|nontarget' or '1|0 enrol test'"
_MAX_SCORE = 1e12


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs to compare: trial i is ``names[enrol[i]]`` against ``names[test[i]]``."""

    names: Sequence[str]
    enrol: Array
    test: Array
    labels: Array | None = None
    source: str = "the trial list"

    def __len__(self) -> int:
        return len(self.enrol)

    @property
    def is_target(self) -> Array:
        """Whether the two sides of each trial have the same speaker."""
        if self.labels is None:
            raise FastfaError(f"{self.source} has no labels: add target or nontarget to each line")
        return self.labels

    def describe(self, rows: Iterable[int]) -> str:
        """Name some trials for a message."""
        return some(f"'{self.names[self.enrol[i]]} {self.names[self.test[i]]}'" for i in rows)

    def subset(self, rows: ArrayLike) -> Self:
        """The trials at some indices, or under a mask."""
        rows = np.asarray(rows)
        labels = None if self.labels is None else self.labels[rows]
        used = np.zeros(len(self.names), bool)
        used[self.enrol[rows]] = used[self.test[rows]] = True
        codes = (np.cumsum(used) - 1).astype(np.int32)
        names = [name for name, keep in zip(self.names, used, strict=True) if keep]
        return type(self)(
            names, codes[self.enrol[rows]], codes[self.test[rows]], labels, self.source
        )

    @classmethod
    def from_pairs(
        cls, pairs: Iterable[tuple[str, str]], is_target: ArrayLike | None = None
    ) -> Self:
        """Make a list from ``(enrol, test)`` names."""
        known: dict[str, int] = {}
        codes = [known.setdefault(str(x), len(known)) for a, b in pairs for x in (a, b)]
        enrol, test = np.array(codes[::2], np.int32), np.array(codes[1::2], np.int32)
        labels = None
        if is_target is not None:
            labels = as_flags(is_target, len(enrol))
        return cls(list(known), enrol, test, labels)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read Kaldi's form, VoxCeleb's, or a table with a header, with labels or without."""
        table = Table(path, _ROLES, usual=3)
        width = 2 if table.usual_width() == 2 else 3
        table.require(width, _FORMS)
        columns = table.columns or _unnamed_trial_columns(table, width)
        labels = _labels(table, columns["label"]) if "label" in columns else None
        trials = cls(*_sides(table, columns), labels, str(path))
        if labels is not None:
            keys = np.sort(_keys(trials) * 2 + labels)
            clashes = keys[1:][(keys[1:] ^ keys[:-1]) == 1] // 2
            if len(clashes):
                rows = _first_rows(_keys(trials), clashes)
                raise FastfaError(
                    f"{path} labels {len(rows)} trial(s) as both target and nontarget: "
                    f"{trials.describe(rows)}. Keep one label for each"
                )
        return trials

    def write(self, path: PathLike) -> None:
        """Write the list in Kaldi's form."""
        gap = _gap(self.names)
        ends = ["\n"] * len(self)
        if self.labels is not None:
            ends = [f"{gap}target\n" if label else f"{gap}nontarget\n" for label in self.labels]
        with write_whole(path) as file:
            for a, b, end in zip(self.enrol.tolist(), self.test.tolist(), ends, strict=True):
                file.write(f"{self.names[a]}{gap}{self.names[b]}{end}".encode())


def _keys(trials: Trials) -> Array:
    return trials.enrol.astype(np.int64) * len(trials.names) + trials.test


def _first_rows(keys: Array, wanted: Array) -> Array:
    rows = np.flatnonzero(np.isin(keys, wanted))
    return np.sort(rows[np.unique(keys[rows], return_index=True)[1]])


def _sides(table: Table, columns: dict[str, int]) -> tuple[list[str], Array, Array]:
    known: dict[str, int] = {}
    _, enrol = table.words(columns["enrol"], known)
    names, test = table.words(columns["test"], known)
    return names, enrol, test


def _label(word: str) -> bool | None:
    return _LABELS.get(re.sub(r"(?<=non)[-_ ]", "", word.lower()))


def _labels(table: Table, column: int) -> Array:
    words, codes = table.words(column)
    meanings = [_label(word) for word in words]
    if None in meanings:
        code = meanings.index(None)
        row = int(np.argmax(codes == code))
        hint = ". If this is a header, name the columns enrol, test and label" if row == 0 else ""
        raise table.error(row, f"has the label {words[code]!r}: use target or nontarget{hint}")
    return np.array(meanings)[codes]


def _unnamed_trial_columns(table: Table, width: int) -> dict[str, int]:
    if width == 2:
        return {"enrol": 0, "test": 1}
    last, first = table.sample(2), table.sample(0)
    at_end, at_start = (sum(_label(x) is not None for x in words) for words in (last, first))
    if at_start == at_end == len(last) and all(word.isdigit() for word in last):
        raise table.error(0, "could start or end with its label: add a header that names them")
    if at_start > at_end:
        return {"label": 0, "enrol": 1, "test": 2}
    return {"enrol": 0, "test": 1, "label": 2}


def read_score_file(path: PathLike) -> tuple[Trials, Array]:
    """Read ``enrol test score`` lines, or ``score enrol test``, or a table with a header."""
    table = Table(path, _ROLES, usual=3)
    table.require(3, "'enrol test score'")
    columns = table.columns
    if not columns:
        last, first = (sum(map(_is_decimal, table.sample(column))) for column in (2, 0))
        order = ("score", "enrol", "test") if first > last else ("enrol", "test", "score")
        columns = {role: column for column, role in enumerate(order)}
    if "score" not in columns:
        raise FastfaError(f"{path} has no column named score or llr: is it a trial list?")
    scores = table.numbers(columns["score"])
    if not np.isfinite(scores).all():
        raise table.error(int(np.isfinite(scores).argmin()), "should hold a finite score")
    return Trials(*_sides(table, columns), source=str(path)), scores


def _is_decimal(word: str) -> bool:
    return re.fullmatch(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", word, re.IGNORECASE) is not None


def read_scores(path: PathLike, trials: Trials) -> Array:
    """Read a score file and return the score of each trial, matched by name."""
    scored, scores = read_score_file(path)
    keys = _keys(scored)
    order = np.argsort(keys)
    keys, ordered = keys[order], scores[order]
    clashes = (keys[1:] == keys[:-1]) & (ordered[1:] != ordered[:-1])
    if clashes.any():
        rows = _first_rows(_keys(scored), keys[1:][clashes])
        raise FastfaError(
            f"{path} gives conflicting scores to {len(rows)} trial(s): {scored.describe(rows)}. "
            "Keep one score for each"
        )
    known = {name: code for code, name in enumerate(scored.names)}
    codes = np.array([known.get(name, -1) for name in trials.names], np.int64)
    enrol, test = codes[trials.enrol], codes[trials.test]
    wanted = np.where((enrol < 0) | (test < 0), -1, enrol * len(known) + test)
    places, ascending = np.empty(len(wanted), np.intp), np.argsort(wanted)
    places[ascending] = np.searchsorted(keys, wanted[ascending]).clip(max=len(keys) - 1)
    missing = np.flatnonzero(keys[places] != wanted)
    if len(missing):
        raise FastfaError(
            f"{path} is missing {len(missing)} of the {len(trials)} trials in {trials.source}: "
            f"{trials.describe(missing)}. Score the whole list"
        )
    unused = np.concatenate([[True], keys[1:] != keys[:-1]])
    unused[places] = False
    if unused.any():
        names = scored.describe(np.sort(order[unused]))
        log.warning(f"{unused.sum()} score(s) in {path} are not in {trials.source}: {names}")
    return ordered[places]


def _gap(names: Sequence[str]) -> str:
    """A space, unless a name holds something that reads as a separator."""
    return "\t" if re.search(r"[ ,;|]", "".join(names)) else " "


def write_scores(path: PathLike, trials: Trials, scores: ArrayLike) -> None:
    """Write one ``enrol test score`` line for each trial, in the list's order."""
    values = as_array(scores, "scores", len(trials))
    if len(values) and max(values.max(), -values.min()) >= _MAX_SCORE:
        raise FastfaError(f"a score file holds scores below {_MAX_SCORE:g}: scale them down")
    gap = _gap(trials.names)
    encoded = [f"{name}{gap}".encode() for name in trials.names]
    names, lengths = np.frombuffer(b"".join(encoded), np.uint8), np.array([*map(len, encoded)])
    edges = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    step = 2**17

    def lines(start: int) -> memoryview:
        part = slice(start, start + step)
        pairs = np.stack([trials.enrol[part], trials.test[part]])
        out = np.empty(lengths.take(pairs).sum() + 24 * pairs.shape[1], np.uint8)
        return out[: kernels.format_scores(names, edges, pairs, values[part], out)].data

    starts, together = range(0, len(values), step), 4 * thread_count()
    with write_whole(path) as file:
        ready: list[Any] = []
        for first in range(0, len(starts), together):  # each round writes the one before
            work: list[Any] = [partial(file.writelines, ready)]
            work += [partial(lines, start) for start in starts[first : first + together]]
            _, *ready = thread_map(operator.call, work)
        file.writelines(ready)
