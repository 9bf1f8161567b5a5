"""Build untrained stages from options, with sizes that suit the data."""

import math
from typing import Any, NamedTuple

from fastfa.backend.comparison import LinearPLDA
from fastfa.backend.cosine import Cosine
from fastfa.backend.linear_scoring import LinearScoring
from fastfa.backend.lvm.paper import PAPER_RANK, PLDABank, SupervectorPLDA
from fastfa.backend.lvm.tied import TiedPLDA
from fastfa.backend.plda.shrunk import ShrunkPLDA
from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.plda.subspace import SubspacePLDA
from fastfa.backend.profile import ProfileBackend
from fastfa.backend.protocol import Backend
from fastfa.backend.reduction.hlda import HLDA, SHLDA, UHLDA
from fastfa.backend.reduction.linear import LDA, WCCN
from fastfa.backend.vector_backend import VectorBackend
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.lvm import LocalVariability
from fastfa.embeddings.network.embedding import Network
from fastfa.embeddings.protocol import Embedding
from fastfa.embeddings.supervectors import JFA, MAP
from fastfa.features.front_end import FrontEnd
from fastfa.gmm.ubm import UBM
from fastfa.training.options import BackendOptions, Options, kinds_in

Shape = tuple[int, ...]
KIND_OF = {
    TotalVariability: "ivector",
    LocalVariability: "lvm",
    MAP: "map",
    JFA: "jfa",
    Network: "network",
}
_REDUCTIONS = {"lda": LDA, "wccn": WCCN, "hlda": HLDA, "shlda": SHLDA, "uhlda": UHLDA}
_SECONDS_PER_GAUSSIAN = 20  # of audio, which a UBM's default size allows for
_RECORDINGS_PER_RANK = 6  # likewise for i-vectors
_LEAST_RANK = 10
_LEAST_DIM = 8  # below it, vectors are no embeddings, and a PLDA is always best
# A PLDA's shrinkage for our own vectors of undamaged speech, chosen on held-out speakers.
_CLEAN_BETWEEN, _CLEAN_WITHIN = 0.5, 0.2
# The LVM does not pool its Gaussians, so it gains from smoother deltas and more spectral detail.
_FRAMES_FOR_LVM: dict[str, Any] = {"delta_window": 2, "spectral_floor": 30.0}


class DataFacts(NamedTuple):
    """What stages are suited to.

    Attributes
    ----------
    is_clean_speech
        The vectors are fastfa's, with profiles and with no damaged copies.
    has_extractor
        An extractor of fastfa's comes with them.
    """

    speakers: int
    recordings: int
    is_clean_speech: bool
    has_occupancy: bool = True
    has_extractor: bool = True


def build_front_end(options: Options, **settings: Any) -> FrontEnd:
    """The front end that suits the embeddings, with some of its own options changed."""
    given = [branch.embedding for branch in options.branches or ()]
    has_lvm = "lvm" in kinds_in(options.embedding or "ivector") or any(
        isinstance(embedding, LocalVariability) for embedding in given
    )
    return FrontEnd(**(_FRAMES_FOR_LVM if has_lvm else {}) | settings)


def build_ubm(options: Options, seconds: float) -> UBM:
    """The UBM for this much audio."""
    supported = 2 ** max(2, int(math.log2(max(1, seconds / _SECONDS_PER_GAUSSIAN))))
    return UBM(
        components=options.components or min(UBM.components, supported),
        covariance=options.covariance
        or ("diag" if options.lvm_solver == "rows" else UBM.covariance),
        prune=options.prune,
        shortlist=UBM.shortlist if options.prune else None,
        random_state=options.random_state,
    )


def build_embedding(kind: str, options: Options, supervector: int, data: DataFacts) -> Embedding:
    """One kind of embedding, for a UBM whose means have ``supervector`` values."""
    is_alone, seed = options.embedding == kind, options.random_state
    if kind == "network":
        return Network.read(options.network or "", options.network_kind)
    if kind == "map":
        return MAP()
    if kind == "lvm":
        rank = options.lvm_rank or (options.rank if is_alone else None)
        iterations = options.iterations or LocalVariability.iterations
        return LocalVariability(rank=rank, iterations=iterations, solver=options.lvm_solver)
    if kind == "jfa":
        most, spare = max(1, supervector // 2), data.recordings - data.speakers
        speaker_rank = min(JFA.speaker_rank, max(1, data.speakers // 2), most)
        channel_rank = min(JFA.channel_rank, max(1, spare // _RECORDINGS_PER_RANK), most)
        if is_alone:  # or else the options are those of another branch's PLDA
            speaker_rank = options.speaker_rank or speaker_rank
            channel_rank = channel_rank if options.channel_rank is None else options.channel_rank
        iterations = options.iterations or JFA.iterations
        return JFA(
            speaker_rank=speaker_rank,
            channel_rank=channel_rank,
            iterations=iterations,
            random_state=seed,
        )
    needed = [x for x in (options.dim, options.useful, options.speaker_rank) if isinstance(x, int)]
    supported = max(data.recordings // _RECORDINGS_PER_RANK, _LEAST_RANK, *needed)
    return TotalVariability(
        rank=options.rank or min(TotalVariability.rank, supported, supervector),
        iterations=options.iterations or TotalVariability.iterations,
        random_state=seed,
    )


def backend_kind(
    embedding: str | None,
    shape: Shape,
    lvm_backend: str | None,
    options: BackendOptions,
    data: DataFacts,
) -> str:
    """The kind of back end for a kind of embedding or, if that is unknown, for its shape."""
    if embedding in ("map", "jfa"):
        return "linear"
    if embedding in ("ivector", "network") or (embedding is None and len(shape) == 1):
        return "vectors"
    asks_for_bank = options not in (BackendOptions(), BackendOptions(scoring="plda"))
    return lvm_backend or ("bank" if asks_for_bank or not data.has_occupancy else "tied")


def build_backend(
    kind: str, shape: Shape, options: BackendOptions, data: DataFacts, seed: int, is_network: bool
) -> Backend:
    """One kind of back end, as ``backend_kind`` names it, or "profile"."""
    if is_network:  # whose vectors are like any other program's
        data = data._replace(has_extractor=False, is_clean_speech=False)
    if kind in ("linear", "tied"):
        return LinearScoring() if kind == "linear" else TiedPLDA()
    if kind == "profile":
        return ProfileBackend(backend=_vector_backend(BackendOptions(), data, seed))
    if kind == "bank":
        return PLDABank(stream=_vector_backend(options, data, seed))
    if kind == "supervector":
        most = min(PAPER_RANK, math.prod(shape))
        ranks = min(most, data.speakers - 1), min(most, data.recordings - data.speakers)
        return SupervectorPLDA(plda=_subspace_plda(options, *ranks, seed))
    if not data.has_extractor and options.scoring == "cosine" and options.reduction == "none":
        return Cosine()
    is_foreign = not (data.has_extractor or data.is_clean_speech)
    if is_foreign and options == BackendOptions() and shape[0] >= _LEAST_DIM:
        return ShrunkPLDA(random_state=seed)
    return _vector_backend(options, data, seed)


def _vector_backend(options: BackendOptions, data: DataFacts, seed: int) -> VectorBackend:
    reduction = None
    if options.reduction != "none":
        names = ("dim", "useful", "alpha") if "hlda" in options.reduction else ("dim",)
        sizes = {name: x for name in names if (x := getattr(options, name)) is not None}
        reduction = _REDUCTIONS[options.reduction](**sizes)
    return VectorBackend(reduction=reduction, plda=_plda(options, data, seed))


def _plda(options: BackendOptions, data: DataFacts, seed: int) -> LinearPLDA | None:
    if options.scoring == "cosine":
        return None
    if options.wants_subspaces:
        return _subspace_plda(options, None, 0, seed)
    rank, shrinkage = options.speaker_rank, options.shrinkage
    if data.is_clean_speech and rank is None and shrinkage != 0 and options.reduction == "none":
        between = _CLEAN_BETWEEN if shrinkage == "auto" else shrinkage
        return PLDA(shrinkage=between, within_shrinkage=_CLEAN_WITHIN)
    return PLDA(rank=rank, shrinkage=shrinkage)


def _subspace_plda(
    options: BackendOptions, speaker_rank: int | None, channel_rank: int, seed: int
) -> SubspacePLDA:
    return SubspacePLDA(
        speaker_rank=options.speaker_rank or speaker_rank,
        channel_rank=channel_rank if options.channel_rank is None else options.channel_rank,
        residual=options.residual or "diag",
        random_state=seed,
    )
