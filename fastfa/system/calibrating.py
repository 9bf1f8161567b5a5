"""Learn fusion and calibration from trials of speakers that the system has not seen.

The training speakers are dealt into folds, and each fold's trials are scored by back ends that
were trained without it. That is not enough: an embedding such as T fits its own speakers so
closely that their i-vectors have about twice the variance of a new speaker's, and are much easier
to tell apart. So the embedding leaves each fold out too, as its ``holding_out`` says.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastfa.backend.calibration import DurationCalibration, logistic_regression
from fastfa.backend.protocol import Backend
from fastfa.base import Array
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.ivector import IVectorSums, TotalVariability
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone
from fastfa.evaluation.drawing import draw_trials
from fastfa.gmm.stats import Stats
from fastfa.io.labels import Labels
from fastfa.system.branch import Branch
from fastfa.system.extractor import Extractor, embedder
from fastfa.system.scorer import Scorer

log = logging.getLogger(__name__)

MIN_SPEAKERS = 12
FOLDS, _LEAST_IN_FOLD = 4, 4
_MOST_RECORDINGS, _MOST_SPEAKERS, _MOST_EACH = 1000, 250, 24  # in a fold's trials
_MOST_TARGETS, _MOST_NONTARGETS = 10_000, 20_000
_SMALL = 2**21  # values in all the training vectors of an embedding

Rows = TypeVar("Rows", Stats, Embedded)


@dataclass(frozen=True)
class Fold:
    """Trial i compares the recordings ``rows[left[i]]`` and ``rows[right[i]]``."""

    held_out: Array  # (R,) marks every recording of the fold's speakers
    rows: Array
    left: Array
    right: Array
    is_target: Array


def draw_folds(labels: Labels, random_state: int, most: int = FOLDS) -> list[Fold]:
    """Deal the speakers into folds and draw trials in each, or none if speakers are too few.

    Target trials cross sessions and non-target trials stay within a sex, wherever the labels
    allow: the others are too easy. Speakers who can give no target trial stay out altogether,
    so that nothing but the voices tells the two kinds of trial apart.
    """
    rng, speakers = np.random.default_rng(random_state), labels.speaker_codes()
    sessions = np.unique(labels.sessions, return_inverse=True)[1]
    if len(_with_two_sessions(speakers, sessions)) < MIN_SPEAKERS:
        labels, sessions = replace(labels, sessions=labels.ids), np.arange(len(labels))
    usable = rng.permutation(_with_two_sessions(speakers, sessions))
    if len(usable) < MIN_SPEAKERS:
        return []
    recordings_of = np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers)))
    sexes = [labels.sexes[recordings_of[speaker][0]] for speaker in usable]
    usable = usable[np.argsort(sexes, kind="stable")]  # so that each fold gets its share of each

    folds, count = [], min(most, len(usable) // _LEAST_IN_FOLD)
    for k in range(count):
        members = rng.permutation(usable[k::count])[:_MOST_SPEAKERS]
        each = min(_MOST_EACH, _MOST_RECORDINGS // len(members))
        drawn = [_across_sessions(recordings_of[x], sessions, each, rng) for x in members]
        rows = np.sort(np.concatenate(drawn))
        trials = draw_trials(labels.subset(rows), _MOST_TARGETS, _MOST_NONTARGETS, rng)
        held_out = np.isin(speakers, members)
        folds.append(Fold(held_out, rows, trials.enrol, trials.test, trials.is_target))
    return folds


def development_fold(labels: Labels, random_state: int) -> Fold:
    """The trials of a development set."""
    folds = draw_folds(labels, random_state, most=1)
    if not folds:
        raise FastfaError(
            f"{labels.source} is too small to calibrate on: it needs {MIN_SPEAKERS} speakers with "
            "two or more recordings each"
        )
    return folds[0]


def _with_two_sessions(speakers: Array, sessions: Array) -> Array:
    owners = np.unique(np.column_stack([speakers, sessions]), axis=0)[:, 0]
    return np.flatnonzero(np.bincount(owners) > 1)


def _across_sessions(rows: Array, sessions: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw some of a speaker's recordings, from at least two sessions."""
    rows = rng.permutation(rows)
    other = int(np.argmax(sessions[rows] != sessions[rows[0]]))
    rows[[1, other]] = rows[[other, 1]]
    return rows[:count]


def _only(rows: Array, chunk: Rows) -> Rows:
    """The recordings of a chunk that are among some sorted rows, numbered by their places there."""
    assert chunk.rows is not None
    wanted = np.isin(chunk.rows, rows)
    chosen = chunk if wanted.all() else chunk[np.flatnonzero(wanted)]
    return replace(chosen, rows=np.searchsorted(rows, chunk.rows[wanted]))


def _without(fold: Fold, chunks: Chunks[Rows], speakers: Array) -> tuple[Chunks[Rows], Array]:
    """The training set less a fold, and its speakers, numbered anew."""
    rows = np.flatnonzero(~fold.held_out)
    return chunks.map(partial(_only, rows)), np.unique(speakers[rows], return_inverse=True)[1]


class TrainingVectors(NamedTuple):
    """One embedding of the training set, and how it looks to each fold.

    Attributes
    ----------
    chunks
        The vectors of every recording.
    refitted
        For each fold, the same from an embedding that was trained without it, if there is one.
    unseen
        For each fold, the vectors of its ``rows`` as if unseen, if they need no new back end.
    """

    chunks: Chunks[Embedded]
    shape: tuple[int, ...]
    refitted: tuple[Chunks[Embedded], ...] = ()
    unseen: tuple[Embedded, ...] = ()

    def is_small(self, recordings: int) -> bool:
        """Whether it is worth holding in this process, in one piece."""
        return not self.refitted and recordings * math.prod(self.shape) < _SMALL


def held_out_memory(embeddings: Iterable[Any], sizes: tuple[int, int], recordings: int) -> float:
    """The bytes that holding folds out keeps, for a UBM of these sizes."""
    total = 0.0
    for embedding in embeddings:
        if embedding.holding_out == "sums":
            total += (FOLDS + 1) * embedding.sums_memory(*sizes)
        elif embedding.holding_out == "refit":
            total += FOLDS * 4 * recordings * math.prod(embedding.shape(*sizes))
    return total


def train_embedding(
    extractor: Extractor,
    name: str,
    stats: Chunks[Stats],
    speakers: Array | None,
    folds: list[Fold],
    workspace: Workspace,
    work: str,
) -> TrainingVectors:
    """Train one of an extractor's embeddings, whose vectors are then made when needed.

    ``work`` is a name for the statistics.
    """
    embedding, shape, ubm = extractor.embeddings[name], extractor.shapes[name], extractor.ubm
    work = f"{type(embedding).__name__}-{fingerprint(work, embedding, speakers)}"

    def vectors_by(trained: Any) -> Chunks[Embedded]:
        return workspace.keep(stats.map(embedder(extractor, trained)), Embedded)

    if folds and embedding.holding_out == "sums":
        assert isinstance(embedding, TotalVariability)
        unseen = _train_leaving_out_sums(extractor, embedding, stats, folds, workspace, work)
        return TrainingVectors(vectors_by(embedding), shape, unseen=tuple(unseen))
    embedding.fit_chunks(stats, ubm, speakers, workspace.checkpoint(work))
    if embedding.holding_out != "refit" or speakers is None:
        return TrainingVectors(vectors_by(embedding), shape)
    refitted = []
    for fold in folds:
        rest, rest_speakers = _without(fold, stats, speakers)
        other, resume = (
            clone(embedding),
            workspace.checkpoint(f"{work}-{fingerprint(fold.held_out)}"),
        )
        other.fit_chunks(rest, ubm, rest_speakers, resume)
        refitted.append(vectors_by(other))
        make_all(refitted[-1], "held-out vectors")
    return TrainingVectors(vectors_by(embedding), shape, refitted=tuple(refitted))


def _train_leaving_out_sums(
    extractor: Extractor,
    model: TotalVariability,
    stats: Chunks[Stats],
    folds: list[Fold],
    workspace: Workspace,
    work: str,
) -> list[Embedded]:
    """Train, with each fold's sums kept apart in the last EM iteration.

    Returns each fold's vectors from the M-step on everyone else's sums.
    """
    last = max(model.iterations, 1)
    model.iterate(stats, extractor.ubm, workspace.checkpoint(f"{work}-to-{last - 1}"), last - 1)
    masks = [fold.held_out for fold in folds]
    groups = [np.flatnonzero(mask) for mask in (*masks, ~np.any(masks, axis=0)) if mask.any()]
    work += "-" + fingerprint(model, *groups, *(fold.rows for fold in folds))
    rows_in_chunks = list(stats.map(attrgetter("rows")).each())

    def stats_of(rows: Array) -> Chunks[Stats]:
        holders = [k for k, held in enumerate(rows_in_chunks) if np.isin(held, rows).any()]
        return stats.only(holders).map(partial(_only, rows))

    before = copy(model)
    accumulate = workspace.share(copy(model).accumulate)
    started: dict[int, Callable[[], IVectorSums]] = {}

    def start(k: int) -> None:
        if k < len(groups) and k not in started:
            label = f"{model.title} {last}/{last}, part {k + 1}"
            started[k] = stats_of(groups[k]).sum_later(accumulate, label)  # noqa: F821

    def sums_of_group(k: int) -> IVectorSums:
        start(k)
        start(k + 1)  # a cluster works on the next group while this one's sums travel
        return started.pop(k)()

    sums = workspace.keep(Chunks(len(groups), sums_of_group), IVectorSums, f"{work}-sums")
    total = deepcopy(sums.make(0))
    for k in range(1, sums.count):
        total += sums.make(k)
    started.clear()
    del accumulate  # with its copy of the model, whose derived matrices are large
    mixing = model.update(total)

    def unseen_vectors(k: int) -> Embedded:
        step = embedder(extractor, before.without(total, sums.make(k), mixing))
        return join_embedded(stats_of(folds[k].rows).map(step).each(), len(folds[k].rows))

    kept = workspace.keep(Chunks(len(folds), unseen_vectors), Embedded, f"{work}-vectors")
    unseen = list(kept.each("held-out vectors"))
    sums.release()
    return unseen


class _FoldScores(NamedTuple):
    columns: Array  # (N, branches)
    seconds: Array | None  # (N, 2)


def calibrate_on_folds(
    branches: list[Branch],
    vectors: Mapping[str, TrainingVectors],
    speakers: Array,
    folds: list[Fold],
) -> Scorer:
    """Calibrate trained branches on folds of their own training set."""
    if not folds:
        log.warning(
            f"the model is uncalibrated: calibration needs {MIN_SPEAKERS} speakers with two or "
            "more recordings each"
        )
        return Scorer.uncalibrated(branches)

    def score_fold(k: int) -> _FoldScores:
        fold, backends, held = folds[k], [], {}
        for branch in branches:
            own = vectors[branch.array]
            chunks = own.refitted[k] if own.refitted else own.chunks
            rest, rest_speakers = _without(fold, chunks, speakers)
            backend = branch.backend.for_fold(int(rest_speakers.max()) + 1, len(rest_speakers))
            backend.fit_chunks(rest, rest_speakers)
            backends.append(backend)
            if own.unseen:
                held[branch.array] = own.unseen[k]
            elif branch.array not in held:
                parts = chunks.map(partial(_only, fold.rows)).each()
                held[branch.array] = join_embedded(parts, len(fold.rows))
        return _score_fold(backends, [held[branch.array] for branch in branches], fold)

    # Small matrices gain nothing from threads, so small folds run side by side instead.
    if all(own.is_small(len(speakers)) for own in vectors.values()):
        return _learn(branches, folds, thread_map(score_fold, range(len(folds))))
    return _learn(branches, folds, [score_fold(k) for k in track(range(len(folds)), "calibration")])


def calibrate_on_development(
    branches: list[Branch], held: Mapping[str, Embedded], fold: Fold
) -> Scorer:
    """Calibrate trained branches on the vectors of a ``development_fold``'s rows."""
    backends = [branch.backend for branch in branches]
    scores = _score_fold(backends, [held[branch.array] for branch in branches], fold)
    return _learn(branches, [fold], [scores])


def _score_fold(backends: list[Backend], held: list[Embedded], fold: Fold) -> _FoldScores:
    columns = []
    for backend, data in zip(backends, held, strict=True):
        rows = backend.project(data)
        models = backend.enrol(rows, np.arange(len(rows)))
        columns.append(backend.pairs(models, rows, fold.left, fold.right))
    seconds, sides = held[0].seconds, np.column_stack([fold.left, fold.right])
    return _FoldScores(np.column_stack(columns), None if seconds is None else seconds[sides])


def _learn(branches: list[Branch], folds: list[Fold], scores: list[_FoldScores]) -> Scorer:
    columns = np.concatenate([part.columns for part in scores])
    is_target = np.concatenate([fold.is_target for fold in folds])
    if not (finite := np.isfinite(columns).all(axis=0)).all():
        raise FastfaError(
            f"the branch {branches[finite.argmin()].name} gave NaN or infinite scores"
        )
    weights = logistic_regression(columns, is_target)[:-1].clip(min=0)
    if not weights.any():
        log.warning("the model is uncalibrated: it cannot tell held-out speakers apart")
        return Scorer.uncalibrated(branches)
    weights /= weights.sum()
    known = [part.seconds for part in scores if part.seconds is not None]
    seconds = np.concatenate(known) if known else None
    return Scorer(
        branches, weights, DurationCalibration().fit(columns @ weights, is_target, seconds)
    )
