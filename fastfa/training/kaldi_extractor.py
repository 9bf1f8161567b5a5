"""Put Kaldi's UBM and extractor together."""

from fastfa.compute.checkpoint import fingerprint
from fastfa.embeddings.kaldi import KaldiIVectors
from fastfa.features.kaldi import KaldiFeatures, KaldiFrontEnd
from fastfa.files import PathLike
from fastfa.gmm.ubm import UBM
from fastfa.inference.extractor import Extractor
from fastfa.io.kaldi.models import read_kaldi_gmm

_LEAST_POSTERIOR = 0.025  # of the best 20 Gaussians, in Kaldi's recipes
_NEGLIGIBLE = 1e-7  # of a frame's best posterior: below float32's rounding


def import_ubm(path: PathLike) -> UBM:
    """A UBM that aligns frames as Kaldi's recipes do."""
    ubm = UBM.from_kaldi(path)
    ubm.least_posterior = _LEAST_POSTERIOR
    if ubm.covariance == "full":
        ubm.prune = 0  # it may favour any of the 20, however poorly the diagonal model rates it
    elif read_kaldi_gmm(path)[2].ndim == 2:
        ubm.prune = _LEAST_POSTERIOR  # as gmm-global-get-post does, which takes such a file
    else:
        ubm.prune = _NEGLIGIBLE  # a full UBM's file, though its covariances are diagonal
    return ubm


def import_extractor(
    ubm_path: PathLike, path: PathLike, conf: PathLike | None, apply_cmn: bool
) -> Extractor:
    """An extractor that gives Kaldi's i-vectors: from audio too, if ``conf`` is given."""
    ubm = import_ubm(ubm_path)
    ivectors, dim = KaldiIVectors.read(path, ubm), ubm.means_.shape[1]
    normalisation = "mean" if apply_cmn else "none"
    if conf is None:
        front_end = KaldiFeatures.for_extractor(path, dim, normalisation=normalisation)
    else:
        front_end = KaldiFrontEnd.read(conf, path, dim, normalisation=normalisation)
    return Extractor(front_end, ubm, {"vectors": ivectors}, False, fingerprint(ivectors.offsets_))
