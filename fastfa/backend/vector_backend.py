"""The back end for i-vectors and other plain vectors."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.chain import Chain, ChainBackend, LengthNorm
from fastfa.backend.comparison import LinearPLDA
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.reduction.linear import Reduction, Whitener
from fastfa.base import Array, as_array
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned, with_learned
from fastfa.features.profile import measured_part

log = logging.getLogger(__name__)

_SQUARE_MATRICES = 25  # of D × D, held at once in training


@dataclass(eq=False, kw_only=True)
class VectorBackend(ChainBackend):
    """Centre and whiten, normalise lengths, reduce, and score by PLDA or by cosine.

    Lengths are not normalised again after a reduction, which would raise the errors.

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
            self.guess_ = np.linalg.solve(gram, x.T @ measured_part(whole.profile))
        vectors = self._inputs(whole)
        self.whitener_ = Whitener(shrink=self.plda is None or self.plda.shrinks).fit(vectors)
        self.reduction_ = self.plda_ = None
        vectors = self.chain.normalise(vectors)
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
        """Centre and whiten vectors (R, D), and scale them to length 1, ready for the reduction."""
        return self.chain.normalise(self._checked_inputs(vectors))

    def reduce(self, vectors: ArrayLike) -> Array:
        """Normalise vectors (R, D) and apply the reduction, ready for the PLDA or the cosine."""
        return self.chain.reduce(self._checked_inputs(vectors))

    def _checked_inputs(self, vectors: ArrayLike) -> Array:
        return self._inputs(Embedded(as_array(vectors, "vectors", "R", *self.shapes[0])))

    def _inputs(self, data: Embedded) -> Array:
        """The vectors, followed by their spectra if the back end takes those."""
        x = super()._inputs(data)
        if self.guess_ is None:
            return x
        if data.profile is None:
            return np.hstack([x, x @ self.guess_[:-1] + self.guess_[-1]])
        return np.hstack([x, measured_part(data.profile)])

    @property
    def chain(self) -> Chain:
        mean, matrix = self.whitener_.mean_, self.whitener_.projection_
        length_norm = LengthNorm(
            after_matrix=len(matrix) > 1, to_one=True
        )  # or only a sign is left
        return Chain(mean, matrix, np.zeros(len(matrix)), length_norm, self.plda_, self.reduction_)

    def _with_chain(self, chain: Chain) -> Self:
        whitener = with_learned(self.whitener_, mean_=chain.mean)
        return with_learned(self, whitener_=whitener, plda_=chain.plda)

    def exported_chain(self) -> Chain:
        chain = self.chain
        if self.guess_ is None:
            return chain
        log.warning(
            "other programs have no profiles, so they will give the raw scores of vectors that "
            "lack them. For the same scores from both, train with `profile=False`"
        )
        size = len(self.guess_) - 1
        joining = np.hstack([np.eye(size + 1, size), self.guess_])  # of a vector and a 1
        joining[-1] -= chain.mean
        affine = chain.matrix @ joining.T
        return replace(chain, mean=np.zeros(size), matrix=affine[:, :-1], offset=affine[:, -1])
