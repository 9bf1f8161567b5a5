"""Train a whole system: first every check that can fail, then the work."""

import logging
from typing import NamedTuple

import numpy as np

from fastfa.backend.scatter import check_speakers
from fastfa.chain.budget import PROGRAM, backend_memory
from fastfa.chain.extractor import Extractor
from fastfa.chain.features import Features
from fastfa.chain.folds import development_fold
from fastfa.chain.scorer import Scorer
from fastfa.chain.settings import Settings
from fastfa.chain.speech import Speech
from fastfa.chain.training import Training, chunks_of
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, some
from fastfa.io.corpus import Corpus
from fastfa.io.labels import Labels
from fastfa.io.summary import summarise
from fastfa.io.vectors import Vectors

log = logging.getLogger(__name__)

_DEV_BATCH = 64


class Fitted(NamedTuple):
    """The two halves of a system, what it skipped, and the development data to calibrate on."""

    extractor: Extractor | None
    scorer: Scorer
    skipped: list[str]
    dev: Corpus | Vectors | None


def fit_system(
    settings: Settings,
    data: Corpus | Vectors,
    dev: Corpus | Vectors | None,
    skip_unusable: bool,
    space: Workspace,
) -> Fitted:
    """Train on audio, or only the back end on vectors. Without ``dev``, calibrate on folds."""
    speech = Speech(data, space) if isinstance(data, Corpus) else None
    log.info(summarise(data, None if speech is None else speech.seconds))
    check_speakers(np.bincount(data.labels.speaker_codes()))
    if dev is not None:
        dev = _development(settings, data, dev)
    fold_seed = settings.random_state if settings.calibration and dev is None else None
    extractor = None
    if isinstance(data, Vectors):
        shapes, counts = settings.shapes_in(data), "counts" in data.arrays
        if isinstance(dev, Vectors) and settings.shapes_in(dev) != shapes:
            raise FastfaError(f"{dev.labels.source} and {data.labels.source} differ in shape")
        space.reserve(PROGRAM + _scorer(settings, shapes, data.labels, counts)[1], "training")
        training = Training.of(data.labels, fold_seed=fold_seed)
        training.chunks = chunks_of(data)
    else:
        assert speech is not None
        front_end = speech.front_end(settings.front_end)
        extractor = settings.build_extractor(front_end, int(speech.frames.sum()), len(data))
        shapes, counts = extractor.shapes(), True
        memory = _scorer(settings, shapes, data.labels, counts)[1]
        if isinstance(dev, Corpus):
            held = Speech(dev, space)
            held.check_kind(front_end)
            features = Features(held, front_end, _DEV_BATCH)
            dev = dev.subset(features.sample(1, skip_unusable)[1])
            features.frames.release()
        training = extractor.fit(
            speech, skip_unusable=skip_unusable, fold_seed=fold_seed, backend_memory=memory
        )
    scorer = _scorer(settings, shapes, training.labels, counts)[0].fit(training)
    return Fitted(extractor, scorer, sorted(set(data.ids) - set(training.labels.ids)), dev)


def _scorer(
    settings: Settings, shapes: list[tuple[int, ...]], labels: Labels, counts: bool
) -> tuple[Scorer, float]:
    """The untrained scorer, with its sizes checked, and the memory that training it needs."""
    sizes = len(set(labels.speakers)), len(labels)
    backends = settings.build_backends(shapes, *sizes, counts)
    memory = sum(backend_memory(*x, *sizes) for x in zip(backends, shapes, strict=True))
    return Scorer(backends=backends), memory


def _development(
    settings: Settings, data: Corpus | Vectors, dev: Corpus | Vectors
) -> Corpus | Vectors:
    """The part of a development set that calibration will use."""
    source = dev.labels.source
    if not settings.calibration:
        raise FastfaError("--dev is for calibration: leave out either it or --no-calibration")
    if isinstance(data, Vectors) != isinstance(dev, Vectors):
        raise FastfaError(f"{source} and {data.labels.source} must both be audio, or both vectors")
    rows = development_fold(dev.labels, settings.random_state).rows
    if shared := sorted(set(data.labels.speakers) & set(dev.labels.speakers)):
        raise FastfaError(
            f"{len(shared)} speaker(s) of {source} are also in training ({some(shared)}), which "
            "would make the calibration overconfident: remove them, or rename them if they are "
            "other people"
        )
    return dev.subset(rows)
