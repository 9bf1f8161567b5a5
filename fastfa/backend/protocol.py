"""What the system asks of a back end."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.scatter import check_speakers, sum_by
from fastfa.base import Array, as_array, as_codes
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone

if TYPE_CHECKING:
    from fastfa.backend.plda.adaptation import Adaptation

_MODELS_AT_A_TIME = 256


class Backend(Estimator):
    """A stage that learns from labelled embeddings how to score one against another.

    To add one, subclass this and write ``fit_chunks``, ``project`` and ``matrix``. Scoring goes
    from embeddings to projected rows, from the rows of a speaker to a model, and from a model and
    a test's row to a score. Higher means more alike, on any scale.

    Attributes
    ----------
    needs_occupancy
        Whether it reads ``Embedded.occupancy``.
    learns
        False if it needs no training, and so no speakers.
    enough
        The speakers, and the recordings among them, beyond which its scores keep their scale.
        Calibration's copies are then trained on a sample of that size. By default they take all.
    """

    needs_occupancy: ClassVar[bool] = False
    learns: ClassVar[bool] = True
    enough: ClassVar[tuple[int, int] | None] = None

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        """Train on chunks of embeddings, which need not fit in memory together.

        ``speakers`` (R,) count from 0. Those of a chunk are ``speakers[chunk.rows]``.
        """
        raise NotImplementedError

    def fit_folds(
        self, data: Chunks[Embedded], speakers: Array, sessions: Array, folds: Sequence[Array]
    ) -> list[Self]:
        """Train as ``fit_chunks`` does, and return a trained copy for each fold of calibration.

        Each of the ``folds`` marks the recordings (R,) to leave out, and ``sessions`` (R,) count
        from 0. By default there are no copies, and calibration trains its own.
        """
        self.fit_chunks(data, speakers)
        return []

    def project(self, data: Embedded) -> Array:
        """Do all the work that depends on one recording alone, and give a row (R, K) for each."""
        raise NotImplementedError

    def enrol(self, rows: Array, groups: Array) -> Array:
        """Make M models from projected rows (R, K), and the model from 0 that each belongs to.

        By default a model is the mean of its rows. It may have any width.
        """
        sizes = np.bincount(groups)
        return sum_by(groups, rows, len(sizes)) / sizes[:, None]

    def matrix(self, models: Array, tests: Array) -> Array:
        """Score (M, R) every model that ``enrol`` gave against every test that ``project`` gave."""
        raise NotImplementedError

    def pairs(self, models: Array, tests: Array, left: Array, right: Array) -> Array:
        """Score N trials, where trial i has ``models[left[i]]`` and ``tests[right[i]]``.

        By default they are picked from parts of ``matrix``.
        """
        scores, order = np.empty(len(left)), np.argsort(left)
        edges = np.searchsorted(left[order], np.arange(0, len(models), _MODELS_AT_A_TIME))
        for trials in filter(len, np.split(order, edges)):
            used_models, rows = np.unique(left[trials], return_inverse=True)
            used_tests, columns = np.unique(right[trials], return_inverse=True)
            scores[trials] = self.matrix(models[used_models], tests[used_tests])[rows, columns]
        return scores

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        """Estimate the bytes needed to train on embeddings of a shape: by default, five copies."""
        return 5 * 8 * math.prod(shape) * recordings

    def check_sizes(self, shape: tuple[int, ...], speakers: int, recordings: int) -> None:
        """Refuse, before any work, options that data of these sizes cannot carry."""

    def for_fold(self, speakers: int, recordings: int) -> Self:
        """Make an untrained copy for calibration, with sizes that fewer speakers can carry."""
        return clone(self)

    @property
    def reads_profile(self) -> bool:
        """Whether its scores depend on ``Embedded.profile``."""
        return False

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes that one recording's embedding may have, or none if any will do."""
        return []

    @property
    def n_features_in_(self) -> int:
        """The values in an embedding, under scikit-learn's name."""
        if not self.shapes:
            raise AttributeError(f"{type(self).__name__} takes any number of features")
        return math.prod(self.shapes[0])

    def describe(self) -> str:
        """Name the back end."""
        return type(self).__name__

    def adapted(self, data: Embedded, adaptation: "Adaptation") -> Self:
        """Make a copy for the domain of some recordings, if the back end can be adapted."""
        raise FastfaError(f"only a simplified PLDA can be adapted, and this is {self.describe()}")

    def speaker_space(self, data: Embedded) -> tuple[Array, Array] | None:
        """Give rows (R, K) in a PLDA's own axes, and the between-speaker variances (K,) there.

        Within a speaker, each column has the variance 1.
        """
        return None

    def fit(
        self, vectors: ArrayLike, speakers: ArrayLike, occupancy: ArrayLike | None = None
    ) -> Self:
        """Train on embeddings (R, ...) in memory, and each one's speaker by any labels.

        ``occupancy`` (R, C) is the frames in each Gaussian, for a back end that needs them.
        """
        data = self._checked(vectors, occupancy, shapes=[])
        codes = as_codes(speakers, len(data))
        check_speakers(np.bincount(codes))
        self.check_sizes(data.values.shape[1:], int(codes.max()) + 1, len(data))
        return self.fit_chunks(Chunks.of([data]), codes)

    def transform(self, vectors: ArrayLike, occupancy: ArrayLike | None = None) -> Array:
        """Check embeddings like those of ``fit``, and ``project`` them to rows (R, K)."""
        return self.project(self._checked(vectors, occupancy, self.shapes))

    def score(
        self,
        enrol: ArrayLike,
        test: ArrayLike,
        occupancy: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        counts: ArrayLike | None = None,
    ) -> Array:
        """Give the raw scores (R,) of two sets of embeddings (R, ...), row against row.

        ``occupancy`` is a pair of arrays like that of ``fit``. ``counts`` (R,) are the numbers of
        recordings that the enrolments are means of.
        """
        enrolled, tests = self._transform_both(enrol, test, occupancy)
        if len(enrolled) != len(tests):
            raise FastfaError(f"{len(enrolled)} enrolments cannot pair with {len(tests)} tests")
        rows = np.arange(len(tests))
        groups = rows if counts is None else np.repeat(rows, _as_counts(counts, len(rows)))
        return self.pairs(self.enrol(enrolled[groups], groups), tests, rows, rows)

    def score_matrix(
        self,
        enrol: ArrayLike,
        test: ArrayLike,
        occupancy: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Array:
        """Give the raw scores (M, R) of every embedding of one set against every one of another."""
        enrolled, tests = self._transform_both(enrol, test, occupancy)
        return self.matrix(self.enrol(enrolled, np.arange(len(enrolled))), tests)

    def _transform_both(
        self, enrol: ArrayLike, test: ArrayLike, occupancy: tuple[ArrayLike, ArrayLike] | None
    ) -> tuple[Array, Array]:
        if occupancy is None:
            return self.transform(enrol), self.transform(test)
        if not self.needs_occupancy or len(occupancy) != 2:
            raise FastfaError(
                "`occupancy` is a pair of arrays, for a back end that needs them. To give the "
                "recordings in each enrolment, name `counts`"
            )
        return self.transform(enrol, occupancy[0]), self.transform(test, occupancy[1])

    def _checked(
        self, vectors: ArrayLike, occupancy: ArrayLike | None, shapes: list[tuple[int, ...]]
    ) -> Embedded:
        values = np.asarray(vectors)
        shape: tuple[int | str, ...] = values.shape[1:] or ("D",)
        if shapes and shape not in shapes:
            shape = shapes[0]  # which the message then names
        dtype = np.float32 if values.dtype == np.float32 else float
        values = as_array(values, "vectors", "R", *shape, dtype=dtype)
        if (occupancy is not None) != self.needs_occupancy:
            need = "needs" if self.needs_occupancy else "takes no"
            raise FastfaError(
                f"{type(self).__name__} {need} `occupancy`, the frames in each Gaussian"
            )
        if occupancy is not None:
            occupancy = as_array(occupancy, "occupancy", len(values), "C", dtype=np.float32)
        return Embedded(values, occupancy, rows=np.arange(len(values)))


def _as_counts(counts: ArrayLike, size: int) -> Array:
    values = as_array(counts, "counts", size)
    if (values < 1).any() or (values % 1).any():
        raise FastfaError("`counts` must be whole numbers of recordings, from 1")
    return values.astype(np.intp)
