"""The plain cosine."""

from dataclasses import dataclass
from typing import Self

from fastfa.backend.comparison import ComparingBackend, Comparison
from fastfa.backend.reduction.linear import length_normalise
from fastfa.base import Array, refuse_zeros
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded


@dataclass(eq=False, kw_only=True)
class Cosine(ComparingBackend):
    """Scores by the cosine of the vectors as they are, and learns nothing.

    An enrolment of several vectors is the mean of their directions.

    Examples
    --------
    >>> fastfa.Cosine().score([[3.0, 4.0]], [[1.0, 0.0]])
    array([0.6])
    """

    learns = False

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        return self

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return 0

    @property
    def comparison(self) -> Comparison:
        return Comparison(None)

    def project(self, data: Embedded) -> Array:
        vectors = data.values.reshape(len(data), -1)
        refuse_zeros(vectors)
        return length_normalise(vectors)

    def describe(self) -> str:
        return "cosine"
