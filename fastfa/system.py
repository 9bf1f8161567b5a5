"""What every trained system can do. Each method checks its input, and calls an engine."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self, Unpack

import numpy as np

from fastfa.backend.asnorm import TOP
from fastfa.base import Array
from fastfa.compute.run import RunOptions, running
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator
from fastfa.evaluation.metrics import Cost
from fastfa.files import PathLike, protecting_inputs
from fastfa.inference.batches import collect_vectors
from fastfa.inference.engine import Engine, Request
from fastfa.inference.inputs import Data, as_corpus, as_data
from fastfa.inference.matching import Enrolment, MatchedTrials, match_models, names_in
from fastfa.inference.router import Router
from fastfa.inference.speakers import embed_speakers
from fastfa.inference.verdict import Verdict
from fastfa.io.audio.samples import Channel
from fastfa.io.corpus.corpus import AudioSource
from fastfa.io.lists.trials import TrialsLike, as_trials
from fastfa.io.vectors import Vectors, check_vector_output, write_vectors
from fastfa.model_file import save_model

log = logging.getLogger(__name__)

EVEN = Cost()


class System(Estimator):
    """The methods that ``Verifier`` and ``SexDependentVerifier`` share."""

    def _engine(self, workspace: Workspace | None = None) -> Engine | Router:
        raise NotImplementedError

    @contextmanager
    def engine(self, **run: Unpack[RunOptions]) -> Iterator[Engine | Router]:
        """Open the object that does the work, to build a task on. ``run`` is as in ``fit``."""
        with running(**run) as workspace:
            yield self._engine(workspace)

    @property
    def calibrated(self) -> bool:
        """Whether scores are calibrated log-likelihood ratios."""
        return self._engine().calibrated

    @property
    def takes_audio(self) -> bool:
        """False for a back end alone, which scores given vectors."""
        return self._engine().takes_audio

    @property
    def branch_names(self) -> list[str]:
        """The names of the trained branches."""
        return [branch.name for branch in self._engine().first.scorer.branches]

    def describe(self) -> str:
        """Say in one line what was trained."""
        raise NotImplementedError

    def embed(
        self, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> Vectors:
        """Compute the vectors of every recording in memory, with all else that scoring needs.

        ``data`` is a corpus, its path, or a list of audio files or of pairs (samples, rate). The
        other arguments are as in ``fit``.

        Examples
        --------
        >>> model.embed(["a.wav", "b.wav"]).ids
        ['a.wav', 'b.wav']
        """
        corpus = as_corpus(data)
        with self.engine(**run) as engine:
            batches = engine.batches(corpus, skip_unusable)
            return collect_vectors(batches, corpus.labels, engine.provenance)

    def transform(self, data: Data) -> Array:
        """Give the first embedding (R, D) of some audio, as a step of a ``Pipeline`` does."""
        vectors = self.embed(data)
        return np.asarray(vectors).reshape(len(vectors), -1)

    def embed_to(
        self, path: PathLike, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> int:
        """Write vectors as ``embed`` makes them, so that they need not fit in memory.

        The file is an .npz, an .ark, or an .scp with its .ark. Returns the number of recordings.
        """
        corpus = as_corpus(data)
        with protecting_inputs() as inputs:
            inputs.update(corpus.files)
            check_vector_output(path)
        with self.engine(**run) as engine:
            batches = engine.batches(corpus, skip_unusable)
            return write_vectors(path, corpus.labels, batches, engine.provenance)

    def score(
        self,
        data: Data,
        trials: TrialsLike,
        *,
        enrolment: Enrolment | None = None,
        enrol_from: Data | None = None,
        raw: bool = False,
        cohort: Data | None = None,
        top: int | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Array:
        """Score a list of trials.

        Parameters
        ----------
        data
            The audio or the vectors that the trials name. Only those are read.
        trials
            ``Trials``, the path of a list, or pairs of names.
        enrolment
            The recordings of each model that the left side names.
        enrol_from
            Where the left side's recordings are, if not in ``data``.
        raw
            Leave out calibration.
        cohort, top
            Normalise raw scores by each side's ``top`` scores against other speakers (AS-norm),
            by default 200. They are then no likelihood ratios.
        skip_unusable
            Give NaN to a trial that has no usable recording on one side.
        **run
            As in ``fit``.

        Returns
        -------
        array (N,)
            In the list's order: natural-log likelihood ratios, if the system is calibrated.

        Examples
        --------
        >>> trials = fastfa.draw_trials(fastfa.Corpus.read("eval"))
        >>> model.score("eval", trials).shape == (len(trials),)
        True
        """
        request = _request(raw, cohort, top, skip_unusable)
        return self._score_list(data, trials, enrolment, enrol_from, request, run)[:, 0]

    def score_branches(
        self,
        data: Data,
        trials: TrialsLike,
        *,
        enrolment: Enrolment | None = None,
        enrol_from: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> dict[str, Array]:
        """Give each branch's raw scores (N,) by its name. The arguments are those of ``score``."""
        request = Request(skip_unusable=skip_unusable, by_branch=True)
        columns = self._score_list(data, trials, enrolment, enrol_from, request, run)
        return dict(zip(self.branch_names, columns.T, strict=True))

    def _score_list(
        self,
        data: Data,
        listed: TrialsLike,
        enrolment: Enrolment | None,
        enrol_from: Data | None,
        request: Request,
        run: RunOptions,
    ) -> Array:
        trials, skip_unusable = as_trials(listed), request.skip_unusable
        if not len(trials):
            return np.empty((0, len(self.branch_names)))
        read = partial(as_data, only=[*names_in(trials, enrolment)], skip_unusable=skip_unusable)
        left_side = None if enrol_from is None else read(enrol_from)
        matched = MatchedTrials.of(trials, read(data), enrolment, left_side, skip_unusable)
        with self.engine(**run) as engine:
            scores = engine.pairs(matched, request)
        if skip_unusable and len(lost := np.flatnonzero(np.isnan(scores[:, 0]))):
            if len(lost) == len(trials):
                raise FastfaError(
                    f"no trial in {trials.source} has usable recordings on both sides"
                )
            log.warning(
                f"{len(lost)} of {len(trials)} trials get no score: {trials.describe(lost)}"
            )
        return scores

    def score_matrix(
        self,
        enrol: Data,
        test: Data | None = None,
        *,
        enrolment: Enrolment | None = None,
        raw: bool = False,
        cohort: Data | None = None,
        top: int | None = None,
        **run: Unpack[RunOptions],
    ) -> Array:
        """Score every recording of one set against every recording of another.

        Parameters
        ----------
        enrol, test
            Audio or vectors. Without ``test``, ``enrol`` is scored against itself.
        enrolment
            Gives a row to each of its models, enrolled from those recordings of ``enrol``.
        raw, cohort, top, **run
            As in ``score``.

        Returns
        -------
        array (M, R)
            A row for each enrolment and a column for each test, in their orders.

        Examples
        --------
        >>> model.score_matrix(["a.wav", "b.wav"], "eval").shape
        (2, 72)
        """
        models, groups = as_data(enrol), None
        tests = models if test is None or test is enrol else as_data(test)
        if enrolment is not None:
            models, groups = match_models(models, enrolment)
        request = _request(raw, cohort, top)
        with self.engine(**run) as engine:
            return engine.matrix(models, groups, tests, request)

    def enrol(
        self,
        sounds: AudioSource | Sequence[AudioSource],
        *,
        channel: Channel = None,
        upsample: bool = False,
        sex: str | None = None,
    ) -> Vectors:
        """Embed one speaker's recordings, to ``verify`` many tests against them.

        Parameters
        ----------
        sounds
            An audio file, a pair (samples, rate), or a list of those; or, for a back end alone,
            vectors.
        channel
            For channels that differ: the number of one, from 1, or "mix".
        upsample
            Accept audio at a lower rate than the model's.
        sex
            "f" or "m". Only a system by sex uses it, and judges it from the voice if it is None.
        """
        return embed_speakers(self._engine(), [sounds], channel, upsample, sex)[0]

    def verify(
        self,
        enrol: AudioSource | Sequence[AudioSource] | Vectors | Array,
        test: AudioSource | Vectors | Array,
        *,
        cost: Cost = EVEN,
        raw: bool = False,
        channel: Channel = None,
        upsample: bool = False,
        sex: str | None = None,
    ) -> Verdict:
        """Compare one speaker with one test recording.

        Parameters
        ----------
        enrol
            What ``enrol`` takes or gives; files of vectors; or, for a back end alone, an array
            (D,) or (R, D).
        test
            One recording, in any of those forms.
        cost
            The application, which sets the threshold.
        raw
            Leave out calibration.
        channel, upsample, sex
            As in ``enrol``.

        Examples
        --------
        >>> model.verify("a.wav", "a.wav").same
        True
        """
        engine = self._engine()
        speaker, unknown = embed_speakers(engine, [enrol, test], channel, upsample, sex)
        if len(unknown) != 1:
            raise FastfaError(f"the test side must be one recording, not {len(unknown)}")
        together = [np.arange(len(speaker))]
        score = engine.matrix(speaker, together, unknown, Request(raw, warns=False)).item()
        application = cost if engine.calibrated and not raw else None
        return Verdict.of(score, application, engine.heard(speaker), engine.heard(unknown))

    def save(self, path: PathLike) -> None:
        """Write the system to one file for ``fastfa.load``. It is replaced whole or not at all."""
        self.describe()  # refuses an untrained system
        save_model(path, self)

    def calibrate(
        self,
        dev: Data,
        trials: TrialsLike | None = None,
        *,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Calibrate on new speakers. Ratios in conditions that they do not cover stay as they are.

        Parameters
        ----------
        dev
            Audio or vectors of at least 12 labelled speakers that the system was not trained on.
        trials
            A labelled list of ``dev``'s recordings to learn from, such as calls against studio
            recordings. The speakers need no labels then.
        cohort
            For a back end of other programs' vectors: keep these, and calibrate scores that are
            normalised against them.
        skip_unusable, **run
            As in ``fit``.
        """
        raise NotImplementedError

    def adapted(
        self,
        data: Data,
        within: float | None = None,
        between: float | None = None,
        *,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Adapt the PLDA to a new domain, no further than the data supports.

        Parameters
        ----------
        data
            Audio or vectors from there. Any speakers that they have are used.
        within, between
            Give either to adapt in full and without speakers, as ``PLDA.adapted`` does.
        skip_unusable, **run
            As in ``fit``.

        Returns
        -------
        Self
            A copy. It is uncalibrated, as the old calibration no longer holds.
        """
        raise NotImplementedError

    def export(self, folder: PathLike, to: str) -> str | None:
        """Write the back end for another program. Calibration is left out.

        Parameters
        ----------
        folder
            It is made if need be. A system by sex writes into its subfolders f and m.
        to
            "kaldi", for mean.vec, transform.mat and plda; or "pyannote", for xvec_transform.npz
            and plda.npz.

        Returns
        -------
        str or None
            For Kaldi, the command that gives the raw scores, with VECTORS, TRIALS and SCORES for
            the names of those files.
        """
        raise NotImplementedError


def _request(
    raw: bool, cohort: Data | None, top: int | None, skip_unusable: bool = False
) -> Request:
    if cohort is None:
        if top is not None:
            raise FastfaError("`top` needs a `cohort`")
        return Request(raw, skip_unusable=skip_unusable)
    others = as_data(cohort, skip_unusable=skip_unusable)
    return Request(raw, others, TOP if top is None else top, skip_unusable)
