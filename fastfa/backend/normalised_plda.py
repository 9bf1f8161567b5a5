"""A PLDA on vectors whose lengths are normalised twice, which is the form that pyannote stores."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from fastfa.backend.adaptation import Adaptation
from fastfa.backend.comparison import ComparingBackend, Comparison
from fastfa.backend.linear import length_normalise
from fastfa.backend.plda import PLDA
from fastfa.base import Array, refuse_zeros
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.io.pyannote import PyannoteModel


@dataclass(eq=False, kw_only=True)
class NormalisedPLDA(ComparingBackend):
    """Subtract ``mean_``, normalise, apply ``projection_``, subtract ``offset_``, normalise, PLDA.

    A vector is normalised to the root of its dimension.
    """

    mean_: Array = learned("D")
    projection_: Array = learned("Q D")
    offset_: Array = learned("Q")
    plda_: PLDA = learned()

    def as_pyannote(self) -> PyannoteModel:
        return PyannoteModel.of(
            (self.mean_, self.projection_, self.offset_),
            (self.plda_.mean_, self.plda_.projection_, self.plda_.between_),
        )

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape]

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.plda_.between_)

    def describe(self) -> str:
        return f"pyannote's LDA to {len(self.offset_)} and PLDA"

    def project(self, data: Embedded) -> Array:
        refuse_zeros(data.values)
        return self.plda_.transform(self._normalised(data.values))

    def _normalised(self, vectors: Array) -> Array:
        return normalised(normalised(vectors - self.mean_) @ self.projection_.T - self.offset_)

    def adapted(self, data: Embedded, adaptation: Adaptation) -> Self:
        backend = copy(self)
        if not self.offset_.any():  # or the second centring would no longer suit the first
            backend.mean_ = adaptation.centre(data.values, self.mean_, self.projection_)
        backend.plda_ = adaptation.plda(self.plda_, backend._normalised(data.values))
        return backend


def from_pyannote(model: PyannoteModel) -> NormalisedPLDA:
    """Take the PLDA's axes as pyannote does, so that their signs are the same."""
    try:
        within = np.linalg.inv(model.tr.T @ model.tr)
        between = np.linalg.inv((model.tr.T / model.psi) @ model.tr)
        ratios, columns = linalg.eigh(between, within)
    except np.linalg.LinAlgError:
        raise FastfaError("the PLDA's matrix tr is singular, so it is damaged") from None
    backend = NormalisedPLDA()
    backend.mean_, backend.projection_, backend.offset_ = model.mean1, model.lda.T, model.mean2
    backend.plda_ = PLDA.from_diagonal(model.mu, columns.T[::-1], ratios[::-1].clip(min=0))
    return backend


def normalised(vectors: Array) -> Array:
    """Scale each row to the root of its dimension."""
    return length_normalise(vectors) * np.sqrt(vectors.shape[1])
