"""A back end imported from Kaldi."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastfa.backend.adaptation import Adaptation
from fastfa.backend.comparison import ComparingBackend, Comparison
from fastfa.backend.linear import length_normalise
from fastfa.backend.normalised_plda import normalised
from fastfa.backend.plda import PLDA
from fastfa.base import Array, as_array
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.files import PathLike
from fastfa.io.kaldi_models import KaldiModel, read_kaldi_plda
from fastfa.io.kaldi_objects import read_kaldi_array


@dataclass(eq=False, kw_only=True)
class KaldiBackend(ComparingBackend):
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
    def comparison(self) -> Comparison:
        return Comparison(self.plda_.between_)

    def project(self, data: Embedded) -> Array:
        """Only as far as the point where the recipe averages a speaker's vectors."""
        return normalised(data.values) if self.normalise_first else self._transformed(data.values)

    def speaker_space(self, data: Embedded) -> tuple[Array, Array]:
        return self._in_plda_space(self.project(data), 1), self.plda_.between_

    def enrol(self, rows: Array, groups: Array) -> Array:
        models = super().enrol(rows, groups)
        means, counts = models[:, :-1], models[:, -1:]
        return np.hstack([self._in_plda_space(means, counts), counts])

    def pairs(self, models: Array, tests: Array, left: Array, right: Array) -> Array:
        return super().pairs(models, self._in_plda_space(tests, 1), left, right)

    def matrix(self, models: Array, tests: Array) -> Array:
        return super().matrix(models, self._in_plda_space(tests, 1))

    def adapted(self, data: Embedded, adaptation: Adaptation) -> Self:
        backend = copy(self)
        backend.plda_ = adaptation.plda(self.plda_, self._for_plda(self.project(data)))
        return backend

    def as_kaldi(self) -> KaldiModel:
        if self.mean_ is None:
            raise FastfaError("this back end was imported with no mean: import it again with one")
        plda = self.plda_.mean_, self.plda_.projection_, self.plda_.between_
        normalisations = self.normalise_first, False, self.length_norm, True
        return KaldiModel(self.mean_, self.matrix_, plda, normalisations, self.simple_length_norm)

    def _transformed(self, vectors: Array) -> Array:
        x = vectors if self.mean_ is None else vectors - self.mean_
        linear, offset = np.split(self.matrix_, [x.shape[1]], axis=1)
        return x @ linear.T + offset.sum(axis=1)

    def _for_plda(self, rows: Array) -> Array:
        x = self._transformed(normalised(rows)) if self.normalise_first else rows
        return normalised(x) if self.length_norm else x

    def _in_plda_space(self, means: Array, counts: Array | int) -> Array:
        """Kaldi also scales a mean of ``counts`` vectors to the length that its model expects."""
        x = self.plda_.transform(self._for_plda(means))
        if self.simple_length_norm:
            return normalised(x)
        deviations = np.sqrt(self.plda_.between_ + 1 / counts)
        return length_normalise(x / deviations) * deviations * np.sqrt(x.shape[1])
