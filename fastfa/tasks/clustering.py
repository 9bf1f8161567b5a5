"""Group unlabelled recordings by speaker."""

import logging
from typing import Unpack

import numpy as np
from scipy.special import expit, logit

from fastfa.backend.linkage import Linkage
from fastfa.base import Array, check_count
from fastfa.compute.progress import show_progress, track
from fastfa.compute.run import RunOptions, running
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.facade import System
from fastfa.io.vectors import Vectors
from fastfa.system.budget import PROGRAM
from fastfa.system.inputs import Data
from fastfa.system.scoring import Request
from fastfa.tasks.common import vectors_of

log = logging.getLogger(__name__)

_ROWS, _WORKING_MEMORY = 1024, 2**29  # of the matrix at a time, and the bytes that they take
_SAMPLE = 2000  # rows, which set the threshold
_STANDING_OUT = 3.5  # standard deviations above strangers' raw scores


def cluster(
    model: System,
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
        A trained system.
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
    else:
        threshold = threshold_for(scores, model.calibrated)
        labels = Linkage.of(scores).above(threshold)
    return dict(zip(vectors.ids, numbered(labels), strict=True))


def numbered(labels: Array) -> list[str]:
    """A name for each label from 0, of one width, so that names sort as numbers do."""
    width = len(str(labels.max() + 1))
    return [f"speaker{label + 1:0{width}}" for label in labels.tolist()]


def threshold_for(scores: Array, calibrated: bool) -> float:
    """The mean score above which two groups are one speaker, from the matrix of all pairs."""
    if len(scores) < 2:
        return 0.0
    rows = np.arange(0, len(scores), len(scores) // _SAMPLE + 1)
    others = scores[rows][rows[:, None] != np.arange(len(scores))].reshape(len(rows), -1)
    pairs = others.ravel()[:: others.size // _SAMPLE**2 * 4 + 1].astype(float)
    if calibrated:
        share = 0.5
        for _ in range(50):  # EM, with one pair of each kind as a prior
            share = (expit(pairs + logit(share)).sum() + 1) / (len(pairs) + 2)
        # Two groups of the usual size hold about that many independent pairs.
        return float(max(-logit(share), 0) / (1 + share * (len(scores) - 1)))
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
