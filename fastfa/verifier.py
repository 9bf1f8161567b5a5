"""A speaker verification system as one object."""

import os
from copy import copy
from dataclasses import dataclass
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from fastfa.backend.cosine import Cosine
from fastfa.backend.export import export_to_kaldi, export_to_pyannote
from fastfa.backend.plda.kaldi import KaldiBackend
from fastfa.backend.plda.normalised import from_pyannote
from fastfa.backend.protocol import Backend
from fastfa.base import check_choice
from fastfa.compute.run import RunOptions, running
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.files import PathLike
from fastfa.gmm.ubm import UBM
from fastfa.inference.branch import Branch
from fastfa.inference.engine import Engine
from fastfa.inference.extractor import Extractor
from fastfa.inference.inputs import Data, as_data
from fastfa.inference.scorer import Scorer
from fastfa.io.lists.trials import TrialsLike, as_trials
from fastfa.io.pyannote import PyannoteModel
from fastfa.model_file import load_model
from fastfa.system import System
from fastfa.training.adapting import adapt
from fastfa.training.kaldi_extractor import import_extractor
from fastfa.training.options import Options
from fastfa.training.plan import Given
from fastfa.training.recalibrating import recalibrate
from fastfa.training.train import Job, train


@dataclass(eq=False, kw_only=True)
class Verifier(System, Options):
    """A speaker verification system, from audio or vectors to calibrated likelihood ratios.

    A size that is left at None gets its usual value, lowered to suit a small corpus. ``fit``
    refuses an option that would have no effect.

    Parameters
    ----------
    embedding
        "ivector", "lvm", "map", "jfa", or several joined by "+", whose scores are fused. By default
        it is i-vectors, or all that a given extractor has.
    branches
        Your own list of embeddings and back ends, in place of the options that describe those.
    network, network_kind
        An ONNX file whose network is the embedding, or comes before those that ``embedding`` names;
        and "wespeaker", "3d-speaker" or "waveform", unless the file's metadata says which it is.
    extractor_only
        Train no back end, so that no speaker labels are needed. The system embeds, and does not
        score, except that a ``network`` alone scores by cosine.
    augment
        Also train on damaged copies of the audio, so that ratios hold in rooms, in noise and on
        the telephone.
    profile
        Use each recording's long-term spectrum and condition. Without them ratios are worse, but
        the back end can be exported.
    copies
        How many of each recording; usually 1.
    noise, rooms
        Folders of your own background sounds and impulse responses, for half of those copies that
        have noise or a room.
    front_end
        ``FrontEnd`` or, for a feats.scp, ``GivenFeatures``.
    components
        The Gaussians in the UBM; usually 256.
    covariance
        The UBM's covariances: "diag", "full" or, usually, "whitened". See ``UBM``.
    prune
        Posteriors below this share of a frame's best are dropped. 0 keeps them all.
    rank
        The size of an i-vector, usually 200; or, with the LVM alone, its streams.
    iterations
        Of the embedding's EM; usually 3.
    lvm_rank
        The LVM's streams; usually one for each feature.
    lvm_solver
        "exact", or the paper's "rows".
    lvm_backend
        "tied", or the paper's "bank" and "supervector". It is "tied" unless an option below asks
        for a bank.
    reduction
        "none", "lda", "wccn", "hlda", "shlda" or "uhlda".
    dim
        The dimensions that the reduction keeps; usually 150.
    useful, alpha
        As in ``HLDA``.
    scoring
        "plda" or "cosine". By default it is a PLDA for audio, and a ``ShrunkPLDA``, which
        chooses between the two, for other programs' vectors.
    speaker_rank
        The dimensions of the PLDA's speaker space; by default, all. With JFA alone, this and
        ``channel_rank`` are its ranks.
    channel_rank, residual
        A channel subspace, or a "diag" residual, chooses ``SubspacePLDA``.
    shrinkage
        As in ``PLDA``.
    calibration
        Learn to turn scores into likelihood ratios.
    random_state
        The seed of every random choice.

    Attributes
    ----------
    extractor_
        The front end, UBM and embeddings. It is None after training on vectors.
    scorer_
        The back ends, their fusion and the calibration. It is None with ``extractor_only``.
    skipped_
        The ids of the training recordings that were skipped.

    Examples
    --------
    >>> model = fastfa.Verifier(components=16, rank=20, augment=False).fit("train")
    >>> model.describe()
    '57 features at 16000 Hz, 16 Gaussians (whitened), i-vectors of rank 20, PLDA, calibrated'
    >>> fastfa.Verifier(reduction="lda", dim=10).fit(vectors, speakers).describe()
    'LDA to 10, PLDA, calibrated'
    """

    extractor_: Extractor | None = learned()
    scorer_: Scorer | None = learned()
    skipped_: list[str] = learned()

    def fit(
        self,
        data: Data,
        speakers: ArrayLike | None = None,
        *,
        dev: Data | None = None,
        ubm: "UBM | Extractor | Verifier | PathLike | None" = None,
        extractor: "Extractor | Verifier | PathLike | None" = None,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train on labelled audio, or only the back end on labelled vectors.

        Parameters
        ----------
        data
            A ``Corpus``, ``Vectors``, or the path of either; a list of audio files or of pairs
            (samples, rate); or an array of vectors (R, D).
        speakers : (R,)
            Each recording's speaker, for a list or an array.
        dev
            Other speakers to calibrate on. By default folds of the training speakers serve.
        ubm
            Keep this trained UBM. A model, or its file, gives its front end too.
        extractor
            Keep this trained extractor, or that of a model or its file, and train a new back end.
        cohort
            For vectors: keep these, and calibrate scores that are normalised against them.
        skip_unusable
            List unusable recordings and go on. Otherwise they are refused, all together and
            before any training.
        **run
            Where the work runs, which changes no result beyond rounding. ``threads`` is all the
            cores by default. ``max_memory`` is bytes or a size like "3G", by default 70 % of what
            is free. ``work_dir`` keeps work, so that a killed run resumes. ``scheduler`` is a Dask
            scheduler's address, or a client.
        """
        self.__post_init__()  # options may have been assigned since
        data = as_data(data, speakers, skip_unusable=skip_unusable)
        dev, cohort = (
            None if x is None else as_data(x, skip_unusable=skip_unusable) for x in (dev, cohort)
        )
        given = _given_parts(ubm, extractor)
        with running(**run) as workspace:
            job = Job(self, given, dev, cohort, skip_unusable, workspace)
            self.extractor_, self.scorer_, self.skipped_ = train(data, job)
        return self

    @classmethod
    def from_kaldi(
        cls,
        plda: PathLike | None = None,
        mean: PathLike | None = None,
        transform: PathLike | None = None,
        *,
        length_norm: bool = True,
        normalise_first: bool = False,
        simple_length_norm: bool = False,
        ubm: PathLike | None = None,
        extractor: PathLike | None = None,
        conf: PathLike | None = None,
        apply_cmn: bool = True,
    ) -> Self:
        """Import Kaldi's back end, its i-vector extractor, or both.

        Parameters
        ----------
        plda
            Kaldi's plda file.
        mean, transform
            Its mean.vec, which is subtracted first, and its transform.mat, which is applied next.
        length_norm
            Whether the recipe then runs ivector-normalize-length.
        normalise_first
            Whether it also does so before the mean, as sre08 and sre10 do.
        simple_length_norm
            Whether it scores with --simple-length-normalization=true, as sre08 does.
        ubm, extractor
            Its final.ubm or final.dubm, and its final.ie. The model then takes a feats.scp.
        conf
            The folder of its mfcc.conf and vad.conf. The model then takes audio too.
        apply_cmn
            False for a recipe that extracts i-vectors with --apply-cmn false, as callhome's does.

        Returns
        -------
        Verifier
            It gives Kaldi's scores, which are uncalibrated.
        """
        if (ubm is None) != (extractor is None) or ((conf or not apply_cmn) and not extractor):
            raise FastfaError(
                "`ubm` and `extractor` go together, and `conf` and `apply_cmn` need both"
            )
        describes_plda = (
            mean or transform or normalise_first or simple_length_norm or not length_norm
        )
        if plda is None and (describes_plda or not ubm):
            raise FastfaError("give a PLDA or, with none of its options, `ubm` and `extractor`")
        verifier = cls._of_backend(None)
        if plda is not None:
            options = {
                "length_norm": length_norm,
                "normalise_first": normalise_first,
                "simple_length_norm": simple_length_norm,
            }
            verifier = cls._of_backend(KaldiBackend.read(plda, mean, transform, **options))
        if ubm is not None and extractor is not None:
            verifier.extractor_ = import_extractor(ubm, extractor, conf, apply_cmn)
            shape = verifier.extractor_.shapes["vectors"]
            if verifier.scorer_ and shape not in verifier.scorer_.branches[0].backend.shapes:
                raise FastfaError(
                    f"{extractor} gives {shape[0]} dimensions, which {transform or plda} does not "
                    "take: give the files of one system, with any `transform`"
                )
        return verifier

    @classmethod
    def from_pyannote(cls, folder: PathLike) -> Self:
        """Import the PLDA of pyannote's VBx clustering, as an uncalibrated back end.

        The folder holds xvec_transform.npz and plda.npz.
        """
        return cls._of_backend(from_pyannote(PyannoteModel.read(folder)))

    @classmethod
    def cosine(cls) -> Self:
        """Make the system that scores any vectors by their cosine, with no training.

        It is uncalibrated until ``calibrate`` is called.

        Examples
        --------
        >>> fastfa.Verifier.cosine().verify([3.0, 4.0], [1.0, 0.0]).score
        0.6
        """
        return cls._of_backend(Cosine())

    @classmethod
    def _of_backend(cls, backend: Backend | None) -> Self:
        verifier = cls(calibration=False) if backend else cls(extractor_only=True)
        verifier.extractor_, verifier.scorer_, verifier.skipped_ = None, None, []
        if backend is not None:
            verifier.scorer_ = Scorer.uncalibrated([Branch("vectors", None, backend)])
        return verifier

    def _engine(self, workspace: Workspace | None = None) -> Engine:
        return Engine(self.extractor_, self.scorer_, workspace or Workspace())

    @property
    def n_features_in_(self) -> int:
        """The values in a vector, for a back end alone, under scikit-learn's name."""
        if self.takes_audio or self.scorer_ is None:
            raise AttributeError("a model of audio takes no fixed number of features")
        return self.scorer_.branches[0].backend.n_features_in_

    def describe(self) -> str:
        scorer = "no back end" if self.scorer_ is None else self.scorer_.describe()
        return scorer if self.extractor_ is None else f"{self.extractor_.describe()}, {scorer}"

    def calibrate(
        self,
        dev: Data,
        trials: TrialsLike | None = None,
        *,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        listed = None if trials is None else as_trials(trials)
        names = None if listed is None else listed.full_names
        data = as_data(dev, only=names, skip_unusable=skip_unusable)
        others = None if cohort is None else as_data(cohort, skip_unusable=skip_unusable)
        with running(**run) as workspace:
            engine = self._engine(workspace)
            self.scorer_ = recalibrate(
                engine, data, listed, others, self.random_state, skip_unusable
            )
        return self

    def adapted(
        self,
        data: Data,
        within: float | None = None,
        between: float | None = None,
        *,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        verifier, data = copy(self), as_data(data, skip_unusable=skip_unusable)
        with running(**run) as workspace:
            engine = self._engine(workspace)
            verifier.scorer_ = adapt(
                engine.scorer, engine.embed(data, skip_unusable), within, between
            )
        return verifier

    def export(self, folder: PathLike, to: str) -> str | None:
        check_choice("to", to, ("kaldi", "pyannote"))
        branch, *others = self._engine().scorer.branches
        if others:
            raise FastfaError(
                f"this model fuses {1 + len(others)} back ends, and only one can be exported: "
                "train one embedding, with `profile=False`"
            )
        if to == "kaldi":
            return export_to_kaldi(branch.backend, folder)
        export_to_pyannote(branch.backend, folder)
        return None


def _given_parts(ubm: Any, extractor: Any) -> Given:
    if ubm is not None and extractor is not None:
        raise FastfaError("`ubm` would have no effect, as only the back end is trained")
    if isinstance(ubm, UBM):
        return Given(ubm)
    if (found := extractor_of(ubm, "ubm")) is not None:
        if found.ubm is None:
            raise FastfaError("the model given as `ubm` has none: leave it out, or give another")
        return Given(found.ubm, found.front_end)
    if (found := extractor_of(extractor, "extractor")) is not None:
        return Given(found.ubm, found.front_end, found)
    return Given()


def extractor_of(given: Any, option: str) -> Extractor | None:
    """The extractor that an option of ``fit`` holds, or names the file of."""
    if given is None or isinstance(given, Extractor):
        return given
    model = load_model(given, [Verifier]) if isinstance(given, str | os.PathLike) else given
    if not isinstance(model, Verifier):
        raise FastfaError(f"`{option}` takes one trained system, not a {type(model).__name__}")
    if model.extractor_ is None:
        raise FastfaError(f"the model given as `{option}` is only a back end: give one of audio")
    return model.extractor_
