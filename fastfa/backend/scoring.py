"""The likelihood ratio that every kind of PLDA ends in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.linear import Projection, length_normalise
from fastfa.base import Array, as_array, learned
from fastfa.compute.arrays import job_count
from fastfa.compute.threads import launch
from fastfa.errors import FastfaError
from fastfa_kernels import scoring as kernels

_PRODUCTS_PER_LAUNCH = 2**29


class Comparison(NamedTuple):
    """How to compare projected vectors.

    They lie in a space where the within-speaker covariance is the identity and the
    between-speaker covariance is ``diag(between)``. The score adds up each dimension's
    log-likelihood ratio times its weight. With ``between=None`` it is the cosine.
    """

    between: Array | None
    weights: Array | float = 1.0

    def pairs(
        self, enrol: Array, test: Array, left: Array, right: Array, counts: Array | None = None
    ) -> Array:
        """Score each ``enrol[left[i]]``, a mean of ``counts`` vectors, on ``test[right[i]]``."""
        if counts is not None and len(distinct := np.unique(counts)) > 1:
            scores = np.empty(len(left))
            for count in distinct:
                members = np.flatnonzero(counts == count)
                chosen = np.flatnonzero(counts[left] == count)
                rows = np.searchsorted(members, left[chosen])
                scores[chosen] = self.pairs(
                    enrol[members], test, rows, right[chosen], counts[members]
                )
            return scores
        count = counts[0] if counts is not None and len(counts) else 1
        left, right = (np.ascontiguousarray(x, np.int32) for x in (left, right))
        scores = np.empty(len(left))
        if len(enrol) * len(test) <= 2 * len(left):  # a dense list: one matrix product is faster
            table = self._all(enrol, test, count)
            launch(kernels.pick_scores, job_count(len(scores)), table, left, right, scores)
            return scores
        sides = [np.ascontiguousarray(x, float) for x in self._sides(enrol, test, count)]
        step = max(1, _PRODUCTS_PER_LAUNCH // max(1, test.shape[1]))
        for start in range(0, len(left), step):
            part = slice(start, start + step)
            jobs = job_count(len(scores[part]) * test.shape[1])
            launch(kernels.pair_scores, jobs, *sides, left[part], right[part], scores[part])
        return scores

    def matrix(self, enrol: Array, test: Array, counts: Array) -> Array:
        """Score every enrolment against every test."""
        scores = np.empty((len(enrol), len(test)))
        for count in np.unique(counts):
            scores[counts == count] = self._all(enrol[counts == count], test, count)
        return scores

    def _all(self, enrol: Array, test: Array, count: float) -> Array:
        a, b, enrol_terms, test_terms = self._sides(enrol, test, count)
        scores = np.matmul(a, b.T, dtype=float)
        scores += enrol_terms[:, None]
        scores += test_terms
        return scores

    def _sides(self, enrol: Array, test: Array, n: float) -> tuple[Array, ...]:
        """A score is a dot product plus one term for each side."""
        if self.between is None:
            return *map(length_normalise, (enrol, test)), np.zeros(len(enrol)), np.zeros(len(test))
        b, half = self.between, self.weights / 2
        joint = b / (1 + (n + 1) * b)
        constant = np.sum(half * (np.log1p(n * b) + np.log1p(b) - np.log1p((n + 1) * b)))
        enrol_terms = np.einsum(
            "rk,rk,k->r", enrol, enrol, half * n * n * (joint - b / (1 + n * b))
        )
        test_terms = np.einsum("rk,rk,k->r", test, test, half * (joint - b / (1 + b)))
        return enrol * (2 * half * n * joint), test, enrol_terms + constant, test_terms


@dataclass(eq=False, kw_only=True)
class LinearPLDA(Projection):
    """A Gaussian speaker model in its diagonal form.

    ``(x - mean_) @ projection_.T`` has within-speaker covariance I and between-speaker
    covariance ``diag(between_)``, and holds everything in x that depends on the speaker.
    """

    between_: Array = learned("Q")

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
        return Comparison(self.between_).pairs(left, right, rows, rows, counts)
