"""Train a system: first every check that can fail, then the work, in order."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastfa.backend.cosine import Cosine
from fastfa.backend.scatter import check_speakers
from fastfa.base import Array
from fastfa.calibration.calibrator import Calibrator
from fastfa.calibration.folds import FOLDS, MIN_SPEAKERS, assign_folds
from fastfa.calibration.seen_speakers import Roster, seen_in_training
from fastfa.calibration.trial_lists import (
    Fold,
    Utterances,
    development_fold,
    development_rows,
    draw_folds,
)
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import Embedded, join_embedded
from fastfa.errors import FastfaError, some
from fastfa.inference.batches import PROFILE, made_by_network, roster_of, shapes_in
from fastfa.inference.branch import Branch
from fastfa.inference.engine import Engine, Recordings
from fastfa.inference.extractor import Extractor
from fastfa.inference.frames import ProbedCorpus
from fastfa.inference.memory import EACH_ID, PROGRAM, MemoryPlan, sample_size
from fastfa.inference.scorer import Scorer
from fastfa.inference.vector_checks import check_made_by, extent_of, require_arrays
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.summary import summarise
from fastfa.io.vectors import Vectors
from fastfa.training.backends import (
    TrainingSet,
    backend_memory,
    calibrated,
    sample_of,
    score_fold,
    train_backends,
    train_conditions,
)
from fastfa.training.cohort import Cohort
from fastfa.training.cross_fitting import TrainingVectors, embed_training_set
from fastfa.training.frames import TrainingFrames, compute_frames
from fastfa.training.options import Options
from fastfa.training.plan import Given, Plan, plan_for_audio, plan_for_vectors, with_occupancy_for
from fastfa.training.recalibrating import recalibrate

log = logging.getLogger(__name__)

_DEVELOPMENT_BATCH = 64  # utterances in a chunk
_SKETCH_BYTES = 512  # of a recording, for the roster


class Job(NamedTuple):
    """All that ``fit`` was given beside the data. Without ``dev``, calibration is on folds."""

    options: Options
    given: Given
    dev: Recordings | None
    cohort: Recordings | None
    skip_unusable: bool
    workspace: Workspace


class Trained(NamedTuple):
    """The two halves of a system, and the ids of the training recordings that were skipped."""

    extractor: Extractor | None
    scorer: Scorer | None
    skipped: list[str]


def train(data: Recordings, job: Job) -> Trained:
    """Train all of a system that is not given."""
    if job.cohort is not None and not (isinstance(data, Vectors) and job.options.calibration):
        raise FastfaError("`cohort` is for calibrating a back end on vectors: leave it out")
    return _train_on_audio(data, job) if isinstance(data, Corpus) else _train_on_vectors(data, job)


def _train_on_audio(corpus: Corpus, job: Job) -> Trained:
    probed = ProbedCorpus(corpus, job.workspace)
    log.info(summarise(corpus, float(probed.seconds.sum())))
    _check_labels(corpus, job)
    plan = plan_for_audio(job.options, probed, corpus.labels, job.given)
    if plan.extractor.ubm is None and not plan.branches:  # a network alone has nothing to learn
        extractor = replace(plan.extractor, identity=_identity(plan.extractor))
        scorer = Scorer.uncalibrated([Branch("network", "vectors", Cosine())])
        return Trained(extractor, replace(scorer, made_by=extractor.identity), [])
    batch, kept_later = _reserve_memory(plan, probed)
    dev_frames = _development_frames(plan, job)

    frames = _frames_and_ubm(plan, probed, batch, kept_later, job)
    labels, branches = frames.utterances.labels, plan.branches
    skipped = sorted(set(corpus.ids) - set(labels.ids))
    if skipped and branches:  # fewer speakers may carry only smaller back ends
        check_speakers(np.bincount(labels.speaker_codes()))
        branches = plan_for_audio(job.options, probed, labels, job.given).branches

    extractor, data = _train_embeddings(plan, frames, job)
    if not branches:
        return Trained(extractor, None, skipped)
    untrained = _untrained(branches, data, extractor.identity)
    scorer = train_backends(untrained, data, None, extractor.is_network)
    if dev_frames is not None:
        scorer = _calibrate_with_copies(scorer, extractor, data, dev_frames, job)
    elif job.dev is not None:
        scorer = _calibrate_on_dev(scorer, None, job)
    return Trained(extractor, scorer, skipped)


def _train_on_vectors(vectors: Vectors, job: Job) -> Trained:
    log.info(summarise(vectors))
    if not job.options.profile:
        vectors = vectors.relabelled()
        vectors.arrays.pop(PROFILE, None)
    branches, extractor = plan_for_vectors(job.options, vectors, job.given), job.given.extractor
    if not any(branch.backend.learns for branch in branches) and not any(vectors.labels.speakers):
        return Trained(None, _calibrate_on_dev(Scorer.uncalibrated(branches), None, job), [])
    _check_labels(vectors, job)
    made_by = vectors.extractor if extractor is None else extractor.identity
    cohort = job.cohort and Engine(None, None, job.workspace).embed(job.cohort)
    for other in (vectors, job.dev, cohort):
        if isinstance(other, Vectors):
            _check_arrays(other, branches, made_by, extractor or vectors)
    memory = backend_memory(branches, shapes_in(vectors), vectors.labels)
    job.workspace.reserve(PROGRAM + (EACH_ID + _SKETCH_BYTES) * len(vectors) + memory, "training")

    arrays = {branch.array for branch in branches}
    data = _given_training_set(vectors, arrays, job)
    scorer = _untrained(branches, data, made_by)
    if extractor is None and arrays == {"vectors"}:
        scorer = replace(scorer, extent=extent_of(vectors))
    kept = Cohort.of(cohort, branches, vectors.labels) if cohort else None
    is_foreign = PROFILE not in vectors.arrays or made_by_network(vectors)
    scorer = train_backends(scorer, data, kept, extractor.is_network if extractor else is_foreign)
    scorer = _calibrate_on_dev(scorer, extractor, job)
    return Trained(extractor and with_occupancy_for(branches, extractor), scorer, [])


def _check_labels(data: Recordings, job: Job) -> None:
    options, labels, dev = job.options, data.labels, job.dev
    if dev is not None and (options.extractor_only or not options.calibration):
        raise FastfaError("`dev` is for calibration, and none is to be learned: leave it out")
    if options.extractor_only:
        return
    if not any(labels.speakers) and isinstance(data, Corpus) and job.given.extractor is None:
        raise FastfaError(
            f"{labels.source} has no speakers. Put its audio in a folder for each, list them "
            "in `utt2spk`, or train no back end with `extractor_only=True`"
        )
    check_speakers(np.bincount(labels.speaker_codes()))
    if dev is None:
        return
    if job.given.extractor is None and isinstance(data, Vectors) != isinstance(dev, Vectors):
        raise FastfaError(
            f"{dev.labels.source} and {labels.source} must both be audio, or both vectors"
        )
    if shared := sorted(set(labels.speakers) & set(dev.labels.speakers)):
        raise FastfaError(
            f"{len(shared)} speaker(s) of {dev.labels.source} are also in training "
            f"({some(shared)}), which would make the calibration overconfident: remove them, "
            "or rename them if they are other people"
        )
    development_rows(dev.labels, options.random_state)  # refuses a set that is too small


def _check_arrays(
    vectors: Vectors, branches: list[Branch], made_by: str | None, like: Extractor | Vectors
) -> None:
    check_made_by(vectors, made_by)
    require_arrays(vectors, branches)
    shapes = shapes_in(like) if isinstance(like, Vectors) else like.shapes
    for name in (branch.array for branch in branches):
        if (shape := shapes_in(vectors)[name]) != shapes[name]:
            raise FastfaError(
                f"{vectors.labels.source} holds {name} of shape {shape}, where {shapes[name]} is "
                "needed: give vectors from one extractor"
            )


def _reserve_memory(plan: Plan, probed: ProbedCorpus) -> tuple[int, float]:
    """Set memory aside. Returns the size of a chunk, and the bytes kept after the statistics."""
    extractor, labels, each = plan.extractor, probed.corpus.labels, 1 + plan.augmentation.copies
    embeddings, sizes = extractor.embeddings.values(), extractor.sizes
    backends = backend_memory(plan.branches, extractor.shapes, labels, each)
    memory = MemoryPlan(probed, extractor.front_end, sizes[0], embeddings, backends, True, each)
    for_folds = sum(x.folds_memory(*sizes, FOLDS, each * len(labels)) for x in embeddings)
    return memory.reserve(), memory.embedded() + for_folds


def _development_frames(plan: Plan, job: Job) -> TrainingFrames | None:
    """Compute the frames of any development audio now, so that a fault in it stops nothing late."""
    if not isinstance(job.dev, Corpus):
        return None
    dev = job.dev.subset(development_rows(job.dev.labels, job.options.random_state))
    stages, one_fold = (plan.extractor.analyser, plan.augmentation), np.zeros(len(dev), int)
    settings = {"batch": _DEVELOPMENT_BATCH, "skip_unusable": job.skip_unusable}
    return compute_frames(ProbedCorpus(dev, job.workspace), *stages, one_fold, **settings)[0]  # type: ignore[arg-type]


def _frames_and_ubm(
    plan: Plan, probed: ProbedCorpus, batch: int, kept_later: float, job: Job
) -> TrainingFrames:
    """Compute the frames, and train any UBM that is not given on a sample of them."""
    ubm = plan.extractor.ubm if job.given.ubm is None else None
    frames, sample = compute_frames(
        probed,
        plan.extractor.analyser,
        plan.augmentation,
        assign_folds(probed.corpus.labels, job.options.random_state),
        batch=batch,
        skip_unusable=job.skip_unusable,
        sample_size=0 if ubm is None else sample_size(ubm.components),
        kept_later=kept_later,
    )
    if ubm is not None:
        resume = job.workspace.checkpoint(f"ubm-{fingerprint(frames.name, ubm)}")
        ubm.fit(sample, workspace=job.workspace, resume=resume)
    return frames


def _train_embeddings(
    plan: Plan, frames: TrainingFrames, job: Job
) -> tuple[Extractor, TrainingSet]:
    """Train the embeddings unless they are given, and embed the training set."""
    extractor, utterances, is_given = (
        plan.extractor,
        frames.utterances,
        job.given.extractor is not None,
    )
    folds = _draw_folds(utterances, frames.fold_of, job) if plan.branches else []
    vectors = embed_training_set(extractor, frames, None if is_given else folds, job.workspace)
    data = TrainingSet(utterances, vectors, vectors["vectors"].sketches(), folds)
    if is_given:
        return extractor, _without_seen_speakers(data, extractor.roster, job)
    roster = None if extractor.ubm is None else _roster(data)  # a network learned nothing here
    return replace(extractor, identity=_identity(extractor), roster=roster), data


def _identity(extractor: Extractor) -> str:
    return fingerprint(extractor.front_end, extractor.ubm, *extractor.embeddings.values())


def _given_training_set(vectors: Vectors, arrays: set[str], job: Job) -> TrainingSet:
    given = {name: TrainingVectors.given(vectors, name) for name in {"vectors", *arrays}}
    utterances = Utterances.undamaged(vectors.labels)
    folds = _draw_folds(utterances, assign_folds(vectors.labels, job.options.random_state), job)
    extractor = job.given.extractor
    roster = roster_of(vectors.provenance) if extractor is None else extractor.roster
    data = TrainingSet(utterances, given, given["vectors"].sketches(), folds)
    return _without_seen_speakers(data, roster, job)


def _draw_folds(utterances: Utterances, fold_of: Array, job: Job) -> list[Fold]:
    if not job.options.calibration or job.dev is not None:
        return []
    if not (folds := draw_folds(utterances, fold_of, job.options.random_state)):
        log.warning(
            f"the model is uncalibrated: calibration needs {MIN_SPEAKERS} speakers with two or "
            "more recordings each"
        )
    return folds


def _seen(sketches: Embedded, utterances: Utterances, *rosters: Roster | None) -> Array:
    columns = sketches.values[utterances.originals()]
    return seen_in_training(columns, utterances.labels.speakers, *rosters)


def _without_seen_speakers(data: TrainingSet, roster: Roster | None, job: Job) -> TrainingSet:
    """Deal the folds again, from the speakers that a given extractor was not trained on."""
    labels, seed = data.utterances.labels, job.options.random_state
    if not data.folds or not (seen := _seen(data.sketches, data.utterances, roster)).any():
        return data
    if not (folds := draw_folds(data.utterances, assign_folds(labels, seed, seen), seed)):
        log.warning(
            f"the model is uncalibrated: the extractor was trained on the speakers of "
            f"{labels.source}, who are then too easy to tell apart. Give others as `dev`"
        )
    return data._replace(folds=folds)


def _roster(data: TrainingSet) -> Roster:
    utterances = data.utterances
    return Roster.of(data.sketches.values[utterances.originals()], utterances.labels.speakers)


def _untrained(branches: list[Branch], data: TrainingSet, made_by: str | None) -> Scorer:
    return replace(Scorer.uncalibrated(branches), made_by=made_by, roster=_roster(data))


def _calibrate_with_copies(
    scorer: Scorer, extractor: Extractor, data: TrainingSet, dev: TrainingFrames, job: Job
) -> Scorer:
    """Calibrate on development audio and its copies. The conditions are those of both sets."""
    vectors = embed_training_set(extractor, dev, None, job.workspace)
    sketches = vectors["vectors"].sketches()
    seen = _seen(sketches, dev.utterances, scorer.roster, extractor.roster)
    fold = development_fold(dev.utterances, job.options.random_state, seen)
    both = join_embedded([data.sketches, sketches], len(data.sketches) + len(sketches))
    calibrator = Calibrator.start(
        train_conditions(both, data.utterances.followed_by(dev.utterances))
    )
    batch = {name: embedding.rows(fold.rows) for name, embedding in vectors.items()}
    scorer = calibrated(scorer, calibrator, score_fold(scorer.branches, calibrator, batch, fold))
    if scorer.calibration and extractor.is_network:
        first = vectors[scorer.branches[0].array]
        scorer.calibration.add_familiarity(*sample_of(first.rows, dev.utterances.speakers()))
    return scorer


def _calibrate_on_dev(scorer: Scorer, extractor: Extractor | None, job: Job) -> Scorer:
    if job.dev is None:
        return scorer
    engine, seed = Engine(extractor, scorer, job.workspace), job.options.random_state
    return recalibrate(engine, job.dev, None, job.cohort, seed, job.skip_unusable)
