"""The likelihood ratio that every kind of PLDA ends in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, Estimator, as_array, learned
from fastfa.compute.threads import launch
from fastfa.errors import FastfaError
from fastfa_kernels import scoring as kernels

_PRODUCTS_PER_LAUNCH = 2**29


def score_pairs(
    between: Array | None,
    enrol: Array,
    test: Array,
    pairs: tuple[Array, Array],
    counts: Array | None = None,
) -> Array:
    """Score ``enrol[i]`` against ``test[j]`` for each ``i, j`` of ``pairs``.

    The vectors lie in a space where the within-speaker covariance is the identity and the
    between-speaker covariance is ``diag(between)``. ``enrol[i]`` is the mean of ``counts[i]``
    recordings. With ``between=None`` the score is the cosine.
    """
    left, right = (np.ascontiguousarray(side, dtype=np.int32) for side in pairs)
    if between is None:
        return _dots(unit_length(enrol), unit_length(test), left, right)
    if counts is None or len(counts) == 0:
        return _ratios(between, enrol, test, left, right, 1)
    scores = np.empty(len(left))
    for count in np.unique(counts):
        members = np.flatnonzero(counts == count)
        chosen = np.flatnonzero(counts[left] == count)
        rows = np.searchsorted(members, left[chosen]).astype(np.int32)
        scores[chosen] = _ratios(between, enrol[members], test, rows, right[chosen], count)
    return scores


def unit_length(vectors: Array) -> Array:
    """Scale each row to length 1. A zero row stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _ratios(b: Array, enrol: Array, test: Array, left: Array, right: Array, n: float) -> Array:
    """The ratio is a weighted dot product plus one term for each side and a constant."""
    joint = b / (1 + (n + 1) * b)
    constant = np.sum(np.log1p(n * b) + np.log1p(b) - np.log1p((n + 1) * b)) / 2
    enrol_terms = np.einsum("rk,rk,k->r", enrol, enrol, n * n * (joint - b / (1 + n * b)) / 2)
    test_terms = np.einsum("rk,rk,k->r", test, test, (joint - b / (1 + b)) / 2)
    scores = _dots(enrol * (n * joint), test, left, right)
    scores += (enrol_terms + constant)[left]
    scores += test_terms[right]
    return scores


def _dots(enrol: Array, test: Array, left: Array, right: Array) -> Array:
    enrol, test = (np.ascontiguousarray(side, dtype=float) for side in (enrol, test))
    dots = np.empty(len(left))
    step = max(1, _PRODUCTS_PER_LAUNCH // max(1, test.shape[1]))
    for start in range(0, len(left), step):
        part = slice(start, start + step)
        launch(kernels.pair_dots, enrol, test, left[part], right[part], dots[part])
    return dots


@dataclass(eq=False)
class LinearPLDA(Estimator):
    """A Gaussian speaker model in its diagonal form.

    ``(x - mean_) @ projection_.T`` has within-speaker covariance I and between-speaker
    covariance ``diag(between_)``, and holds everything in x that depends on the speaker.
    """

    mean_: Array = learned("D")
    projection_: Array = learned("K D")
    between_: Array = learned("K")

    def transform(self, vectors: ArrayLike) -> Array:
        """Project vectors (R, D) into the diagonal space (R, K)."""
        return (as_array(vectors, "vectors", "R", len(self.mean_)) - self.mean_) @ self.projection_.T

    def score(self, enrol: ArrayLike, test: ArrayLike, counts: ArrayLike | None = None) -> Array:
        """Log-likelihood ratios (R,) of ``enrol[r]`` against ``test[r]``, both (R, D).

        Where a speaker is enrolled from several vectors, pass their mean, and their number in
        ``counts`` (R,): the ratio is exact.
        """
        left, right = self.transform(enrol), self.transform(test)
        if len(left) != len(right):
            raise FastfaError(f"{len(left)} enrolment vectors cannot pair with {len(right)} tests")
        if counts is not None:
            counts = as_array(counts, "counts", len(left))
            if (counts <= 0).any():
                raise FastfaError("counts must be positive")
        rows = np.arange(len(left))
        return score_pairs(self.between_, left, right, (rows, rows), counts)
