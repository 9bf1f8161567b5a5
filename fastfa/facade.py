"""What every trained system can do: embed, score, verify and save."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Self, Unpack

import numpy as np

from fastfa.backend.cohort import TOP
from fastfa.base import Array
from fastfa.compute.run import RunOptions, running
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.estimator import Estimator
from fastfa.evaluation.metrics import Cost
from fastfa.files import PathLike, protecting_inputs
from fastfa.io.audio import read_audio
from fastfa.io.corpus import Corpus, Sound
from fastfa.io.labels import as_sex
from fastfa.io.samples import Channel
from fastfa.io.trials import TrialsLike, as_trials
from fastfa.io.vectors import TWO_VOICES, Vectors, check_vector_output, holds_vectors, write_vectors
from fastfa.model_file import save_model
from fastfa.system.batches import collect_vectors
from fastfa.system.inputs import Data, as_corpus, as_data, is_sound, sounds_in
from fastfa.system.matching import Enrolment, MatchedTrials, match_models, names_in
from fastfa.system.scoring import Request
from fastfa.verdict import Heard, Verdict

log = logging.getLogger(__name__)

EVEN = Cost()


class System(Estimator):
    """The methods that ``Verifier`` and ``SexDependentVerifier`` share."""

    @property
    def calibrated(self) -> bool:
        """Whether scores are calibrated log-likelihood ratios."""
        raise NotImplementedError

    @property
    def branch_names(self) -> list[str]:
        """The names of the trained branches."""
        raise NotImplementedError

    def describe(self) -> str:
        """Say in one line what was trained.

        Returns
        -------
        str
        """
        raise NotImplementedError

    def _arrays(
        self, corpus: Corpus, workspace: Workspace, skip_unusable: bool
    ) -> Iterator[Mapping[str, Array]]:
        """The arrays of a corpus's ``Vectors``, in batches with their ``rows``."""
        raise NotImplementedError

    def _provenance(self) -> dict[str, Array]:
        """The ``provenance`` of those ``Vectors``."""
        raise NotImplementedError

    def _heard(self, side: Vectors) -> Heard:
        """The speech and the condition of one side of a trial."""
        raise NotImplementedError

    def _score_trials(
        self, matched: MatchedTrials, request: Request, workspace: Workspace
    ) -> Array:
        """As ``Scoring.trials``."""
        raise NotImplementedError

    def _score_matrix(
        self,
        enrol: Corpus | Vectors,
        groups: Sequence[Array] | None,
        test: Corpus | Vectors,
        request: Request,
        workspace: Workspace,
    ) -> Array:
        """As ``Scoring.matrix``."""
        raise NotImplementedError

    def _best_matches(
        self,
        enrol: Vectors,
        groups: Sequence[Array],
        test: Vectors,
        count: int,
        request: Request,
        workspace: Workspace,
    ) -> tuple[Array, Array]:
        """As ``Scoring.best``."""
        scores = self._score_matrix(enrol, groups, test, request, workspace).T
        rows = np.argsort(-scores, axis=1)[:, :count]
        return rows, np.take_along_axis(scores, rows, axis=1)

    def _has_two_voices(self, corpus: Corpus, row: int, sex: str) -> bool:
        """Whether one of a corpus's recordings seems to hold two people."""
        raise NotImplementedError

    def _two_voices(self, audio: Corpus, sexes: Sequence[str], names: Sequence[object]) -> Array:
        """Mark the recordings that seem to hold two people, and warn of each."""
        mixed = thread_map(lambda k: self._has_two_voices(audio, k, sexes[k]), range(len(audio)))
        for name in compress(names, mixed):
            log.warning(f"{name} seems to hold two people, so its scores mislead: diarise it first")
        return np.array(mixed, np.float32)

    def _with_sexes(self, side: Vectors, audio: Corpus | None, sex: str | None) -> Vectors:
        """Vectors with the sexes that the system needs: this one, or those heard in their audio."""
        return side if sex is None else side.relabelled(sexes=[as_sex(sex, "`sex`")] * len(side))

    def embed(
        self, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> Vectors:
        """Compute the vectors of every recording, in memory.

        Parameters
        ----------
        data
            A corpus, its path, or a list of audio files or of pairs (samples, rate).
        skip_unusable, **run
            As in ``fit``.

        Returns
        -------
        Vectors
            With all else that this system needs to score them.

        Examples
        --------
        >>> model.embed(["a.wav", "b.wav"]).ids
        ['a.wav', 'b.wav']
        """
        corpus = as_corpus(data)
        with running(**run) as workspace:
            return collect_vectors(
                self._arrays(corpus, workspace, skip_unusable), corpus.labels, self._provenance()
            )

    def transform(self, data: Data) -> Array:
        """Embed recordings, as a step of scikit-learn's ``Pipeline``.

        Parameters
        ----------
        data
            As in ``embed``.

        Returns
        -------
        array (R, D)
            Only the first embedding, flattened.
        """
        vectors = self.embed(data)
        return np.asarray(vectors).reshape(len(vectors), -1)

    def embed_to(
        self, path: PathLike, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> int:
        """Write vectors as they are made, so that they need not fit in memory.

        Parameters
        ----------
        path
            An .npz, an .ark, or an .scp with its .ark.
        data, skip_unusable, **run
            As in ``embed``.

        Returns
        -------
        int
            The number of recordings written.
        """
        corpus = as_corpus(data)
        with protecting_inputs() as inputs:
            inputs.update(corpus.files)
            check_vector_output(path)
        with running(**run) as workspace:
            return write_vectors(
                path,
                corpus.labels,
                self._arrays(corpus, workspace, skip_unusable),
                self._provenance(),
            )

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
        """Score a list of trials with each branch alone, to compare them.

        Parameters
        ----------
        data, trials, enrolment, enrol_from, skip_unusable, **run
            As in ``score``.

        Returns
        -------
        dict
            The raw scores (N,) of each branch, by its name.
        """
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
        with running(**run) as workspace:
            scores = self._score_trials(matched, request, workspace)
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
        with running(**run) as workspace:
            return self._score_matrix(models, groups, tests, request, workspace)

    def enrol(
        self,
        sounds: Sound | Sequence[Sound],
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

        Returns
        -------
        Vectors
        """
        listed = sounds_in(sounds)
        if not listed and not self.takes_audio:
            return self._side(sounds, {"sex": sex})
        if not listed:
            raise FastfaError("give audio files, or pairs of (samples, rate)")
        # Files are read here, so that one may be a pipe, or be given twice.
        pairs = [x if isinstance(x, tuple) else read_audio(x, channel) for x in listed]
        one_speaker = ["the speaker"] * len(pairs)
        audio = Corpus.from_files(pairs, one_speaker, channel=channel, upsample=upsample)
        names = [f"recording {k}" if isinstance(x, tuple) else x for k, x in enumerate(listed)]
        try:
            batches = self._arrays(audio, Workspace(), False)
            vectors = collect_vectors(batches, audio.labels, self._provenance())
        except UnusableRecordingsError as error:
            reasons = (f"{names[int(k)]}: {reason}" for k, reason in error.problems.items())
            raise FastfaError("; ".join(reasons)) from None
        vectors = self._with_sexes(vectors, audio, sex)
        ids = _numbered_repeats(list(map(str, names)))
        vectors = vectors.relabelled(ids=ids, speakers=[""] * len(ids))
        vectors.arrays[TWO_VOICES] = self._two_voices(audio, vectors.labels.sexes, names)
        return vectors

    def verify(
        self,
        enrol: Sound | Sequence[Sound] | Vectors | Array,
        test: Sound | Vectors | Array,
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

        Returns
        -------
        Verdict

        Examples
        --------
        >>> model.verify("a.wav", "a.wav").same
        True
        """
        options = {"channel": channel, "upsample": upsample, "sex": sex}
        sides, embed = (enrol, test), partial(self._side, options=options)
        two_sounds = all(map(is_sound, sides))  # else a side can use all the threads itself
        speaker, unknown = thread_map(embed, sides) if two_sounds else map(embed, sides)
        if len(unknown) != 1:
            raise FastfaError(f"the test side must be one recording, not {len(unknown)}")
        first = np.zeros(1, np.int32)
        matched = MatchedTrials(speaker, unknown, first, first, [np.arange(len(speaker))])
        score = float(self._score_trials(matched, Request(raw, warns=False), Workspace())[0, 0])
        application = cost if self.calibrated and not raw else None
        return Verdict._of(score, application, self._heard(speaker), self._heard(unknown))

    def _side(self, given: Any, options: dict[str, Any]) -> Vectors:
        if isinstance(given, Vectors):
            return self._with_sexes(given, None, options["sex"])
        sounds = sounds_in(given)
        files = [x for x in sounds if not isinstance(x, tuple) and holds_vectors(x)]
        if files and len(files) == len(sounds):
            vectors = Vectors.join(map(Vectors.read, dict.fromkeys(files)))
            return self._with_sexes(vectors, None, options["sex"])
        if sounds:
            return self.enrol(sounds, **options)
        if self.takes_audio:
            raise FastfaError("give audio files, pairs of (samples, rate), or what enrol gave")
        return self._with_sexes(Vectors(np.atleast_2d(given)), None, options["sex"])

    @property
    def takes_audio(self) -> bool:
        """False for a back end alone, which scores given vectors."""
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the system to one file, which ``fastfa.load`` reads.

        Parameters
        ----------
        path
            The file, usually an .npz. It is replaced whole or not at all.
        """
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

        Returns
        -------
        Self
            This system, changed.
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


def _numbered_repeats(names: list[str]) -> list[str]:
    """Names that differ: "a.wav", and then "a.wav (2)"."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _request(
    raw: bool, cohort: Data | None, top: int | None, skip_unusable: bool = False
) -> Request:
    if cohort is None:
        if top is not None:
            raise FastfaError("`top` needs a `cohort`")
        return Request(raw, skip_unusable=skip_unusable)
    others = as_data(cohort, skip_unusable=skip_unusable)
    return Request(raw, others, TOP if top is None else top, skip_unusable)
