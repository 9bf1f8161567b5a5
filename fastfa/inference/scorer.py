"""From vectors to scores: a back end for each branch, their fusion, and calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.by_condition import ConditionCalibration
from fastfa.calibration.calibrator import Calibrator, fused
from fastfa.calibration.held_out_trials import TrialSides
from fastfa.calibration.quality import SCORE
from fastfa.calibration.seen_speakers import Roster
from fastfa.errors import FastfaError
from fastfa.inference.branch import Branch


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """The half of a trained system that turns vectors into scores: ``Verifier.scorer_``.

    Parameters
    ----------
    branches
        Each with its trained back end, and the name of the array that this reads.
    weights
        A raw score is the sum of each branch's score times its weight.
    calibration
        Turns scores into log-likelihood ratios. It is None if none was learned.
    made_by
        The fingerprint of the extractor whose vectors it takes, if that is known.
    extent
        For other programs' vectors: their dimension, and the least and the greatest length that
        it was trained or calibrated on.
    roster
        Recognises the speakers that it was trained on.
    """

    branches: list[Branch]
    weights: Array
    calibration: Calibrator | None
    made_by: str | None = None
    extent: Array | None = None
    roster: Roster | None = None

    def __post_init__(self) -> None:
        if np.shape(self.weights) != (len(self.branches),) or not self.branches:
            raise FastfaError("a scorer needs one weight for each of its branches")

    def __repr__(self) -> str:
        return f"<Scorer: {self.describe()}>"

    @classmethod
    def uncalibrated(cls, branches: list[Branch]) -> Self:
        """Make a scorer that averages its branches' scores, and leaves them raw."""
        return cls(branches, np.full(len(branches), 1 / len(branches)), None)

    @property
    def by_condition(self) -> ConditionCalibration | None:
        """The part of the calibration that knows of conditions, if there is one."""
        return self.calibration.by_condition_ if self.calibration else None

    @property
    def limits(self) -> Array | None:
        """The least and the greatest log ratio that the calibration's trials support."""
        return self.calibration.limits_ if self.calibration else None

    @property
    def held_out(self) -> dict[str, dict[str, float]] | None:
        """The EER and Cllr of the calibration's trials, "clean" and "degraded"."""
        return self.calibration.held_out_ if self.calibration else None

    @property
    def recalibration(self) -> dict[str, float] | None:
        """What ``calibrate`` measured, if it was used: see ``Calibrator.recalibration_``."""
        return self.calibration.recalibration_ if self.calibration else None

    def finish(self, scores: Array, sides: TrialSides, bounded: bool = True) -> Array:
        """Fuse the branches' scores (N, branches), and calibrate them if it can."""
        if self.calibration is None:
            return fused(scores, self.weights)
        ratios = self.calibration.transform(scores, self.weights, sides)
        return self.calibration.bound(ratios) if bounded else ratios

    def describe(self) -> str:
        """Name the back ends, and say whether they are calibrated."""
        names = [
            x.backend.describe() + (" for clean speech" if x.clean_only else "")
            for x in self.branches
        ]
        state = "uncalibrated" if self.calibration is None else "calibrated"
        quality = self.calibration.quality_ if self.calibration else None
        if quality is not None:
            state += " with " + " and ".join(term for term in quality.terms_ if term != SCORE)
        if self.recalibration is not None:
            state += f" on {self.recalibration['speakers']} new speakers"
        return f"{' + '.join(names)}, {state}"
