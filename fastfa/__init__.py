"""Factor-analysis speaker verification.

Names are imported when they are first used, so ``import fastfa`` costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastfa.version import __version__

_HOMES = {
    "backend.calibration": "Calibration",
    "backend.cohort": "cohort_moments normalise_scores",
    "backend.hlda": "HLDA SHLDA UHLDA heteroscedasticity",
    "backend.linear": "LDA WCCN Whitener length_normalise",
    "backend.plda": "PLDA",
    "backend.subspace_plda": "SubspacePLDA",
    "compute.progress": "show_progress",
    "compute.threads": "use_threads",
    "embeddings.ivector": "TotalVariability",
    "embeddings.lvm": "LocalVariability",
    "errors": "FastfaError NotFittedError UnusableRecordingsError",
    "evaluation.intervals": "confidence_intervals",
    "evaluation.metrics": "Cost DCF08 DCF10 actual_dcf cllr eer evaluate min_cllr min_dcf",
    "features.frames": "add_deltas energy_vad sliding_mean_normalise warp_features",
    "features.front_end": "FrontEnd GivenFeatures",
    "features.mfcc": "mfcc",
    "gmm.stats": "Stats",
    "gmm.ubm": "UBM",
    "io.audio": "read_audio",
    "io.corpus": "Corpus",
    "io.trials": "Trials read_scores write_scores",
    "io.vectors": "Vectors",
    "io.labels": "read_enrolment",
    "backend.lvm_paper": "PLDABank SupervectorPLDA",
    "backend.pipeline": "VectorBackend",
    "backend.tied_plda": "TiedPLDA",
    "by_sex": "SexDependentVerifier",
    "loading": "load",
    "verifier": "Verdict Verifier",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'fastfa' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastfa.{_HOME_OF[name]}"), name)
    return globals()[name]
