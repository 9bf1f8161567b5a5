"""The back end for i-vectors and other plain vectors."""

import logging
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.adaptation import Adaptation
from fastfa.backend.comparison import ComparingBackend, Comparison, LinearPLDA
from fastfa.backend.linear import Reduction, Whitener, length_normalise
from fastfa.backend.plda import PLDA
from fastfa.base import Array, as_array, refuse_zeros
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned
from fastfa.features.profile import MISFITS
from fastfa.io.kaldi_models import KaldiModel
from fastfa.io.pyannote import PyannoteModel

log = logging.getLogger(__name__)

_SQUARE_MATRICES = 25  # of D × D, held at once in training


@dataclass(eq=False, kw_only=True)
class VectorBackend(ComparingBackend):
    """Centre and whiten, normalise lengths, reduce, and score by PLDA or by cosine.

    Lengths are not normalised again after a reduction: that cost about a point of EER on held-out
    training speakers.

    Parameters
    ----------
    reduction
        ``LDA``, ``HLDA`` or the like, if any.
    plda
        ``PLDA`` or ``SubspacePLDA``. None scores by cosine.
    spectrum
        Append each recording's long-term spectrum and pitch to its vector, if training has them.

    Attributes
    ----------
    whitener_, reduction_, plda_
        The trained steps.
    guess_ : (D + 1, P) or None
        Predicts the spectrum from a vector and a 1, for recordings that come without one.

    Examples
    --------
    >>> backend = fastfa.VectorBackend(reduction=fastfa.LDA(dim=10)).fit(vectors, speakers)
    >>> backend.score_matrix(vectors[:2], vectors[:5]).shape
    (2, 5)
    """

    reduction: Reduction | None = None
    plda: LinearPLDA | None = field(default_factory=PLDA)
    spectrum: bool = True

    guess_: Array | None = learned("D P")
    whitener_: Whitener = learned()
    reduction_: Reduction | None = learned()
    plda_: LinearPLDA | None = learned()

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        if len(shape) != 1:
            raise FastfaError(f"a VectorBackend takes plain vectors, not values of shape {shape}")
        (size,) = shape
        if self.reduction is not None:
            self.reduction.check_sizes(size, speakers)
            size = self.reduction.output_dim(size, speakers)
        if self.plda is not None:
            self.plda.check_sizes(size, speakers, recordings)

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return super().memory(shape, speakers, recordings) + 8 * _SQUARE_MATRICES * shape[0] ** 2

    def for_fold(self, speakers: int, recordings: int) -> Self:
        size, reduction, plda = len(self.whitener_.projection_), self.reduction, self.plda
        if reduction is not None:
            reduction = reduction.for_fold(size, speakers)
            size = reduction.output_dim(size, speakers)
        if plda is not None:
            plda = plda.limited_to(size, speakers, recordings)
        return clone(self, reduction=reduction, plda=plda)

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        whole, self.guess_ = join_embedded(data.each(), len(speakers)), None
        if self.spectrum and whole.profile is not None:
            x = np.column_stack([whole.values, np.ones(len(whole))])
            gram = x.T @ x + np.eye(x.shape[1])
            self.guess_ = np.linalg.solve(gram, x.T @ whole.profile[:, :-MISFITS])
        vectors = self._joined(whole)
        self.whitener_ = Whitener(shrink=self.plda is None or self.plda.shrinks).fit(vectors)
        vectors = self._normalise(vectors)
        self.reduction_ = self.plda_ = None
        if self.reduction is not None:
            self.reduction_ = clone(self.reduction).fit(vectors, speakers)
            vectors = self.reduction_.transform(vectors)
        if self.plda is not None:
            self.plda_ = clone(self.plda).fit(vectors, speakers)
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.whitener_.mean_.shape if self.guess_ is None else (len(self.guess_) - 1,)]

    @property
    def reads_profile(self) -> bool:
        return self.guess_ is not None

    @property
    def comparison(self) -> Comparison:
        return Comparison(None if self.plda_ is None else self.plda_.between_)

    def describe(self) -> str:
        steps = []
        kept, size = self.whitener_.projection_.shape
        if kept < size:
            steps.append(f"{size - kept} of {size} dimensions dropped as constant or redundant")
        if self.reduction_ is not None:
            steps.append(self.reduction_.describe())
        steps.append("cosine" if self.plda_ is None else type(self.plda_).__name__)
        return ", ".join(steps)

    def normalise(self, vectors: ArrayLike) -> Array:
        """Centre and whiten vectors, and scale them to length 1.

        Parameters
        ----------
        vectors : (R, D)

        Returns
        -------
        array
            What the reduction sees.
        """
        return self._normalise(
            self._joined(Embedded(as_array(vectors, "vectors", "R", *self.shapes[0])))
        )

    def _joined(self, data: Embedded) -> Array:
        """The vectors, with their spectra if the back end takes those."""
        x = data.values
        refuse_zeros(x)
        if self.guess_ is None:
            return x
        if data.profile is None:
            return np.hstack([x, x @ self.guess_[:-1] + self.guess_[-1]])
        return np.hstack([x, data.profile[:, :-MISFITS]])

    def _normalise(self, joined: Array) -> Array:
        x = self.whitener_.transform(joined)
        return length_normalise(x) if x.shape[1] > 1 else x  # one dimension would keep only a sign

    def reduce(self, vectors: ArrayLike) -> Array:
        """Normalise vectors, and apply the reduction.

        Parameters
        ----------
        vectors : (R, D)

        Returns
        -------
        array
            What the PLDA, or the cosine, sees.
        """
        return self._reduce(self.normalise(vectors))

    def _reduce(self, normalised: Array) -> Array:
        return normalised if self.reduction_ is None else self.reduction_.transform(normalised)

    def project(self, data: Embedded) -> Array:
        x = self._reduce(self._normalise(self._joined(data)))
        return x if self.plda_ is None else self.plda_.transform(x)

    def adapted(self, data: Embedded, adaptation: Adaptation) -> Self:
        if not isinstance(self.plda_, PLDA):
            return super().adapted(data, adaptation)
        backend, joined, whitener = copy(self), self._joined(data), self.whitener_
        backend.whitener_ = copy(whitener)
        backend.whitener_.mean_ = adaptation.centre(joined, whitener.mean_, whitener.projection_)
        backend.plda_ = adaptation.plda(self.plda_, self._reduce(backend._normalise(joined)))
        return backend

    def as_pyannote(self) -> PyannoteModel:
        if self.guess_ is not None:
            raise FastfaError(
                "pyannote has no profiles: train a back end without them, `profile=False`"
            )
        return self._portable()

    def as_kaldi(self) -> KaldiModel:
        if self.guess_ is None:
            return super().as_kaldi()
        log.warning(
            "Kaldi has no profiles, so it will give the raw scores of vectors that lack them. For "
            "the same scores from both programs, train with `profile=False`"
        )
        mean, whitening, _, *plda = self._portable()
        size = len(self.guess_) - 1
        joining = np.hstack([np.eye(size + 1, size), self.guess_])  # of a vector and a 1
        joining[-1] -= mean
        normalisations = False, False, True, False
        return KaldiModel(np.zeros(size), (joining @ whitening).T, tuple(plda), normalisations)  # type: ignore[arg-type]

    def _portable(self) -> PyannoteModel:
        if self.plda_ is None:
            return super().as_pyannote()
        whitening, rows, mean = self.whitener_.projection_, self.plda_.projection_, self.plda_.mean_
        if self.reduction_ is not None:
            rows = rows @ self.reduction_.projection_
            mean = self.reduction_.mean_ + np.linalg.pinv(self.reduction_.projection_) @ mean
        length = np.sqrt(len(whitening))  # of pyannote's vectors, where ours have 1
        return PyannoteModel.of(
            (self.whitener_.mean_, whitening, np.zeros(len(whitening))),
            (length * mean, rows / length, self.plda_.between_),
        )
