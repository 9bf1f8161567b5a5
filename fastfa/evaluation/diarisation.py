"""The diarisation error rate."""

import logging
import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.lists.rttm import Turn, by_recording, read_uem

log = logging.getLogger(__name__)

_ROUNDING = 1e-6  # seconds, by which turns that only meet may seem to overlap


def der(
    turns: Iterable[Turn] | PathLike,
    reference: Iterable[Turn] | PathLike,
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
    uem: PathLike | None = None,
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
    uem
        A file of lines ``recording 1 start end``. Only those regions are scored.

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
    regions = {} if uem is None else _regions(uem, truth)
    if uem is not None:
        found = {name: found[name] for name in regions if name in found}
        truth = {name: truth.get(name, []) for name in regions}
    if unknown := sorted(found.keys() - truth.keys()):
        raise FastfaError(
            f"the reference lacks the recording(s) {some(unknown)}, and has "
            f"{some(truth) or 'none'}: use the same names in both"
        )
    if absent := sorted(name for name in truth.keys() - found.keys() if truth[name]):
        log.warning(f"no turns were found in {some(absent)}, so all their speech counts as missed")
    totals = np.zeros(4)
    for name, true_turns in truth.items():
        totals += _seconds(
            found.get(name, []), true_turns, regions.get(name, []), collar, skip_overlap
        )
    seconds, *errors = totals.tolist()
    if not seconds:
        raise FastfaError("the reference has no speech to score")
    shares = dict(zip(("missed", "false_alarm", "confusion"), errors, strict=True))
    return {
        "der": sum(errors) / seconds,
        **{k: x / seconds for k, x in shares.items()},
        "seconds": seconds,
    }


def _regions(uem: PathLike, truth: dict[str, list[Turn]]) -> dict[str, list[Turn]]:
    regions = by_recording(read_uem(uem))
    if not regions.keys() & truth.keys():
        raise FastfaError(
            f"{uem} has the recording(s) {some(regions) or 'none'}, and the reference has "
            f"{some(truth) or 'none'}: use the same names in both"
        )
    if unscored := sorted(truth.keys() - regions.keys()):
        log.warning(f"{uem} has no region in {some(unscored)}, so they are not scored")
    return regions


def _seconds(
    found: list[Turn], truth: list[Turn], regions: list[Turn], collar: float, skip_overlap: bool
) -> Array:
    """One recording's speech in any regions, and how much is missed, falsely found and confused."""
    found, truth = _merged(found), _merged(truth)
    boundaries = [time for turn in truth for time in (turn.start, turn.end)]
    forgiven = [Turn("", time - collar, time + collar, "") for time in boundaries]
    everything = *found, *truth, *forgiven, *regions
    edges = np.unique([time for x in everything for time in (x.start, x.end)])
    heard, true = _talking(found, edges), _talking(truth, edges)
    heard_count, true_count = heard.sum(axis=0), true.sum(axis=0)
    lengths = np.diff(edges) * ~_talking(forgiven, edges).any(axis=0)
    if regions:
        lengths *= _talking(regions, edges).any(axis=0)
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
