"""The whole chain as one object."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.cohort import TOP
from fastfa.backend.pipeline import KaldiBackend
from fastfa.base import Array, learned
from fastfa.chain import projected
from fastfa.chain.budget import EACH_ID, PROGRAM
from fastfa.chain.data import Data, as_corpus, as_data, check_output_of, join_batches
from fastfa.chain.extractor import Extractor
from fastfa.chain.fitting import fit_system
from fastfa.chain.folds import development_fold
from fastfa.chain.run import RunOptions, running
from fastfa.chain.scorer import Scorer
from fastfa.chain.settings import Settings
from fastfa.chain.sides import Sides, names_in
from fastfa.chain.speech import Speech
from fastfa.chain.training import Batch, chunks_of
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Cost
from fastfa.features.front_end import FrontEnd
from fastfa.io.audio import read_audio
from fastfa.io.corpus import Corpus
from fastfa.io.files import PathLike
from fastfa.io.model_file import save_model
from fastfa.io.samples import Channel
from fastfa.io.trials import Trials
from fastfa.io.vectors import Vectors, write_vectors

log = logging.getLogger(__name__)

Sound = PathLike | tuple[ArrayLike, int]  # an audio file, or samples and their rate
EVEN = Cost()


class Verdict(NamedTuple):
    """The outcome of one trial. Without calibration, no threshold holds and ``same`` is None."""

    score: float
    calibrated: bool
    threshold: float | None
    same: bool | None

    @classmethod
    def of(cls, score: float, calibrated: bool, cost: Cost) -> Self:
        """Decide at the Bayes threshold."""
        if not calibrated:
            return cls(score, False, None, None)
        return cls(score, True, cost.threshold, score >= cost.threshold)


@dataclass(eq=False, kw_only=True)
class Verifier(Settings):
    """A speaker verification system, from audio or vectors to calibrated scores.

    Its options are those of ``fastfa train``, and docs/training.md describes them. Wherever a
    method takes ``data``, that is a ``Corpus``, ``Vectors``, the path of either, or an array of
    vectors. ``run`` stands for ``threads``, ``max_memory``, ``work_dir`` and ``scheduler``.

    Attributes
    ----------
    extractor_
        The front end, UBM and embeddings; None if it was trained on vectors.
    scorer_
        The back ends, their fusion and the calibration.
    skipped_
        The ids of the training recordings that were skipped.
    """

    extractor_: Extractor | None = learned()
    scorer_: Scorer = learned()
    skipped_: list[str] = learned()

    @property
    def calibrated(self) -> bool:
        """Whether scores are calibrated log-likelihood ratios."""
        return self.scorer_.calibration_ is not None

    def describe(self) -> str:
        """One line on what was trained."""
        parts = []
        if (extractor := self.extractor_) is not None:
            sizes, rate = extractor.sizes(), getattr(extractor.front_end, "sample_rate", None)
            parts += [
                f"{sizes.dim} features at {rate} Hz" if rate else f"{sizes.dim} stored features"
            ]
            parts += [f"{sizes.components} Gaussians ({extractor.ubm.covariance})"]
            parts += [f"i-vectors of rank {sizes.rank}"] * bool(sizes.rank)
            parts += [f"an LVM of {sizes.streams} streams"] * bool(sizes.streams)
        parts += [" + ".join(backend.describe() for backend in self.scorer_.backends)]
        return ", ".join([*parts, "calibrated" if self.calibrated else "uncalibrated"])

    def fit(
        self,
        data: Data,
        speakers: ArrayLike | None = None,
        *,
        dev: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train on labelled audio, or only the back end on vectors.

        Calibration is learned on ``dev``, which has other speakers, or else on folds of the
        training speakers. Unusable recordings are reported together before any training;
        ``skip_unusable`` lists them and goes on.
        """
        data = as_data(data, speakers, skip_unusable=skip_unusable)
        dev = None if dev is None else as_data(dev, skip_unusable=skip_unusable)
        with running(**run) as space:
            fitted = fit_system(self, data, dev, skip_unusable, space)
        self.extractor_, self.scorer_, self.skipped_, dev = fitted
        return self if dev is None else self.calibrate(dev, **run)

    def calibrate(self, dev: Data, **run: Unpack[RunOptions]) -> Self:
        """Learn the calibration anew, on labelled speakers that the model was not trained on."""
        dev = as_data(dev)
        fold = development_fold(dev.labels, self.random_state)
        dev = dev.subset(fold.rows)
        vectors = dev if isinstance(dev, Vectors) else self.embed(dev, **run)
        self.scorer_ = copy(self.scorer_).calibrate(vectors, fold)
        return self

    def adapted(
        self, data: Data, within: float = 0.3, between: float = 0.7, **run: Unpack[RunOptions]
    ) -> Self:
        """A copy whose PLDA is adapted to unlabelled data from a new domain.

        See ``PLDA.adapted``. The copy is uncalibrated, as the old calibration no longer holds.
        """
        backend, *others = self.scorer_.backends
        if others or not backend.adaptable:
            raise FastfaError(
                "only a single PLDA on i-vectors or other plain vectors can be adapted"
            )
        data = as_data(data)
        vectors = data if isinstance(data, Vectors) else self.embed(data, **run)
        self.scorer_.check(vectors.arrays, data.labels.source)
        verifier = copy(self)
        verifier.scorer_ = Scorer(
            backends=[backend.adapted(vectors.vectors, within, between)]
        ).uncalibrate()
        return verifier

    def embed(
        self, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> Vectors:
        """The vectors of every recording, in memory. ``skip_unusable`` is as in ``fit``."""
        corpus = as_corpus(data)
        with running(**run) as space:
            return join_batches(self.batches(corpus, space, 0, skip_unusable), corpus.labels)

    def embed_to(
        self, path: PathLike, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> int:
        """Write vectors to an .npz, .ark or .scp as they are made, and count them."""
        corpus = as_corpus(data)
        check_output_of(corpus, path)
        if self._extractor().lvm is not None and not str(path).lower().endswith(".npz"):
            log.warning(f"{path} gets only the vectors: to score them with this model, write .npz")
        with running(**run) as space:
            return write_vectors(path, corpus.labels, self.batches(corpus, space, 0, skip_unusable))

    def _extractor(self) -> Extractor:
        if self.extractor_ is None:
            raise FastfaError("this model is only a back end, so it takes vectors and not audio")
        return self.extractor_

    def batches(
        self, corpus: Corpus, space: Workspace, other_memory: float, skip_unusable: bool
    ) -> Iterator[Batch]:
        """The vectors of a corpus, a chunk at a time."""
        return self._extractor().batches(Speech(corpus, space), other_memory, skip_unusable)

    def score(
        self,
        data: Data,
        trials: Trials | PathLike,
        *,
        enrolment: Mapping[str, Sequence[str]] | None = None,
        enrol_from: Data | None = None,
        raw: bool = False,
        cohort: Data | None = None,
        top: int = TOP,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Array:
        """One score for each trial, in the list's order.

        ``enrolment`` maps a model's name, as the list's left side gives it, to its recordings.
        The left side's recordings are in ``enrol_from``, or else in ``data`` too. ``raw`` leaves
        out calibration. With a ``cohort``, raw scores are normalised by each side's ``top``
        scores against it, and are then no likelihood ratios. With ``skip_unusable``, a trial
        that has no usable recording on one side gets NaN.
        """
        trials = trials if isinstance(trials, Trials) else Trials.read(trials)
        if not len(trials):
            return np.empty(0)
        read = partial(as_data, only=[*names_in(trials, enrolment)], skip_unusable=skip_unusable)
        enrol_from = None if enrol_from is None else read(enrol_from)
        sides = Sides.of(trials, read(data), enrolment, enrol_from, skip_unusable)
        with running(**run) as space:
            project = partial(self._project, space=space, skip_unusable=skip_unusable)
            calibrated = not raw and cohort is None
            enrol, enrol_rows = test, test_rows = project(sides.test, calibrated=calibrated)
            if sides.enrol is not sides.test:
                enrol, enrol_rows = project(sides.enrol, calibrated=calibrated)
            usable: Array | slice = slice(None)
            if skip_unusable:
                usable, sides = sides.among(enrol_rows, test_rows)
                _report_unscored(trials, usable)
            if sides.groups is not None:
                enrol = enrol.pooled(sides.groups, space)
            others = None
            if cohort is not None:
                others, _ = project(as_data(cohort, skip_unusable=skip_unusable), calibrated=False)
            scores, pairs = np.full(len(trials), np.nan), (sides.left, sides.right)
            scores[usable] = self.scorer_.score(enrol, test, pairs, raw=raw, cohort=others, top=top)
            return scores

    def _project(
        self,
        data: Corpus | Vectors,
        space: Workspace,
        calibrated: bool,
        skip_unusable: bool = False,
    ) -> tuple[projected.Projected, Array]:
        """The projected vectors of the usable recordings, and their rows."""
        memory = projected.scoring_memory(len(data) * self.scorer_.size)
        if isinstance(data, Corpus):
            batches = self.batches(data, space, memory, skip_unusable)
        else:
            self.scorer_.check(data.arrays, data.labels.source, calibrated=calibrated)
            space.reserve(PROGRAM + EACH_ID * len(data) + memory, "scoring")
            batches = chunks_of(data).each()
        rows: list[Array] = []

        def noting_rows() -> Iterator[Batch]:
            for batch in batches:
                rows.append(batch["rows"])
                yield batch

        return self.scorer_.project(noting_rows(), len(data), space), np.concatenate(rows)

    def enrol(
        self, sounds: Sound | Sequence[Sound], *, channel: Channel = None, upsample: bool = False
    ) -> Vectors:
        """The vectors of one speaker's recordings, for ``verify``.

        A recording is an audio file, or a pair of samples and their rate.
        """
        extractor = self._extractor()
        if not isinstance(front_end := extractor.front_end, FrontEnd):
            raise FastfaError("this model needs stored features, not audio: use score")
        frames = []
        for k, sound in enumerate(_as_sounds(sounds)):
            named = not isinstance(sound, tuple)
            samples, rate = sound if isinstance(sound, tuple) else read_audio(sound, channel)
            try:
                frames.append(
                    front_end.transform(samples, rate, channel=channel, upsample=upsample)
                )
            except FastfaError as error:
                raise FastfaError(f"{sound if named else f'recording {k}'}: {error}") from None
        arrays = extractor.transform(extractor.ubm.stats(frames))
        return Vectors(arrays.pop("vectors"), extras=arrays)

    def verify(
        self,
        enrol: Sound | Sequence[Sound] | Vectors,
        test: Sound | Vectors,
        *,
        cost: Cost = EVEN,
        raw: bool = False,
        channel: Channel = None,
        upsample: bool = False,
    ) -> Verdict:
        """Compare a speaker, enrolled from one or more recordings, with one test recording."""
        space, sides = Workspace(), []
        for side in (enrol, test):
            if not isinstance(side, Vectors):
                side = self.enrol(side, channel=channel, upsample=upsample)
            sides.append(self._project(side, space, not raw)[0])
        if len(sides[1]) != 1:
            raise FastfaError(f"the test side must be one recording, not {len(sides[1])}")
        model = sides[0].pooled([np.arange(len(sides[0]))], space)
        (score,) = self.scorer_.score(model, sides[1], [np.zeros(1, np.int32)] * 2, raw=raw)
        return Verdict.of(float(score), self.calibrated and not raw, cost)

    def save(self, path: PathLike) -> None:
        """Write the system to one file, which ``fastfa.load`` reads."""
        _ = self.scorer_  # refuses an untrained one
        save_model(path, self)

    @classmethod
    def from_kaldi(
        cls,
        plda: PathLike,
        mean: PathLike | None = None,
        transform: PathLike | None = None,
        *,
        length_norm: bool = True,
    ) -> Self:
        """A back end that gives the scores of Kaldi's ivector-plda-scoring, uncalibrated."""
        verifier = cls(calibration=False)
        verifier.extractor_, verifier.skipped_ = None, []
        backend = KaldiBackend.read(plda, mean, transform, length_norm)
        verifier.scorer_ = Scorer(backends=[backend]).uncalibrate()
        return verifier


def _report_unscored(trials: Trials, usable: Array) -> None:
    if not usable.any():
        raise FastfaError(f"no trial in {trials.source} has usable recordings on both sides")
    if len(lost := np.flatnonzero(~usable)):
        log.warning(f"{len(lost)} of {len(trials)} trials get no score: {trials.describe(lost)}")


def _as_sounds(sounds: Any) -> list[Any]:
    def is_one(x: Any) -> bool:
        pair = isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], int | float | np.number)
        return pair or isinstance(x, str | os.PathLike)

    many = (
        isinstance(sounds, Iterable) and not isinstance(sounds, np.ndarray) and not is_one(sounds)
    )
    sounds = list(sounds) if many else [sounds]
    if not sounds or not all(map(is_one, sounds)):
        raise FastfaError("give audio files, pairs of (samples, rate), or fastfa.Vectors(vectors)")
    return sounds
