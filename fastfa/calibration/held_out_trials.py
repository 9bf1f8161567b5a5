"""What calibration learns from: scored trials, and what is known of each trial's two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.scatter import sum_by
from fastfa.base import Array
from fastfa.embeddings.protocol import Embedded


class Kind(IntEnum):
    """What the two sides of a trial are."""

    CLEAN = 0
    ONE_SIDE_DAMAGED = 1
    BOTH_DAMAGED = 2
    SAME_CONDITION = 3
    SAME_CHANNEL = 4
    SEVERAL_ENROLLED = 5


# How much all the trials of each kind weigh together.
_KIND_WEIGHTS = np.array([2.0, 1.0, 0.5, 0.5, 0.5, 1.0])


class SideInfo(NamedTuple):
    """Side information: what is known of R recordings, or enrolments, beside their scores.

    An array that the calibration does not use has no columns.
    """

    seconds: Array  # (R,) of speech; NaN if unknown
    sizes: Array  # (R,) the number of recordings in each
    conditions: Array  # (R, K) the posterior of each condition
    groups: Array  # (R, G) the share in each of ``ConditionCalibration``'s groups
    log_lengths: Array  # (R, 1) of the vector
    cohort_moments: Array  # (R, 2)
    novelty: Array  # (R, 1) by ``Familiarity``

    @staticmethod
    def of(data: Embedded) -> "SideInfo":
        """Start with the seconds and sizes of some recordings."""
        seconds = np.full(len(data), np.nan) if data.seconds is None else data.seconds.astype(float)
        sizes = np.ones(len(data)) if data.sizes is None else data.sizes.astype(float)
        return SideInfo(seconds, sizes, *[np.empty((len(data), 0))] * 5)

    def rows(self, rows: Array) -> "SideInfo":
        """Keep some of the rows."""
        return SideInfo(*(values[rows] for values in self))

    def pooled(self, models: Array) -> "SideInfo":
        """Pool the rows into enrolments. Seconds and sizes add up, and the rest is averaged."""
        counts = np.bincount(models)[:, None]
        joined = sum_by(models, np.hstack(self[2:]), len(counts)) / counts
        means = np.hsplit(joined, np.cumsum([values.shape[1] for values in self[2:-1]]))
        return SideInfo(np.bincount(models, self.seconds), np.bincount(models, self.sizes), *means)

    @staticmethod
    def join(parts: Sequence["SideInfo"]) -> "SideInfo":
        """Put several parts one after the other."""
        return SideInfo(*(np.concatenate(values) for values in zip(*parts, strict=True)))


class TrialSides(NamedTuple):
    """Trial i has row ``left[i]`` of ``enrol`` and row ``right[i]`` of ``test``."""

    enrol: SideInfo
    test: SideInfo
    left: Array
    right: Array

    def seconds(self) -> Array:
        """The seconds of speech on both sides of each trial, (N, 2)."""
        return np.column_stack(
            [self.enrol.seconds.take(self.left), self.test.seconds.take(self.right)]
        )

    def enrolment_sizes(self) -> Array:
        """The number of recordings in each trial's enrolment."""
        return self.enrol.sizes.take(self.left)


@dataclass(frozen=True)
class HeldOutTrials:
    """Labelled trials, scored by models that were not trained on their speakers.

    Attributes
    ----------
    scores, scores_without_profiles : (N, branches)
        Each branch's raw scores, and the same as if the recordings had no profiles.
    kinds, domains : (N,)
        Each trial's ``Kind``, and the number of its domain.
    speaker_counts
        The number of speakers in each fold and domain that the trials come from.
    domain_weights
        How much each domain's trials count together.
    """

    scores: Array
    scores_without_profiles: Array
    is_target: Array
    kinds: Array
    domains: Array
    sides: TrialSides
    speaker_counts: tuple[int, ...]
    domain_weights: tuple[float, ...] = (1.0,)

    _BY_TRIAL = ("scores", "scores_without_profiles", "is_target", "kinds", "domains")

    def weights(self) -> Array:
        """Each trial's weight. Within a kind and a domain, targets and others weigh the same."""
        group_weights = np.outer(self.domain_weights, _KIND_WEIGHTS).ravel()
        groups = len(Kind) * self.domains + self.kinds
        cells = 2 * groups + self.is_target
        sizes = np.bincount(cells, minlength=2 * len(group_weights))
        has_both = sizes.reshape(-1, 2).all(axis=1)
        weights = (group_weights * has_both)[groups] / sizes[cells]
        return weights / weights.sum()

    def has_both_labels(self) -> bool:
        """Whether there are both target and non-target trials."""
        return bool(self.is_target.any() and not self.is_target.all())

    def subset(self, chosen: Array) -> Self:
        """Keep the trials under a mask."""
        sides = self.sides._replace(left=self.sides.left[chosen], right=self.sides.right[chosen])
        return replace(self, sides=sides, **{k: getattr(self, k)[chosen] for k in self._BY_TRIAL})

    def with_single_enrolments(self) -> Self:
        """Keep the trials with one enrolment recording."""
        return self.subset(self.sides.enrolment_sizes() == 1)

    @classmethod
    def join(cls, folds: Sequence[Self]) -> Self:
        """Put the trials of several folds together."""
        enrolments, tests, left, right = zip(*(fold.sides for fold in folds), strict=True)

        def renumbered(rows: Sequence[Array], sides: Sequence[SideInfo]) -> Array:
            starts = np.cumsum([0, *(len(side.sizes) for side in sides)])
            return np.concatenate([x + start for x, start in zip(rows, starts, strict=False)])

        sides = TrialSides(
            SideInfo.join(enrolments),
            SideInfo.join(tests),
            renumbered(left, enrolments),
            renumbered(right, tests),
        )
        arrays = {k: np.concatenate([getattr(fold, k) for fold in folds]) for k in cls._BY_TRIAL}
        counts = tuple(count for fold in folds for count in fold.speaker_counts)
        weights = folds[0].domain_weights
        return cls(**arrays, sides=sides, speaker_counts=counts, domain_weights=weights)
