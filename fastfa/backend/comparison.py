"""The likelihood ratio that every kind of PLDA ends in."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.protocol import Backend
from fastfa.backend.reduction.linear import Projection, length_normalise
from fastfa.base import Array, as_array
from fastfa.compute.arrays import job_count
from fastfa.compute.threads import launch
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa_kernels import scoring as kernels

_PRODUCTS_PER_LAUNCH = 2**29


class _Terms(NamedTuple):
    """A score is the dot product of an enrolment's row and a test's, plus a term for each."""

    enrol: Array
    test: Array
    enrol_terms: Array
    test_terms: Array

    def matrix(self) -> Array:
        scores = np.matmul(self.enrol, self.test.T, dtype=float)
        scores += self.enrol_terms[:, None]
        scores += self.test_terms
        return scores

    def pairs(self, left: Array, right: Array) -> Array:
        left, right = np.ascontiguousarray(left, np.int32), np.ascontiguousarray(right, np.int32)
        scores, dim = np.empty(len(left)), max(1, self.test.shape[1])
        if len(self.enrol) * len(self.test) <= 2 * len(left):  # one matrix product is faster
            launch(kernels.pick_scores, job_count(len(scores)), self.matrix(), left, right, scores)
            return scores
        terms = [np.ascontiguousarray(array, float) for array in self]
        step = max(1, _PRODUCTS_PER_LAUNCH // dim)
        for start in range(0, len(left), step):
            part = slice(start, start + step)
            jobs = job_count(len(scores[part]) * dim)
            launch(kernels.pair_scores, jobs, *terms, left[part], right[part], scores[part])
        return scores


class Comparison(NamedTuple):
    """How to compare projected vectors.

    They lie in a space where the within-speaker covariance is the identity and the
    between-speaker covariance is ``diag(between)``. The score is the log-likelihood ratio times
    ``weight``. With ``between=None`` it is the cosine. An enrolment is the mean of ``counts``
    vectors.
    """

    between: Array | None
    weight: float = 1.0

    def pairs(self, enrol: Array, counts: Array, test: Array, left: Array, right: Array) -> Array:
        """Score each ``enrol[left[i]]`` against ``test[right[i]]``."""
        distinct = np.unique(counts)
        if len(distinct) == 1:
            return self._terms(enrol, distinct[0], test).pairs(left, right)
        scores = np.empty(len(left))
        for count in distinct:
            members, trials = np.flatnonzero(counts == count), np.flatnonzero(counts[left] == count)
            rows = np.searchsorted(members, left[trials])
            scores[trials] = self._terms(enrol[members], count, test).pairs(rows, right[trials])
        return scores

    def matrix(self, enrol: Array, counts: Array, test: Array) -> Array:
        """Score every enrolment against every test."""
        distinct = np.unique(counts)
        if len(distinct) == 1:
            return self._terms(enrol, distinct[0], test).matrix()
        scores = np.empty((len(enrol), len(test)))
        for count in distinct:
            scores[counts == count] = self._terms(enrol[counts == count], count, test).matrix()
        return scores

    def _terms(self, enrol: Array, n: float, test: Array) -> _Terms:
        """The terms for enrolments that are each the mean of n vectors."""
        if enrol.shape[1] != test.shape[1]:
            raise FastfaError(
                f"vectors of {enrol.shape[1]} and of {test.shape[1]} dimensions cannot be "
                "compared: give those of one extractor"
            )
        if self.between is None:
            units = length_normalise(enrol), length_normalise(test)
            return _Terms(*units, np.zeros(len(enrol)), np.zeros(len(test)))
        b, half = self.between, self.weight / 2
        joint = b / (1 + (n + 1) * b)  # the variance of the speaker, given both sides
        constant = half * np.sum(np.log1p(n * b) + np.log1p(b) - np.log1p((n + 1) * b))
        enrol_weights = half * n * n * (joint - b / (1 + n * b))
        enrol_terms = np.square(enrol, dtype=float) @ enrol_weights + constant
        test_terms = np.square(test, dtype=float) @ (half * (joint - b / (1 + b)))
        return _Terms(enrol * (self.weight * n * joint), test, enrol_terms, test_terms)


class ComparingBackend(Backend):
    """A back end that scores by a ``Comparison``. A model is a mean, and last its count."""

    @property
    def comparison(self) -> Comparison:
        """How projected vectors are scored."""
        raise NotImplementedError

    def speaker_space(self, data: Embedded) -> tuple[Array, Array] | None:
        variances = self.comparison.between
        return None if variances is None else (self.project(data), variances)

    def enrol(self, rows: Array, groups: Array) -> Array:
        counts = np.bincount(groups)
        singles = np.array_equal(groups, np.arange(len(groups)))
        return np.column_stack([rows if singles else super().enrol(rows, groups), counts])

    def pairs(self, models: Array, tests: Array, left: Array, right: Array) -> Array:
        return self.comparison.pairs(models[:, :-1], models[:, -1], tests, left, right)

    def matrix(self, models: Array, tests: Array) -> Array:
        return self.comparison.matrix(models[:, :-1], models[:, -1], tests)


@dataclass(eq=False, kw_only=True)
class LinearPLDA(Projection):
    """A Gaussian speaker model in its diagonal form.

    ``(x - mean_) @ projection_.T`` has within-speaker covariance I and between-speaker
    covariance ``diag(between_)``, and holds everything in x that depends on the speaker.
    """

    between_: Array = learned("Q")

    def score(self, enrol: ArrayLike, test: ArrayLike, counts: ArrayLike | None = None) -> Array:
        """Give the exact log-likelihood ratios (R,) of two sets of vectors (R, D), row against row.

        An enrolment of several recordings is their mean, and ``counts`` (R,) says of how many.
        """
        enrolled, tests = self.transform(enrol), self.transform(test)
        if len(enrolled) != len(tests):
            raise FastfaError(f"{len(enrolled)} enrolments cannot pair with {len(tests)} tests")
        sizes = np.ones(len(tests)) if counts is None else as_array(counts, "counts", len(tests))
        if (sizes <= 0).any():
            raise FastfaError("`counts` must be positive")
        rows = np.arange(len(tests))
        return Comparison(self.between_).pairs(enrolled, sizes, tests, rows, rows)

    def score_matrix(self, enrol: ArrayLike, test: ArrayLike) -> Array:
        """Give the log-likelihood ratios (M, R) of each of M vectors against each of R others."""
        enrolled = self.transform(enrol)
        ones = np.ones(len(enrolled))
        return Comparison(self.between_).matrix(enrolled, ones, self.transform(test))

    @property
    def shrinks(self) -> bool:
        """False if the model is to be plain maximum likelihood."""
        return True

    def check_sizes(self, size: int, speakers: int, recordings: int) -> None:
        """Refuse ranks that such data cannot carry, and name the largest that would work."""
        raise NotImplementedError

    def limited_to(self, size: int, speakers: int, recordings: int) -> Self:
        """Make an untrained copy, with ranks that data of these sizes can carry."""
        raise NotImplementedError

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Train by EM on vectors (R, D), and each one's speaker by any labels."""
        raise NotImplementedError
