"""Group unlabelled recordings by speaker."""

from typing import Unpack

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.base import Array, check_count
from fastfa.compute.progress import show_progress, track
from fastfa.compute.run import RunOptions
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.inference.engine import Engine, Request
from fastfa.inference.inputs import Data, as_data
from fastfa.inference.memory import PROGRAM
from fastfa.inference.router import Router
from fastfa.inference.speakers import vectors_of
from fastfa.io.vectors import Vectors
from fastfa.system import System
from fastfa.tasks.common import as_system, uncalibrated_error

_ROWS, _WORKING_MEMORY = 1024, 2**29  # of the matrix at a time, and the bytes that they take
_ROUNDS = 2  # more would split weak ratios further each time


def cluster(
    model: System | PathLike,
    data: Data,
    *,
    speakers: int | None = None,
    sex: str | None = None,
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
        Their number, if it is known. An uncalibrated model needs it.
    sex
        As in ``Gallery.add``.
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
    if speakers is None and not model.calibrated:
        raise uncalibrated_error("without `speakers`, clustering")
    with model.engine(**run) as engine:
        vectors = vectors_of(engine, as_data(data, skip_unusable=skip_unusable), sex, skip_unusable)
        if (speakers or 0) > len(vectors):
            raise FastfaError(f"`speakers` is {speakers}, but there are {len(vectors)} recordings")
        size = 4 * len(vectors) ** 2 + min(_WORKING_MEMORY, 100 * len(vectors) ** 2)
        engine.workspace.reserve(PROGRAM + size, f"clustering {len(vectors)} recordings")
        scores = _all_pairs(engine, vectors)
    linkage = Linkage.of(scores)
    labels = _likeliest_groups(linkage) if speakers is None else linkage.into(speakers)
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


def _all_pairs(engine: Engine | Router, vectors: Vectors) -> Array:
    """The symmetric matrix, in float32."""
    count = len(vectors)
    scores = np.empty((count, count), np.float32)
    for start in track(range(0, count, _ROWS), "scores"):
        stop = min(start + _ROWS, count)
        later = vectors.subset(range(start, count))
        some = later if stop == count else vectors.subset(range(start, stop))
        with show_progress(False):
            block = engine.matrix(some, None, later, Request(warns=count <= _ROWS))
        square = block[:, : stop - start]
        square[:] = (square + square.T) / 2  # they differ by rounding
        scores[start:stop, start:], scores[start:, start:stop] = block, block.T
    return scores
