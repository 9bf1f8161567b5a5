"""Group unlabelled recordings by speaker."""

from functools import cache
from typing import Unpack

import numpy as np
from scipy import sparse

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
# Of the threshold. Most are upwards, since in a new domain strangers sound alike.
_SHIFTS = [*np.arange(-0.5, 4, 0.25), *np.geomspace(4, 64, 21)]
_DOUBT = 0.15  # the cost of a shift's square, over the number of recordings
_ALONE = 0.05  # the silhouette that a recording counts for if it is a group by itself
_NEVER = -1e20  # the log ratio of two voices that are known to differ
_LEAST_LINK = 2.5  # the mean log ratio at which voices from different recordings are one person's
_ABOVE_STRANGERS = 4.0  # by which it must also exceed the usual one within a recording
_MOST_JUDGED = 500  # recordings, whose silhouettes are averaged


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

    The most alike groups are joined in turn. The model's ratios say roughly when to stop, and the
    exact place is where the groups stand apart most clearly.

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
        scores = _all_pairs(engine, vectors, warns=len(vectors) <= _ROWS)
    labels = likeliest_groups(scores) if speakers is None else Linkage.of(scores).into(speakers)
    return dict(zip(vectors.ids, numbered(labels), strict=True))


def groups_apart(engine: Engine | Router, voices: Vectors, recordings: Array) -> Array:
    """Group the voices that were found in some recordings. No group has two of one recording.

    Those are strangers who share a room or a line, so they show how alike strangers sound here.
    """
    ratios = _all_pairs(engine, voices, warns=False)
    is_pair = recordings[:, None] == recordings
    np.fill_diagonal(is_pair, False)
    strangers = float(np.median(ratios[is_pair])) if is_pair.any() else -np.inf
    ratios[is_pair] = _NEVER
    return Linkage.of(ratios).above(max(_LEAST_LINK, strangers + _ABOVE_STRANGERS))


def numbered(labels: Array) -> list[str]:
    """A name for each label from 0, of one width, so that names sort as numbers do."""
    width = len(str(labels.max() + 1))
    return [f"speaker{label + 1:0{width}}" for label in labels.tolist()]


def likeliest_groups(ratios: Array) -> Array:
    """Each item's group from 0, from a symmetric matrix of log ratios, which is overwritten."""
    rows = np.arange(0, len(ratios), len(ratios) // _MOST_JUDGED + 1)
    sample, greatest = ratios[rows], float(ratios.max())
    sample[np.arange(len(rows)), rows] = 0
    sample = np.ascontiguousarray(sample.T)
    linkage = Linkage.of(ratios)
    expected = _expected_threshold(linkage)

    @cache
    def silhouette(groups: int) -> float:
        return _silhouette(sample, rows, linkage.into(groups), greatest, expected)

    def merit(shift: float) -> float:
        return silhouette(linkage.count_above(expected + shift)) - _DOUBT * shift**2 / len(ratios)

    return linkage.above(expected + max(_SHIFTS, key=merit))


def _expected_threshold(linkage: Linkage) -> float:
    """The mean log ratio at which to join groups, if the ratios are right.

    Among K groups, two are one person at odds of about 1 to K. Those of m recordings hold about
    m independent pairs, so they need a mean log ratio of log(K) / m. K starts from even odds.
    """
    threshold = 0.0
    for _ in range(_ROUNDS):
        groups = linkage.count_above(threshold)
        threshold = np.log(groups) * groups / (len(linkage.heights) + 1)
    return threshold


def _silhouette(sample: Array, rows: Array, labels: Array, greatest: float, rival: float) -> float:
    """How much nearer some rows are to their own groups than to the next, from -1 to 1.

    ``sample`` has a column of ratios for each of those rows. A distance is ``greatest`` less a
    ratio. With one group, the next has the ratio ``rival``.
    """
    sizes, own = np.bincount(labels), (np.arange(len(rows)), labels[rows])
    members = sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))
    means = (members @ sample).T / sizes.astype(np.float32)
    others = sizes[labels[rows]] - 1
    inside = means[own] * (others + 1) / others.clip(min=1)
    means[own] = rival if len(sizes) == 1 else -np.inf
    outside = means.max(axis=1)
    values = (inside - outside) / (greatest - np.minimum(inside, outside)).clip(min=1e-6)
    return float(np.where(others > 0, values, _ALONE).mean())


def _all_pairs(engine: Engine | Router, vectors: Vectors, warns: bool) -> Array:
    """The symmetric matrix, in float32."""
    count = len(vectors)
    size = 4 * count**2 + min(_WORKING_MEMORY, 100 * count**2)
    engine.workspace.reserve(PROGRAM + size, f"clustering {count} recordings")
    scores = np.empty((count, count), np.float32)
    for start in track(range(0, count, _ROWS), "scores"):
        stop = min(start + _ROWS, count)
        later = vectors.subset(range(start, count))
        some = later if stop == count else vectors.subset(range(start, stop))
        with show_progress(False):
            block = engine.matrix(some, None, later, Request(warns=warns, bounded=False))
        square = block[:, : stop - start]
        square[:] = (square + square.T) / 2  # they differ by rounding
        scores[start:stop, start:], scores[start:, start:stop] = block, block.T
    return scores
