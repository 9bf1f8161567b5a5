"""Weaken the ratios of vectors that are unlike those of training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.reduction.linear import length_normalise
from fastfa.base import Array
from fastfa.calibration.held_out_trials import TrialSides
from fastfa.estimator import Estimator, clone, learned

MOST_VECTORS = 5000  # that it learns from
_FOLDS = 8
_SHRINKAGE = 0.8  # of the covariance, towards a sphere
_LEAST_DEVIATION = 0.1  # of log distances, so that a slight difference is never novel
_NEGLIGIBLE = 1e-8  # a sum of squares along an axis that the vectors do not use
_DIMENSIONS = range(32, 2049)  # in fewer, a distance says too little of one vector
# Two strangers on one strange channel score this share of the way from other strangers to one
# person. Training's damaged copies needed 0.2, and real telephones about 0.5.
_SHARED_CHANNEL = 0.35


@dataclass(eq=False, kw_only=True)
class Familiarity(Estimator):
    """A Gaussian of the training vectors' directions.

    A vector's novelty is its log distance from that, in standard deviations above what a new
    speaker's would be, less any allowance.

    Parameters
    ----------
    novelties, factors, shifts
        What is done to a log ratio at each of some novelties. Between them it changes evenly. The
        shift goes by the lesser novelty of a trial's sides, as two strangers on one strange channel
        sound alike. The factor comes after it, and goes by the greater.
    """

    novelties: Sequence[float] = (0.6, 1.5, 5.0)
    factors: Sequence[float] = (1.0, 0.6, 0.1)
    shifts: Sequence[float] = (0.0, 0.0, 0.0)

    mean_: Array = learned("D")
    whitener_: Array = learned("D D")
    usual_: Array = learned("B")  # the log distance whose novelty is 0, and the step to 1

    @staticmethod
    def suits(vectors: Array, speakers: Array) -> bool:
        """Whether some vectors (R, ...) are plain ones, of enough dimensions and speakers."""
        if vectors.ndim != 2 or vectors.shape[1] not in _DIMENSIONS or len(set(speakers)) < _FOLDS:
            return False
        x = length_normalise(vectors.astype(float))
        return bool(
            np.linalg.matrix_rank(x.T @ x, _NEGLIGIBLE, hermitian=True) >= _DIMENSIONS.start
        )

    @classmethod
    def of(cls, vectors: Array, speakers: Array, gap: float, has_conditions: bool) -> Self:
        """Learn from vectors (R, D) that it ``suits``, and their speakers.

        Parameters
        ----------
        gap
            How far one person's log ratios usually lie above those of strangers.
        has_conditions
            Whether calibration by condition allows for channels already. Novelty then counts from
            one deviation further out, and only the most novel vectors have their ratios scaled.
        """
        shift, allowance = -_SHARED_CHANNEL * gap, 1 if has_conditions else 0
        familiarity = cls(shifts=(0.0, shift, shift))
        if has_conditions:
            familiarity = clone(familiarity, novelties=(0.0, 2.0, 5.0), factors=(1.0, 1.0, 0.1))
        x = length_normalise(vectors.astype(float))
        folds = np.unique(speakers, return_inverse=True)[1] % _FOLDS
        unseen = [
            clone(familiarity)._fit_gaussian(x[folds != k])._log_distances(x[folds == k])
            for k in range(_FOLDS)
        ]
        distances = np.concatenate(unseen)
        deviation = max(distances.std(), _LEAST_DEVIATION)
        familiarity.usual_ = np.array([distances.mean() + allowance * deviation, deviation])
        return familiarity._fit_gaussian(x)

    def _fit_gaussian(self, directions: Array) -> Self:
        covariance, dim = np.cov(directions.T), directions.shape[1]
        sphere = (np.trace(covariance) / dim + 1e-20) * np.eye(dim)
        precision = np.linalg.inv((1 - _SHRINKAGE) * covariance + _SHRINKAGE * sphere)
        self.mean_, self.whitener_ = directions.mean(axis=0), np.linalg.cholesky(precision)
        return self

    def _log_distances(self, directions: Array) -> Array:
        return np.log(np.sum(((directions - self.mean_) @ self.whitener_) ** 2, axis=1) + 1e-20)

    def novelty(self, vectors: Array) -> Array:
        """Each vector's novelty (R,)."""
        distances = self._log_distances(length_normalise(vectors.astype(float)))
        return (distances - self.usual_[0]) / self.usual_[1]

    def transform(self, ratios: Array, bound: Callable[[Array], Array], sides: TrialSides) -> Array:
        """Apply the caution to some trials' log ratios (N,). ``bound`` keeps those within limits.

        A strange channel can put a ratio far beyond them, where no factor would bring it back. So
        a ratio is bounded first: wholly from a factor of a half, and not at all if it is familiar.
        """
        enrol, test = sides.enrol.novelty[sides.left, 0], sides.test.novelty[sides.right, 0]
        ratios = ratios + np.interp(np.minimum(enrol, test), self.novelties, self.shifts)
        factors = np.interp(np.maximum(enrol, test), self.novelties, self.factors)
        bounded_share = np.minimum(1, 2 * (1 - factors))
        return factors * (ratios + bounded_share * (bound(ratios) - ratios))
