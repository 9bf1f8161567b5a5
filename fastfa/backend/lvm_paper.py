"""The two back ends that Chen et al. give for local variability vectors (R, J, C)."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.pipeline import Backend, VectorBackend
from fastfa.backend.scatter import check_speakers
from fastfa.backend.scoring import Comparison
from fastfa.backend.subspace_plda import SubspacePLDA
from fastfa.base import Array, as_array, as_codes, learned
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_count, thread_map
from fastfa.errors import FastfaError

PAPER_RANK = 600


@dataclass(eq=False, kw_only=True)
class PLDABank(Backend):
    """One ``stream`` back end for each of the J streams, with their scores averaged.

    These are equations 9, 14 and 15.
    """

    stream: VectorBackend = field(default_factory=VectorBackend)

    streams_: list[VectorBackend] = learned()

    def __post_init__(self) -> None:
        if self.stream.plda is None:
            raise FastfaError("the bank scores by PLDA: leave out --scoring cosine")

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        self.stream.check_sizes(shape[1:], speakers, recordings)

    def untrained(self, speakers: int, recordings: int) -> Self:
        stream = self.streams_[0] if hasattr(self, "streams_") else self.stream
        return replace(self, stream=stream.untrained(speakers, recordings))

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Train on local variability vectors (R, J, C) and the speaker of each."""
        x = as_array(vectors, "vectors", "R", "J", "C", dtype=np.float32)
        codes = as_codes(speakers, len(x))
        check_speakers(np.bincount(codes))
        sizes = codes.max() + 1, len(x)
        self.check_sizes(x.shape[1:], *sizes)
        streams, step = [], 2 * thread_count()
        for first in track(range(0, x.shape[1], step), "PLDA bank"):
            group = x.swapaxes(0, 1)[first : first + step]
            streams += thread_map(lambda v: self.stream.untrained(*sizes).fit(v, codes), group)
        self.streams_ = streams
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(len(self.streams_), *self.streams_[0].shapes[0])]

    @property
    def comparison(self) -> Comparison:
        between = np.concatenate([np.asarray(x.comparison.between) for x in self.streams_])
        return Comparison(between, 1 / len(self.streams_))

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        x = as_array(vectors, "vectors", "R", *self.shapes[0], dtype=np.float32)
        return np.hstack([stream.transform(x[:, j]) for j, stream in enumerate(self.streams_)])


@dataclass(eq=False, kw_only=True)
class SupervectorPLDA(Backend):
    """LVM+: equation 14 on all the streams joined, each centred, scaled and of length 1.

    Without a ``plda``, F and G get the paper's rank of 600, or the most that the data carries.
    """

    plda: SubspacePLDA | None = None

    mean_: Array = learned("J C")
    scale_: Array = learned("J C")

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        if self.plda is not None:
            self.plda.check_sizes(int(np.prod(shape)), speakers, recordings)

    def untrained(self, speakers: int, recordings: int) -> Self:
        return replace(self, plda=self.plda and self.plda.lowered(None, speakers, recordings))

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Train on local variability vectors (R, J, C) and the speaker of each."""
        x = as_array(vectors, "vectors", "R", "J", "C", dtype=np.float32)
        counts = np.bincount(as_codes(speakers, len(x)))
        check_speakers(counts)
        deviations = x.std(axis=0)
        self.mean_ = x.mean(axis=0, dtype=float).astype(np.float32)
        self.scale_ = 1 / np.where(deviations > 0, deviations, np.float32(np.inf))
        if self.plda is None:
            paper = SubspacePLDA(speaker_rank=PAPER_RANK, channel_rank=PAPER_RANK)
            self.plda = paper.lowered(x[0].size, len(counts), len(x))
        self.plda.fit(self._supervectors(x), speakers)
        return self

    def _supervectors(self, vectors: ArrayLike) -> Array:
        x = as_array(vectors, "vectors", "R", *self.mean_.shape, dtype=np.float32) - self.mean_
        x *= self.scale_
        x /= np.sqrt(np.einsum("rjc,rjc->rj", x, x)).clip(min=1e-30)[..., None]
        return x.reshape(len(x), self.mean_.size)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape]

    @property
    def comparison(self) -> Comparison:
        assert self.plda is not None
        return Comparison(self.plda.between_)

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        x = self._supervectors(vectors)
        assert self.plda is not None
        return self.plda.transform(x)
