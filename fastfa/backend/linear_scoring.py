"""Linear scoring, for MAP and JFA."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.asnorm import cohort_moments
from fastfa.backend.protocol import Backend
from fastfa.backend.scatter import evenly
from fastfa.base import Array, check_count
from fastfa.compute.arrays import matmul
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import learned

_LEAST_TOP = 20


@dataclass(eq=False, kw_only=True)
class LinearScoring(Backend):
    """A model's offsets from the UBM times a test's statistics, with symmetric normalisation.

    The product is the first-order term of a frame's log-likelihood ratio. It is taken both ways
    round and averaged, so the sides can be swapped. An enrolment has its recordings' means.

    Parameters
    ----------
    cohort
        How many training recordings the model keeps to normalise against; 0 for none.
    top
        The share of each side's scores against them, the highest, that counts.
    """

    cohort: int = 300
    top: float = 0.3

    cohort_: Array = learned("M B K")

    def __post_init__(self) -> None:
        check_count("cohort", self.cohort, least=0)
        if not 0 < self.top <= 1:
            raise FastfaError(f"`top` must be above 0 and at most 1, not {self.top}")

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        if len(shape) != 2 or shape[0] != 2:
            raise FastfaError(f"linear scoring takes what MAP or JFA gives, not the shape {shape}")

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return 4 * 8 * shape[-1] * self.cohort

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.cohort_.shape[1:]]

    def describe(self) -> str:
        kept = f" against {len(self.cohort_)} stored training recordings"
        return "linear scoring" + (kept if len(self.cohort_) else "")

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        rows = evenly(np.random.default_rng(0).permutation(len(speakers)), speakers, self.cohort)
        parts = data.map(lambda chunk: chunk.values[np.isin(chunk.rows, rows)])  # type: ignore[arg-type]
        self.cohort_ = np.concatenate(list(parts.each()), dtype=np.float32)
        return self

    def project(self, data: Embedded) -> Array:
        return self._with_moments(data.values.reshape(len(data), -1))

    def enrol(self, rows: Array, groups: Array) -> Array:
        return self._with_moments(super().enrol(rows[:, :-2], groups))

    def matrix(self, models: Array, tests: Array) -> Array:
        scores = _both_ways(models[:, :-2], tests[:, :-2])
        by_model = (scores - models[:, -2, None]) / models[:, -1, None]
        return (by_model + (scores - tests[:, -2]) / tests[:, -1]) / 2

    def _with_moments(self, supervectors: Array) -> Array:
        """Both supervectors, then the mean and deviation of their scores against the cohort."""
        moments = np.tile([0.0, 1.0], (len(supervectors), 1))
        if len(self.cohort_):
            top = max(_LEAST_TOP, round(self.top * len(self.cohort_)))
            cohort = self.cohort_.reshape(len(self.cohort_), -1)
            moments = cohort_moments(_both_ways(supervectors, cohort), top)
        return np.hstack([supervectors, moments], dtype=np.float32)


def _both_ways(left: Array, right: Array) -> Array:
    """Each side's offsets times the other's statistics, averaged; a row holds both."""
    swapped = np.roll(right, right.shape[1] // 2, axis=1)
    return matmul(left, swapped.T).astype(float) / 2
