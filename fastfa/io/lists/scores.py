"""Score files."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_array
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.lists.trials import (
    LABELLED_SCORES,
    TRIAL_LIST,
    TrialCollector,
    Trials,
    TrialsLike,
    as_trials,
    first_rows,
    pair_keys,
)
from fastfa.io.tables.fields import parse_numbers
from fastfa.io.tables.layout import matching_columns
from fastfa.io.tables.reading import Table, open_table
from fastfa.io.tables.writing import write_pairs

log = logging.getLogger(__name__)

_SCORE_FILE = replace(
    TRIAL_LIST,
    description="'enrol test score', with or without a label",
    orders=(
        ("enrol", "test", "score"),
        ("score", "enrol", "test"),
        *LABELLED_SCORES,
        ("enrol", "test", "side", "score"),
    ),
)
_MAX_SCORE = 1e12
_THREE_DIGITS = np.array([f"{number:03}" for number in range(1000)], object)
_LAST_THREE_DIGITS = _THREE_DIGITS + "\n"


def read_score_file(path: PathLike) -> tuple[Trials, Array]:
    """The trials in a score file, with any labels, and their scores. A score may be infinite."""
    collector, scores = TrialCollector(), []
    with open_table(path, _SCORE_FILE) as table:
        _check_score_column(table)
        for block in table.blocks():
            scores.append(parse_numbers(block["score"]))
            if (missing := np.isnan(scores[-1])).any():
                raise block.error(int(missing.argmax()), "should have a number as its score")
            collector.add(block)
    return collector.trials(path), np.concatenate(scores)


def _check_score_column(table: Table) -> None:
    if "score" not in table.columns:
        raise FastfaError(f"{table.path} has no column named score or llr: is it a trial list?")
    header = table.layout.header or []
    found = [header[k] for k in matching_columns(header, _SCORE_FILE.headings["score"])]
    if len(found) > 1:
        raise FastfaError(
            f"{table.path} has the columns {' and '.join(found)}: rename all but the one to use"
        )


def read_scores(path: PathLike, trials: TrialsLike, *, skip_missing: bool = False) -> Array:
    """Read a score file's scores (N,) for a list of trials, its path, or pairs of names.

    With ``skip_missing``, a trial that has no score gets NaN and is not refused.
    """
    scored, scores = read_score_file(path)
    trials = as_trials(trials)
    keys = pair_keys(scored)
    order = np.argsort(keys)
    keys, ordered = keys[order], scores[order]
    clashes = (keys[1:] == keys[:-1]) & (ordered[1:] != ordered[:-1])
    if clashes.any():
        rows = first_rows(scored, keys[1:][clashes])
        raise FastfaError(
            f"{path} gives conflicting scores to {len(rows)} trial(s): {scored.describe(rows)}. "
            "Keep one score for each"
        )

    codes = _codes_in(scored, trials)
    enrol, test = codes[trials.enrol], codes[trials.test]
    wanted = np.where((enrol < 0) | (test < 0), -1, enrol * len(scored.names) + test)
    places, ascending = np.empty(len(wanted), np.intp), np.argsort(wanted)
    places[ascending] = np.searchsorted(keys, wanted[ascending]).clip(max=len(keys) - 1)
    found = keys[places] == wanted
    if len(missing := np.flatnonzero(~found)):
        problem = (
            f"{path} is missing {len(missing)} of the {len(trials)} trials in {trials.source}: "
            f"{trials.describe(missing)}"
        )
        if not (skip_missing and found.any()):
            raise FastfaError(f"{problem}. Score the whole list, or go on with `skip_missing=True`")
        log.warning(f"{problem}. They are left out")

    if scored.labels is not None and trials.labels is not None:
        differing = np.flatnonzero(found & (scored.labels[order[places]] != trials.labels))
        if len(differing):
            raise FastfaError(
                f"{path} and {trials.source} label {len(differing)} trial(s) differently: "
                f"{trials.describe(differing)}. If that column holds decisions, remove it"
            )
    unused = np.concatenate([[True], keys[1:] != keys[:-1]])
    unused[places[found]] = False
    if unused.any():
        names = scored.describe(np.sort(order[unused]))
        log.warning(f"{unused.sum()} score(s) in {path} are not in {trials.source}: {names}")
    return np.where(found, ordered[places], np.nan)


def _codes_in(scored: Trials, trials: Trials) -> Array:
    """The index in ``scored.names`` of each of the names of ``trials``, or -1.

    A side counts wherever both files give one.
    """
    known = {name: code for code, name in enumerate(scored.full_names)}
    if trials.sided_names is None:
        known = {name: code for code, name in enumerate(scored.names)} | known
    forms = zip(trials.full_names, trials.names, strict=True)
    return np.array([known.get(full, known.get(name, -1)) for full, name in forms], np.int64)


def write_scores(path: PathLike, trials: TrialsLike, scores: ArrayLike) -> None:
    """Write an ``enrol test score`` line for each trial of a list, its path, or pairs of names."""
    trials = as_trials(trials)
    values = as_array(scores, "scores", len(trials))
    if len(values) and max(values.max(), -values.min()) >= _MAX_SCORE:
        raise FastfaError(f"a score file holds scores below {_MAX_SCORE:g}: scale them down")

    def score_fields(rows: slice) -> list[Array]:
        return _six_decimals(values[rows])

    pairs, roles = (trials.enrol, trials.test), ("enrol", "test", "score")
    write_pairs(path, trials.names, pairs, _SCORE_FILE, roles, score_fields)


def _six_decimals(values: Array) -> list[Array]:
    """The text of numbers, in pieces that are looked up: twice as fast as formatting each."""
    millionths = np.rint(values * 1e6).astype(np.int64)
    wholes, decimals = np.divmod(np.abs(millionths), 10**6)
    # The complement marks a negative number, which may have a whole part of zero.
    distinct, places = np.unique(np.where(millionths < 0, ~wholes, wholes), return_inverse=True)
    texts = np.array([f"-{~x}." if x < 0 else f"{x}." for x in distinct.tolist()], object)
    return [texts[places], _THREE_DIGITS[decimals // 1000], _LAST_THREE_DIGITS[decimals % 1000]]
