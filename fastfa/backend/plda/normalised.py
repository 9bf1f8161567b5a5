"""A PLDA on vectors whose lengths are normalised twice, which is the form that pyannote stores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from fastfa.backend.chain import Chain, ChainBackend, LengthNorm
from fastfa.backend.plda.simplified import PLDA
from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.estimator import learned, with_learned
from fastfa.io.pyannote import PyannoteModel


@dataclass(eq=False, kw_only=True)
class NormalisedPLDA(ChainBackend):
    """Subtract ``mean_``, normalise, apply ``projection_``, subtract ``offset_``, normalise, PLDA.

    A vector is normalised to the root of its dimension.
    """

    mean_: Array = learned("D")
    projection_: Array = learned("Q D")
    offset_: Array = learned("Q")
    plda_: PLDA = learned()

    @property
    def chain(self) -> Chain:
        length_norm = LengthNorm(after_mean=True, after_matrix=True)
        return Chain(self.mean_, self.projection_, -self.offset_, length_norm, self.plda_)

    def _with_chain(self, chain: Chain) -> Self:
        return with_learned(self, mean_=chain.mean, plda_=chain.plda)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.mean_.shape]

    def describe(self) -> str:
        return f"pyannote's LDA to {len(self.offset_)} and PLDA"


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
