"""Calibrate a trained system on new speakers, or on a list of trials."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from fastfa.base import Array, as_codes, as_targets
from fastfa.calibration.calibrator import Calibrator, errors_of, fusion_weights
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.folds import FOLDS, MIN_SPEAKERS
from fastfa.calibration.held_out_trials import HeldOutTrials
from fastfa.calibration.quality import NORMALISED
from fastfa.calibration.seen_speakers import seen_in_training, sketch_columns
from fastfa.calibration.trial_lists import (
    Fold,
    Utterances,
    development_fold,
    development_rows,
    listed_fold,
)
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import with_learned
from fastfa.evaluation.intervals import linked_speakers
from fastfa.inference.batches import batch_of, roster_of
from fastfa.inference.engine import Engine, Recordings
from fastfa.inference.matching import match_trials
from fastfa.inference.scorer import Scorer
from fastfa.inference.vector_checks import check_vectors, extent_of
from fastfa.io.lists.trials import Trials
from fastfa.io.vectors import Vectors
from fastfa.training.backends import calibrated, sample_of, score_fold
from fastfa.training.cohort import Cohort

log = logging.getLogger(__name__)


def recalibrate(
    engine: Engine,
    dev: Recordings,
    trials: Trials | None,
    cohort: Recordings | None,
    random_state: int,
    skip_unusable: bool,
) -> Scorer:
    """Learn the calibration anew or, if it knows conditions, only for those of the new trials."""
    scorer = engine.scorer
    vectors, trials = _embed_what_is_needed(engine, dev, trials, random_state, skip_unusable)
    check_vectors(scorer, vectors)
    arrays = {branch.array for branch in scorer.branches}
    if scorer.extent is None and not engine.takes_audio and arrays == {"vectors"}:
        scorer = replace(scorer, extent=extent_of(vectors))

    sketches = sketch_columns(np.asarray(vectors.arrays["vectors"])), vectors.labels.speakers
    seen = seen_in_training(*sketches, scorer.roster, roster_of(vectors.provenance))
    speakers = as_codes(vectors.labels.speakers, len(vectors))
    if trials is None:
        fold = development_fold(Utterances.undamaged(vectors.labels), random_state, seen)
    else:
        speakers = speakers if all(vectors.labels.speakers) else linked_speakers(trials)
        fold = listed_fold(trials, speakers, seen)

    if not all(domain.has_sessions for domain in fold.domains):
        log.warning(
            f"{vectors.labels.source} has too few speakers with several sessions ({MIN_SPEAKERS} "
            "are needed), so any two recordings of a speaker are paired. The ratios will hold for "
            "recordings of one sitting, and may deny a match from another day"
        )
    batch = batch_of(vectors, arrays, fold.rows)
    data, speakers = batch[scorer.branches[0].array], speakers[fold.rows]
    cohort_rows = _cohort_rows(engine, cohort, vectors, skip_unusable)
    keeps_conditions = scorer.by_condition and data.profile is not None
    if keeps_conditions and data.seconds is None:
        raise FastfaError(
            "this model calibrates by condition, which needs the seconds of speech that "
            f"{vectors.labels.source} lacks: give the audio, or an .npz from 'fastfa embed'"
        )
    if keeps_conditions:
        calibrator = _with_domains(scorer, data, speakers, None if trials is None else fold)
    else:
        calibrator = Calibrator.start(_domain(data, speakers), cohort_rows)
    scored = score_fold(scorer.branches, calibrator, batch, fold)
    if trials is not None:
        _check_direction(scored, trials.source)

    def learned_from(some: HeldOutTrials) -> Scorer:
        if keeps_conditions:
            return replace(scorer, calibration=calibrator.refit(some))
        return calibrated(scorer, deepcopy(calibrator), some)

    result = learned_from(scored)
    if result.calibration is not None:
        before = score_fold(scorer.branches, scorer.calibration, batch, fold)
        result.calibration.recalibration_ = _worth(fold, scorer, before, scored, learned_from)
        if not keeps_conditions and (not engine.takes_audio or engine.extractor.is_network):
            result.calibration.add_familiarity(*sample_of(data.__getitem__, speakers))
    return result


def _worth(
    fold: Fold,
    old: Scorer,
    before: HeldOutTrials,
    after: HeldOutTrials,
    learned_from: Callable[[HeldOutTrials], Scorer],
) -> dict[str, float]:
    """Measure the old and the new calibration: see ``Calibrator.recalibration_``.

    The tests of each part of the speakers get a calibration that has met none of that part.
    """
    is_single = after.sides.enrolment_sizes() == 1
    before, after = before.subset(is_single), after.subset(is_single)
    parts = as_codes(fold.speakers, len(fold.speakers)) % FOLDS
    left, right = (
        parts[[rows[0] for rows in fold.enrolments]][after.sides.left],
        parts[after.sides.right],
    )
    ratios = np.zeros(len(left))  # no evidence, wherever the other parts teach nothing
    for part in np.unique(right):
        rest, own = after.subset((left != part) & (right != part)), after.subset(right == part)
        if rest.has_both_labels() and fusion_weights(rest) is not None:
            ratios[right == part] = learned_from(rest).finish(own.scores, own.sides)
    worth = {
        "speakers": sum(fold.speaker_counts()),
        "sessions": all(domain.has_sessions for domain in fold.domains),
        **errors_of(ratios, after.is_target),
    }
    if old.calibration is not None and _has_what_it_needs(old.calibration, before):
        errors = errors_of(old.finish(before.scores, before.sides), before.is_target)
        worth |= {f"{name}_before": value for name, value in errors.items()}
    return worth


def _has_what_it_needs(calibrator: Calibrator, trials: HeldOutTrials) -> bool:
    """A calibration that uses durations cannot be applied to vectors that have none."""
    has_seconds = bool(np.isfinite(trials.sides.seconds()).all())
    return has_seconds or not calibrator.by_duration_.uses_duration


def _embed_what_is_needed(
    engine: Engine, dev: Recordings, trials: Trials | None, random_state: int, skip_unusable: bool
) -> tuple[Vectors, Trials | None]:
    """The vectors that the trials need, and any list of trials with their rows as its names."""
    if trials is None:
        return engine.embed(
            dev.subset(development_rows(dev.labels, random_state)), skip_unusable
        ), None
    as_targets(trials.is_target, len(trials), trials.source)
    dev, trials = match_trials(dev, trials, skip_unusable=skip_unusable)
    vectors = engine.embed(dev, skip_unusable)
    is_usable = np.isin(trials.names, vectors.ids)
    trials = trials.subset(is_usable[trials.enrol] & is_usable[trials.test])
    return match_trials(vectors, trials)  # type: ignore[return-value]


def _cohort_rows(
    engine: Engine, given: Recordings | None, dev: Vectors, skip_unusable: bool
) -> Array | None:
    """The projected cohort to normalise against: the given one, or else any that the model has."""
    scorer = engine.scorer
    if given is None:
        quality = scorer.calibration.quality_ if scorer.calibration else None
        return quality.cohort_ if quality and quality.terms_[0] == NORMALISED else None
    vectors = engine.embed(given, skip_unusable)
    check_vectors(scorer, vectors)
    cohort = Cohort.of(vectors, scorer.branches)
    if seen_in_training(sketch_columns(dev.vectors), dev.labels.speakers, *cohort.rosters).any():
        raise FastfaError(
            f"the `cohort` has speakers of {dev.labels.source}, who would be normalised against "
            "themselves: give a cohort of other people"
        )
    return cohort.projected(scorer.branches)


def _domain(data: Embedded, speakers: Array) -> ConditionModel | None:
    if data.profile is None or data.seconds is None:
        return None
    return ConditionModel.of_domain(data.profile, data.seconds, speakers)


def _with_domains(
    scorer: Scorer, data: Embedded, speakers: Array, listed: Fold | None
) -> Calibrator:
    """The scorer's calibrator, with a domain for the recordings or for each side of a list."""
    assert scorer.calibration and data.profile is not None and data.seconds is not None
    by_condition, parts = scorer.by_condition, [np.arange(len(data))]
    assert by_condition is not None
    if listed is not None:
        parts = [np.unique(listed.right), np.unique(listed.left)]
    for rows in parts:
        by_condition = by_condition.with_domain_for(
            data.profile[rows], data.seconds[rows], speakers[rows]
        )
    return with_learned(scorer.calibration, by_condition_=by_condition)


def _check_direction(trials: HeldOutTrials, source: str) -> None:
    scores = trials.scores.sum(axis=1)
    if scores[trials.is_target].mean() <= scores[~trials.is_target].mean():
        raise FastfaError(
            f"the targets of {source} score no higher than its non-targets: check whether its "
            "labels are reversed"
        )
