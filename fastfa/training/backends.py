"""Train the back ends, and calibrate them on trials of speakers that they have not seen."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from fastfa.backend.protocol import Backend
from fastfa.backend.scatter import evenly
from fastfa.base import Array, as_codes
from fastfa.calibration.calibrator import Calibrator, fusion_weights
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.familiarity import MOST_VECTORS, Familiarity
from fastfa.calibration.folds import domains_in
from fastfa.calibration.held_out_trials import HeldOutTrials, TrialSides
from fastfa.calibration.trial_lists import Fold, Utterances, most_trials
from fastfa.compute.progress import track
from fastfa.compute.rows import chunks_among
from fastfa.compute.threads import Item, Result, thread_map
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.features.augment.damage import CONDITIONS
from fastfa.inference.batches import Batch
from fastfa.inference.blocks import BlockScorer
from fastfa.inference.branch import Branch
from fastfa.inference.scorer import Scorer
from fastfa.io.lists.labels import Labels
from fastfa.training.cohort import Cohort
from fastfa.training.cross_fitting import TrainingVectors

log = logging.getLogger(__name__)

_BYTES_PER_TRIAL = 200
_MOST_LEFT_OUT = 8  # domains, each of which costs another training of the back ends


class TrainingSet(NamedTuple):
    """What back ends are trained and calibrated on.

    Attributes
    ----------
    vectors
        Each embedding of the utterances, by the name of its array.
    sketches
        What ``TrainingVectors.sketches`` gives for the first.
    """

    utterances: Utterances
    vectors: Mapping[str, TrainingVectors]
    sketches: Embedded
    folds: list[Fold]


def backend_memory(
    branches: list[Branch], shapes: Mapping[str, tuple[int, ...]], labels: Labels, each: int = 1
) -> float:
    """The bytes to train back ends one at a time, on ``each`` utterance of every recording."""
    sizes = len(set(labels.speakers)), each * len(labels)
    training = max((x.backend.memory(shapes[x.array], *sizes) for x in branches), default=0)
    pairs_of_conditions = math.comb(len(CONDITIONS) + 1, 2) if each > 1 else 1
    regression = 4 * pairs_of_conditions * (len(branches) + 3)
    return training + most_trials(each, len(labels)) * (_BYTES_PER_TRIAL + regression)


def train_backends(
    scorer: Scorer, data: TrainingSet, cohort: Cohort | None, is_foreign: bool
) -> Scorer:
    """Train a scorer's back ends and, if there are folds, calibrate it.

    ``is_foreign`` marks a network's vectors, or another program's. Those show by themselves what is
    unfamiliar. With no damaged copies they show it better than profiles do, and take their place.
    """
    copies = _each(lambda branch: _train(branch, data), scorer.branches, data)
    if not data.folds:
        return scorer

    speakers, first = data.utterances.speakers(), data.vectors[scorer.branches[0].array]
    sample = sample_of(first.rows, speakers) if is_foreign and len(first.shape) == 1 else None
    reads_profiles = any(x.backend.reads_profile for x in scorer.branches)
    is_one_condition = data.sketches.profile is not None and data.utterances.each == 1
    if sample and is_one_condition and not reads_profiles and Familiarity.suits(*sample):
        data = data._replace(sketches=replace(data.sketches, profile=None))

    def score(k: int, backends: list[Backend], left_out: Array) -> HeldOutTrials:
        """Score fold k with some back ends, whose training left these utterances out."""
        branches = [replace(x, backend=y) for x, y in zip(scorer.branches, backends, strict=True)]
        batch = {x: data.vectors[x].held_out(k, data.folds[k]) for x in {y.array for y in branches}}
        conditions = train_conditions(data.sketches, data.utterances, ~left_out)
        rows = None if cohort is None else cohort.projected(branches, without=speakers[left_out])
        return score_fold(branches, Calibrator.start(conditions, rows), batch, data.folds[k])

    def without_fold(k: int, number: int) -> Backend:
        if derived := copies[number]:
            return derived[k]
        return _train_without(data.folds[k].held_out, scorer.branches[number], data, k)

    def fold_trials() -> list[HeldOutTrials]:
        """Small back ends are trained all at once. Large ones are held a fold at a time."""
        folds, numbers, made = range(len(data.folds)), range(len(copies)), {}
        if _is_small(data):
            pairs = list(product(folds, numbers))
            made = dict(zip(pairs, thread_map(lambda x: without_fold(*x), pairs), strict=True))

        def scored(k: int) -> HeldOutTrials:
            backends = [made[k, x] if made else without_fold(k, x) for x in numbers]
            return score(k, backends, data.folds[k].held_out)

        return _each(scored, folds, data)

    def without_domain(number: int) -> HeldOutTrials:
        left_out, parts = _utterances_of_domain(number, data), []
        backends: list[Backend] = []
        for k in range(len(data.folds)):
            if not backends or any(vectors.refitted for vectors in data.vectors.values()):
                backends = [_train_without(left_out, x, data, k) for x in scorer.branches]
            scored = score(k, backends, left_out)
            parts.append(scored.subset(scored.domains == number))
        return HeldOutTrials.join(parts)

    trials = HeldOutTrials.join(fold_trials())
    conditions = train_conditions(data.sketches, data.utterances)
    rows = None if cohort is None else cohort.projected(scorer.branches)
    scorer = calibrated(scorer, Calibrator.start(conditions, rows), trials)
    if scorer.calibration and (numbers := _domains_to_leave_out(trials)):
        names = (data.folds[0].domains[number].name or "(others)" for number in numbers)
        left_out = dict(zip(names, _each(without_domain, numbers, data), strict=True))
        scorer.calibration.allow_for_new_domains(trials, left_out, scorer.weights)
    if scorer.calibration and sample:
        scorer.calibration.add_familiarity(*sample)
    return scorer


def _is_small(data: TrainingSet) -> bool:
    return all(vectors.is_small for vectors in data.vectors.values())


def _each(work: Callable[[Item], Result], items: Sequence[Item], data: TrainingSet) -> list[Result]:
    """Small matrices gain nothing from threads, so small jobs run side by side instead."""
    if _is_small(data):
        return thread_map(work, items)
    return [work(item) for item in track(items, "back ends")]


def _domains_to_leave_out(trials: HeldOutTrials) -> list[int]:
    """The weightiest domains, if there are several."""
    order = np.argsort(trials.domain_weights)[::-1].tolist()
    usable = [k for k in order if trials.subset(trials.domains == k).has_both_labels()]
    return sorted(usable[:_MOST_LEFT_OUT]) if len(usable) > 1 else []


def _utterances_of_domain(number: int, data: TrainingSet) -> Array:
    """Mark the utterances of all a domain's speakers, whether they are in a fold or not."""
    labels, name = data.utterances.labels, data.folds[0].domains[number].name
    (whole,) = (x for x in domains_in(labels, np.ones(len(labels), bool)) if x.name == name)
    return np.isin(np.arange(len(labels)), whole.rows).repeat(data.utterances.each)


def score_fold(
    branches: list[Branch], calibrator: Calibrator | None, batch: Batch, fold: Fold
) -> HeldOutTrials:
    """Score a fold's trials, whose ``rows`` are in a batch, and measure them for a calibrator."""
    blocks = BlockScorer(replace(Scorer.uncalibrated(branches), calibration=calibrator))

    def scored(batch: Batch) -> tuple[Array, TrialSides]:
        tests = blocks.project(batch)
        models = blocks.enrol(tests, fold.enrolments, Workspace())
        sides = TrialSides(models.info, tests.info, fold.left, fold.right)
        return blocks.pairs(models, tests, fold.left, fold.right), sides

    scores, sides = scored(batch)
    if not (finite := np.isfinite(scores).all(axis=0)).all():
        raise FastfaError(
            f"the branch {branches[finite.argmin()].name} gave NaN or infinite scores"
        )
    without_profiles = scores
    if any(branch.backend.reads_profile for branch in branches):
        without_profiles, _ = scored({k: replace(x, profile=None) for k, x in batch.items()})
    return HeldOutTrials(
        scores,
        without_profiles,
        fold.is_target,
        fold.kinds,
        fold.domain_of[fold.right],
        sides,
        fold.speaker_counts(),
        tuple(domain.weight for domain in fold.domains),
    )


def calibrated(scorer: Scorer, calibrator: Calibrator, trials: HeldOutTrials) -> Scorer:
    """Give a scorer the fusion weights of some trials, and a calibrator that is trained on them."""
    if (weights := fusion_weights(trials)) is None:
        log.warning("the model is uncalibrated: it cannot tell held-out speakers apart")
        return replace(scorer, calibration=None)
    return replace(scorer, weights=weights, calibration=calibrator.fit(trials, weights))


def sample_of(read: Callable[[Array], Embedded], speakers: Array) -> tuple[Array, Array]:
    """Enough vectors for ``Familiarity``, and their speakers. ``read`` gives some sorted rows."""
    rows = np.sort(np.random.default_rng(0).permutation(len(speakers))[:MOST_VECTORS])
    return read(rows).values, speakers[rows]


def train_conditions(
    sketches: Embedded, utterances: Utterances, chosen: Array | slice = slice(None)
) -> ConditionModel | None:
    """Model the conditions of some utterances, if they have profiles."""
    if sketches.profile is None or sketches.seconds is None:
        return None
    names = list(CONDITIONS) if utterances.each > 1 else ["clean"]
    columns = (
        sketches.profile,
        utterances.conditions.ravel(),
        sketches.seconds,
        utterances.speakers(),
    )
    return ConditionModel(names=names).fit(*(column[chosen] for column in columns))


def _train(branch: Branch, data: TrainingSet) -> list[Backend]:
    """Train a branch's back end. Returns its copy for each fold, if it can derive them."""
    utterances, vectors = data.utterances, data.vectors[branch.array]
    taken = _taken_by(branch, utterances)
    sessions = as_codes(utterances.labels.sessions, len(utterances.labels)).repeat(utterances.each)
    masks = [] if vectors.refitted else [fold.held_out[taken] for fold in data.folds]
    chunks, speakers = chunks_among(taken, vectors.chunks, utterances.speakers())
    return branch.backend.fit_folds(chunks, speakers, sessions[taken], masks)


def _taken_by(branch: Branch, utterances: Utterances) -> Array:
    return utterances.originals() if branch.clean_only else np.ones(utterances.channels.size, bool)


def _train_without(left_out: Array, branch: Branch, data: TrainingSet, fold: int) -> Backend:
    """Train a copy of a back end on a fold's vectors, less some utterances."""
    utterances, vectors = data.utterances, data.vectors[branch.array].for_fold(fold)
    chosen = _taken_by(branch, utterances) & ~left_out
    if branch.backend.enough is not None:
        chosen = _sampled(chosen, utterances.speakers(), *branch.backend.enough)
    chunks, speakers = chunks_among(chosen, vectors.chunks, utterances.speakers())
    backend = branch.backend.for_fold(int(speakers.max()) + 1, len(speakers))
    backend.fit_chunks(chunks, speakers)
    return backend


def _sampled(chosen: Array, speakers: Array, least_speakers: int, most: int) -> Array:
    """Thin a mask to ``most`` utterances, evenly over as many speakers as both numbers need."""
    if np.count_nonzero(chosen) <= most:
        return chosen
    rng, sizes = np.random.default_rng(0), np.bincount(speakers[chosen])
    order = rng.permutation(np.flatnonzero(sizes > 1))
    kept = order[: max(least_speakers, 1 + np.searchsorted(np.cumsum(sizes[order]), most))]
    rows = rng.permutation(np.flatnonzero(chosen & np.isin(speakers, kept)))
    return np.isin(np.arange(len(chosen)), evenly(rows, speakers, most))
