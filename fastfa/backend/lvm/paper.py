"""The two back ends that Chen et al. give for local variability vectors (R, J, C)."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastfa.backend.comparison import ComparingBackend, Comparison
from fastfa.backend.plda.subspace import SubspacePLDA
from fastfa.backend.vector_backend import VectorBackend
from fastfa.base import Array
from fastfa.compute.chunks import Chunks
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_count, thread_map
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

PAPER_RANK = 600


class LocalBackend(ComparingBackend):
    """A back end for the LVM, whose embedding of a recording is a matrix (J, C)."""

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        if len(shape) != 2:
            raise FastfaError(
                f"a {type(self).__name__} takes LVM vectors (R, J, C), not values of shape {shape}"
            )

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return 4 * 8 * math.prod(shape) * recordings + 25 * 8 * shape[-1] ** 2


@dataclass(eq=False, kw_only=True)
class PLDABank(LocalBackend):
    """A back end for each of the LVM's J streams, with their scores averaged.

    These are the paper's equations 9, 14 and 15.

    Parameters
    ----------
    stream
        The back end of which each stream gets a copy.

    Attributes
    ----------
    streams_
        The trained copies.
    """

    stream: VectorBackend = field(default_factory=VectorBackend)

    streams_: list[VectorBackend] = learned()

    def __post_init__(self) -> None:
        if self.stream.plda is None:
            raise FastfaError("the bank scores by PLDA: leave out `scoring='cosine'`")

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        super().check_sizes(shape, speakers, recordings)
        self.stream.check_sizes(shape[1:], speakers, recordings)

    def for_fold(self, speakers: int, recordings: int) -> Self:
        return clone(self, stream=self.streams_[0].for_fold(speakers, recordings))

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        by_stream = join_embedded(data.each(), len(speakers)).values.swapaxes(0, 1)

        def train(vectors: Array) -> VectorBackend:
            return clone(self.stream).fit(vectors, speakers)

        streams, step = [], 2 * thread_count()
        for first in track(range(0, len(by_stream), step), "PLDA bank"):
            streams += thread_map(train, by_stream[first : first + step])
        self.streams_ = streams
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(len(self.streams_), *self.streams_[0].shapes[0])]

    @property
    def comparison(self) -> Comparison:
        between = np.concatenate([np.asarray(x.comparison.between) for x in self.streams_])
        return Comparison(between, 1 / len(self.streams_))

    def project(self, data: Embedded) -> Array:
        return np.hstack([x.transform(data.values[:, j]) for j, x in enumerate(self.streams_)])


@dataclass(eq=False, kw_only=True)
class SupervectorPLDA(LocalBackend):
    """LVM+: equation 14 on all the streams joined, each centred, scaled and of length 1.

    Parameters
    ----------
    plda
        With None, F and G get the paper's rank of 600, or the most that the data carries.

    Attributes
    ----------
    mean_, scale_
        What standardises each of the (J, C) values.
    plda_
        The trained PLDA.
    """

    plda: SubspacePLDA | None = None

    mean_: Array = learned("J C")
    scale_: Array = learned("J C")
    plda_: SubspacePLDA = learned()

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        super().check_sizes(shape, speakers, recordings)
        if self.plda is not None:
            self.plda.check_sizes(math.prod(shape), speakers, recordings)

    def for_fold(self, speakers: int, recordings: int) -> Self:
        return clone(self, plda=self.plda_.limited_to(self.mean_.size, speakers, recordings))

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        x = join_embedded(data.each(), len(speakers)).values.astype(np.float32, copy=False)
        deviations = x.std(axis=0)
        self.mean_ = x.mean(axis=0, dtype=float).astype(np.float32)
        self.scale_ = 1 / np.where(deviations > 0, deviations, np.float32(np.inf))
        papers = SubspacePLDA(speaker_rank=PAPER_RANK, channel_rank=PAPER_RANK)
        plda = clone(self.plda) or papers.limited_to(self.mean_.size, speakers.max() + 1, len(x))
        self.plda_ = plda.fit(self._supervectors(x), speakers)
        return self

    def _supervectors(self, vectors: Array) -> Array:
        x = np.subtract(vectors, self.mean_, dtype=np.float32, order="C")
        x *= self.scale_
        x /= np.sqrt(np.einsum("rjc,rjc->rj", x, x)).clip(min=1e-30)[..., None]
        return x.reshape(len(x), self.mean_.size)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape]

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.plda_.between_)

    def project(self, data: Embedded) -> Array:
        return self.plda_.transform(self._supervectors(data.values))
