"""A back end imported from Kaldi."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastfa.backend.chain import Chain, ChainBackend, LengthNorm, to_root_length
from fastfa.backend.plda.adaptation import Adaptation
from fastfa.backend.plda.simplified import PLDA
from fastfa.base import Array, as_array
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import learned, with_learned
from fastfa.files import PathLike
from fastfa.io.kaldi.models import read_kaldi_plda
from fastfa.io.kaldi.objects import read_kaldi_array


@dataclass(eq=False, kw_only=True)
class KaldiBackend(ChainBackend):
    """Kaldi's recipe: subtract a mean, transform, normalise the length, then its PLDA scoring.

    With ``normalise_first``, lengths are also normalised before the mean is subtracted.
    ``simple_length_norm`` is Kaldi's --simple-length-normalization.
    """

    length_norm: bool = True
    normalise_first: bool = False
    simple_length_norm: bool = False

    mean_: Array | None = learned("D")
    matrix_: Array = learned("Q E")  # E is D, or D + 1 if the last column is an offset
    plda_: PLDA = learned()

    @classmethod
    def read(
        cls,
        plda: PathLike,
        mean: PathLike | None = None,
        transform: PathLike | None = None,
        **options: Any,
    ) -> Self:
        """Read Kaldi's plda, and optionally its mean.vec and transform.mat."""
        backend, parameters = cls(**options), read_kaldi_plda(plda)
        try:
            backend.plda_ = PLDA.from_diagonal(*parameters)
        except FastfaError as error:
            raise FastfaError(f"{plda} is a damaged PLDA: {error}") from None
        dim = len(backend.plda_.mean_)
        if transform is None:
            backend.matrix_, backend.mean_, sizes = np.eye(dim), np.zeros(dim), [dim]
        else:
            matrix = as_array(read_kaldi_array(transform), f"for this PLDA, {transform}", dim, "D")
            backend.matrix_, backend.mean_ = matrix, None
            sizes = [matrix.shape[1] - 1, matrix.shape[1]]  # with an offset, and without
        if mean is not None:
            centre = read_kaldi_array(mean)
            size = len(centre) if len(centre) in sizes else sizes[0]
            backend.mean_ = as_array(centre, f"for this PLDA and transform, {mean}", size)
        return backend

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        columns = self.matrix_.shape[1]
        return [(columns - 1,), (columns,)] if self.mean_ is None else [self.mean_.shape]

    @property
    def chain(self) -> Chain:
        return self._chain_for(self.shapes[-1][0])

    def _chain_for(self, size: int) -> Chain:
        """Only the vectors' size tells whether the last column of Kaldi's matrix is an offset."""
        matrix, offset = np.split(self.matrix_, [size], axis=1)
        length_norm = LengthNorm(
            before_mean=self.normalise_first,
            after_matrix=self.length_norm,
            in_plda="simple" if self.simple_length_norm else "model",
        )
        mean = np.zeros(size) if self.mean_ is None else self.mean_
        return Chain(mean, matrix, offset.sum(axis=1), length_norm, self.plda_)

    def exported_chain(self) -> Chain:
        if self.mean_ is None:
            raise FastfaError("this back end was imported with no mean: import it again with one")
        return self.chain

    def project(self, data: Embedded) -> Array:
        """Go only as far as the point where the recipe averages a speaker's vectors."""
        if self.normalise_first:
            return to_root_length(data.values)
        return self._chain_for(data.values.shape[1]).affine(data.values)

    def _rest_of_chain(self, size: int) -> Chain:
        """The steps that follow ``project``, for rows of this size."""
        if self.normalise_first:
            return self._chain_for(size)
        zeros = np.zeros(size)
        return replace(self.chain, mean=zeros, matrix=np.eye(size), offset=zeros)

    def _finished(self, rows: Array, counts: Array | int = 1) -> Array:
        return self._rest_of_chain(rows.shape[1]).project(rows, counts)

    def speaker_space(self, data: Embedded) -> tuple[Array, Array]:
        return self._finished(self.project(data)), self.plda_.between_

    def enrol(self, rows: Array, groups: Array) -> Array:
        means, counts = np.hsplit(super().enrol(rows, groups), [-1])
        return np.hstack([self._finished(means, counts), counts])

    def pairs(self, models: Array, tests: Array, left: Array, right: Array) -> Array:
        return super().pairs(models, self._finished(tests), left, right)

    def matrix(self, models: Array, tests: Array) -> Array:
        return super().matrix(models, self._finished(tests))

    def adapted(self, data: Embedded, adaptation: Adaptation) -> Self:
        chain = self._chain_for(data.values.shape[1]).adapted(data.values, adaptation)
        return with_learned(self, plda_=chain.plda)
