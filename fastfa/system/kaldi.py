"""Put Kaldi's UBM and extractor together."""

from fastfa.compute.checkpoint import fingerprint
from fastfa.embeddings.kaldi import KaldiIVectors
from fastfa.features.kaldi import KaldiFeatures, KaldiFrontEnd
from fastfa.files import PathLike
from fastfa.gmm.ubm import UBM
from fastfa.system.extractor import Extractor

_LEAST_POSTERIOR = 0.025  # of the best 20 Gaussians, in Kaldi's recipes
_NEGLIGIBLE, _WIDE_MARGIN = 1e-4, 30.0  # for a full UBM, where Kaldi prunes nothing before that


def import_extractor(ubm_path: PathLike, path: PathLike, conf: PathLike | None) -> Extractor:
    """An extractor that gives Kaldi's i-vectors: from audio too, if ``conf`` is given."""
    ubm = UBM.from_kaldi(ubm_path)
    ubm.least_posterior = ubm.prune = _LEAST_POSTERIOR
    if ubm.covariance == "full":
        ubm.prune, ubm.shortlist_margin = _NEGLIGIBLE, _WIDE_MARGIN
    ivectors, dim = KaldiIVectors.read(path, ubm), ubm.means_.shape[1]
    if conf is None:
        front_end = KaldiFeatures.for_extractor(path, dim)
    else:
        front_end = KaldiFrontEnd.read(conf, path, dim)
    return Extractor(front_end, ubm, {"vectors": ivectors}, False, fingerprint(ivectors.offsets_))
