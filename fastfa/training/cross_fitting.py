"""Train the embeddings, and get each fold's vectors as if its speakers had not been there.

Holding speakers out of the back end is not enough for calibration. An embedding such as T fits its
own speakers so closely that their i-vectors are much easier to tell apart than a new speaker's. So
the embedding leaves each fold out too, as its ``fit_folds`` says.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.calibration.seen_speakers import sketch_columns
from fastfa.calibration.trial_lists import Fold
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.rows import only, row_chooser
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import CrossFitting, Embedded, join_embedded
from fastfa.inference.batches import batch_of, batches_of
from fastfa.inference.extractor import Extractor, embedder
from fastfa.io.vectors import Vectors
from fastfa.training.frames import TrainingFrames

_SMALL = 2**22  # values in all the training vectors of an embedding


class TrainingVectors(NamedTuple):
    """One embedding of the training set, and how it looks to each fold.

    Attributes
    ----------
    chunks, count, shape
        The vectors of every utterance, their number, and the shape of one.
    refitted
        For each fold, the same from a copy of the embedding with axes of its own, if there is one.
    unseen
        For each fold, the vectors of its ``rows`` from a copy with the same axes, if there is one.
    read
        Gives some rows with no pass over the chunks, if they can be had so.
    """

    chunks: Chunks[Embedded]
    count: int  # type: ignore[assignment]
    shape: tuple[int, ...]
    refitted: tuple[Chunks[Embedded], ...] = ()
    unseen: tuple[Embedded, ...] = ()
    read: Callable[[Array], Embedded] | None = None

    @classmethod
    def given(cls, vectors: Vectors, name: str) -> "TrainingVectors":
        """Take one array of the user's vectors."""
        chunks, shape = (
            batches_of(vectors, [name]).map(itemgetter(name)),
            vectors.arrays[name].shape,
        )
        given = cls(chunks, shape[0], shape[1:], read=lambda x: batch_of(vectors, [name], x)[name])
        return given.made() if given.is_small else given

    @property
    def is_small(self) -> bool:
        """Whether it is worth holding in this process, in one piece."""
        return not self.refitted and self.count * math.prod(self.shape) < _SMALL

    def made(self) -> "TrainingVectors":
        """Compute the vectors now, so that they no longer need the statistics."""
        if not self.is_small:
            make_all(self.chunks, "vectors")
            return self
        whole = join_embedded(self.chunks.each("vectors"), self.count)
        self.chunks.release()
        return self._replace(chunks=Chunks.of([whole]))

    def for_fold(self, k: int) -> "TrainingVectors":
        """The vectors to train fold k's back ends on."""
        return self._replace(chunks=self.refitted[k]) if self.refitted else self

    def held_out(self, k: int, fold: Fold) -> Embedded:
        """The vectors of fold k's ``rows``, as they look to an embedding that has not met them."""
        return self.unseen[k] if self.unseen else self.for_fold(k).rows(fold.rows)

    def rows(self, rows: Array) -> Embedded:
        """The vectors in some sorted rows, in memory."""
        if self.read is not None:
            return self.read(rows)
        return join_embedded(self.chunks.map(partial(only, rows)).each(), len(rows))

    def sketches(self) -> Embedded:
        """Every utterance's seconds and profile, with only as much vector as a roster needs."""
        return join_embedded(self.chunks.map(_sketched).each(), self.count)


def _sketched(chunk: Embedded) -> Embedded:
    return replace(chunk, values=sketch_columns(chunk.values).astype(np.float32), occupancy=None)


def embed_training_set(
    extractor: Extractor, frames: TrainingFrames, folds: list[Fold] | None, workspace: Workspace
) -> dict[str, TrainingVectors]:
    """Each embedding of all the utterances. With ``folds``, even none, it is trained first."""
    utterances, embeddings = frames.utterances, extractor.embeddings
    stats = frames.statistics(extractor.ubm, workspace, folds is not None or len(embeddings) > 1)
    speakers = utterances.speakers() if all(utterances.labels.speakers) else None
    vectors = {}
    for name, embedding in embeddings.items():
        refitted, unseen = [], []
        if folds is not None and extractor.ubm is not None:
            work = fingerprint(frames.name, extractor.ubm, embedding, speakers)
            masks, title = [fold.held_out for fold in folds], type(embedding).__name__
            job = CrossFitting(stats, extractor.ubm, speakers, masks, workspace, f"{title}-{work}")
            stats_of = cache(partial(row_chooser, stats, full_chunks=True))
            for k, copy in enumerate(embedding.fit_folds(job)):
                embed, rows = embedder(extractor, copy), folds[k].rows
                if embedding.holding_out == "sums":
                    unseen.append(join_embedded(stats_of()(rows).map(embed).each(), len(rows)))
                else:
                    refitted.append(workspace.keep(stats.map(embed), Embedded))
                    make_all(refitted[-1], "held-out vectors")
                del copy, embed  # their derived matrices are large
        chunks = workspace.keep(stats.map(embedder(extractor, embedding)), Embedded)
        sizes = utterances.channels.size, extractor.shapes[name]
        vectors[name] = TrainingVectors(chunks, *sizes, tuple(refitted), tuple(unseen))
    vectors = {name: lazy.made() for name, lazy in vectors.items()}
    stats.release()
    frames.chunks.release()
    return vectors
