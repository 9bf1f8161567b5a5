"""The options of a whole system, and which of them apply to a run of training."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, Self

from fastfa.base import check_choice, check_count
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator
from fastfa.features.steps import FrameSteps
from fastfa.files import PathLike
from fastfa.gmm.ubm import UBM
from fastfa.inference.branch import Branch
from fastfa.training.choices import CHOICES

KINDS = ("ivector", "lvm", "map", "jfa")  # of embedding, in the order in which they are fused
_COUNTS = ("copies", "components", "rank", "iterations", "lvm_rank", "dim", "speaker_rank")


@dataclass(eq=False, kw_only=True)
class Options(Estimator):
    """What to train. ``Verifier`` describes the options."""

    embedding: str | None = None
    branches: list[Branch] | None = None
    network: PathLike | None = None
    network_kind: str | None = None
    extractor_only: bool = False
    augment: bool = True
    profile: bool = True
    copies: int | None = None
    noise: PathLike | None = None
    rooms: PathLike | None = None
    front_end: FrameSteps | None = None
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
    scoring: str | None = None
    speaker_rank: int | None = None
    channel_rank: int | None = None
    residual: str | None = None
    shrinkage: float | Literal["auto"] = "auto"
    calibration: bool = True
    random_state: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) != getattr(Options, name):
                check_choice(name, getattr(self, name), choices)
        for name in _COUNTS:
            check_count(name, getattr(self, name))
        check_count("random_state", self.random_state, least=0)
        kinds_in(self.embedding or "ivector")
        if self.branches is not None:
            listed = isinstance(self.branches, list | tuple)
            if not (listed and self.branches and all(isinstance(x, Branch) for x in self.branches)):
                raise FastfaError("`branches` must be a list of one or more fastfa.Branch")
            if len({branch.name for branch in self.branches}) < len(self.branches):
                raise FastfaError("each of the `branches` needs a name of its own")


def wanted_kinds(options: Options) -> list[str]:
    """The kinds of embedding that some options ask for. A network comes first."""
    if options.network is None:
        return kinds_in(options.embedding or "ivector")
    return ["network", *(kinds_in(options.embedding) if options.embedding else ())]


def kinds_in(embedding: str) -> list[str]:
    """The names in a value like "ivector+lvm", in the order of ``KINDS``."""
    names = str(embedding).split("+")
    kinds = [kind for kind in KINDS if kind in names]
    if len(kinds) != len(names):
        raise FastfaError(
            f"`embedding` must be one of {', '.join(KINDS)}, or different ones joined by +, "
            f"not {embedding!r}"
        )
    return kinds


class BackendOptions(NamedTuple):
    """The options that describe a back end. In a fusion, only the first branch gets the user's."""

    reduction: str = Options.reduction
    dim: int | None = None
    useful: int | Literal["auto"] | None = None
    alpha: float | None = None
    scoring: str | None = None
    speaker_rank: int | None = None
    channel_rank: int | None = None
    residual: str | None = None
    shrinkage: float | Literal["auto"] = Options.shrinkage

    @classmethod
    def of(cls, options: Options) -> Self:
        """Take them from a system's options."""
        return cls(*(getattr(options, name) for name in cls._fields))

    @property
    def wants_subspaces(self) -> bool:
        """Whether they ask for a ``SubspacePLDA``, and not for the simplified one."""
        return bool(self.channel_rank) or self.residual == "diag"


class Scope(NamedTuple):
    """What a run of training builds from the options.

    Attributes
    ----------
    front_end, copies, ubm
        Whether it makes each of those.
    embeddings
        The kinds of embedding that it trains from the options.
    backends
        The kinds of back end that it builds from them: "vectors", "linear", or one of the LVM's.
    """

    front_end: bool
    copies: bool
    ubm: bool
    embeddings: Sequence[str]
    backends: Sequence[str]


def refuse_unused(options: Options, scope: Scope, is_audio: bool) -> None:
    """Refuse the first option that was given and would have no effect."""
    needs = _unmet_needs(options, scope, is_audio)
    for name in (field.name for field in fields(Options)):
        if name in needs and getattr(options, name) != getattr(Options, name):
            raise FastfaError(f"`{name}` would have no effect: it needs {needs[name]}")


def _unmet_needs(options: Options, scope: Scope, is_audio: bool) -> dict[str, str]:
    """Each option that cannot apply, and what it would need."""
    backend, trained = BackendOptions.of(options), set(scope.embeddings)
    first = scope.backends[0] if scope.backends else None
    has_chain, is_cosine = first in ("vectors", "bank"), backend.scoring == "cosine"
    has_plda = (has_chain and not is_cosine) or first == "supervector"
    has_rank = "ivector" in trained or (trained - {"network"} == {"lvm"} and not options.lvm_rank)
    is_simplified = has_chain and has_plda and not backend.wants_subspaces
    is_for_lvm = {*CHOICES["lvm_backend"]}.intersection
    rules = [
        ("front_end", scope.front_end, "training on audio, with no given front end"),
        ("profile", scope.front_end or not is_audio, "a front end that is not given"),
        ("copies noise rooms", scope.copies, "training on audio, with augmentation"),
        (
            "components covariance prune",
            scope.ubm,
            "a UBM to train: not a given one, or a network alone",
        ),
        ("embedding", not options.branches, "no `branches`, which describe the embeddings"),
        (
            "network",
            "network" in trained,
            "audio to train on, and no given extractor or branches",
        ),
        ("network_kind", options.network, "a `network`"),
        ("rank", has_rank, "i-vectors to train, or the LVM alone with no `lvm_rank`"),
        ("iterations", trained - {"map", "network"}, "i-vectors, the LVM or JFA to train"),
        ("lvm_rank lvm_solver", "lvm" in trained, "the LVM as an `embedding` to train"),
        ("lvm_backend", is_for_lvm(scope.backends), "a back end for the LVM"),
        ("reduction", has_chain, "a back end for plain vectors, or `lvm_backend='bank'`"),
        ("scoring", has_chain or (is_for_lvm([first]) and not is_cosine), "plain vectors to score"),
        ("dim", has_chain and backend.reduction != "none", "a `reduction`"),
        ("useful alpha", has_chain and "hlda" in backend.reduction, "hlda, shlda or uhlda"),
        (
            "speaker_rank channel_rank",
            has_plda or trained == {"jfa"},
            "an untied PLDA, or JFA alone",
        ),
        ("residual", has_plda, "a PLDA that is not tied"),
        ("shrinkage", is_simplified, "a simplified PLDA: no `channel_rank` or diagonal `residual`"),
        ("calibration", not options.extractor_only, "a back end"),
    ]
    return {name: need for names, is_met, need in rules if not is_met for name in names.split()}
