"""Train a system: first every check that can fail, then the work, in order."""

import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastfa.backend.roster import Roster, sketch_columns
from fastfa.backend.scatter import check_speakers
from fastfa.base import Array
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError, some
from fastfa.estimator import clone
from fastfa.features.steps import FrameSteps
from fastfa.io.corpus import Corpus
from fastfa.io.labels import Labels
from fastfa.io.summary import summarise
from fastfa.io.vectors import Vectors
from fastfa.system.batches import PROFILE, batches_of, roster_of, rows_of, shapes_in
from fastfa.system.branch import Branch
from fastfa.system.budget import EACH_ID, PROGRAM, Budget, sample_size
from fastfa.system.calibrating import (
    Others,
    calibrated,
    calibration_memory,
    score_fold,
    score_folds,
    train_backend,
    train_conditions,
)
from fastfa.system.cohorts import given_cohort, training_cohort
from fastfa.system.copies import Augmentation
from fastfa.system.extractor import Extractor, embedder
from fastfa.system.folds import (
    MIN_SPEAKERS,
    NO_FOLD,
    Fold,
    Items,
    deal_speakers,
    development_rows,
    development_speakers,
    draw_folds,
)
from fastfa.system.held_out import TrainingVectors, held_out_memory, train_embedding
from fastfa.system.recalibrating import fold_of_unseen, recalibrate
from fastfa.system.recipe import (
    Given,
    Plan,
    Recipe,
    Shape,
    plan_for_audio,
    plan_for_vectors,
    with_occupancy_for,
)
from fastfa.system.scorer import Scorer, check_made_by, extent_of, require_arrays
from fastfa.system.speech import Speech
from fastfa.system.training_frames import TrainingFrames

log = logging.getLogger(__name__)

_DEVELOPMENT_BATCH = 64
_SKETCH_BYTES = 512  # of a recording, for the roster


class Trained(NamedTuple):
    """The two halves of a system, and the ids of the training recordings that were skipped."""

    extractor: Extractor | None
    scorer: Scorer | None
    skipped: list[str]


@dataclass(frozen=True)
class Training:
    """One run of training. Without ``dev``, calibration is on folds of the training speakers."""

    recipe: Recipe
    dev: Corpus | Vectors | None
    skip_unusable: bool
    workspace: Workspace
    cohort: Vectors | None = None

    def on_audio(self, corpus: Corpus, given: Given) -> Trained:
        """Train all of a system that is not given."""
        recipe, workspace, seed = self.recipe, self.workspace, self.recipe.random_state

        # Check.
        speech = Speech(corpus, workspace)
        seconds = float(speech.seconds.sum())
        log.info(summarise(corpus, seconds))
        self._check_labels(corpus, given.extractor)
        front_end = speech.front_end(given.front_end or recipe.front_end)
        if front_end.profile_size and not (recipe.profile or given.front_end):
            front_end = clone(front_end, profile=False)

        # Plan.
        make_plan = partial(
            plan_for_audio, recipe, seconds=seconds, front_end=front_end, given=given
        )
        plan = make_plan(corpus.labels)
        extractor, ubm = plan.extractor, plan.extractor.ubm
        batch, kept_later = _reserve(plan, speech)
        dev_frames = self._development_frames(front_end, plan.augmentation)

        # Frames.
        fold_of = deal_speakers(corpus.labels, seed)
        frames = TrainingFrames(speech, front_end, fold_of, plan.augmentation, batch, kept_later)
        sampled = sample_size(ubm.components) if given.ubm is None else 0
        sample = frames.sample(sampled, self.skip_unusable)
        items, branches = frames.items, plan.branches
        if len(items.labels) < len(corpus) and branches:
            check_speakers(np.bincount(items.labels.speaker_codes()))
            branches = make_plan(items.labels).branches
        folds = self._folds(items, frames.fold_of) if branches else []

        # UBM, statistics and embeddings.
        if given.ubm is None:
            resume = workspace.checkpoint(f"ubm-{fingerprint(frames.name, ubm)}")
            ubm.fit(sample, workspace=workspace, resume=resume)
        del sample
        vectors = self._embed(extractor, frames, folds, train=given.extractor is None)
        described = _described(vectors["vectors"], items)
        if given.extractor is None:
            identity = fingerprint(front_end, ubm, *extractor.embeddings.values())
            extractor = replace(extractor, identity=identity, roster=_roster(described, items))
        else:
            folds = self._without_seen(folds, described, items, extractor.roster)

        # Back ends and calibration.
        skipped = sorted(set(corpus.ids) - set(items.labels.ids))
        if not branches:
            return Trained(extractor, None, skipped)
        scorer = _untrained(branches, described, items, extractor.identity)
        scorer = _trained(scorer, vectors, described, items, folds)
        if dev_frames is not None:
            scorer = self._calibrated_on_audio(dev_frames, extractor, scorer, described, items)
        return Trained(extractor, self._calibrated_on_vectors(scorer), skipped)

    def on_vectors(self, data: Vectors, extractor: Extractor | None) -> Trained:
        """Train only back ends, on vectors that may be those of a trained ``extractor``."""
        log.info(summarise(data))
        if not self.recipe.profile:
            data = copy(data)
            data.arrays = {name: array for name, array in data.arrays.items() if name != PROFILE}
        branches, shapes = plan_for_vectors(self.recipe, data, extractor), shapes_in(data)
        if not any(x.backend.learns for x in branches) and not any(data.labels.speakers):
            return Trained(None, self._calibrated_on_vectors(Scorer.uncalibrated(branches)), [])
        self._check_labels(data, extractor)
        made_by = data.extractor if extractor is None else extractor.identity
        for vectors in (data, self.dev, self.cohort):
            if isinstance(vectors, Vectors):
                check_made_by(vectors, made_by)
                require_arrays(vectors, branches)
                _check_shapes(vectors, branches, shapes if extractor is None else extractor.shapes)
        memory = _backend_memory(branches, shapes, data.labels)
        self.workspace.reserve(PROGRAM + (EACH_ID + _SKETCH_BYTES) * len(data) + memory, "training")

        training, items = {}, Items.undamaged(data.labels)
        for name in {"vectors", *(branch.array for branch in branches)}:
            chunks = batches_of(data, [name]).map(itemgetter(name))
            training[name] = TrainingVectors(
                chunks, shapes[name], read=partial(rows_of, data, name)
            )
            if training[name].is_small(len(data)):
                training[name] = _made(training[name], len(data))
        described = _described(training["vectors"], items)
        folds = self._folds(items, deal_speakers(data.labels, self.recipe.random_state))
        roster = roster_of(data.provenance) if extractor is None else extractor.roster
        folds = self._without_seen(folds, described, items, roster)
        scorer, seed = _untrained(branches, described, items, made_by), self.recipe.random_state
        if extractor is None and {branch.array for branch in branches} == {"vectors"}:
            scorer = replace(scorer, extent=extent_of(data))
        if self.cohort is None:
            others = training_cohort(data, scorer, seed)
        else:
            others = given_cohort(self.cohort, scorer, data)
        scorer = _trained(scorer, training, described, items, folds, others)
        if self.dev is not None:
            scorer = recalibrate(extractor, scorer, self.dev, None, seed, self.workspace, others)
        return Trained(extractor and with_occupancy_for(branches, extractor), scorer, [])

    def _check_labels(self, data: Corpus | Vectors, extractor: Extractor | None) -> None:
        recipe, labels, dev = self.recipe, data.labels, self.dev
        if dev is not None and (recipe.extractor_only or not recipe.calibration):
            raise FastfaError("`dev` is for calibration, and none is to be learned: leave it out")
        if recipe.extractor_only:
            return
        if not any(labels.speakers) and isinstance(data, Corpus) and extractor is None:
            raise FastfaError(
                f"{labels.source} has no speakers. Put its audio in a folder for each, list them "
                "in `utt2spk`, or train no back end with `extractor_only=True`"
            )
        check_speakers(np.bincount(labels.speaker_codes()))
        if dev is None:
            return
        if extractor is None and isinstance(data, Vectors) != isinstance(dev, Vectors):
            raise FastfaError(
                f"{dev.labels.source} and {labels.source} must both be audio, or both vectors"
            )
        if shared := sorted(set(labels.speakers) & set(dev.labels.speakers)):
            raise FastfaError(
                f"{len(shared)} speaker(s) of {dev.labels.source} are also in training "
                f"({some(shared)}), which would make the calibration overconfident: remove them, "
                "or rename them if they are other people"
            )
        development_speakers(dev.labels, recipe.random_state)  # refuses a set that is too small

    def _development_frames(
        self, front_end: FrameSteps, augmentation: Augmentation
    ) -> TrainingFrames | None:
        """Those of the part of a development corpus that calibration will use, to check it now."""
        if not isinstance(self.dev, Corpus):
            return None
        dev = self.dev.subset(development_rows(self.dev.labels, self.recipe.random_state))
        speech, one_fold = Speech(dev, self.workspace), np.zeros(len(dev), int)
        frames = TrainingFrames(speech, front_end, one_fold, augmentation, _DEVELOPMENT_BATCH)
        frames.sample(0, self.skip_unusable)
        return frames

    def _folds(self, items: Items, fold_of: Array) -> list[Fold]:
        if not self.recipe.calibration or self.dev is not None:
            return []
        folds = draw_folds(items, fold_of, self.recipe.random_state)
        if not folds:
            log.warning(
                f"the model is uncalibrated: calibration needs {MIN_SPEAKERS} speakers with two or "
                "more recordings each"
            )
        return folds

    def _without_seen(
        self, folds: list[Fold], described: Embedded, items: Items, roster: Roster | None
    ) -> list[Fold]:
        """Folds of only those speakers that a given extractor was not trained on."""
        if not folds or roster is None:
            return folds
        labels, seed = items.labels, self.recipe.random_state
        seen = roster.has(described.values[items.originals()], labels.speakers)
        if not seen.any():
            return folds
        fold_of = np.full(len(labels), NO_FOLD)
        if not seen.all():
            fold_of[~seen] = deal_speakers(labels.subset(~seen), seed)
        if (fold_of == NO_FOLD).all():
            log.warning(
                f"the model is uncalibrated: the extractor was trained on the speakers of "
                f"{labels.source}, who are then too easy to tell apart. Give others as `dev`"
            )
        return draw_folds(items, fold_of, seed)

    def _embed(
        self, extractor: Extractor, frames: TrainingFrames, folds: list[Fold], train: bool
    ) -> dict[str, TrainingVectors]:
        """Each embedding of all the items, after training it if it is to be."""
        stats = frames.statistics(extractor.ubm, keep=train or len(extractor.embeddings) > 1)
        items, workspace = frames.items, self.workspace
        speakers = items.speakers() if all(items.labels.speakers) else None
        work, vectors = fingerprint(frames.name, extractor.ubm), {}
        for name, embedding in extractor.embeddings.items():
            if train:
                vectors[name] = train_embedding(
                    extractor, name, stats, speakers, folds, workspace, work
                )
            else:
                chunks = workspace.keep(stats.map(embedder(extractor, embedding)), Embedded)
                vectors[name] = TrainingVectors(chunks, extractor.shapes[name])
        vectors = {name: _made(lazy, items.channels.size) for name, lazy in vectors.items()}
        stats.release()
        frames.chunks.release()
        return vectors

    def _calibrated_on_audio(
        self,
        dev: TrainingFrames,
        extractor: Extractor,
        scorer: Scorer,
        described: Embedded,
        items: Items,
    ) -> Scorer:
        """Calibrate on a development corpus and its copies. The conditions are those of both."""
        vectors = self._embed(extractor, dev, [], train=False)
        own, labels = _described(vectors["vectors"], dev.items), dev.items.labels
        seen = np.zeros(len(labels), bool)
        for roster in filter(None, [scorer.roster, extractor.roster]):
            seen |= roster.has(own.values[dev.items.originals()], labels.speakers)
        fold = fold_of_unseen(dev.items, seen, self.recipe.random_state)
        embedded = [vectors[branch.array].rows(fold.rows) for branch in scorer.branches]
        both = join_embedded([described, own], len(described) + len(own))
        conditions = train_conditions(both, items.followed_by(dev.items), np.ones(len(both), bool))
        backends = [branch.backend for branch in scorer.branches]
        held_out = score_fold(backends, embedded, conditions, fold, dev.items.speakers())
        return calibrated(scorer, conditions, [held_out])

    def _calibrated_on_vectors(self, scorer: Scorer) -> Scorer:
        if not isinstance(self.dev, Vectors):
            return scorer
        others = None if self.cohort is None else given_cohort(self.cohort, scorer)
        seed = self.recipe.random_state
        return recalibrate(None, scorer, self.dev, None, seed, self.workspace, others)


def _untrained(
    branches: list[Branch], described: Embedded, items: Items, made_by: str | None
) -> Scorer:
    return replace(Scorer.uncalibrated(branches), made_by=made_by, roster=_roster(described, items))


def _trained(
    scorer: Scorer,
    vectors: Mapping[str, TrainingVectors],
    described: Embedded,
    items: Items,
    folds: list[Fold],
    others: Others | None = None,
) -> Scorer:
    """Train a scorer's back ends and, if there are folds, calibrate it."""
    branches = {x: train_backend(x, vectors[x.array], items, folds) for x in scorer.branches}
    if not folds:
        return scorer
    held_out = score_folds(branches, vectors, described, items, folds, others)
    conditions = train_conditions(described, items, np.ones(items.channels.size, bool))
    if others is None:
        return calibrated(scorer, conditions, held_out)
    cohort = others.cohort(scorer.branches[0].backend)
    return calibrated(scorer, conditions, held_out, cohort, others.given)


def _reserve(plan: Plan, speech: Speech) -> tuple[int, float]:
    """Set memory aside. Returns the size of a chunk, and the bytes kept after the frames."""
    front_end, embeddings = plan.extractor.front_end, plan.extractor.embeddings.values()
    sizes, labels = (plan.extractor.ubm.components, front_end.dim), speech.corpus.labels
    each = 1 + plan.augmentation.copies
    backends = _backend_memory(plan.branches, plan.extractor.shapes, labels, each)
    budget = Budget(speech, front_end, sizes[0], embeddings, backends, training=True, each=each)
    kept_later = budget.embedded() + held_out_memory(embeddings, sizes, each * len(labels))
    return budget.reserve(), kept_later


def _made(vectors: TrainingVectors, count: int) -> TrainingVectors:
    """Compute the vectors of ``count`` items now, so that they no longer need the statistics."""
    if vectors.is_small(count):
        whole = join_embedded(vectors.chunks.each("vectors"), count)
        vectors.chunks.release()
        return vectors._replace(chunks=Chunks.of([whole]))
    make_all(vectors.chunks, "vectors")
    return vectors


def _described(vectors: TrainingVectors, items: Items) -> Embedded:
    """Every item's seconds and profile, with only as much of its vector as a roster needs."""
    return join_embedded(vectors.chunks.map(_sketched).each(), items.channels.size)


def _sketched(chunk: Embedded) -> Embedded:
    return replace(chunk, values=sketch_columns(chunk.values).astype(np.float32), occupancy=None)


def _roster(described: Embedded, items: Items) -> Roster:
    return Roster.of(described.values[:: items.each], items.labels.speakers)


def _check_shapes(vectors: Vectors, branches: list[Branch], shapes: Mapping[str, Shape]) -> None:
    for branch in branches:
        shape, wanted = shapes_in(vectors)[branch.array], shapes[branch.array]
        if shape != wanted:
            raise FastfaError(
                f"{vectors.labels.source} holds {branch.array} of shape {shape}, where {wanted} "
                "is needed: give vectors from one extractor"
            )


def _backend_memory(
    branches: list[Branch], shapes: Mapping[str, Shape], labels: Labels, each: int = 1
) -> float:
    """Back ends are trained one at a time, on ``each`` item of every recording, and calibrated."""
    sizes = len(set(labels.speakers)), each * len(labels)
    backends = [branch.backend.memory(shapes[branch.array], *sizes) for branch in branches]
    return max(backends, default=0) + calibration_memory(len(branches), each, len(labels))
