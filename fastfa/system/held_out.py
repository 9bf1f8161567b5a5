"""Train an embedding, and get each fold's vectors as if its speakers had not been there.

Holding speakers out of the back end is not enough for calibration. An embedding such as T fits its
own speakers so closely that their i-vectors have about twice the variance of a new speaker's, and
are much easier to tell apart. So the embedding leaves each fold out too, as its ``holding_out``
says.
"""

import math
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastfa.base import Array
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.ivector import IVectorSums, TotalVariability
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.estimator import clone
from fastfa.system.extractor import Extractor, embedder
from fastfa.system.folds import FOLDS, Fold
from fastfa.system.speech import Statistics

_SMALL = 2**22  # values in all the training vectors of an embedding

Rows = TypeVar("Rows", Statistics, Embedded)


def only(rows: Array, chunk: Rows) -> Rows:
    """The recordings of a chunk that are among some sorted rows, numbered by their places there."""
    assert chunk.rows is not None
    wanted = np.isin(chunk.rows, rows)
    chosen = chunk if wanted.all() else chunk[np.flatnonzero(wanted)]
    return replace(chosen, rows=np.searchsorted(rows, chunk.rows[wanted]))


def chunks_among(
    chosen: Array, chunks: Chunks[Rows], speakers: Array
) -> tuple[Chunks[Rows], Array]:
    """The part of a training set under a mask, and its speakers, numbered anew."""
    if chosen.all():
        return chunks, speakers
    rows = np.flatnonzero(chosen)
    part = _holding(rows, chunks, _rows_in(chunks))
    return part, np.unique(speakers[rows], return_inverse=True)[1]


def _rows_in(chunks: Chunks[Rows]) -> list[Array]:
    return list(chunks.map(attrgetter("rows")).each())


def _holding(rows: Array, chunks: Chunks[Rows], rows_in_chunks: list[Array]) -> Chunks[Rows]:
    """``only`` those rows, with no empty chunk."""
    holders = [k for k, held in enumerate(rows_in_chunks) if np.isin(held, rows).any()]
    return chunks.only(holders).map(partial(only, rows))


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
    read
        Gives some rows with no pass over the chunks, if they can be had so.
    """

    chunks: Chunks[Embedded]
    shape: tuple[int, ...]
    refitted: tuple[Chunks[Embedded], ...] = ()
    unseen: tuple[Embedded, ...] = ()
    read: Callable[[Array], Embedded] | None = None

    def for_fold(self, k: int) -> "TrainingVectors":
        """The vectors to train fold k's back ends on."""
        return self._replace(chunks=self.refitted[k]) if self.refitted else self

    def rows(self, rows: Array) -> Embedded:
        """The vectors in some sorted rows, in memory."""
        if self.read is not None:
            return self.read(rows)
        return join_embedded(self.chunks.map(partial(only, rows)).each(), len(rows))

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
    stats: Chunks[Statistics],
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
        rest, rest_speakers = chunks_among(~fold.held_out, stats, speakers)
        other = clone(embedding)
        resume = workspace.checkpoint(f"{work}-{fingerprint(fold.held_out)}")
        other.fit_chunks(rest, ubm, rest_speakers, resume)
        refitted.append(vectors_by(other))
        make_all(refitted[-1], "held-out vectors")
    return TrainingVectors(vectors_by(embedding), shape, refitted=tuple(refitted))


def _train_leaving_out_sums(
    extractor: Extractor,
    model: TotalVariability,
    stats: Chunks[Statistics],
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
    stats_of = partial(_holding, chunks=stats, rows_in_chunks=_rows_in(stats))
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
