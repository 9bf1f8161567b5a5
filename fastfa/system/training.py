"""Train a system: first every check that can fail, then the work, in order."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastfa.backend.scatter import check_speakers
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks, make_all
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import join_embedded
from fastfa.errors import FastfaError, some
from fastfa.features.front_end import FrameSteps
from fastfa.gmm.ubm import UBM
from fastfa.io.corpus import Corpus
from fastfa.io.labels import Labels
from fastfa.io.summary import summarise
from fastfa.io.vectors import LEAVE_ON_DISK, Vectors
from fastfa.system.batches import OCCUPANCY, as_arrays, batches_of, collect_vectors, shapes_in
from fastfa.system.branch import Branch
from fastfa.system.budget import EACH_ID, PROGRAM, Budget, sample_size
from fastfa.system.calibrating import (
    Fold,
    TrainingVectors,
    calibrate_on_development,
    calibrate_on_folds,
    development_fold,
    draw_folds,
    held_out_memory,
    train_embedding,
)
from fastfa.system.extractor import Extractor, extract, require_extractor
from fastfa.system.recipe import Plan, Recipe, Shape, kinds_of, plan_for_audio, plan_for_vectors
from fastfa.system.scorer import Scorer, check_vectors, require_arrays
from fastfa.system.speech import Speech
from fastfa.system.training_frames import TrainingFrames

log = logging.getLogger(__name__)

_DEVELOPMENT_BATCH = 64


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

    def on_audio(self, corpus: Corpus, ubm: UBM | None, front_end: FrameSteps | None) -> Trained:
        """Train a whole system, or all but a given UBM and the ``front_end`` that it belongs to."""
        recipe, workspace = self.recipe, self.workspace

        # Check.
        speech = Speech(corpus, workspace)
        seconds = float(speech.seconds.sum())
        log.info(summarise(corpus, seconds))
        self._check_labels(corpus)
        if front_end is not None and recipe.front_end is not None:
            raise FastfaError("`front_end` would have no effect, as the UBM's model has its own")
        front_end = speech.front_end(front_end or recipe.front_end)

        # Plan.
        plan = plan_for_audio(recipe, corpus.labels, seconds, front_end.dim, ubm)
        extractor, batch, kept_later = self._reserve(plan, speech, front_end)
        dev = self._usable_development(front_end)

        # Frames.
        frames = TrainingFrames(speech, front_end, batch, kept_later)
        wanted = sample_size(plan.ubm.components) if ubm is None else 1
        sample, rows = frames.sample(wanted, self.skip_unusable)
        labels, branches = corpus.labels.subset(rows), plan.branches
        if len(rows) < len(corpus) and branches:
            check_speakers(np.bincount(labels.speaker_codes()))
            branches = plan_for_audio(recipe, labels, seconds, front_end.dim, ubm).branches
        speakers = labels.speaker_codes() if all(labels.speakers) else None
        folds = self._folds(labels) if branches else []

        # UBM, statistics and embeddings.
        if ubm is None:
            resume = workspace.checkpoint(f"ubm-{fingerprint(frames.name, plan.ubm)}")
            plan.ubm.fit(sample, workspace=workspace, resume=resume)
        del sample
        stats, work = frames.statistics(plan.ubm), fingerprint(frames.name, plan.ubm)
        vectors = {
            name: train_embedding(extractor, name, stats, speakers, folds, workspace, work)
            for name in extractor.embeddings
        }
        if branches:
            vectors = {name: _made(own, len(labels)) for name, own in vectors.items()}
        stats.release()

        # Back ends and calibration.
        skipped = _left_out(corpus.labels, labels)
        if not branches:
            return Trained(extractor, None, skipped)
        scorer = self._train_branches(branches, vectors, labels, folds)
        return Trained(extractor, self._calibrated_on(dev, extractor, scorer), skipped)

    def on_vectors(self, data: Corpus | Vectors, extractor: Extractor | None) -> Trained:
        """Train only back ends, on vectors or on audio that a trained ``extractor`` embeds."""
        log.info(summarise(data, data.duration() if isinstance(data, Corpus) else None))
        self._check_labels(data, extractor)
        dev, given = self.dev, data.labels
        if extractor is not None:
            branches = self._plan_backends(data, extractor)
            if any(branch.backend.needs_occupancy for branch in branches):
                extractor = replace(extractor, keeps_occupancy=True)
            dev = self._usable_development(extractor.front_end)
            data = embedded(data, extractor, self.workspace, self.skip_unusable)
        assert isinstance(data, Vectors)

        branches, shapes = self._plan_backends(data, extractor), shapes_in(data)
        for vectors in (data, dev):
            if isinstance(vectors, Vectors):
                require_arrays(vectors, branches)
                _check_shapes(vectors, branches, shapes if extractor is None else extractor.shapes)
        memory = _backend_memory(branches, shapes, data.labels)
        self.workspace.reserve(PROGRAM + EACH_ID * len(data) + memory, "training")
        training = {}
        for name in {branch.array for branch in branches}:
            chunks = batches_of(data, [name]).map(itemgetter(name))
            training[name] = TrainingVectors(chunks, shapes[name])
            if training[name].is_small(len(data)):
                training[name] = _made(training[name], len(data))
        scorer = self._train_branches(branches, training, data.labels, self._folds(data.labels))
        scorer = self._calibrated_on(dev, extractor, scorer)
        return Trained(extractor, scorer, _left_out(given, data.labels))

    def _check_labels(self, data: Corpus | Vectors, extractor: Extractor | None = None) -> None:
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
        development_fold(dev.labels, recipe.random_state)  # refuses a set that is too small

    def _reserve(
        self, plan: Plan, speech: Speech, front_end: FrameSteps
    ) -> tuple[Extractor, int, float]:
        """The untrained extractor, the size of a chunk, and the bytes kept after the frames."""
        sizes, embeddings = (plan.ubm.components, front_end.dim), plan.embeddings
        shapes = {name: embedding.shape(*sizes) for name, embedding in embeddings.items()}
        by_gaussian = any(len(shape) > 1 for shape in shapes.values())
        keeps_occupancy = by_gaussian or any(x.backend.needs_occupancy for x in plan.branches)
        backends = _backend_memory(plan.branches, shapes, speech.corpus.labels)
        budget = Budget(speech, front_end, sizes[0], embeddings.values(), backends, training=True)
        kept_later = budget.embedded() + held_out_memory(
            embeddings.values(), sizes, len(speech.corpus)
        )
        return (
            Extractor(front_end, plan.ubm, embeddings, keeps_occupancy),
            budget.reserve(),
            kept_later,
        )

    def _plan_backends(self, data: Corpus | Vectors, extractor: Extractor | None) -> list[Branch]:
        has_occupancy = isinstance(data, Corpus) or OCCUPANCY in data.arrays
        if extractor is not None:
            kinds = kinds_of(extractor.embeddings)
            return plan_for_vectors(
                self.recipe, data.labels, extractor.shapes, has_occupancy, kinds
            )
        assert isinstance(data, Vectors)
        return plan_for_vectors(self.recipe, data.labels, shapes_in(data), has_occupancy)

    def _usable_development(self, front_end: FrameSteps) -> Corpus | Vectors | None:
        """The part of a development corpus that calibration will use, decoded now to check it."""
        if not isinstance(self.dev, Corpus):
            return self.dev
        dev = self.dev.subset(development_fold(self.dev.labels, self.recipe.random_state).rows)
        frames = TrainingFrames(Speech(dev, self.workspace), front_end, _DEVELOPMENT_BATCH)
        _, usable = frames.sample(1, self.skip_unusable)
        frames.chunks.release()
        return dev.subset(usable)

    def _folds(self, labels: Labels) -> list[Fold]:
        wanted = self.recipe.calibration and self.dev is None
        return draw_folds(labels, self.recipe.random_state) if wanted else []

    def _train_branches(
        self,
        branches: list[Branch],
        vectors: Mapping[str, TrainingVectors],
        labels: Labels,
        folds: list[Fold],
    ) -> Scorer:
        speakers = labels.speaker_codes()
        for branch in branches:
            branch.backend.fit_chunks(vectors[branch.array].chunks, speakers)
        if self.recipe.calibration and self.dev is None:
            return calibrate_on_folds(branches, vectors, speakers, folds)
        return Scorer.uncalibrated(branches)

    def _calibrated_on(
        self, dev: Corpus | Vectors | None, extractor: Extractor | None, scorer: Scorer
    ) -> Scorer:
        if dev is None:
            return scorer
        return recalibrate(extractor, scorer, dev, self.recipe.random_state, self.workspace)


def recalibrate(
    extractor: Extractor | None,
    scorer: Scorer,
    dev: Corpus | Vectors,
    random_state: int,
    workspace: Workspace,
) -> Scorer:
    """Learn a scorer's fusion and calibration anew, on speakers that it has not seen."""
    fold = development_fold(dev.labels, random_state)
    vectors = embedded(dev.subset(fold.rows), extractor, workspace)
    check_vectors(scorer, vectors)
    held = {}
    for name in {branch.array for branch in scorer.branches}:
        parts = batches_of(vectors, [name]).map(itemgetter(name)).each()
        held[name] = join_embedded(parts, len(vectors))
    return calibrate_on_development(scorer.branches, held, fold)


def embedded(
    data: Corpus | Vectors,
    extractor: Extractor | None,
    workspace: Workspace,
    skip_unusable: bool = False,
) -> Vectors:
    """Vectors as they are, or those of a corpus, on disk if they are many."""
    if isinstance(data, Vectors):
        return data
    batches = extract(require_extractor(extractor), data, workspace, skip_unusable)
    return collect_vectors(map(as_arrays, batches), data.labels, LEAVE_ON_DISK)


def _made(vectors: TrainingVectors, recordings: int) -> TrainingVectors:
    """Compute the vectors now, so that they no longer need the statistics."""
    if vectors.is_small(recordings):
        whole = join_embedded(vectors.chunks.each("vectors"), recordings)
        vectors.chunks.release()
        return vectors._replace(chunks=Chunks.of([whole]))
    make_all(vectors.chunks, "vectors")
    return vectors


def _check_shapes(vectors: Vectors, branches: list[Branch], shapes: Mapping[str, Shape]) -> None:
    for branch in branches:
        shape, wanted = shapes_in(vectors)[branch.array], shapes[branch.array]
        if shape != wanted:
            raise FastfaError(
                f"{vectors.labels.source} holds {branch.array} of shape {shape}, where {wanted} "
                "is needed: give vectors from one extractor"
            )


def _backend_memory(branches: list[Branch], shapes: Mapping[str, Shape], labels: Labels) -> float:
    """Back ends are trained one at a time."""
    sizes = len(set(labels.speakers)), len(labels)
    return max((x.backend.memory(shapes[x.array], *sizes) for x in branches), default=0)


def _left_out(given: Labels, used: Labels) -> list[str]:
    return sorted(set(given.ids) - set(used.ids))
