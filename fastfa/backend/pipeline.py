"""Whole back ends for plain vectors: ours, and one imported from Kaldi."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.linear import MAX_DIM, Reduction, Whitener, length_normalise
from fastfa.backend.plda import PLDA
from fastfa.backend.scatter import check_speakers
from fastfa.backend.scoring import Comparison
from fastfa.backend.subspace_plda import SubspacePLDA
from fastfa.base import Array, Estimator, all_zero, as_array, as_codes, learned
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike
from fastfa.io.kaldi_objects import read_kaldi_array, read_kaldi_plda


@dataclass(eq=False, kw_only=True)
class Backend(Estimator):
    """Projects one embedding into a space where its ``comparison`` scores it."""

    needs_counts: ClassVar[bool] = False

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes that one recording's embedding may have: nearly always just one."""
        raise NotImplementedError

    @property
    def comparison(self) -> Comparison:
        """How projected vectors are scored."""
        raise NotImplementedError

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        """Project embeddings to (R, K). A speaker is enrolled as the mean of these."""
        raise NotImplementedError

    def describe(self) -> str:
        """A short name."""
        return type(self).__name__

    def finish(self, means: Array, counts: Array) -> Array:
        """A last step, for means of ``counts`` projected vectors."""
        return means

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        """Refuse sizes that such data cannot carry, naming the largest that would work."""

    def untrained(self, speakers: int, recordings: int) -> Self:
        """A copy with the same options, lowered to what this much data can carry."""
        return replace(self)

    @property
    def adaptable(self) -> bool:
        """Whether ``adapted`` is available."""
        return isinstance(getattr(self, "plda", None), PLDA)

    def adapted(self, vectors: ArrayLike, within: float, between: float) -> Self:
        """A copy that is adapted to unlabelled vectors."""
        raise NotImplementedError

    def score(
        self, enrol: ArrayLike, test: ArrayLike, counts: tuple[Any, Any] = (None, None)
    ) -> Array:
        """Raw scores (R,) of ``enrol[r]`` against ``test[r]``, with each side's LVM counts."""
        sides = [self.transform(*side) for side in zip((enrol, test), counts, strict=True)]
        if len(sides[0]) != len(sides[1]):
            raise FastfaError(f"{len(sides[0])} enrolments cannot pair with {len(sides[1])} tests")
        left, right = (self.finish(side, np.ones(len(side))) for side in sides)
        return self.comparison.pairs(left, right, *[np.arange(len(left))] * 2)


@dataclass(eq=False, kw_only=True)
class VectorBackend(Backend):
    """Centre and whiten, normalise lengths, reduce, then score by PLDA or, without one, cosine.

    Lengths are not normalised again after a reduction: that cost about a point of EER on held-out
    training speakers.
    """

    reduction: Reduction | None = None
    plda: PLDA | SubspacePLDA | None = field(default_factory=PLDA)

    whitener_: Whitener = learned()

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        (size,) = shape
        if self.reduction is not None:
            self.reduction.check_sizes(size, speakers)
            size = self.reduction.output_dim(size, speakers)
        if self.plda is not None:
            self.plda.check_sizes(size, speakers, recordings)

    def untrained(self, speakers: int, recordings: int) -> Self:
        reduction, plda = self.reduction, self.plda
        if reduction is not None:
            dim = reduction.dim and reduction.most(reduction.dim, speakers)
            reduction = replace(reduction, dim=dim)
        size = len(self.whitener_.projection_) if hasattr(self, "whitener_") else None
        if reduction is not None:
            size = reduction.output_dim(size or MAX_DIM, speakers)
        return replace(
            self, reduction=reduction, plda=plda and plda.lowered(size, speakers, recordings)
        )

    def fit(self, vectors: ArrayLike, speakers: ArrayLike) -> Self:
        """Train on vectors (R, D) and the speaker of each."""
        x = as_array(vectors, "vectors", "R", "D")
        codes = as_codes(speakers, len(x))
        check_speakers(np.bincount(codes))
        self.check_sizes(x.shape[1:], codes.max() + 1, len(x))
        self.whitener_ = Whitener(shrink=getattr(self.plda, "shrinkage", "auto") != 0).fit(x)
        if self.reduction is not None:
            self.reduction.fit(self.normalise(x), codes)
        if self.plda is not None:
            self.plda.fit(self.reduce(x), codes)
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.whitener_.mean_.shape]

    @property
    def comparison(self) -> Comparison:
        return Comparison(None if self.plda is None else self.plda.between_)

    def describe(self) -> str:
        scoring = "cosine" if self.plda is None else type(self.plda).__name__
        steps = [scoring]
        if self.reduction is not None:
            steps.insert(0, f"{type(self.reduction).__name__} to {len(self.reduction.projection_)}")
        kept, size = self.whitener_.projection_.shape
        if kept < size:
            steps.insert(0, f"{size - kept} of {size} dimensions dropped as constant or redundant")
        return ", ".join(steps)

    def normalise(self, vectors: ArrayLike) -> Array:
        """Centred, whitened vectors of length 1."""
        x = as_array(vectors, "vectors", "R", *self.shapes[0])
        if (zero := all_zero(x)).any():
            raise FastfaError(f"vectors[{zero.argmax()}] is nothing but zeros: repair or remove it")
        x = self.whitener_.transform(x)
        return length_normalise(x) if x.shape[1] > 1 else x  # one dimension would keep only a sign

    def reduce(self, vectors: ArrayLike) -> Array:
        """The vectors that the PLDA, or the cosine, sees."""
        x = self.normalise(vectors)
        return x if self.reduction is None else self.reduction.transform(x)

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        x = self.reduce(vectors)
        return x if self.plda is None else self.plda.transform(x)

    def adapted(self, vectors: ArrayLike, within: float, between: float) -> Self:
        assert isinstance(self.plda, PLDA)
        backend = copy(self)
        backend.whitener_ = copy(self.whitener_)
        backend.whitener_.mean_ = as_array(vectors, "vectors", "R", *self.shapes[0]).mean(axis=0)
        backend.plda = self.plda.adapted(backend.reduce(vectors), within, between)
        return backend


@dataclass(eq=False, kw_only=True)
class KaldiBackend(Backend):
    """Kaldi's recipe: subtract a mean, transform, normalise the length, then its PLDA scoring."""

    plda: PLDA
    length_norm: bool = True

    mean_: Array | None = learned("D")
    matrix_: Array = learned("Q E")  # E is D, or D + 1 if the last column is an offset

    @classmethod
    def read(
        cls,
        plda: PathLike,
        mean: PathLike | None = None,
        transform: PathLike | None = None,
        length_norm: bool = True,
    ) -> Self:
        """Read Kaldi's plda, and optionally its mean.vec and transform.mat."""
        parameters = read_kaldi_plda(plda)
        try:
            model = PLDA.from_diagonal(*parameters)
        except FastfaError as error:
            raise FastfaError(f"{plda} is a damaged PLDA: {error}") from None
        dim, backend = len(model.mean_), cls(plda=model, length_norm=length_norm)
        matrix = np.eye(dim, dim + 1) if transform is None else read_kaldi_array(transform)
        backend.matrix_ = as_array(matrix, f"for this PLDA, {transform}", dim, "D")
        backend.mean_ = None
        if mean is not None:
            centre, columns = read_kaldi_array(mean), matrix.shape[1]
            size = columns - (transform is None or centre.shape != (columns,))
            backend.mean_ = as_array(centre, f"for this PLDA and transform, {mean}", size)
        elif transform is None:
            backend.mean_ = np.zeros(dim)
        return backend

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        columns = self.matrix_.shape[1]
        return [(columns - 1,), (columns,)] if self.mean_ is None else [self.mean_.shape]

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.plda.between_)

    def transform(self, vectors: ArrayLike, counts: ArrayLike | None = None) -> Array:
        shape = np.shape(vectors)[1:]
        x = as_array(vectors, "vectors", "R", *(shape if shape in self.shapes else self.shapes[0]))
        x, size = x if self.mean_ is None else x - self.mean_, x.shape[1]
        return x @ self.matrix_[:, :size].T + self.matrix_[:, size:].sum(axis=1)

    def _for_plda(self, x: Array) -> Array:
        return length_normalise(x) * np.sqrt(x.shape[1]) if self.length_norm else x

    def finish(self, means: Array, counts: Array) -> Array:
        """Kaldi also rescales each vector to the length that its own model expects."""
        x = self.plda.transform(self._for_plda(means))
        spread = np.sqrt(self.plda.between_ + 1 / counts[:, None])
        return length_normalise(x / spread) * spread * np.sqrt(x.shape[1])

    def adapted(self, vectors: ArrayLike, within: float, between: float) -> Self:
        backend = copy(self)
        backend.plda = self.plda.adapted(self._for_plda(self.transform(vectors)), within, between)
        return backend
