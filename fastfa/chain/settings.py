"""The options of a whole system, and the untrained stages that they describe."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from fastfa.backend.hlda import HLDA, SHLDA, UHLDA
from fastfa.backend.linear import LDA, WCCN, Reduction
from fastfa.backend.lvm_paper import PAPER_RANK, PLDABank, SupervectorPLDA
from fastfa.backend.pipeline import Backend, VectorBackend
from fastfa.backend.plda import PLDA
from fastfa.backend.subspace_plda import SubspacePLDA
from fastfa.backend.tied_plda import TiedPLDA
from fastfa.base import Estimator, check_choice, check_count
from fastfa.chain.choices import CHOICES
from fastfa.chain.extractor import Extractor
from fastfa.chain.scorer import require_arrays
from fastfa.chain.speech import AnyFrontEnd
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.lvm import LocalVariability
from fastfa.errors import FastfaError
from fastfa.gmm.ubm import UBM
from fastfa.io.vectors import Vectors

COMPONENTS, RANK = 256, 200
_FRAMES_PER_GAUSSIAN, _RECORDINGS_PER_RANK = 2000, 6
_REDUCTIONS = {"lda": LDA, "wccn": WCCN, "hlda": HLDA, "shlda": SHLDA, "uhlda": UHLDA}
_FOR_AUDIO = "front_end components covariance prune rank iterations lvm_rank lvm_solver".split()


@dataclass(eq=False, kw_only=True)
class Settings(Estimator):
    """What to train. A size of None is chosen to suit the corpus; docs/training.md has them all."""

    embedding: str = "ivector"
    front_end: AnyFrontEnd | None = None
    components: int | None = None
    covariance: str | None = None
    prune: float = UBM.prune
    rank: int | None = None
    iterations: int | None = None
    lvm_rank: int | None = None
    lvm_solver: str = "exact"
    lvm_backend: str | None = None
    reduction: str = "none"
    dim: int | None = None
    useful: int | Literal["auto"] | None = None
    alpha: float | None = None
    scoring: str = "plda"
    speaker_rank: int | None = None
    channel_rank: int | None = None
    residual: str | None = None
    shrinkage: float | Literal["auto"] = "auto"
    calibration: bool = True
    random_state: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) is not None or getattr(Settings, name) is not None:
                check_choice(name, getattr(self, name), choices)
        for name in ("components", "rank", "iterations", "lvm_rank", "dim", "speaker_rank"):
            check_count(name, getattr(self, name))
        check_count("the seed", self.random_state, least=0)
        conflicts = {
            "--dim needs a --reduction": self.dim and self.reduction == "none",
            "--useful and --alpha need the reduction hlda, shlda or uhlda": (
                (self.useful, self.alpha) != (None, None) and "hlda" not in self.reduction
            ),
            "the LVM scores by PLDA: leave out --scoring cosine": (
                self.scoring == "cosine" and self.embedding != "ivector"
            ),
            "--lvm-rank needs an embedding with the LVM": self.lvm_rank
            and "lvm" not in self.embedding,
        }
        for problem, present in conflicts.items():
            if present:
                raise FastfaError(problem)

    def build_extractor(self, front_end: AnyFrontEnd, frames: int, recordings: int) -> Extractor:
        """The extractor for a corpus of this many frames, counted before the VAD."""
        carried = 2 ** max(2, int(math.log2(max(1, frames / _FRAMES_PER_GAUSSIAN))))
        components = self.components or min(COMPONENTS, carried)
        seed, dim = self.random_state, front_end.dim
        by_rows = "lvm" in self.embedding and self.lvm_solver == "rows"
        covariance = self.covariance or ("diag" if by_rows else UBM.covariance)
        ubm = UBM(components=components, covariance=covariance, prune=self.prune, random_state=seed)
        if not self.prune:
            ubm.shortlist = None
        extractor = Extractor(front_end=front_end, ubm=ubm)
        if "ivector" in self.embedding:
            asked = [x for x in (self.dim, self.useful, self.speaker_rank) if isinstance(x, int)]
            carried = max(recordings // _RECORDINGS_PER_RANK, 10, *asked)
            extractor.ivector = TotalVariability(
                rank=self.rank or min(RANK, carried, components * dim),
                iterations=self.iterations or TotalVariability.iterations,
                random_state=seed,
            )
        if "lvm" in self.embedding:
            extractor.lvm = LocalVariability(
                rank=self.lvm_rank or (self.rank if self.embedding == "lvm" else None),
                iterations=self.iterations or LocalVariability.iterations,
                solver=self.lvm_solver,
            )
        for model in (extractor.ivector, extractor.lvm):
            if model is not None:
                model.check_sizes(components, dim)
        return extractor

    def shapes_in(self, vectors: Vectors) -> list[tuple[int, ...]]:
        """The shape of each embedding in a file. Options that it leaves idle are refused."""
        if given := [name for name in _FOR_AUDIO if getattr(self, name) != getattr(Settings, name)]:
            raise FastfaError(
                f"with vectors as the corpus only the back end is trained, so {', '.join(given)} "
                "cannot apply: leave that out"
            )
        source, names = vectors.labels.source, ["vectors", "lvm"][: 1 + ("+" in self.embedding)]
        require_arrays(names + ["counts"] * (self.lvm_backend == "tied"), vectors.arrays, source)
        if self.embedding == "lvm" and len(vectors.arrays["vectors"].shape) == 2:
            raise FastfaError(f"{source} holds plain vectors: leave out --embedding lvm")
        return [vectors.arrays[name].shape[1:] for name in names]

    def build_backends(
        self, shapes: list[tuple[int, ...]], speakers: int, recordings: int, has_counts: bool = True
    ) -> list[Backend]:
        """A checked back end for embeddings of each shape: (D,), or (J, C) for the LVM."""
        if self.lvm_backend and all(len(shape) == 1 for shape in shapes):
            raise FastfaError("--lvm-backend needs an embedding with the LVM")
        backends: list[Backend] = []
        for shape in shapes:
            if len(shape) == 1:
                backends.append(self._vector_backend())
            elif len(shapes) == 1:
                backends.append(self._lvm_backend(shape, speakers, recordings, has_counts))
            else:  # in a fused system, the other options describe the i-vectors' back end
                plain = Settings(lvm_backend=self.lvm_backend, random_state=self.random_state)
                backends.append(plain._lvm_backend(shape, speakers, recordings, has_counts))
            backends[-1].check_sizes(shape, speakers, recordings)
        return backends

    def _vector_backend(self) -> VectorBackend:
        reduction: Reduction | None = None
        if self.reduction != "none":
            options = {"dim": self.dim, "useful": self.useful, "alpha": self.alpha}
            given: dict[str, Any] = {
                name: value for name, value in options.items() if value is not None
            }
            reduction = _REDUCTIONS[self.reduction](**given)
        plda: PLDA | SubspacePLDA | None = None
        if self.scoring == "plda":
            plda = PLDA(rank=self.speaker_rank, shrinkage=self.shrinkage)
            if self.channel_rank or self.residual == "diag":
                plda = self._subspace_plda(None, 0)
        return VectorBackend(reduction=reduction, plda=plda)

    def _subspace_plda(self, speaker_rank: int | None, channel_rank: int) -> SubspacePLDA:
        return SubspacePLDA(
            speaker_rank=self.speaker_rank or speaker_rank,
            channel_rank=channel_rank if self.channel_rank is None else self.channel_rank,
            residual=self.residual or "diag",
            random_state=self.random_state,
        )

    def _lvm_backend(
        self, shape: tuple[int, ...], speakers: int, recordings: int, has_counts: bool
    ) -> Backend:
        plda_options = (self.speaker_rank, self.channel_rank, self.residual) != (None, None, None)
        reduces = self.reduction != "none" or self.scoring != "plda"
        kind = self.lvm_backend or ("bank" if plda_options or reduces or not has_counts else "tied")
        if kind == "bank":
            return PLDABank(stream=self._vector_backend())
        if reduces or (plda_options and kind == "tied"):
            raise FastfaError(f"the {kind} back end has no such options: use --lvm-backend bank")
        if kind == "tied":
            return TiedPLDA()
        most = min(PAPER_RANK, math.prod(shape))
        ranks = min(most, speakers - 1), min(most, recordings - speakers)
        return SupervectorPLDA(plda=self._subspace_plda(*ranks))
