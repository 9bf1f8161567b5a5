"""Find what is probably wrong with a corpus's labels."""

from collections import defaultdict
from typing import NamedTuple, Unpack

import numpy as np
from scipy.special import expit, logit, logsumexp

from fastfa.base import Array
from fastfa.compute.run import RunOptions
from fastfa.files import PathLike
from fastfa.inference.engine import QUIET
from fastfa.inference.inputs import Data, as_data
from fastfa.inference.matching import MatchedTrials
from fastfa.inference.speakers import vectors_of
from fastfa.io.vectors import Vectors
from fastfa.system import System
from fastfa.tasks.common import as_system, rows_by_speaker, uncalibrated_error

# The prior that a recording is mislabelled. Half of those are taken to be of unlisted people.
_MISLABELLED = 0.02
_HAS_TWIN = 0.2  # the prior that a speaker is also listed under another name
_RIVALS = 8  # the best-scoring enrolments that are kept for each recording


class Mislabelled(NamedTuple):
    """A recording that is probably not of its ``speaker``, but of ``likelier``, or else None."""

    recording: str
    speaker: str
    likelier: str | None
    probability: float


class Twins(NamedTuple):
    """Two speakers who are probably one person."""

    first: str
    second: str
    probability: float


class Audit(NamedTuple):
    """What ``audit`` found, the most probable first.

    Parameters
    ----------
    mislabelled
        Each has a ``recording``, its ``speaker``, any ``likelier`` one, and a ``probability``.
    twins
        Each has the ``first`` and ``second`` names of one person, and a ``probability``.
    """

    mislabelled: list[Mislabelled]
    twins: list[Twins]


def audit(
    model: System | PathLike, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
) -> Audit:
    """List the recordings that are probably mislabelled, and the speakers who are probably one.

    Each speaker is enrolled twice, from half of their recordings, so that no recording is scored
    against itself.

    Parameters
    ----------
    model
        A calibrated system, or what ``load`` takes.
    data
        Audio or vectors with speakers.
    skip_unusable, **run
        As in ``Verifier.fit``.
    """
    model = as_system(model)
    if not model.calibrated:
        raise uncalibrated_error("checking labels")
    with model.engine(**run) as engine:
        vectors = vectors_of(
            engine, as_data(data, skip_unusable=skip_unusable), None, skip_unusable
        )
        speakers, names = vectors.labels.speaker_codes(), sorted(set(vectors.labels.speakers))
        halves = [x[k::2] for x in rows_by_speaker(speakers) for k in range(min(2, len(x)))]
        owners = speakers[[rows[0] for rows in halves]]
        best, scores = engine.best(vectors, halves, vectors, min(_RIVALS, len(halves)))
        checked, other_halves = _other_halves(halves, owners)
        matched = MatchedTrials(vectors, vectors, other_halves, checked, halves)
        own = engine.pairs(matched, QUIET)[:, 0] if len(checked) else np.empty(0)
    rivals = owners[best]
    scores[rivals == speakers[:, None]] = -np.inf
    twins = _twins(speakers, rivals, scores, np.bincount(owners))
    for first, second in twins:  # which explains their likeness already
        scores[
            np.isin(speakers, (first, second))[:, None] & np.isin(rivals, (first, second))
        ] = -np.inf
    pairs = [Twins(names[a], names[b], probability) for (a, b), probability in twins.items()]
    wrong = _mislabelled(vectors, names, checked, own, rivals, scores - np.log(len(halves)))
    return Audit(*(sorted(found, key=lambda x: -x.probability) for found in (wrong, pairs)))  # type: ignore[arg-type, attr-defined]


def _other_halves(halves: list[Array], owners: Array) -> tuple[Array, Array]:
    """The recordings of speakers with several, and the half that each is not in."""
    rows, others = [np.empty(0, int)], [np.empty(0, int)]
    for first in np.flatnonzero(np.diff(owners) == 0).tolist():
        for own, other in ((first, first + 1), (first + 1, first)):
            rows.append(halves[own])
            others.append(np.full(len(halves[own]), other))
    return np.concatenate(rows), np.concatenate(others)


def _twins(
    speakers: Array, rivals: Array, scores: Array, halves: Array
) -> dict[tuple[int, int], float]:
    """The probable pairs, by the mean log ratio of each one's recordings for the other."""
    sizes, totals = np.bincount(speakers), defaultdict[tuple[int, int], float](float)
    for row, place in np.argwhere(scores > 0).tolist():
        own, other = int(speakers[row]), int(rivals[row, place])
        totals[min(own, other), max(own, other)] += (
            scores[row, place] / sizes[own] / halves[other] / 2
        )
    odds = {pair: total + logit(_HAS_TWIN / len(sizes)) for pair, total in totals.items()}
    return {pair: float(expit(value)) for pair, value in odds.items() if value > 0}


def _mislabelled(
    vectors: Vectors, names: list[str], rows: Array, own: Array, rivals: Array, odds: Array
) -> list[Mislabelled]:
    """``odds`` are the log odds of each rival against a stranger."""
    found = []
    if_wrong = np.logaddexp(0, logsumexp(odds[rows], axis=1)) - np.log(2)
    for row, value in zip(rows.tolist(), logit(_MISLABELLED) + if_wrong - own, strict=True):
        if value > 0:
            likelier = names[rivals[row, odds[row].argmax()]] if odds[row].max() > 0 else None
            speaker = vectors.labels.speakers[row]
            found.append(Mislabelled(vectors.ids[row], speaker, likelier, float(expit(value))))
    return found
