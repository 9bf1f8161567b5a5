"""PLDA with speaker and channel subspaces (Chen et al., equation 14), at any dimension."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.comparison import LinearPLDA
from fastfa.backend.reduction.linear import MAX_DIM, check_dim
from fastfa.backend.scatter import check_speakers, sum_by
from fastfa.base import Array, as_array, as_codes, check_choice, check_count
from fastfa.compute.progress import track
from fastfa.convergence import cholesky, extended
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned

_FLOOR = 1e-4  # of the mean variance


class _Factors(NamedTuple):
    """The posterior of each recording's factors z = [speaker y, channel u]."""

    means: Array  # (R, K + L)
    second: Array  # (K + L, K + L)  Σr E[zz']
    speaker_second: Array  # (K, K)  Σs E[yy'] / S
    loglik: float


@dataclass(eq=False, kw_only=True)
class SubspacePLDA(LinearPLDA):
    """x = μ + Fy + Gu + ε, with y shared by a speaker's recordings, u and ε not.

    With a diagonal residual, Woodbury's identity avoids every D × D matrix, so this takes whole
    supervectors (LVM+).

    Parameters
    ----------
    speaker_rank, channel_rank
        The columns of F and of G. None gives F as many as the data can carry.
    residual
        The covariance of ε: "diag" or "full".
    iterations, random_state
        EM iterations, and the seed of the randomised SVD that they start from.

    Attributes
    ----------
    speaker_loadings_, channel_loadings_, residual_
        F (D, K), G (D, L), and the residual covariance (D,) or (D, D).
    history_
        The log-likelihood of a vector before each iteration.
    """

    speaker_rank: int | None = None
    channel_rank: int = 0
    residual: str = "diag"
    iterations: int = 10
    random_state: int = 0

    speaker_loadings_: Array = learned("D Q")
    channel_loadings_: Array = learned("D L")
    residual_: Array = learned()
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        check_count("speaker_rank", self.speaker_rank)
        check_count("channel_rank", self.channel_rank, least=0)
        check_count("iterations", self.iterations)
        check_choice("residual", self.residual, ("diag", "full"))

    def check_sizes(self, size: int, speakers: int, recordings: int) -> None:
        reason = f"with {size} dimensions, {speakers} speakers and {recordings} recordings"
        check_dim("a speaker rank", self.speaker_rank, min(size, speakers - 1), reason)
        check_dim("a channel rank", self.channel_rank, min(size, recordings - speakers), reason)
        if self.residual == "full":
            most = min(MAX_DIM, recordings - speakers)
            check_dim("a full residual's size", size, most, f"{reason}. Use a diagonal one")

    def limited_to(self, size: int, speakers: int, recordings: int) -> Self:
        freedom, speaker_rank = recordings - speakers, self.speaker_rank
        return clone(
            self,
            speaker_rank=None if speaker_rank is None else min(speaker_rank, size, speakers - 1),
            channel_rank=min(self.channel_rank, size, freedom),
            residual=self.residual if size <= freedom else "diag",
        )

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        single = np.asarray(vectors).dtype == np.float32  # supervectors are not copied twice
        x = as_array(vectors, "vectors", "R", "D", dtype=np.float32 if single else float)
        codes = as_codes(speakers, len(x))
        sizes = np.bincount(codes)
        check_speakers(sizes)
        self.check_sizes(x.shape[1], len(sizes), len(x))
        self.mean_ = x.mean(axis=0, dtype=float)
        x = x - self.mean_
        scatter = x.T @ x if self.residual == "full" else np.einsum("rd,rd->d", x, x)
        variance = np.einsum("rd,rd->", x, x) / x.size
        if not variance:
            raise FastfaError("all the vectors are equal: check how they were extracted")
        self._start(x, codes, sizes, _FLOOR * variance)
        for _ in track(range(self.iterations), "PLDA"):
            self._update(x, scatter, self._infer(x, scatter, codes, sizes), _FLOOR * variance)
        self._diagonalise()
        return self

    @property
    def _rank(self) -> int:
        return int(self.speaker_loadings_.shape[1])

    def _solve(self, matrix: Array) -> Array:
        """Σ⁻¹ @ matrix."""
        if self.residual_.ndim == 1:
            return matrix / self.residual_[:, None]
        return np.linalg.solve(self.residual_, matrix)

    def _marginalise(self) -> tuple[Array, Array, Array, Array]:
        """Σ⁻¹[F G], cov(u | y), how E[u] falls with y, and F'(GG' + Σ)⁻¹F."""
        k = self._rank
        loadings = np.hstack([self.speaker_loadings_, self.channel_loadings_])
        weighted = self._solve(loadings)
        gram = loadings.T @ weighted
        channel = np.linalg.inv(np.eye(self.channel_rank) + gram[k:, k:])
        coupling = channel @ gram[k:, :k]
        return weighted, channel, coupling, gram[:k, :k] - gram[:k, k:] @ coupling

    def _infer(self, x: Array, scatter: Array, codes: Array, sizes: Array) -> _Factors:
        k = self._rank
        weighted, channel, coupling, information = self._marginalise()
        linear = x @ weighted
        values, axes = np.linalg.eigh(information)
        evidence = sum_by(codes, linear[:, :k] - linear[:, k:] @ coupling, len(sizes)) @ axes
        variances = 1 / (1 + sizes[:, None] * values.clip(min=0))
        y = (evidence * variances) @ axes.T
        channel_if_no_speaker = linear[:, k:] @ channel
        means = np.hstack([y[codes], channel_if_no_speaker - (y @ coupling.T)[codes]])
        spread = np.vstack([axes, -coupling @ axes])
        second = means.T @ means + (spread * (sizes @ variances)) @ spread.T
        second[k:, k:] += len(x) * channel
        speaker_second = (y.T @ y + (axes * variances.sum(axis=0)) @ axes.T) / len(sizes)

        if scatter.ndim == 1:
            logdet, distance = np.log(self.residual_).sum(), (scatter / self.residual_).sum()
        else:
            logdet, distance = np.linalg.slogdet(self.residual_)[1], np.trace(self._solve(scatter))
        gain = np.sum(evidence**2 * variances + np.log(variances)) + np.sum(
            channel_if_no_speaker * linear[:, k:]
        )
        constant = x.shape[1] * np.log(2 * np.pi) + logdet - np.linalg.slogdet(channel)[1]
        return _Factors(means, second, speaker_second, ((gain - distance) / len(x) - constant) / 2)

    def _update(self, x: Array, scatter: Array, factors: _Factors, floor: float) -> None:
        k, cross = self._rank, x.T @ factors.means
        loadings = cross @ np.linalg.inv(factors.second)
        if scatter.ndim == 1:
            explained = np.einsum("dk,dk->d", loadings, cross)
            self.residual_ = np.maximum((scatter - explained) / len(x), floor)
        else:
            values, axes = np.linalg.eigh((scatter - loadings @ cross.T) / len(x))
            self.residual_ = (axes * values.clip(min=floor)) @ axes.T
        # Minimum divergence: absorb the factors' covariances, so that their priors stay N(0, I).
        self.speaker_loadings_ = loadings[:, :k] @ cholesky(factors.speaker_second, "PLDA")
        self.channel_loadings_ = loadings[:, k:] @ cholesky(factors.second[k:, k:] / len(x), "PLDA")
        self.history_ = extended(self.history_, factors.loglik, "PLDA")

    def _start(self, x: Array, codes: Array, sizes: Array, floor: float) -> None:
        """F from the speakers' means and G from the rest, each by a randomised SVD."""
        rng = np.random.default_rng(self.random_state)
        means = sum_by(codes, x, len(sizes)) / sizes[:, None]
        rank = self.speaker_rank or min(x.shape[1], len(sizes) - 1)
        self.speaker_loadings_ = _principal(means, rank, rng)
        rest = means[codes]
        np.subtract(x, rest, out=rest)
        self.channel_loadings_ = _principal(rest, self.channel_rank, rng) / np.sqrt(2)
        variances = np.maximum(np.einsum("rd,rd->d", rest, rest) / len(x), floor)
        self.residual_ = variances if self.residual == "diag" else np.diag(variances)
        self.history_ = []

    def _diagonalise(self) -> None:
        k = self._rank
        weighted, _, coupling, information = self._marginalise()
        values, axes = np.linalg.eigh(information)
        values, axes = values[::-1].clip(min=1e-12), axes[:, ::-1]
        rows = (weighted[:, :k] - weighted[:, k:] @ coupling).T  # F'(GG' + Σ)⁻¹
        self.projection_, self.between_ = (axes / np.sqrt(values)).T @ rows, values


def _principal(rows: Array, rank: int, rng: np.random.Generator) -> Array:
    """Loadings (D, rank) that explain about as much of the rows as any can."""
    directions = rng.standard_normal((rows.shape[1], rank))  # so the rows' order changes nothing
    mixing = np.linalg.qr(rows @ (rows.T @ (rows @ directions)))[0]
    return rows.T @ mixing / np.sqrt(len(rows))
