"""Affine maps of vectors: whitening, LDA and within-class covariance normalisation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from fastfa.backend.scatter import Scatter, scarcity
from fastfa.base import Array, Estimator, as_array, check_count, learned
from fastfa.compute.blas import blas_threads
from fastfa.errors import FastfaError

MAX_DIM = 8192
_USUAL_DIM = 150


@dataclass(eq=False, kw_only=True)
class Projection(Estimator):
    """A map ``(x - mean_) @ projection_.T``."""

    mean_: Array = learned("D")
    projection_: Array = learned("Q D")

    def transform(self, vectors: ArrayLike) -> Array:
        """Map vectors (R, D) to (R, Q)."""
        x = as_array(vectors, "vectors", "R", len(self.mean_))
        return (x - self.mean_) @ self.projection_.T


def length_normalise(vectors: ArrayLike) -> Array:
    """Scale each vector (R, D) to length 1. A zero vector stays zero."""
    x = as_array(vectors, "vectors", "R", "D")
    lengths = np.sqrt(np.einsum("rd,rd->r", x, x))[:, None]
    return x / np.where(lengths > 0, lengths, 1)


@dataclass(eq=False, kw_only=True)
class Whitener(Projection):
    """Centre vectors and make their covariance the identity.

    Directions in which the vectors cannot vary, such as constant or repeated columns, are
    dropped. ``shrink=True`` draws the correlations towards zero by Ledoit and Wolf's amount, so
    that few vectors still give a map that holds for new ones.
    """

    shrink: bool = False

    def fit(self, vectors: ArrayLike) -> Self:
        """Learn from vectors (R, D)."""
        x = as_array(vectors, "vectors", "R", "D")
        count, dim = x.shape
        if count < 2 or not 0 < dim <= MAX_DIM:
            raise FastfaError(
                f"whitening takes 2 or more vectors of 1 to {MAX_DIM} dimensions, not {x.shape}"
            )
        rounding = _rounding(x)
        self.mean_ = x.mean(axis=0)
        x = x - self.mean_
        scales = x.std(axis=0)
        varies = scales > rounding
        if not varies.any():
            raise FastfaError("all the vectors are equal: check how they were extracted")
        x = x[:, varies] / scales[varies]
        values, axes = np.linalg.eigh(x.T @ x / count)
        noise = (rounding[varies] / scales[varies]) ** 2 @ axes**2
        real = values > np.minimum(noise, 1e-2) + 1e-11 * values[-1]
        if self.shrink:
            distinct = count if count > 4 * dim else len(np.unique(x, axis=0))
            # With few vectors, a direction may be empty only because none has gone there yet.
            real |= real.sum() >= distinct - 1
            amount = max(ledoit_wolf(x, values[real]), scarcity(int(real.sum()), distinct))
            values = (1 - amount) * values + amount * values[real].mean()
        rows = (axes[:, real] / np.sqrt(values[real])).T
        if real.all():  # the symmetric root moves the vectors least, and keeps their axes' order
            rows = axes @ rows
        self.projection_ = np.zeros((len(rows), dim))
        self.projection_[:, varies] = rows / scales[varies]
        return self


def _rounding(x: Array) -> Array:
    """The size of a rounding error in each column, which is float32's if the values fit it."""
    with np.errstate(over="ignore"):
        single = (x[:100].astype(np.float32) == x[:100]).all()
    return np.maximum(x.max(axis=0), -x.min(axis=0)) * (1e-7 if single else 1e-13)


def ledoit_wolf(centred: Array, eigenvalues: Array) -> float:
    """How far to draw the covariance of these rows towards a multiple of the identity."""
    fourth = np.mean(np.einsum("rd,rd->r", centred, centred) ** 2)
    error = (fourth - np.sum(eigenvalues**2)) / len(centred)
    distance = np.sum((eigenvalues - eigenvalues.mean()) ** 2)
    return float(np.clip(error / max(distance, 1e-300), 0, 1))


def discriminants(between: Array, within: Array) -> tuple[Array, Array]:
    """Rows that make ``within`` the identity and ``between`` diagonal, and that diagonal.

    The largest ratio comes first, and each row's largest element is positive.
    """
    with blas_threads(1):  # NumPy's and SciPy's thread pools would fight over small matrices
        ratios, columns = linalg.eigh(between, within)
    rows = columns.T[::-1]
    signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])
    return rows * signs[:, None], ratios[::-1].clip(min=0)


def check_dim(name: str, value: object, most: int, reason: str) -> None:
    """Refuse a size above the largest that would work."""
    if isinstance(value, int | np.integer) and value > most:
        raise FastfaError(f"{name} of {value} is too large: the most is {most}, {reason}")


@dataclass(eq=False, kw_only=True)
class Reduction(Projection):
    """A projection that is learned from speakers, to ``dim`` dimensions; by default, up to 150."""

    dim: int | None = None

    def __post_init__(self) -> None:
        check_count("dim", self.dim)

    def most(self, size: int, speakers: int) -> int:
        """The largest ``dim`` for vectors of this size from this many speakers."""
        return size

    def output_dim(self, size: int, speakers: int) -> int:
        """``dim``, or its default for such data."""
        return self.dim or min(_USUAL_DIM, self.most(size, speakers))

    def check_sizes(self, size: int, speakers: int) -> None:
        """Refuse sizes that such data cannot carry, naming the largest that would work."""
        reason = f"with {size} input dimensions and {speakers} speakers"
        check_dim(f"{type(self).__name__}'s dimension", self.dim, self.most(size, speakers), reason)

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Learn from vectors (R, D) and the speaker of each."""
        x = as_array(vectors, "vectors", "R", "D")
        scatter = Scatter.of(x, speakers)
        sizes = x.shape[1], len(scatter.counts)
        self.check_sizes(*sizes)
        rows = self._rows(x, scatter, self.output_dim(*sizes))
        self.mean_, self.projection_ = scatter.mean, np.ascontiguousarray(rows)
        return self

    def _rows(self, vectors: Array, scatter: Scatter, dim: int) -> Array:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class LDA(Reduction):
    """Linear discriminant analysis, with speakers weighted by their recordings."""

    def most(self, size: int, speakers: int) -> int:
        return min(size, speakers - 1)

    def _rows(self, vectors: Array, scatter: Scatter, dim: int) -> Array:
        return discriminants(*scatter.covariances())[0][:dim]


@dataclass(eq=False, kw_only=True)
class WCCN(Reduction):
    """Within-class covariance normalisation: make the within-speaker covariance the identity."""

    def output_dim(self, size: int, speakers: int) -> int:
        return self.dim or size

    def _rows(self, vectors: Array, scatter: Scatter, dim: int) -> Array:
        root = np.linalg.cholesky(scatter.covariances()[1])
        return linalg.solve_triangular(root, np.eye(len(root)), lower=True)[:dim]
