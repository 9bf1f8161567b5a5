"""Calibrate a trained system on new speakers, or on a list of trials."""

import logging
from dataclasses import replace
from operator import itemgetter

import numpy as np

from fastfa.backend.by_condition import ConditionCalibration
from fastfa.backend.conditions import ConditionModel
from fastfa.backend.quality import NORMALISED, Cohort
from fastfa.backend.roster import Roster, sketch_columns
from fastfa.backend.scored import ScoredTrials
from fastfa.base import Array, as_codes, as_targets
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError, some
from fastfa.evaluation.intervals import linked_speakers
from fastfa.io.corpus import Corpus
from fastfa.io.trials import Trials
from fastfa.io.vectors import Vectors
from fastfa.system.batches import batches_of, roster_of
from fastfa.system.calibrating import Others, calibrated, score_fold
from fastfa.system.extractor import Extractor, embedded
from fastfa.system.folds import (
    MIN_SPEAKERS,
    NO_FOLD,
    Fold,
    Items,
    Kind,
    deal_speakers,
    development_rows,
    development_speakers,
    draw_folds,
)
from fastfa.system.matching import match_trials
from fastfa.system.scorer import Scorer, check_vectors, extent_of

log = logging.getLogger(__name__)

_LEAST_TRIALS = 50  # of each kind in a list
_NEW_DOMAIN = 0.6  # the mean novelty from which recordings get a model of their own
_DOMAIN = "recalibrated"


def recalibrate(
    extractor: Extractor | None,
    scorer: Scorer,
    dev: Corpus | Vectors,
    trials: Trials | None,
    random_state: int,
    workspace: Workspace,
    others: Others | None = None,
    skip_unusable: bool = False,
) -> Scorer:
    """Learn the calibration anew or, where it knows conditions, for those of the new trials."""
    if trials is None:
        dev = dev.subset(development_rows(dev.labels, random_state))
    else:
        as_targets(trials.is_target, len(trials), trials.source)
        dev, trials = match_trials(dev, trials, skip_unusable=skip_unusable)
    vectors = embedded(dev, extractor, workspace, skip_unusable)
    if trials is not None and len(vectors) < len(dev):
        usable = np.isin(dev.ids, vectors.ids)
        trials = trials.subset(usable[trials.enrol] & usable[trials.test])
        vectors, trials = match_trials(vectors, trials)  # type: ignore[assignment]
    check_vectors(scorer, vectors)
    held = {name: whole(vectors, name) for name in {branch.array for branch in scorer.branches}}
    first = held[scorer.branches[0].array]
    seen = seen_in_training(vectors, scorer.roster)
    seen |= seen_in_training(vectors, roster_of(vectors.provenance))

    if others is not None and any(seen_in_training(vectors, x).any() for x in others.rosters):
        raise FastfaError(
            f"the `cohort` has speakers of {vectors.labels.source}, who would be normalised "
            "against themselves: give a cohort of other people"
        )
    if scorer.extent is None and extractor is None and held.keys() == {"vectors"}:
        scorer = replace(scorer, extent=extent_of(vectors))

    speakers = as_codes(vectors.labels.speakers, len(vectors))
    if trials is None:
        fold = fold_of_unseen(Items.undamaged(vectors.labels), seen, random_state)
    else:
        fold = _fold_of_trials(trials, seen)
        if not all(vectors.labels.speakers):
            speakers = linked_speakers(trials)
    backends = [branch.backend for branch in scorer.branches]
    data = [held[branch.array][fold.rows] for branch in scorer.branches]
    if trials is not None:
        _check_direction(score_fold(backends, data, None, fold, speakers).trials, trials.source)
    if first.profile is None or first.seconds is None:
        cohort: Cohort | None
        if others is not None:
            cohort, normalise = others.cohort(backends[0]), others.given
        else:  # the model's own, if it has one
            cohort = None if scorer.quality is None else scorer.quality.cohort
            normalise = scorer.quality is not None and scorer.quality.terms_[0] == NORMALISED
        held_out = score_fold(backends, data, None, fold, speakers, cohort)
        return calibrated(scorer, None, [held_out], cohort, normalise)
    domain = _domain(first[fold.rows], speakers[fold.rows])
    if scorer.by_condition is None:
        return calibrated(scorer, domain, [score_fold(backends, data, domain, fold, speakers)])

    listed = None if trials is None else fold
    by_condition = _with_domains(scorer.by_condition, data[0], speakers[fold.rows], listed)
    scored = score_fold(backends, data, None, fold, speakers).trials
    facts = scored.sides.test._replace(
        conditions=by_condition.assess(first.profile, first.seconds)[fold.rows]
    )
    sides = scored.sides._replace(enrol=facts.rows(fold.members).pooled(fold.models), test=facts)
    return replace(scorer, by_condition=by_condition.recalibrated(replace(scored, sides=sides)))


def whole(vectors: Vectors, name: str) -> Embedded:
    """One embedding of some vectors, in memory."""
    return join_embedded(batches_of(vectors, [name]).map(itemgetter(name)).each(), len(vectors))


def seen_in_training(vectors: Vectors, roster: Roster | None) -> Array:
    """Mark the recordings whose speakers a roster has."""
    if roster is None:
        return np.zeros(len(vectors), bool)
    chunks = batches_of(vectors, ["vectors"]).map(
        lambda batch: sketch_columns(batch["vectors"].values)
    )
    return roster.has(np.concatenate(list(chunks.each())), vectors.labels.speakers)


def fold_of_unseen(items: Items, seen: Array, random_state: int) -> Fold:
    """The trials of a development set, less the recordings that are marked as ``seen``."""
    labels, fold_of = items.labels, np.full(len(items.labels), NO_FOLD)
    if not seen.all():
        fold_of[~seen] = deal_speakers(labels.subset(~seen), random_state, most=1)
    if not seen.any():
        fold_of = development_speakers(labels, random_state)
    else:
        names = sorted({labels.speakers[row] for row in np.flatnonzero(seen).tolist()})
        problem = (
            f"the model was trained on {len(names)} speaker(s) of {labels.source} ({some(names)})"
        )
        if (fold_of == NO_FOLD).all():
            raise FastfaError(
                f"{problem}, which would make it overconfident: give {MIN_SPEAKERS} others"
            )
        log.warning(f"{problem}, so they are left out")
    return draw_folds(items, fold_of, random_state)[0]


def _check_direction(scored: ScoredTrials, source: str) -> None:
    scores = scored.columns.sum(axis=1)
    if scores[scored.is_target].mean() <= scores[~scored.is_target].mean():
        raise FastfaError(
            f"the targets of {source} score no higher than its non-targets: check whether its "
            "labels are reversed"
        )


def _fold_of_trials(trials: Trials, seen: Array) -> Fold:
    usable = ~(seen[trials.enrol] | seen[trials.test])
    is_target, rows = trials.is_target[usable], np.arange(len(seen))
    if not usable.all():
        log.warning(
            f"{np.count_nonzero(~usable)} trial(s) of {trials.source} have speakers that the model "
            "was trained on, so they are left out"
        )
    if min(is_target.sum(), (~is_target).sum()) < _LEAST_TRIALS:
        raise FastfaError(
            f"{trials.source} is too small to calibrate on: it needs {_LEAST_TRIALS} target and "
            f"{_LEAST_TRIALS} non-target trials, of speakers that the model was not trained on"
        )
    kinds = np.full(len(is_target), Kind.CLEAN)
    return Fold(
        ~seen, rows, rows, rows, trials.enrol[usable], trials.test[usable], is_target, kinds
    )


def _domain(data: Embedded, speakers: Array) -> ConditionModel:
    assert data.profile is not None and data.seconds is not None
    return ConditionModel(names=[_DOMAIN]).fit(
        data.profile, np.zeros(len(data), int), data.seconds, speakers
    )


def _with_domains(
    calibration: ConditionCalibration, data: Embedded, speakers: Array, listed: Fold | None
) -> ConditionCalibration:
    """Add a domain for the recordings, or for each side of a list, if many are unfamiliar."""
    assert data.profile is not None and data.seconds is not None
    if listed is None:
        parts = [np.arange(len(data))]
    else:
        parts = [np.unique(listed.right), np.unique(listed.left)]
    for rows in parts:
        assessed = calibration.assess(data.profile[rows], data.seconds[rows])
        if calibration.novelty(assessed).mean() > _NEW_DOMAIN:
            calibration = calibration.with_domain(_domain(data[rows], speakers[rows]))
    return calibration
