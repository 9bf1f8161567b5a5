"""The one object that turns a system's raw scores into likelihood ratios."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.bounds import bounded, supported_ratios
from fastfa.calibration.by_condition import ConditionCalibration
from fastfa.calibration.by_duration import DurationCalibration
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.held_out_trials import HeldOutTrials, Kind, SideInfo, TrialSides
from fastfa.calibration.logistic import logistic_regression
from fastfa.calibration.quality import LENGTH, Quality
from fastfa.embeddings.protocol import Embedded
from fastfa.estimator import Estimator, learned
from fastfa.evaluation.metrics import cllr, eer

_REPORTED = {"clean": [Kind.CLEAN], "degraded": [Kind.ONE_SIDE_DAMAGED, Kind.SAME_CONDITION]}


def fusion_weights(trials: HeldOutTrials) -> Array | None:
    """Each branch's weight in a raw score, or None if no branch tells the speakers apart."""
    single = trials.with_single_enrolments()
    *slopes, _ = logistic_regression(single.scores, single.is_target, single.weights())
    weights = np.maximum(slopes, 0)
    return weights / weights.sum() if weights.any() else None


def fused(scores: Array, weights: Array) -> Array:
    """Raw scores (N,), from each branch's (N, branches)."""
    return scores[:, 0] if scores.shape[1] == 1 else np.einsum("nb,b->n", scores, weights)


@dataclass(eq=False, kw_only=True)
class Calibrator(Estimator):
    """Calibrates by condition where recordings have profiles, and otherwise by duration alone.

    ``start`` makes one that can measure recordings. Trials that are scored with those measures then
    go to ``fit``.

    Parameters
    ----------
    bend
        How far inside its limits a log ratio starts to be squeezed.

    Attributes
    ----------
    by_condition_
        For recordings that have profiles. It is None if training's had none.
    quality_, by_duration_
        For the others: any correction of the raw score, and then its calibration.
    limits_
        The least and the greatest log ratio. Models from 0.2.0 have none.
    held_out_
        The EER and Cllr of the trials that it learned from, "clean" and "degraded".
    """

    bend: float = 2.0
    by_condition_: ConditionCalibration | None = learned()
    quality_: Quality | None = learned()
    by_duration_: DurationCalibration = learned()
    limits_: Array | None = learned("B")
    held_out_: dict[str, dict[str, float]] | None = learned()

    @classmethod
    def start(cls, conditions: ConditionModel | None, cohort: Array | None = None) -> Self:
        """Make a calibrator that measures these conditions, and normalises against this cohort."""
        calibrator = cls()
        calibrator.by_condition_ = ConditionCalibration.start(conditions) if conditions else None
        calibrator.quality_ = None if cohort is None else Quality.normalising(cohort)
        return calibrator

    def side_info(self, data: Embedded) -> SideInfo:
        """Measure some recordings. Their cohort scores are left to the caller."""
        info = SideInfo.of(data)
        if self.by_condition_ and data.profile is not None and data.seconds is not None:
            conditions, groups = self.by_condition_.assess(data.profile, info.seconds)
            info = info._replace(conditions=conditions, groups=groups)
        if self.uses_lengths:
            lengths = np.linalg.norm(data.values.astype(float), axis=1, keepdims=True)
            info = info._replace(log_lengths=np.log(lengths + 1e-300))
        return info

    @property
    def uses_lengths(self) -> bool:
        """Whether ratios depend on the vectors' lengths."""
        return self.quality_ is not None and LENGTH in self.quality_.terms_

    def fit(self, trials: HeldOutTrials, weights: Array) -> Self:
        """Learn from some trials, whose branches have these fusion weights."""
        scores = self._corrected(trials.scores_without_profiles, weights, trials.sides)
        self.by_duration_ = DurationCalibration().fit(scores, trials)
        if self.by_condition_:
            self.by_condition_.fit(trials)
        labels = trials.with_single_enrolments().is_target
        self.limits_ = supported_ratios(labels, trials.speaker_counts)
        self.held_out_ = self._errors(trials, weights)
        return self

    def refit(self, trials: HeldOutTrials) -> Self:
        """Make a copy that is calibrated anew for the conditions of some trials, and no others."""
        assert self.by_condition_ is not None
        other = copy(self)
        other.by_condition_ = self.by_condition_.refit(trials)
        return other

    def transform(self, scores: Array, weights: Array, sides: TrialSides) -> Array:
        """Turn each branch's scores (N, branches) into natural-log likelihood ratios (N,)."""
        if self.by_condition_ and sides.enrol.conditions.size and sides.test.conditions.size:
            ratios = self.by_condition_.transform(scores, sides)
        else:
            ratios = self.by_duration_.transform(self._corrected(scores, weights, sides), sides)
        return ratios if self.limits_ is None else bounded(ratios, self.limits_, self.bend)

    def _corrected(self, scores: Array, weights: Array, sides: TrialSides) -> Array:
        raw = fused(scores, weights)
        return raw if self.quality_ is None else self.quality_.transform(raw, sides)

    def _errors(self, trials: HeldOutTrials, weights: Array) -> dict[str, dict[str, float]]:
        errors = {}
        for name, kinds in _REPORTED.items():
            part = trials.subset(np.isin(trials.kinds, kinds))
            if not part.has_both_labels():
                continue
            if self.by_condition_:
                ratios = self.by_condition_.familiar_ratios(part.scores, part.sides)
            else:
                ratios = self.transform(part.scores, weights, part.sides)
            errors[name] = {
                "eer": eer(ratios, part.is_target),
                "cllr": cllr(ratios, part.is_target),
            }
        return errors
