"""Learn fusion and calibration from trials of speakers that the system has not seen."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastfa.backend.by_condition import ConditionCalibration
from fastfa.backend.calibration import DurationCalibration, supported_ratios
from fastfa.backend.conditions import ConditionModel
from fastfa.backend.logistic import logistic_regression
from fastfa.backend.protocol import Backend
from fastfa.backend.scored import Facts, ScoredTrials, Sides
from fastfa.base import Array
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_map
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import cllr, eer
from fastfa.features.augment.damage import CONDITIONS
from fastfa.system.branch import Branch
from fastfa.system.folds import KIND_WEIGHTS, Fold, Items, Kind, most_trials
from fastfa.system.held_out import TrainingVectors, chunks_among, only
from fastfa.system.scorer import Scorer, likelihood_ratios, without_calibration

log = logging.getLogger(__name__)

_BYTES_PER_TRIAL = 200
_REPORTED = {"clean": [Kind.CLEAN], "degraded": [Kind.ONE_SIDE_DAMAGED, Kind.SAME_CONDITION]}


class HeldOut(NamedTuple):
    """One fold's trials, scored by models that have not met its speakers.

    Attributes
    ----------
    trials, blind_trials
        With the recordings' profiles, and as if they had none.
    speakers
        The number of speakers in the fold.
    """

    trials: ScoredTrials
    blind_trials: ScoredTrials
    speakers: int


def calibration_memory(branches: int, each: int, recordings: int) -> float:
    """The bytes of the held-out trials and their regression, for ``each`` item of a recording."""
    pairs_of_conditions = math.comb(len(CONDITIONS) + 1, 2) if each > 1 else 1
    return most_trials(each, recordings) * (
        _BYTES_PER_TRIAL + 4 * pairs_of_conditions * (branches + 3)
    )


def train_backend(
    backend: Backend, branch: Branch, vectors: TrainingVectors, items: Items, allowed: Array
) -> None:
    """Train a branch's back end, or a fold's copy, on those ``allowed`` items that it takes."""
    chosen = allowed & items.originals() if branch.clean_only else allowed
    backend.fit_chunks(*chunks_among(chosen, vectors.chunks, items.speakers()))


def train_conditions(described: Embedded, items: Items, allowed: Array) -> ConditionModel | None:
    """Model the conditions of some items, if they have profiles."""
    if described.profile is None or described.seconds is None:
        return None
    names = list(CONDITIONS) if items.each > 1 else list(CONDITIONS)[:1]
    columns = described.profile, items.conditions.ravel(), described.seconds, items.speakers()
    return ConditionModel(names=names).fit(*(column[allowed] for column in columns))


def score_folds(
    branches: list[Branch],
    vectors: Mapping[str, TrainingVectors],
    described: Embedded,
    items: Items,
    folds: list[Fold],
) -> list[HeldOut]:
    """Score each fold with back ends, and a model of conditions, that are trained without it."""
    speakers = items.speakers()

    def score(k: int) -> HeldOut:
        fold, backends, held = folds[k], [], {}
        rest = ~fold.held_out
        for branch in branches:
            seen_by_fold = vectors[branch.array].for_fold(k)
            count = int(rest.sum()) // (items.each if branch.clean_only else 1)
            backends.append(branch.backend.for_fold(len(np.unique(speakers[rest])), count))
            train_backend(backends[-1], branch, seen_by_fold, items, rest)
            if seen_by_fold.unseen:
                held[branch.array] = seen_by_fold.unseen[k]
            elif branch.array not in held:
                parts = seen_by_fold.chunks.map(partial(only, fold.rows)).each()
                held[branch.array] = join_embedded(parts, len(fold.rows))
        embedded = [held[branch.array] for branch in branches]
        conditions = train_conditions(described, items, rest)
        return score_fold(backends, embedded, conditions, fold, speakers)

    # Small matrices gain nothing from threads, so small folds run side by side instead.
    if all(embedding.is_small(len(speakers)) for embedding in vectors.values()):
        return thread_map(score, range(len(folds)))
    return [score(k) for k in track(range(len(folds)), "calibration")]


def score_fold(
    backends: Sequence[Backend],
    embedded: Sequence[Embedded],
    conditions: ConditionModel | None,
    fold: Fold,
    speakers: Array,
) -> HeldOut:
    """Score a fold's trials. ``embedded`` has its rows for each back end."""
    facts, profile = Facts.of(embedded[0]), embedded[0].profile
    if conditions is not None and profile is not None:
        facts = facts._replace(conditions=conditions.assess(profile, facts.seconds)[0])
    sides = Sides(facts.rows(fold.members).pooled(fold.models), facts, fold.left, fold.right)

    def column(backend: Backend, data: Embedded) -> Array:
        rows = backend.project(data)
        return backend.pairs(
            backend.enrol(rows[fold.members], fold.models), rows, fold.left, fold.right
        )

    columns = np.column_stack(list(map(column, backends, embedded)))
    blind = columns.copy()
    for k, (backend, data) in enumerate(zip(backends, embedded, strict=True)):
        if backend.reads_profile and profile is not None:
            blind[:, k] = column(backend, replace(data, profile=None))
    trials = ScoredTrials(columns, fold.is_target, sides, fold.kinds, KIND_WEIGHTS)
    return HeldOut(trials, replace(trials, columns=blind), len(np.unique(speakers[fold.rows])))


def calibrated(scorer: Scorer, conditions: ConditionModel | None, folds: list[HeldOut]) -> Scorer:
    """A scorer with the weights and the calibration that some folds' trials give."""
    trials = ScoredTrials.join([fold.trials for fold in folds])
    blind = ScoredTrials.join([fold.blind_trials for fold in folds])
    if not (finite := np.isfinite(trials.columns).all(axis=0)).all():
        name = scorer.branches[finite.argmin()].name
        raise FastfaError(f"the branch {name} gave NaN or infinite scores")
    single = trials.with_single_enrolments()
    weights = logistic_regression(single.columns, single.is_target, single.shares())
    weights = weights[:-1].clip(min=0)
    if not weights.any():
        log.warning("the model is uncalibrated: it cannot tell held-out speakers apart")
        return without_calibration(scorer)
    weights /= weights.sum()
    scorer = replace(
        scorer,
        weights=weights,
        calibration=DurationCalibration().fit_trials(blind.columns @ weights, blind),
        by_condition=None if conditions is None else ConditionCalibration().fit(conditions, trials),
        limits=supported_ratios(single.is_target, [fold.speakers for fold in folds]),
    )
    return replace(scorer, held_out=_errors(scorer, trials))


def _errors(scorer: Scorer, trials: ScoredTrials) -> dict[str, dict[str, float]]:
    """The EER and Cllr of the held-out trials, clean and degraded."""
    errors = {}
    for name, kinds in _REPORTED.items():
        part = trials.subset(np.isin(trials.kinds, kinds))
        if len(np.unique(part.is_target)) == 2:
            if scorer.by_condition is None:
                ratios = likelihood_ratios(scorer, part.columns, part.sides)
            else:
                ratios = scorer.by_condition.familiar_ratios(part.columns, part.sides)
            errors[name] = {
                "eer": eer(ratios, part.is_target),
                "cllr": cllr(ratios, part.is_target),
            }
    return errors
