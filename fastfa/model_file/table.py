"""Everything that a model file can hold.

A new class needs a row. A new key needs its value for the files that predate it. Neither needs a
new version, which is for moving or renaming what is already stored.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fastfa.backend.cosine import Cosine
from fastfa.backend.linear_scoring import LinearScoring
from fastfa.backend.lvm.paper import PLDABank, SupervectorPLDA
from fastfa.backend.lvm.separable import SeparablePLDA
from fastfa.backend.lvm.tied import TiedPLDA
from fastfa.backend.plda.kaldi import KaldiBackend
from fastfa.backend.plda.normalised import NormalisedPLDA
from fastfa.backend.plda.shrunk import ShrunkPLDA
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.plda.subspace import SubspacePLDA
from fastfa.backend.profile import ProfileBackend
from fastfa.backend.reduction.hlda import HLDA, SHLDA, UHLDA
from fastfa.backend.reduction.linear import LDA, WCCN, Whitener
from fastfa.backend.vector_backend import VectorBackend
from fastfa.calibration.by_condition import ConditionCalibration
from fastfa.calibration.by_duration import DurationCalibration
from fastfa.calibration.calibrator import Calibrator
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.familiarity import Familiarity
from fastfa.calibration.quality import Quality
from fastfa.calibration.seen_speakers import Roster
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.kaldi import KaldiIVectors
from fastfa.embeddings.lvm import LocalVariability
from fastfa.embeddings.network.embedding import Network
from fastfa.embeddings.supervectors import JFA, MAP
from fastfa.features.detector import SpeechDetector, packaged_detector
from fastfa.features.front_end import FrontEnd
from fastfa.features.kaldi import KaldiFeatures, KaldiFrontEnd
from fastfa.features.steps import GivenFeatures
from fastfa.gmm.ubm import UBM
from fastfa.inference.branch import Branch
from fastfa.inference.extractor import Extractor
from fastfa.inference.scorer import Scorer


@dataclass(frozen=True)
class Stored:
    """How one class is stored.

    Attributes
    ----------
    kind
        The class. It is None for a whole system, whose class imports this module and so is given
        to ``load_model``.
    keys
        The constructor's arguments and, ending in ``_``, the learned values, with blanks between.
    added
        The keys that came later, each with its value in older files. These values never change,
        whatever becomes of the defaults.
    private
        The keys that hold paths or names, each with the value that is written in their place.
    """

    kind: type | None
    keys: str
    added: Mapping[str, object] = field(default_factory=dict)
    private: Mapping[str, object] = field(default_factory=dict)

    @property
    def all_keys(self) -> list[str]:
        """Every key that is written today."""
        return [*self.keys.split(), *self.added]


_FRAME_STEPS = "deltas delta_window normalisation window"
_FACTOR_MODEL = "rank iterations loadings_ precisions_ history_"
_PROJECTION = "mean_ projection_"
_HLDA = f"dim useful alpha floor iterations tolerance {_PROJECTION} useful_ history_"

TABLE = {
    "Verifier": Stored(
        None,
        "embedding front_end components covariance prune rank iterations lvm_rank lvm_solver "
        "lvm_backend reduction dim useful alpha scoring speaker_rank channel_rank residual "
        "shrinkage calibration random_state extractor_ scorer_ skipped_",
        {
            "branches": None,
            "extractor_only": False,
            "augment": False,
            "profile": True,
            "copies": None,
            "noise": None,
            "rooms": None,
            "network": None,
            "network_kind": None,
        },
        private={"network": None, "noise": None, "rooms": None, "skipped_": []},
    ),
    "SexDependentVerifier": Stored(None, "template systems_"),
    "Branch": Stored(Branch, "name embedding backend", {"clean_only": False}),
    # From audio to vectors.
    "Extractor": Stored(
        Extractor, "front_end ubm embeddings keeps_occupancy identity", {"roster": None}
    ),
    "Roster": Stored(Roster, "centre signs of_recordings"),
    "FrontEnd": Stored(
        FrontEnd,
        f"{_FRAME_STEPS} sample_rate cepstra filters low high vad",
        {
            "lowest_rate": None,
            "detector": "check",
            "spectral_floor": None,
            "profile": False,
            "frame_seconds": 0.025,
            "hop_seconds": 0.01,
            "window_power": 0.85,
            "preemphasis": 0.97,
            "lifter": 22,
            "energy_floor": 1e-4,
            "vad_tails": (20, 50),
            "vad_decibels": (10.0, 45.0),
            "speech_band": (0.07, 0.7),
            "high_pitch": False,
            "speech_detectors": [packaged_detector(1), packaged_detector(2)],
        },
    ),
    "SpeechDetector": Stored(
        SpeechDetector,
        "weights biases least_odds evidence margin least_mean_odds brief_blocks word_blocks",
    ),
    "GivenFeatures": Stored(GivenFeatures, f"{_FRAME_STEPS} size", {"hop_seconds": 0.01}),
    "KaldiFeatures": Stored(KaldiFeatures, f"{_FRAME_STEPS} hop_seconds size"),
    "KaldiFrontEnd": Stored(KaldiFrontEnd, f"{_FRAME_STEPS} hop_seconds size mfcc vad"),
    "UBM": Stored(
        UBM,
        "components covariance prune shortlist iterations variance_floor smoothing random_state "
        "weights_ means_ variances_ covariances_ floors_ history_",
        {"shortlist_margin": 15.0, "least_posterior": 0.0},
    ),
    "TotalVariability": Stored(TotalVariability, f"start random_state {_FACTOR_MODEL}"),
    "LocalVariability": Stored(LocalVariability, f"solver {_FACTOR_MODEL}"),
    "KaldiIVectors": Stored(KaldiIVectors, f"start random_state {_FACTOR_MODEL} offsets_"),
    "Network": Stored(Network, "graph kind rate size longest"),
    "MAP": Stored(MAP, "relevance precisions_"),
    "JFA": Stored(
        JFA, "relevance speaker_rank channel_rank iterations random_state precisions_ loadings_"
    ),
    # From vectors to scores.
    "Scorer": Stored(
        Scorer, "branches weights calibration", dict.fromkeys(["made_by", "extent", "roster"])
    ),
    "Calibrator": Stored(
        Calibrator,
        "bend by_condition_ quality_ by_duration_ limits_ held_out_",
        {"recalibration_": None, "familiarity_": None},
    ),
    "Familiarity": Stored(Familiarity, "novelties factors shifts mean_ whitener_ usual_"),
    "DurationCalibration": Stored(
        DurationCalibration, "weights_ range_", {"enrolment_": (0.0, 0.0), "factors_": (1.0, 1.0)}
    ),
    "ConditionCalibration": Stored(
        ConditionCalibration,
        "conditions_ domains_ fusion_ durations_ trust_",
        {"familiar": 0.0, "unusual": 2.0, "unfamiliar": 4.0, "in_domain": (1.5, 3.0)},
    ),
    "ConditionModel": Stored(
        ConditionModel,
        "names priors_ means_ whiteners_ trends_ spreads_",
        {"temperature": 2.0, "durations": (1.0, 20.0)},
    ),
    "VectorBackend": Stored(
        VectorBackend,
        "reduction plda whitener_ reduction_ plda_",
        {"spectrum": False, "guess_": None},
    ),
    "ProfileBackend": Stored(ProfileBackend, "backend backend_"),
    "Quality": Stored(Quality, "terms_ weights_ ranges_ cohort_ top_"),
    "Cosine": Stored(Cosine, ""),
    "NormalisedPLDA": Stored(NormalisedPLDA, f"{_PROJECTION} offset_ plda_"),
    "ShrunkPLDA": Stored(
        ShrunkPLDA,
        f"within between centre random_state {_PROJECTION} offset_ plda_ within_ between_ centre_",
    ),
    "KaldiBackend": Stored(
        KaldiBackend,
        "length_norm mean_ matrix_ plda_",
        {"normalise_first": False, "simple_length_norm": False},
    ),
    "LinearScoring": Stored(LinearScoring, "cohort top cohort_"),
    "PLDABank": Stored(PLDABank, "stream streams_"),
    "SupervectorPLDA": Stored(SupervectorPLDA, "plda mean_ scale_ plda_"),
    "TiedPLDA": Stored(
        TiedPLDA,
        "plda mean_ whiteners_ plda_",
        {"lvm_prior": 14.0, "scoring_prior": 2.0, "lvm_prior_": 14.0},
    ),
    # The steps within back ends.
    "Whitener": Stored(Whitener, f"shrink {_PROJECTION}"),
    "LDA": Stored(LDA, f"dim {_PROJECTION}"),
    "WCCN": Stored(WCCN, f"dim {_PROJECTION}"),
    "HLDA": Stored(HLDA, _HLDA),
    "SHLDA": Stored(SHLDA, _HLDA),
    "UHLDA": Stored(UHLDA, _HLDA),
    "PLDA": Stored(
        PLDA,
        f"rank shrinkage iterations {_PROJECTION} between_ shrinkage_ history_",
        {"within_shrinkage": 0.0},
    ),
    "SubspacePLDA": Stored(
        SubspacePLDA,
        f"speaker_rank channel_rank residual iterations random_state {_PROJECTION} between_ "
        "speaker_loadings_ channel_loadings_ residual_ history_",
    ),
    "SeparablePLDA": Stored(
        SeparablePLDA, "iterations free streams_ gaussians_ scale_ between_ history_"
    ),
}
