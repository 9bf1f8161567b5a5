"""The diarisation error rate."""

import logging
import math
import os
from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.lists.rttm import Turn, read_rttm

log = logging.getLogger(__name__)

_ROUNDING = 1e-6  # seconds, by which turns that only meet may seem to overlap


def der(
    turns: Iterable[Turn] | PathLike,
    reference: Iterable[Turn] | PathLike,
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> dict[str, float]:
    """Measure a diarisation, with each recording's speakers matched as well as they can be.

    Parameters
    ----------
    turns, reference
        What was found and what is true, or their RTTM files.
    collar
        The seconds to forgive on each side of a reference's boundary. It is half of
        ``pyannote.metrics``'s collar.
    skip_overlap
        Leave out the times when the reference has several speakers.

    Returns
    -------
    dict
        ``der``, and its parts ``missed``, ``false_alarm`` and ``confusion``, as shares of the
        reference's ``seconds`` of speech.

    Examples
    --------
    >>> truth = [fastfa.Turn("call", 0, 6, "ann"), fastfa.Turn("call", 6, 10, "bob")]
    >>> fastfa.der([fastfa.Turn("call", 0, 10, "x")], truth)["der"]
    0.4
    """
    if not 0 <= collar < math.inf:
        raise FastfaError(f"`collar` must be 0 or more seconds, not {collar}")
    found, truth = by_recording(turns), by_recording(reference)
    if unknown := sorted(found.keys() - truth.keys()):
        raise FastfaError(
            f"the reference lacks the recording(s) {some(unknown)}, and has "
            f"{some(truth) or 'none'}: use the same names in both"
        )
    if absent := sorted(truth.keys() - found.keys()):
        log.warning(f"no turns were found in {some(absent)}, so all their speech counts as missed")
    totals = np.zeros(4)
    for name, true_turns in truth.items():
        totals += _seconds(found.get(name, []), true_turns, collar, skip_overlap)
    seconds, *errors = totals.tolist()
    if not seconds:
        raise FastfaError("the reference has no speech to score")
    shares = dict(zip(("missed", "false_alarm", "confusion"), errors, strict=True))
    return {
        "der": sum(errors) / seconds,
        **{k: x / seconds for k, x in shares.items()},
        "seconds": seconds,
    }


def by_recording(turns: Iterable[Turn] | PathLike) -> dict[str, list[Turn]]:
    """Each recording's turns, less the empty ones."""
    groups: dict[str, list[Turn]] = {}
    for turn in read_rttm(turns) if isinstance(turns, str | os.PathLike) else turns:
        if turn.end > turn.start:
            groups.setdefault(turn.recording, []).append(turn)
    return groups


def _seconds(found: list[Turn], truth: list[Turn], collar: float, skip_overlap: bool) -> Array:
    """One recording's speech, and how much is missed, falsely found and confused."""
    found, truth = _merged(found), _merged(truth)
    boundaries = [time for turn in truth for time in (turn.start, turn.end)]
    forgiven = [Turn("", time - collar, time + collar, "") for time in boundaries]
    edges = np.unique([time for x in (*found, *truth, *forgiven) for time in (x.start, x.end)])
    heard, true = _talking(found, edges), _talking(truth, edges)
    heard_count, true_count = heard.sum(axis=0), true.sum(axis=0)
    lengths = np.diff(edges) * (_talking(forgiven, edges)[0] == 0)
    if skip_overlap:
        lengths *= true_count < 2
    together = ((true > 0) * lengths) @ (heard > 0).T
    rows, columns = linear_sum_assignment(together, maximize=True)
    correct = np.minimum(true[rows], heard[columns]).sum(axis=0)
    missed, invented = (
        (true_count - heard_count).clip(min=0),
        (heard_count - true_count).clip(min=0),
    )
    return np.array([true_count, missed, invented, true_count - missed - correct]) @ lengths


def _merged(turns: list[Turn]) -> list[Turn]:
    """Join the turns in which one speaker overlaps themself."""
    merged: list[Turn] = []
    for turn in sorted(turns, key=lambda turn: (turn.speaker, turn.start)):
        if (
            merged
            and merged[-1].speaker == turn.speaker
            and turn.start < merged[-1].end - _ROUNDING
        ):
            merged[-1] = merged[-1]._replace(end=max(turn.end, merged[-1].end))
        else:
            merged.append(turn)
    return merged


def _talking(turns: list[Turn], edges: Array) -> Array:
    """The number of each speaker's turns that cover each stretch between the edges."""
    speakers = {name: k for k, name in enumerate(dict.fromkeys(turn.speaker for turn in turns))}
    changes = np.zeros((len(speakers), len(edges)), np.int32)
    rows = np.array([speakers[turn.speaker] for turn in turns], np.intp)
    np.add.at(changes, (rows, np.searchsorted(edges, [turn.start for turn in turns])), 1)
    np.add.at(changes, (rows, np.searchsorted(edges, [turn.end for turn in turns])), -1)
    return changes.cumsum(axis=1, dtype=np.int32)[:, :-1]
