"""The steps from a vector to a PLDA, which fastfa's, Kaldi's and pyannote's back ends share."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.comparison import ComparingBackend, Comparison, LinearPLDA
from fastfa.backend.plda.adaptation import Adaptation
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.reduction.linear import Projection, length_normalise
from fastfa.base import Array, refuse_zeros
from fastfa.embeddings.protocol import Embedded


def to_root_length(vectors: Array) -> Array:
    """Scale each row to the root of its dimension, as Kaldi and pyannote normalise lengths."""
    return length_normalise(vectors) * np.sqrt(vectors.shape[1])


class LengthNorm(NamedTuple):
    """Where a chain normalises lengths.

    Attributes
    ----------
    to_one
        Scale to length 1, and not to the root of the dimension.
    in_plda
        Kaldi's PLDA also scales each vector: to the length that the "model" expects or, if
        "simple", to the root of its dimension.
    """

    before_mean: bool = False
    after_mean: bool = False
    after_matrix: bool = False
    to_one: bool = False
    in_plda: str | None = None


@dataclass(frozen=True)
class Chain:
    """Subtract ``mean``, apply ``matrix``, add ``offset``, reduce, and apply the PLDA.

    Without a PLDA, the results are compared by their cosine.
    """

    mean: Array
    matrix: Array
    offset: Array
    length_norm: LengthNorm
    plda: LinearPLDA | None
    reduction: Projection | None = None

    def affine(self, vectors: Array) -> Array:
        """Apply the steps up to the offset."""
        x = self._scaled(vectors, self.length_norm.before_mean) - self.mean
        return self._scaled(x, self.length_norm.after_mean) @ self.matrix.T + self.offset

    def normalise(self, vectors: Array) -> Array:
        """Apply the steps before the reduction."""
        return self._scaled(self.affine(vectors), self.length_norm.after_matrix)

    def reduce(self, vectors: Array) -> Array:
        """Apply the steps before the PLDA."""
        x = self.normalise(vectors)
        return x if self.reduction is None else self.reduction.transform(x)

    def project(self, vectors: Array, counts: Array | int = 1) -> Array:
        """Apply every step, to vectors that are each the mean of ``counts`` recordings."""
        if self.plda is None:
            return self.reduce(vectors)
        x = self.plda.transform(self.reduce(vectors))
        if self.length_norm.in_plda == "model":
            deviations = np.sqrt(self.plda.between_ + 1 / counts)
            return to_root_length(x / deviations) * deviations
        return to_root_length(x) if self.length_norm.in_plda == "simple" else x

    def _scaled(self, vectors: Array, is_wanted: bool) -> Array:
        if not is_wanted:
            return vectors
        return length_normalise(vectors) if self.length_norm.to_one else to_root_length(vectors)

    def adapted(self, vectors: Array, adaptation: Adaptation) -> Self:
        """Move the PLDA, and any mean that the later steps do not depend on, to a new domain."""
        assert isinstance(self.plda, PLDA)
        chain = self
        if not (self.offset.any() or self.length_norm.in_plda):  # Kaldi adapts only its PLDA
            chain = replace(self, mean=adaptation.centre(vectors, self.mean, self.matrix))
        return replace(chain, plda=adaptation.plda(self.plda, chain.reduce(vectors)))


class ChainBackend(ComparingBackend):
    """A back end that is one ``Chain``."""

    plda_: LinearPLDA | None

    @property
    def chain(self) -> Chain:
        """The trained steps."""
        raise NotImplementedError

    def exported_chain(self) -> Chain:
        """The steps as another program is to apply them, to the vectors alone."""
        return self.chain

    def _inputs(self, data: Embedded) -> Array:
        """What the chain is applied to."""
        refuse_zeros(data.values)
        return data.values

    def _with_chain(self, chain: Chain) -> Self:
        """Make a copy with a chain's mean and PLDA."""
        raise NotImplementedError

    @property
    def comparison(self) -> Comparison:
        return Comparison(None if self.plda_ is None else self.plda_.between_)

    def project(self, data: Embedded) -> Array:
        return self.chain.project(self._inputs(data))

    def adapted(self, data: Embedded, adaptation: Adaptation) -> Self:
        if not isinstance(self.plda_, PLDA):
            return super().adapted(data, adaptation)
        return self._with_chain(self.chain.adapted(self._inputs(data), adaptation))
