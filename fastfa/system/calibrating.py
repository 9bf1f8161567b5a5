"""Learn fusion and calibration from trials of speakers that the system has not seen."""

import logging
import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastfa.backend.by_condition import ConditionCalibration
from fastfa.backend.calibration import DurationCalibration, supported_ratios
from fastfa.backend.conditions import ConditionModel
from fastfa.backend.logistic import logistic_regression
from fastfa.backend.protocol import Backend
from fastfa.backend.quality import DURATION, Cohort, Quality, measures_of
from fastfa.backend.roster import Roster
from fastfa.backend.scatter import evenly
from fastfa.backend.scored import Facts, ScoredTrials, Sides
from fastfa.base import Array, as_codes
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_map
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import cllr, eer
from fastfa.features.augment.damage import CONDITIONS
from fastfa.system.branch import Branch
from fastfa.system.folds import KIND_WEIGHTS, Fold, Items, Kind, most_trials
from fastfa.system.held_out import TrainingVectors, chunks_among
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
        The speaker of each trial's test.
    """

    trials: ScoredTrials
    blind_trials: ScoredTrials
    speakers: Array


class Others(NamedTuple):
    """The vectors of a cohort.

    Attributes
    ----------
    speakers
        Each one's number among the training speakers, or -1.
    rosters
        If the user gave them: those of their speakers and of their recordings.
    """

    vectors: Embedded
    speakers: Array
    rosters: tuple[Roster, ...] = ()

    @property
    def given(self) -> bool:
        """Whether the user gave them, and so wants normalised scores."""
        return bool(self.rosters)

    def cohort(self, backend: Backend, held_out: Array | tuple[()] = ()) -> Cohort:
        """As a back end sees them, without some speakers."""
        kept = np.flatnonzero(~np.isin(self.speakers, held_out))
        return Cohort.of(backend.project(self.vectors[kept]))


def takes_measures(branches: Sized, data: Embedded) -> bool:
    """Whether quality measures apply: to one branch's plain vectors, which have no profiles."""
    return len(branches) == 1 and data.profile is None and data.values.ndim == 2


def calibration_memory(branches: int, each: int, recordings: int) -> float:
    """The bytes of the held-out trials and their regression, for ``each`` item of a recording."""
    pairs_of_conditions = math.comb(len(CONDITIONS) + 1, 2) if each > 1 else 1
    return most_trials(each, recordings) * (
        _BYTES_PER_TRIAL + 4 * pairs_of_conditions * (branches + 3)
    )


def train_backend(
    branch: Branch, vectors: TrainingVectors, items: Items, folds: list[Fold]
) -> list[Backend]:
    """Train a branch's back end. Returns its copy for each fold, if it can derive them."""
    taken = _taken_by(branch, items)
    sessions = as_codes(items.labels.sessions, len(items.labels))
    masks = [] if vectors.refitted else [fold.held_out[taken] for fold in folds]
    chunks, speakers = chunks_among(taken, vectors.chunks, items.speakers())
    return branch.backend.fit_folds(chunks, speakers, sessions.repeat(items.each)[taken], masks)


def _taken_by(branch: Branch, items: Items) -> Array:
    return items.originals() if branch.clean_only else np.ones(items.channels.size, bool)


def _trained_without(fold: Fold, branch: Branch, vectors: TrainingVectors, items: Items) -> Backend:
    chosen = _taken_by(branch, items) & ~fold.held_out
    if branch.backend.enough is not None:
        chosen = _sampled(chosen, items.speakers(), *branch.backend.enough)
    chunks, speakers = chunks_among(chosen, vectors.chunks, items.speakers())
    backend = branch.backend.for_fold(int(speakers.max()) + 1, len(speakers))
    backend.fit_chunks(chunks, speakers)
    return backend


def _sampled(chosen: Array, speakers: Array, least_speakers: int, most_items: int) -> Array:
    """Thin a mask of too many items, evenly over as many speakers as both numbers need."""
    if np.count_nonzero(chosen) <= most_items:
        return chosen
    rng, sizes = np.random.default_rng(0), np.bincount(speakers[chosen])
    order = rng.permutation(np.flatnonzero(sizes > 1))
    kept = order[: max(least_speakers, 1 + np.searchsorted(np.cumsum(sizes[order]), most_items))]
    rows = rng.permutation(np.flatnonzero(chosen & np.isin(speakers, kept)))
    return np.isin(np.arange(len(chosen)), evenly(rows, speakers, most_items))


def train_conditions(described: Embedded, items: Items, allowed: Array) -> ConditionModel | None:
    """Model the conditions of some items, if they have profiles."""
    if described.profile is None or described.seconds is None:
        return None
    names = list(CONDITIONS) if items.each > 1 else list(CONDITIONS)[:1]
    columns = described.profile, items.conditions.ravel(), described.seconds, items.speakers()
    return ConditionModel(names=names).fit(*(column[allowed] for column in columns))


def score_folds(
    branches: Mapping[Branch, list[Backend]],
    vectors: Mapping[str, TrainingVectors],
    described: Embedded,
    items: Items,
    folds: list[Fold],
    others: Others | None,
) -> list[HeldOut]:
    """Score each fold with back ends, and a model of conditions, that are trained without it.

    Each branch comes with what ``train_backend`` returned.
    """
    speakers = items.speakers()

    def score(k: int) -> HeldOut:
        fold, backends, held = folds[k], [], {}
        for branch, derived in branches.items():
            own = vectors[branch.array].for_fold(k)
            backends.append(derived[k] if derived else _trained_without(fold, branch, own, items))
            if own.unseen:
                held[branch.array] = own.unseen[k]
            elif branch.array not in held:
                held[branch.array] = own.rows(fold.rows)
        embedded = [held[branch.array] for branch in branches]
        conditions = train_conditions(described, items, ~fold.held_out)
        cohort = None if others is None else others.cohort(backends[0], speakers[fold.held_out])
        return score_fold(backends, embedded, conditions, fold, speakers, cohort)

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
    cohort: Cohort | None = None,
) -> HeldOut:
    """Score a fold's trials. ``embedded`` has its rows for each back end."""
    facts, profile = Facts.of(embedded[0]), embedded[0].profile
    if conditions is not None and profile is not None:
        facts = facts._replace(conditions=conditions.assess(profile, facts.seconds)[0])
    if takes_measures(backends, embedded[0]):
        rows = backends[0].project(embedded[0])
        facts = facts._replace(measures=measures_of(backends[0], embedded[0], rows, cohort))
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
    return HeldOut(trials, replace(trials, columns=blind), speakers[fold.rows[fold.right]])


def calibrated(
    scorer: Scorer,
    conditions: ConditionModel | None,
    folds: list[HeldOut],
    cohort: Cohort | None = None,
    normalise: bool = False,
) -> Scorer:
    """A scorer with the weights and the calibration that some folds' trials give.

    Quality measures may use the ``cohort``, and with ``normalise`` the scores must.
    """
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
    scores, quality = blind.columns @ weights, None
    if trials.sides.test.measures.size:
        speakers = np.concatenate([fold.speakers for fold in folds])
        quality = Quality().fit(trials, speakers, cohort, normalise)
        scores = quality.transform(scores, trials.sides)
    durations = quality is None or DURATION in quality.terms_
    sizes = [len(np.unique(fold.speakers)) for fold in folds]
    scorer = replace(
        scorer,
        weights=weights,
        calibration=DurationCalibration().fit_trials(scores, blind, durations),
        by_condition=None if conditions is None else ConditionCalibration().fit(conditions, trials),
        quality=quality,
        limits=supported_ratios(single.is_target, sizes),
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
