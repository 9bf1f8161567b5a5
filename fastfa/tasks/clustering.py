"""Group unlabelled recordings by speaker."""

import logging
from typing import Unpack

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.base import Array, check_count
from fastfa.compute.progress import show_progress, track
from fastfa.compute.run import RunOptions, running
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.facade import System
from fastfa.files import PathLike
from fastfa.io.vectors import Vectors
from fastfa.system.budget import PROGRAM
from fastfa.system.inputs import Data
from fastfa.system.scoring import Request
from fastfa.tasks.common import as_system, vectors_of

log = logging.getLogger(__name__)

_ROWS, _WORKING_MEMORY = 1024, 2**29  # of the matrix at a time, and the bytes that they take
_ROUNDS = 2  # more would split weak ratios further each time
_SAMPLE = 2000  # rows, from which a threshold is guessed
_STANDING_OUT = 3.5  # standard deviations above strangers' raw scores


def cluster(
    model: System | PathLike,
    data: Data,
    *,
    speakers: int | None = None,
    skip_unusable: bool = False,
    **run: Unpack[RunOptions],
) -> dict[str, str]:
    """Group recordings by speaker.

    Groups are joined while they are more likely one person than two. That is judged from the mean
    ratio of their pairs, and from how many recordings each person seems to have.

    Parameters
    ----------
    model
        A trained system, or what ``load`` takes.
    data
        Audio or vectors, with one person in each recording. Any labels are ignored.
    speakers
        Their number, if it is known.
    skip_unusable, **run
        As in ``Verifier.fit``.

    Returns
    -------
    dict
        Each recording's group, by its id: "speaker1", "speaker2" and so on.

    Examples
    --------
    >>> len(set(fastfa.cluster(model, "eval", speakers=12).values()))
    12
    """
    model = as_system(model)
    check_count("speakers", speakers)
    vectors = vectors_of(model, data, skip_unusable, **run)
    if (speakers or 0) > len(vectors):
        raise FastfaError(f"`speakers` is {speakers}, but there are {len(vectors)} recordings")
    with running(**run) as workspace:
        size = 4 * len(vectors) ** 2 + min(_WORKING_MEMORY, 100 * len(vectors) ** 2)
        workspace.reserve(PROGRAM + size, f"clustering {len(vectors)} recordings")
        scores = _all_pairs(model, vectors, workspace)
    if speakers is not None:
        labels = Linkage.of(scores).into(speakers)
    elif model.calibrated:
        labels = _likeliest_groups(Linkage.of(scores))
    else:
        threshold = _guess_threshold(scores)
        labels = Linkage.of(scores).above(threshold)
    return dict(zip(vectors.ids, numbered(labels), strict=True))


def numbered(labels: Array) -> list[str]:
    """A name for each label from 0, of one width, so that names sort as numbers do."""
    width = len(str(labels.max() + 1))
    return [f"speaker{label + 1:0{width}}" for label in labels.tolist()]


def _likeliest_groups(linkage: Linkage) -> Array:
    """Among K groups, two are one person at odds of about 1 to K. Those of m recordings hold about
    m independent pairs, so they need a mean log ratio of log(K) / m. K starts from even odds."""
    labels = linkage.above(0)
    for _ in range(_ROUNDS):
        groups = labels.max() + 1
        labels = linkage.above(np.log(groups) * groups / len(labels))
    return labels


def _guess_threshold(scores: Array) -> float:
    """For raw scores: half way from a stranger's to that of a recording's nearest neighbour."""
    if len(scores) < 2:
        return 0.0
    rows = np.arange(0, len(scores), len(scores) // _SAMPLE + 1)
    others = scores[rows][rows[:, None] != np.arange(len(scores))].reshape(len(rows), -1)
    pairs = others.ravel()[:: others.size // _SAMPLE**2 + 1].astype(float)
    log.warning(
        "the model is uncalibrated, so the number of speakers is a guess: recalibrate it, or give "
        "`speakers`"
    )
    low, strangers = np.quantile(pairs, [0.16, 0.5])  # one standard deviation apart
    nearest = np.median(others.max(axis=1))
    return float(max((strangers + nearest) / 2, strangers + _STANDING_OUT * (strangers - low)))


def _all_pairs(model: System, vectors: Vectors, workspace: Workspace) -> Array:
    """The symmetric matrix, in float32."""
    count = len(vectors)
    scores = np.empty((count, count), np.float32)
    for start in track(range(0, count, _ROWS), "scores"):
        stop = min(start + _ROWS, count)
        later = vectors.subset(range(start, count))
        some = later if stop == count else vectors.subset(range(start, stop))
        with show_progress(False):
            block = model._score_matrix(some, None, later, Request(warns=count <= _ROWS), workspace)
        square = block[:, : stop - start]
        square[:] = (square + square.T) / 2  # they differ by rounding
        scores[start:stop, start:], scores[start:, start:stop] = block, block.T
    return scores
