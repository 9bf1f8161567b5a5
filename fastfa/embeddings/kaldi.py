"""An i-vector extractor imported from Kaldi."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.embeddings.ivector import TotalVariability
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.files import PathLike
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa.io.kaldi.models import read_kaldi_extractor


@dataclass(eq=False, kw_only=True)
class KaldiIVectors(TotalVariability):
    """Kaldi's model has no means of its own: Gaussian c's is M[c] w, and w's prior has an offset
    along its first axis, which its i-vectors leave out. That is T = M about other means.

    Attributes
    ----------
    offsets_
        Those means, less the UBM's.
    """

    offsets_: Array = learned("C F")

    @classmethod
    def read(cls, path: PathLike, ubm: UBM) -> Self:
        """Read a final.ie, whose frames a UBM aligns."""
        loadings, precisions, offset = read_kaldi_extractor(path)
        if loadings.shape[:2] != ubm.means_.shape:
            raise FastfaError(
                f"{path} has {len(loadings)} Gaussians of {loadings.shape[1]} features, and the "
                f"UBM {len(ubm.means_)} of {ubm.means_.shape[1]}: give the two of one system"
            )
        model = cls(rank=loadings.shape[2])
        model.shape(*ubm.means_.shape)
        model.loadings_, model.precisions_ = np.float32(loadings), np.float32(precisions)  # type: ignore[assignment]
        model.offsets_, model.history_ = offset * loadings[..., 0] - ubm.means_, []
        return model

    def describe(self) -> str:
        return f"Kaldi's i-vectors of rank {self.rank}"

    def _linear_terms(self, stats: Stats) -> Array:
        return super()._linear_terms(stats) - stats.n @ self._projected_offsets

    @cached_property
    def _projected_offsets(self) -> Array:
        weighted = self._projections[0].reshape(self.loadings_.shape)
        return np.einsum("cf,cfj->cj", self.offsets_.astype(np.float32), weighted)
