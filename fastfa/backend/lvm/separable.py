"""PLDA for matrices (J, C) whose two covariances are each a Kronecker product."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from fastfa.backend.reduction.linear import discriminants
from fastfa.backend.scatter import scarcity, sum_by
from fastfa.base import Array, check_count
from fastfa.compute.chunks import Chunks, Sums
from fastfa.compute.threads import thread_count, thread_map
from fastfa.convergence import extended
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, learned

STREAMS, GAUSSIANS = 0, 1
_TIED_RECORDINGS = 10  # the weight of the tied within-speaker variance, 1, in an entry's own
_SLICE_VALUES = 2**19  # matrices are handled a few at a time, within a core's cache

Labelled = tuple[Array, Array]  # matrices (R, J, C), and their speakers from 0


def by_slices(function: Callable[..., Any], *arrays: Array) -> Iterator[Any]:
    """Apply a function to short runs of rows of the arrays, on all threads, in order."""
    step = max(1, _SLICE_VALUES // int(np.prod(arrays[0].shape[1:])))

    def apply(start: int) -> Any:
        return function(*(array[start : start + step] for array in arrays))

    starts, together = range(0, len(arrays[0]), step), 4 * thread_count()
    for first in range(0, len(starts), together):
        yield from thread_map(apply, starts[first : first + together])


def _summed(function: Callable[..., Array], *arrays: Array) -> Array:
    return reduce(np.add, by_slices(function, *arrays))


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """``by_slices`` for a function that keeps the shape of the first array, in float32."""
    out = np.empty(arrays[0].shape, np.float32)

    def fill(target: Array, *rows: Array) -> None:
        target[:] = function(*rows)

    for _ in by_slices(fill, out, *arrays):
        pass
    return out


def _scatter(x: Array, side: int) -> Array:
    """Σ XX' over streams, or Σ X'X over Gaussians."""
    last = x if side == GAUSSIANS else x.swapaxes(1, 2)
    rows = last.reshape(-1, last.shape[2])
    return (rows.T @ rows).astype(float)


@dataclass
class _FirstPass(Sums):
    sums: Array  # (S, J, C) for each speaker
    streams: Array  # (J, J)
    gaussians: Array  # (C, C)


@dataclass(eq=False, kw_only=True)
class SeparablePLDA(Estimator):
    """X = Y + Z, with cov(Y) = Bj ⊗ Bc for each speaker and cov(Z) = Wj ⊗ Wc for each recording.

    ``streams_ @ X @ gaussians_.T`` makes Wj and Wc the identity, and Bj and Bc diagonal. With
    ``free``, each of its J × C entries then gets a within- and a between-speaker variance of its
    own, the second averaged with the Kronecker value.

    Each EM iteration updates the two factors of one side, which has a closed form, so the
    likelihood of an entry before each, in ``history_``, never falls.
    """

    iterations: int = 2
    free: bool = True

    streams_: Array = learned("J J")
    gaussians_: Array = learned("C C")
    scale_: Array = learned("J C")
    between_: Array = learned("J C")
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations, least=0)

    def transform(self, x: Array) -> Array:
        """Map centred float32 matrices (R, J, C) to the diagonal space."""
        streams, gaussians, scale = self._in_float32
        y = streams @ (x.reshape(-1, x.shape[2]) @ gaussians).reshape(x.shape)
        y *= scale
        return y

    @cached_property
    def _in_float32(self) -> tuple[Array, ...]:
        return tuple(x.astype(np.float32) for x in (self.streams_, self.gaussians_.T, self.scale_))

    def fit(self, chunks: Chunks[Labelled], recordings_per_speaker: Array) -> Self:
        """Train on chunks of centred matrices."""
        first = chunks.sum(partial(_first_pass, len(recordings_per_speaker)))
        means, n = first.sums, recordings_per_speaker.astype(np.float32)[:, None, None]
        means /= n
        ratios = self._start(first, means, n)
        for done in range(self.iterations):
            side = (GAUSSIANS, STREAMS)[done % 2]
            total = chunks.sum(partial(self._add, partial(_scatter, side=side)))
            ratios[side] = self._update(side, ratios, total, means, n)
            self.between_ = np.outer(*ratios)
        if self.free:
            self._untie(chunks.sum(partial(self._add, _squares)), means, n)
        return self

    def _add(self, measure: Callable[[Array], Array], chunk: Labelled, total: Any) -> Array:
        """Add up some measure of the matrices in the present diagonal space."""
        matrices, _ = chunk
        parts = by_slices(lambda x: measure(self.transform(x)), matrices)
        return sum(parts, measure(matrices[:0]) if total is None else total)

    def _start(self, first: _FirstPass, means: Array, n: Array) -> list[Array]:
        """Take each factor from the moments. Returns the diagonals of Bj and Bc."""
        freedom, size, several = float(n.sum()) - len(n), means[0].size, n > 1
        maps, ratios = [], []
        for side, total in enumerate((first.streams, first.gaussians)):

            def scatter(weights: Array, side: int = side) -> Array:
                return _summed(lambda m, w: _scatter(m * np.sqrt(w), side), means, weights)

            within = total - scatter(n)
            if np.trace(within) < 1e-5 * np.trace(total) or not total.any():
                raise FastfaError("each speaker's vectors are all equal: add different recordings")
            samples = freedom * size / len(total)
            within = _floored(within / samples, samples)
            between = scatter(several.astype(np.float32))
            between /= several.sum() * size / len(total)
            if side == GAUSSIANS:  # the streams' factors carry the scale
                within, between = (x / max(np.diag(x).mean(), 1e-30) for x in (within, between))
            rows, values = discriminants(between, within)
            maps.append(rows)
            ratios.append(values.clip(min=1e-8))
        self.streams_, self.gaussians_ = maps
        self.scale_, self.between_, self.history_ = np.ones(means.shape[1:]), np.outer(*ratios), []
        return ratios

    def _update(
        self, side: int, ratios: list[Array], total: Array, means: Array, n: Array
    ) -> Array:
        """One EM iteration for one side's factors, worked in the present diagonal space."""
        between, other = self.between_.astype(np.float32), 1 - side
        unit = np.expand_dims(ratios[other] ** -0.5, side).astype(np.float32)

        def expect(speaker_means: Array, k: Array) -> Array:
            """The E-step for speakers with k recordings: two scatters and a log-likelihood."""
            m, variances = self.transform(speaker_means), between / (1 + k * between)
            y = m * (k * variances)
            # E[(X - Y)²] summed over a speaker is ΣX² - n m² + n (m - y)² + n var.
            within = _scatter((m - y) * np.sqrt(k), side) - _scatter(m * np.sqrt(k), side)
            within += np.diag((k * variances).sum(axis=(0, 1 + other), dtype=float))
            voices = _scatter(y * unit, side)
            voices += np.diag((variances * unit**2).sum(axis=(0, 1 + other), dtype=float))
            gain = np.sum(k * m * y - np.log1p(k * between), dtype=float)
            return np.concatenate([within.ravel(), voices.ravel(), [gain]])

        sums, count, size = _summed(expect, means, n), float(n.sum()), between.size
        within, voices = sums[:-1].reshape(2, *total.shape)
        logdet = sum(np.linalg.slogdet(x)[1] / len(x) for x in (self.streams_, self.gaussians_))
        loglik = logdet + (sums[-1] - np.trace(total)) / (2 * count * size) - np.log(2 * np.pi) / 2
        self.history_ = extended(self.history_, loglik, "tied PLDA")
        samples = size / len(total)
        within = _floored((total + within) / (count * samples), (count - len(n)) * samples)
        rows, values = discriminants(voices / (len(n) * samples), within)
        if side == STREAMS:
            self.streams_ = rows @ self.streams_
        else:
            self.gaussians_ = rows @ self.gaussians_
        return values.clip(min=1e-8)

    def _untie(self, squares: Array, means: Array, n: Array) -> None:
        """Give each entry its own two variances, by moments that weigh speakers by precision."""
        freedom, tied = float(n.sum()) - len(n), self.between_.astype(np.float32)

        def moments(speaker_means: Array, sizes: Array) -> Array:
            power, weights = self.transform(speaker_means) ** 2, (tied + 1 / sizes) ** -2
            terms = sizes * power, weights * power, weights / sizes, weights
            return np.stack([term.sum(axis=0, dtype=float) for term in terms])

        explained, spread, noise, weights = _summed(moments, means, n)
        residual = (squares - explained).clip(min=0)
        within = (residual + _TIED_RECORDINGS) / (freedom + _TIED_RECORDINGS)
        own = ((spread / within - noise) / weights).clip(min=0)
        self.scale_, self.between_ = within**-0.5, (own + self.between_) / 2


def _squares(x: Array) -> Array:
    return np.einsum("rjc,rjc->jc", x, x).astype(float)


def _floored(covariance: Array, samples: float) -> Array:
    """Draw a covariance towards a multiple of the identity, as far as its samples are few."""
    dim = len(covariance)
    weight = max(scarcity(dim, samples), 1e-5)
    return (1 - weight) * covariance + weight * np.trace(covariance) / dim * np.eye(dim)


def _first_pass(speakers: int, chunk: Labelled, total: _FirstPass | None) -> _FirstPass:
    x, codes = chunk
    streams, gaussians = shape = x.shape[1:]
    if total is None:
        sums = np.zeros((speakers, *shape), np.float32)
        total = _FirstPass(sums, np.zeros((streams, streams)), np.zeros((gaussians, gaussians)))
    present, places = np.unique(codes, return_inverse=True)
    flat = x.reshape(len(x), streams * gaussians)
    total.sums[present] += sum_by(places, flat, len(present)).reshape(-1, *shape)
    for scatters in by_slices(lambda v: (_scatter(v, STREAMS), _scatter(v, GAUSSIANS)), x):
        total.streams += scatters[STREAMS]
        total.gaussians += scatters[GAUSSIANS]
    return total
