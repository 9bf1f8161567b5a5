"""The one object that turns a system's raw scores into likelihood ratios."""

from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from fastfa.base import Array
from fastfa.calibration.bounds import bounded, supported_ratios
from fastfa.calibration.by_condition import ConditionCalibration
from fastfa.calibration.by_duration import DurationCalibration
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.familiarity import Familiarity
from fastfa.calibration.held_out_trials import HeldOutTrials, Kind, SideInfo, TrialSides
from fastfa.calibration.logistic import logistic_regression, minimise_cross_entropy
from fastfa.calibration.quality import LENGTH, Quality
from fastfa.embeddings.protocol import Embedded
from fastfa.estimator import Estimator, learned
from fastfa.evaluation.metrics import cllr, eer

_LEAST_FACTOR = 0.5  # for new domains, since it weakens the ratios of known ones too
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
    familiarity_
        For a back end on a network's vectors, or on given ones: its caution about unlike ones.
    limits_
        The least and the greatest log ratio. Models from 0.2.0 have none.
    held_out_
        The EER and Cllr of the trials that it learned from, "clean" and "degraded". With
        several domains, "domain NAME" has those of each under a model that has not seen it.
    recalibration_
        If it was calibrated again: the number of ``speakers``, whether they had ``sessions``, and
        their ``eer`` and ``cllr`` under cross-validation, each also with ``_before``.
    """

    bend: float = 2.0
    by_condition_: ConditionCalibration | None = learned()
    quality_: Quality | None = learned()
    by_duration_: DurationCalibration = learned()
    familiarity_: Familiarity | None = learned()
    limits_: Array | None = learned("B")
    held_out_: dict[str, dict[str, float]] | None = learned()
    recalibration_: dict[str, float] | None = learned()

    @classmethod
    def start(cls, conditions: ConditionModel | None, cohort: Array | None = None) -> Self:
        """Make a calibrator that measures these conditions, and normalises against this cohort."""
        calibrator = cls()
        calibrator.by_condition_ = ConditionCalibration.start(conditions) if conditions else None
        calibrator.quality_ = None if cohort is None else Quality.normalising(cohort)
        calibrator.familiarity_ = None
        return calibrator

    def side_info(self, data: Embedded) -> SideInfo:
        """Measure some recordings. Their cohort scores are left to the caller."""
        info = SideInfo.of(data)
        if self.by_condition_ and data.profile is not None and data.seconds is not None:
            conditions, groups = self.by_condition_.assess(data.profile, info.seconds)
            info = info._replace(conditions=conditions, groups=groups)
        if self.familiarity_:
            info = info._replace(novelty=self.familiarity_.novelty(data.values)[:, None])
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
        self.held_out_, self.recalibration_ = self._errors(trials, weights), None
        return self

    def allow_for_new_domains(
        self, trials: HeldOutTrials, left_out: Mapping[str, HeldOutTrials], weights: Array
    ) -> None:
        """Weaken the ratios as far as domains that were left out of training need.

        ``trials`` are those of ``fit``. ``left_out`` has each domain's again, by its name, as back
        ends score them that never met the domain. They are calibrated on the other domains.
        """
        ratios, everything = {}, HeldOutTrials.join(list(left_out.values()))
        for name, own in left_out.items():
            other = deepcopy(self).fit(trials.subset(trials.domains != own.domains[0]), weights)
            ratios[name] = other._familiar_ratios(own, weights)
        joined = np.concatenate(list(ratios.values()))
        halves = np.column_stack([joined.clip(max=0), joined.clip(min=0)])
        found = minimise_cross_entropy(
            halves, everything.is_target, everything.weights(), np.zeros(2)
        )
        factors = found.clip(_LEAST_FACTOR, 1).tolist()
        self.by_duration_.factors_ = factors
        if self.by_condition_:
            self.by_condition_.weaken(factors)
        self.held_out_ = self._errors(trials, weights)
        for name, own in left_out.items():
            if own.subset(clean := own.kinds == Kind.CLEAN).has_both_labels():
                weakened = ratios[name] * np.where(ratios[name] < 0, *factors)
                self.held_out_[f"domain {name}"] = errors_of(weakened[clean], own.is_target[clean])

    def refit(self, trials: HeldOutTrials) -> Self:
        """Make a copy that is calibrated anew for the conditions of some trials, and no others.

        Its limits are those of these trials, whose vectors are no longer to count as unfamiliar.
        """
        assert self.by_condition_ is not None
        other = copy(self)
        other.by_condition_, other.familiarity_ = self.by_condition_.refit(trials), None
        labels = trials.with_single_enrolments().is_target
        other.limits_ = supported_ratios(labels, trials.speaker_counts)
        return other

    def transform(self, scores: Array, weights: Array, sides: TrialSides) -> Array:
        """Turn each branch's scores (N, branches) into natural-log ratios (N,), for ``bound``."""
        if self.by_condition_ and sides.enrol.conditions.size and sides.test.conditions.size:
            ratios = self.by_condition_.transform(scores, sides)
        else:
            ratios = self.by_duration_.transform(self._corrected(scores, weights, sides), sides)
        if self.familiarity_:
            return self.familiarity_.transform(ratios, self.bound, sides)
        return ratios

    def add_familiarity(self, vectors: Array, speakers: Array) -> None:
        """Learn to notice unlike vectors, from a sample of those of the calibration's speakers.

        A calibration that knows only one condition has strong caution of its own, and gets no more.
        """
        assert self.held_out_ is not None and self.limits_ is not None
        conditions = len(self.by_condition_.conditions_.names) if self.by_condition_ else 0
        if conditions != 1 and Familiarity.suits(vectors, speakers):
            # The means of Gaussian, calibrated log ratios lie d' squared apart.
            gap = min((2 * ndtri(self.held_out_["clean"]["eer"])) ** 2, np.ptp(self.limits_))
            self.familiarity_ = Familiarity.of(vectors, speakers, float(gap), conditions > 0)

    def bound(self, ratios: Array) -> Array:
        """Keep log ratios within the limits."""
        return ratios if self.limits_ is None else bounded(ratios, self.limits_, self.bend)

    def _corrected(self, scores: Array, weights: Array, sides: TrialSides) -> Array:
        raw = fused(scores, weights)
        return raw if self.quality_ is None else self.quality_.transform(raw, sides)

    def _familiar_ratios(self, trials: HeldOutTrials, weights: Array) -> Array:
        """The ratios with no caution about unfamiliar audio."""
        if self.by_condition_:
            return self.by_condition_.familiar_ratios(trials.scores, trials.sides)
        return self.bound(self.transform(trials.scores, weights, trials.sides))

    def _errors(self, trials: HeldOutTrials, weights: Array) -> dict[str, dict[str, float]]:
        parts = {name: trials.subset(np.isin(trials.kinds, x)) for name, x in _REPORTED.items()}
        return {
            name: errors_of(self._familiar_ratios(part, weights), part.is_target)
            for name, part in parts.items()
            if part.has_both_labels()
        }


def errors_of(ratios: Array, is_target: Array) -> dict[str, float]:
    """The EER and the Cllr of some log ratios."""
    return {"eer": eer(ratios, is_target), "cllr": cllr(ratios, is_target)}
