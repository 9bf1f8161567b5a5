"""What calibration sees: columns of scores, and what is known of each trial's two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.scatter import sum_by
from fastfa.base import Array
from fastfa.embeddings.protocol import Embedded


class Facts(NamedTuple):
    """What is known of some recordings, or of the models that were enrolled from them."""

    seconds: Array  # (R,) of speech; NaN if unknown
    sizes: Array  # (R,) the recordings in each
    conditions: Array  # (R, any) what ``ConditionCalibration.assess`` gave
    measures: Array  # (R, any) what ``quality.measures_of`` gave

    @staticmethod
    def of(data: Embedded) -> "Facts":
        """Those of single recordings, before their conditions are known."""
        seconds = np.full(len(data), np.nan) if data.seconds is None else data.seconds.astype(float)
        nothing = np.empty((len(data), 0))
        sizes = np.ones(len(data)) if data.sizes is None else data.sizes.astype(float)
        return Facts(seconds, sizes, nothing, nothing)

    def rows(self, rows: Array) -> "Facts":
        """Those of some rows."""
        return Facts(*(values[rows] for values in self))

    def pooled(self, models: Array) -> "Facts":
        """Those of the models that these rows belong to, which are numbered from 0."""
        rows = np.bincount(models)
        means = (
            sum_by(models, x, len(rows)) / rows[:, None] for x in (self.conditions, self.measures)
        )
        return Facts(np.bincount(models, self.seconds), np.bincount(models, self.sizes), *means)

    @staticmethod
    def join(parts: Sequence["Facts"]) -> "Facts":
        """Those of several parts, one after the other."""
        return Facts(*(np.concatenate(values) for values in zip(*parts, strict=True)))


class Sides(NamedTuple):
    """Trial i has the enrolment ``left[i]`` and the test ``right[i]``."""

    enrol: Facts
    test: Facts
    left: Array
    right: Array

    def seconds(self) -> Array:
        """The seconds of speech on both sides of each trial, (N, 2)."""
        return np.column_stack(
            [self.enrol.seconds.take(self.left), self.test.seconds.take(self.right)]
        )


@dataclass(frozen=True)
class ScoredTrials:
    """Labelled trials, with each branch's scores (N, branches).

    Attributes
    ----------
    kinds, kind_weights
        Each trial's kind, from 0, and how much all the trials of each kind weigh together.
    """

    columns: Array
    is_target: Array
    sides: Sides
    kinds: Array
    kind_weights: Array

    def shares(self) -> Array:
        """Each trial's weight. Within a kind, targets and non-targets weigh the same."""
        cells = 2 * self.kinds + self.is_target
        sizes = np.bincount(cells, minlength=2 * len(self.kind_weights))
        has_both = sizes.reshape(-1, 2).all(axis=1)
        shares = (self.kind_weights * has_both)[self.kinds] / sizes[cells]
        return shares / shares.sum()

    def subset(self, chosen: Array) -> Self:
        """The trials under a mask, or at some indices."""
        sides = self.sides._replace(left=self.sides.left[chosen], right=self.sides.right[chosen])
        rows = {name: getattr(self, name)[chosen] for name in ("columns", "is_target", "kinds")}
        return replace(self, sides=sides, **rows)

    def single(self) -> Array:
        """Mark the trials whose enrolment is one recording."""
        return self.sides.enrol.sizes[self.sides.left] == 1

    def with_single_enrolments(self) -> Self:
        """Only those."""
        return self.subset(self.single())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The trials of several folds."""
        enrolments, tests, left, right = zip(*(part.sides for part in parts), strict=True)

        def renumbered(indices: Sequence[Array], facts: Sequence[Facts]) -> Array:
            starts = np.cumsum([0, *(len(x.sizes) for x in facts)])
            return np.concatenate([x + start for x, start in zip(indices, starts, strict=False)])

        sides = Sides(
            Facts.join(enrolments),
            Facts.join(tests),
            renumbered(left, enrolments),
            renumbered(right, tests),
        )
        columns, is_target, kinds = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("columns", "is_target", "kinds")
        )
        return cls(columns, is_target, sides, kinds, parts[0].kind_weights)
