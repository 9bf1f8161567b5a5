"""The two systems that came before i-vectors: MAP adaptation of the UBM, and JFA.

Each gives a recording two supervectors, which are whitened by the UBM's covariances: how far its
speaker's means lie from the UBM's, and its first-order statistics for each frame. The product of
one recording's first and another's second is the linear score (Glembek et al., 2009).
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastfa.base import Array, check_count
from fastfa.compute.arrays import matmul, stackwise
from fastfa.compute.checkpoint import NO_CHECKPOINT, Checkpoint
from fastfa.compute.chunks import Chunks, Sums
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.protocol import Embedding
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.gmm.stats import Stats, check_stats
from fastfa.gmm.ubm import UBM


@dataclass(eq=False, kw_only=True)
class MAP(Embedding):
    """Adapts each Gaussian's mean by F / (N + r), and needs no training beyond the UBM's.

    Parameters
    ----------
    relevance
        r: the frames that it takes to move a mean half way to theirs. Linear scoring did better
        on held-out training speakers with 1 than with the 8 to 16 that are usual frame by frame.
    """

    holding_out = "none"

    relevance: float = 1.0

    precisions_: Array = learned("C F F")

    def __post_init__(self) -> None:
        if not self.relevance > 0:
            raise FastfaError(f"`relevance` must be above 0, not {self.relevance}")

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        return 2, components * dim

    def describe(self) -> str:
        return "MAP"

    def fit_chunks(
        self, stats: Chunks[Stats], ubm: UBM, speakers: Array | None, resume: Checkpoint
    ) -> Self:
        self.precisions_ = ubm.precisions.astype(np.float32)
        return self

    def transform(self, stats: Stats) -> Array:
        check_stats(stats, *self.precisions_.shape[:2])
        n = np.asarray(stats.n, np.float32)[..., None]
        prior, f = self._speaker_part(stats)
        offsets = prior + (f - n * prior) / (n + np.float32(self.relevance))
        both = np.stack([offsets, f / n.sum(axis=1, keepdims=True).clip(min=1e-9)], axis=1)
        by_gaussian = both.reshape(-1, *f.shape[1:]).transpose(1, 0, 2)
        whitened = stackwise(np.matmul, by_gaussian, self._roots).transpose(1, 0, 2)
        return whitened.reshape(len(stats), 2, -1)

    def _speaker_part(self, stats: Stats) -> tuple[Array, Array]:
        """The offsets that adaptation starts from, and the first-order statistics that it uses."""
        return np.zeros(1, np.float32), np.asarray(stats.f, np.float32)

    @cached_property
    def _roots(self) -> Array:
        return np.linalg.cholesky(self.precisions_.astype(float)).astype(np.float32)


@dataclass
class _Pooled(Sums):
    n: Array  # (S, C)
    f: Array  # (S, C, F)


@dataclass(eq=False, kw_only=True)
class JFA(MAP):
    """Joint factor analysis: a recording's means are μ + Vy + Ux + Dz, with y and z its speaker's.

    V is trained on each speaker's pooled statistics, and U on what that leaves of each recording.
    D is MAP's.

    Parameters
    ----------
    speaker_rank, channel_rank
        The columns of V and of U.
    iterations
        EM iterations for each.
    relevance
        As in ``MAP``.
    random_state
        The seed of their starts.

    Attributes
    ----------
    loadings_
        V and then U, as (C, F, speaker_rank + channel_rank).
    """

    speaker_rank: int = 150
    channel_rank: int = 30
    iterations: int = 3
    random_state: int = 0

    loadings_: Array = learned("C F J")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("speaker_rank", self.speaker_rank)
        check_count("channel_rank", self.channel_rank)
        check_count("iterations", self.iterations, least=0)

    def shape(self, components: int, dim: int) -> tuple[int, ...]:
        self._factors(self.speaker_rank + self.channel_rank).shape(components, dim)
        return super().shape(components, dim)

    def describe(self) -> str:
        return f"JFA of ranks {self.speaker_rank} and {self.channel_rank}"

    def memory(self, components: int, dim: int, batch: int) -> float:
        joint = self._factors(self.speaker_rank + self.channel_rank)
        return super().memory(components, dim, batch) + joint.memory(components, dim, batch)

    def fit_chunks(
        self, stats: Chunks[Stats], ubm: UBM, speakers: Array | None, resume: Checkpoint
    ) -> Self:
        if speakers is None:
            raise FastfaError("JFA learns from speakers: give each recording's")
        if resume.restore(self):
            return self
        pooled = stats.sum(partial(_pool, speakers), "JFA speakers")
        voices = self._factors(self.speaker_rank).fit(Stats(pooled.n, pooled.f), ubm)
        factors = voices.transform(Stats(pooled.n, pooled.f))
        rest = stats.map(partial(_without_voices, voices.loadings_, factors, speakers))
        channels = self._factors(self.channel_rank).fit_chunks(rest, ubm, None, NO_CHECKPOINT)
        self.precisions_ = voices.precisions_
        self.loadings_ = np.concatenate([voices.loadings_, channels.loadings_], axis=2)
        resume.save(self)
        return self

    def _speaker_part(self, stats: Stats) -> tuple[Array, Array]:
        y, x = np.split(self._joint.transform(stats), [self.speaker_rank], axis=1)
        voices, channels = np.split(self.loadings_, [self.speaker_rank], axis=2)
        return _offsets(voices, y), np.float32(stats.f - stats.n[..., None] * _offsets(channels, x))  # type: ignore[return-value]

    def _factors(self, rank: int) -> TotalVariability:
        return TotalVariability(
            rank=rank, iterations=self.iterations, random_state=self.random_state
        )

    @cached_property
    def _joint(self) -> TotalVariability:
        """The model whose latent variable is y and x together."""
        joint = self._factors(self.loadings_.shape[2])
        joint.loadings_, joint.precisions_ = self.loadings_, self.precisions_
        return joint


def _offsets(loadings: Array, factors: Array) -> Array:
    """Each recording's (C, F), from its factors."""
    flat = matmul(factors, loadings.reshape(-1, loadings.shape[2]).T)
    return flat.reshape(len(factors), *loadings.shape[:2])


def _pool(speakers: Array, stats: Stats, total: _Pooled | None) -> _Pooled:
    if total is None:
        count = int(speakers.max()) + 1
        total = _Pooled(*(np.zeros((count, *x.shape[1:]), np.float32) for x in (stats.n, stats.f)))
    for speaker, n, f in zip(speakers[stats.rows], stats.n, stats.f, strict=True):
        total.n[speaker] += n
        total.f[speaker] += f
    return total


def _without_voices(loadings: Array, factors: Array, speakers: Array, stats: Stats) -> Stats:
    offsets = _offsets(loadings, factors[speakers[stats.rows]])
    offsets *= stats.n[..., None]
    return Stats(stats.n, np.subtract(stats.f, offsets, out=offsets), stats.rows)
