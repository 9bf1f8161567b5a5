"""Affine maps of vectors: whitening, LDA and within-class covariance normalisation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from fastfa.backend.scatter import Scatter, check_speakers, scarcity
from fastfa.base import Array, as_array, as_codes, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone, learned

MAX_DIM = 8192
_USUAL_DIM = 150


@dataclass(eq=False, kw_only=True)
class Projection(Estimator):
    """A map ``(x - mean_) @ projection_.T``."""

    mean_: Array = learned("D")
    projection_: Array = learned("Q D")

    @property
    def n_features_in_(self) -> int:
        """The dimension that it takes, under scikit-learn's name."""
        return len(self.mean_)

    def transform(self, vectors: ArrayLike) -> Array:
        """Map vectors (R, D) to (R, Q)."""
        x = as_array(vectors, "vectors", "R", len(self.mean_))
        return (x - self.mean_) @ self.projection_.T

    def fit_transform(self, vectors: ArrayLike, speakers: ArrayLike | None = None) -> Array:
        """Learn the map, and apply it to the same vectors."""
        return self.fit(vectors, speakers).transform(vectors)  # type: ignore[attr-defined]


def length_normalise(vectors: ArrayLike) -> Array:
    """Scale each vector (R, D) to length 1. A zero vector stays zero."""
    x = as_array(vectors, "vectors", "R", "D")
    lengths = np.sqrt(np.einsum("rd,rd->r", x, x))[:, None]
    return x / np.where(lengths > 0, lengths, 1)


@dataclass(eq=False, kw_only=True)
class Whitener(Projection):
    """Centre vectors and make their covariance the identity.

    Directions in which the vectors cannot vary, such as constant or repeated columns, are
    dropped.

    Parameters
    ----------
    shrink
        Draw the correlations towards zero by Ledoit and Wolf's amount, so that few vectors still
        give a map that holds for new ones.
    """

    shrink: bool = False

    def fit(self, vectors: ArrayLike, speakers: ArrayLike | None = None) -> Self:
        """Learn the map from vectors (R, D). The speakers are ignored."""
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
        spanned = values > np.minimum(noise, 1e-2) + 1e-11 * values[-1]
        if self.shrink:
            distinct = count if count > 4 * dim else len(np.unique(x, axis=0))
            # With few vectors, a direction may be empty only because none has gone there yet.
            spanned |= spanned.sum() >= distinct - 1
            amount = max(ledoit_wolf(x, values[spanned]), scarcity(int(spanned.sum()), distinct))
            values = (1 - amount) * values + amount * values[spanned].mean()
        rows = (axes[:, spanned] / np.sqrt(values[spanned])).T
        if spanned.all():  # the symmetric root moves the vectors least, and keeps their axes' order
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
    # SciPy's solver for a pair of matrices holds the GIL, so the folds could not run side by side.
    whitener = np.linalg.inv(np.linalg.cholesky(within))
    ratios, columns = np.linalg.eigh(whitener @ between @ whitener.T)
    rows = (columns.T @ whitener)[::-1]
    signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])
    return rows * signs[:, None], ratios[::-1].clip(min=0)


def check_dim(name: str, value: object, most: int, reason: str) -> None:
    """Refuse a size above the largest that would work."""
    if isinstance(value, int | np.integer) and value > most:
        raise FastfaError(f"{name} of {value} is too large: the most is {most}, {reason}")


@dataclass(eq=False, kw_only=True)
class Reduction(Projection):
    """A projection learned from speakers. To add one, subclass this and write ``find_rows``.

    Parameters
    ----------
    dim
        The output dimension; by default, up to 150.
    """

    dim: int | None = None

    def __post_init__(self) -> None:
        check_count("dim", self.dim)

    def find_rows(self, vectors: Array, speakers: Array, dim: int) -> Array:
        """Find the projection's rows (dim, D), from vectors (R, D) and their speakers from 0."""
        raise NotImplementedError

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Learn the map from vectors (R, D), and each one's speaker by any labels."""
        x = as_array(vectors, "vectors", "R", "D")
        codes = as_codes(speakers, len(x))
        check_speakers(np.bincount(codes))
        sizes = x.shape[1], int(codes.max()) + 1
        self.check_sizes(*sizes)
        rows = self.find_rows(x, codes, self.output_dim(*sizes))
        self.mean_, self.projection_ = x.mean(axis=0), np.ascontiguousarray(rows)
        return self

    def output_dim(self, size: int, speakers: int) -> int:
        """Give ``dim``, or its default for vectors of this ``size`` from so many speakers."""
        return self.dim or min(_USUAL_DIM, self._largest_dim(size, speakers))

    def check_sizes(self, size: int, speakers: int) -> None:
        """Refuse sizes that such data cannot carry, and name the largest that would work."""
        name, largest = f"{type(self).__name__}'s dimension", self._largest_dim(size, speakers)
        check_dim(name, self.dim, largest, f"with {size} input dimensions and {speakers} speakers")

    def for_fold(self, size: int, speakers: int) -> Self:
        """Make an untrained copy for calibration, with a ``dim`` that fewer speakers can carry."""
        if self.dim is None:
            return clone(self)
        return clone(self, dim=min(self.dim, self._largest_dim(size, speakers)))

    def describe(self) -> str:
        """Name the trained map and its size."""
        return f"{type(self).__name__} to {len(self.projection_)}"

    def _largest_dim(self, size: int, speakers: int) -> int:
        return size


@dataclass(eq=False, kw_only=True)
class LDA(Reduction):
    """Linear discriminant analysis, with speakers weighted by their recordings.

    Parameters
    ----------
    dim
        The output dimension; by default, up to 150. It must be below the number of speakers.

    Examples
    --------
    >>> fastfa.LDA(dim=10).fit(vectors, speakers).transform(vectors[:3]).shape
    (3, 10)
    """

    def find_rows(self, vectors: Array, speakers: Array, dim: int) -> Array:
        rows, _ = discriminants(*Scatter.of(vectors, speakers).covariances())
        return rows[:dim]

    def _largest_dim(self, size: int, speakers: int) -> int:
        return min(size, speakers - 1)


@dataclass(eq=False, kw_only=True)
class WCCN(Reduction):
    """Within-class covariance normalisation: make the within-speaker covariance the identity.

    Parameters
    ----------
    dim
        Keep only the first dimensions; by default, all.
    """

    def output_dim(self, size: int, speakers: int) -> int:
        return self.dim or size

    def find_rows(self, vectors: Array, speakers: Array, dim: int) -> Array:
        _, within = Scatter.of(vectors, speakers).covariances()
        root = np.linalg.cholesky(within)
        return linalg.solve_triangular(root, np.eye(len(root)), lower=True)[:dim]
