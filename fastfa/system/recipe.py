"""The options of a whole system, and the untrained stages that they describe.

Each builder takes the options that it uses. One that was given, and that nothing took, is an error.
"""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

from fastfa.backend.comparison import LinearPLDA
from fastfa.backend.cosine import Cosine
from fastfa.backend.hlda import HLDA, SHLDA, UHLDA
from fastfa.backend.linear import LDA, WCCN, Reduction
from fastfa.backend.linear_scoring import LinearScoring
from fastfa.backend.lvm_paper import PAPER_RANK, PLDABank, SupervectorPLDA
from fastfa.backend.plda import PLDA
from fastfa.backend.protocol import Backend
from fastfa.backend.shrunk_plda import ShrunkPLDA
from fastfa.backend.subspace_plda import SubspacePLDA
from fastfa.backend.tied_plda import TiedPLDA
from fastfa.backend.vector_backend import VectorBackend
from fastfa.base import check_choice, check_count
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.lvm import LocalVariability
from fastfa.embeddings.protocol import Embedding
from fastfa.embeddings.supervectors import JFA, MAP
from fastfa.errors import FastfaError
from fastfa.estimator import Estimator, clone
from fastfa.features.steps import FrameSteps
from fastfa.files import PathLike
from fastfa.gmm.ubm import UBM
from fastfa.io.labels import Labels
from fastfa.io.vectors import MALE, STANDARD_ARRAYS, Vectors
from fastfa.system.batches import OCCUPANCY, PROFILE, shapes_in
from fastfa.system.branch import Branch
from fastfa.system.choices import CHOICES
from fastfa.system.copies import Augmentation
from fastfa.system.extractor import Extractor

Shape = tuple[int, ...]

COPIES, COMPONENTS, RANK = 1, 256, 200
# Between and within speakers, for our own vectors of undamaged speech; chosen on held-out speakers.
_CLEAN_SHRINKAGE = 0.5, 0.2
_SECONDS_PER_GAUSSIAN, _RECORDINGS_PER_RANK, _LEAST_RANK = 20, 6, 10
_LEAST_DIM = 8  # below it, vectors are no embeddings, and a PLDA is always best
_REDUCTIONS = {"lda": LDA, "wccn": WCCN, "hlda": HLDA, "shlda": SHLDA, "uhlda": UHLDA}
_PLDA_OPTIONS = ("speaker_rank", "channel_rank", "residual", "shrinkage")
_BACKEND_OPTIONS = ("reduction", "dim", "useful", "alpha", "scoring", *_PLDA_OPTIONS)
_NEEDS = {
    **dict.fromkeys(("copies", "noise", "rooms"), "training on audio, with augmentation"),
    "dim": "a `reduction`",
    "useful": "the reduction hlda, shlda or uhlda",
    "alpha": "the reduction hlda, shlda or uhlda",
    "shrinkage": "a simplified PLDA, with no `channel_rank` or diagonal `residual`",
    **dict.fromkeys(
        ("speaker_rank", "channel_rank", "residual"),
        "JFA, or scoring by a PLDA, and not by the cosine or the tied back end",
    ),
    **dict.fromkeys(("reduction", "scoring"), "plain vectors, or `lvm_backend='bank'`"),
    **dict.fromkeys(("lvm_rank", "lvm_solver", "lvm_backend"), "an `embedding` with the LVM"),
}


@dataclass(eq=False, kw_only=True)
class Recipe(Estimator):
    """What to train. ``Verifier`` describes the options."""

    embedding: str | None = None
    branches: list[Branch] | None = None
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
            if getattr(self, name) != getattr(Recipe, name):
                check_choice(name, getattr(self, name), choices)
        for name in (
            "copies",
            "components",
            "rank",
            "iterations",
            "lvm_rank",
            "dim",
            "speaker_rank",
        ):
            check_count(name, getattr(self, name))
        check_count("random_state", self.random_state, least=0)
        _kinds_in(self.embedding or "ivector")
        if self.branches is not None:
            listed = isinstance(self.branches, list | tuple)
            if not (listed and self.branches and all(isinstance(x, Branch) for x in self.branches)):
                raise FastfaError("`branches` must be a list of one or more fastfa.Branch")
            if len({branch.name for branch in self.branches}) < len(self.branches):
                raise FastfaError("each of the `branches` needs a name of its own")


class Options:
    """A recipe's options, and which of those that were given are still unused."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.seed = recipe, recipe.random_state
        names = [field.name for field in fields(Recipe) if field.name != "random_state"]
        self._unused = [x for x in names if getattr(recipe, x) != getattr(Recipe, x)]
        self._hidden: set[str] = set()

    def peek(self, name: str) -> Any:
        """An option's value, without using it."""
        return getattr(Recipe if name in self._hidden else self._recipe, name)

    def given(self, *names: str) -> bool:
        """Whether any of these options differs from its default."""
        return any(self.peek(name) != getattr(Recipe, name) for name in names)

    def take(self, name: str, default: Any = None) -> Any:
        """Use an option: its value, or ``default`` for None."""
        if name in self._unused and name not in self._hidden:
            self._unused.remove(name)
        return default if self.peek(name) is None else self.peek(name)

    def hide(self, *names: str) -> None:
        """Let later builders see only the defaults of these options."""
        self._hidden.update(names)

    def refuse_unused(self, situation: str | None) -> None:
        """Refuse the first unused option. ``situation`` says why most cannot apply, if so."""
        for name in self._unused:
            if name in _NEEDS and not (self._recipe.branches or self._recipe.extractor_only):
                raise FastfaError(f"`{name}` would have no effect: it needs {_NEEDS[name]}")
            reasons = [situation] if situation else []
            if self._recipe.branches:
                reasons.append("`branches` describes the embeddings and back ends")
            if self._recipe.extractor_only:
                reasons.append("no back end is trained")
            reason = f", as {' and '.join(reasons)}" if reasons else ""
            raise FastfaError(f"`{name}` would have no effect{reason}: leave it out")


class _Sizes(NamedTuple):
    """What a builder may suit its stage to."""

    shape: Shape  # the UBM's (C, F) for an embedding, and the embedding's for a back end
    speakers: int
    recordings: int
    has_occupancy: bool = True
    is_clean_speech: bool = False  # our own vectors and profiles, with no damaged copies
    is_given: bool = False  # vectors that come with no extractor


def _total_variability(options: Options, sizes: _Sizes) -> Embedding:
    wanted = [options.peek(name) for name in ("dim", "useful", "speaker_rank")]
    needed = [size for size in wanted if isinstance(size, int)]
    supported = max(sizes.recordings // _RECORDINGS_PER_RANK, _LEAST_RANK, *needed)
    rank = options.take("rank", min(RANK, supported, math.prod(sizes.shape)))
    iterations = options.take("iterations", TotalVariability.iterations)
    return TotalVariability(rank=rank, iterations=iterations, random_state=options.seed)


def _local_variability(options: Options, sizes: _Sizes) -> Embedding:
    alone = options.peek("embedding") == "lvm"
    return LocalVariability(
        rank=options.take("lvm_rank") or (options.take("rank") if alone else None),
        iterations=options.take("iterations", LocalVariability.iterations),
        solver=options.take("lvm_solver"),
    )


def _jfa(options: Options, sizes: _Sizes) -> Embedding:
    most = max(1, math.prod(sizes.shape) // 2)
    usual: dict[str, Any] = {
        "speaker_rank": min(JFA.speaker_rank, max(1, sizes.speakers // 2), most),
        "channel_rank": min(
            JFA.channel_rank, max(1, (sizes.recordings - sizes.speakers) // 6), most
        ),
    }
    if options.peek("embedding") == "jfa":  # or else they are another branch's PLDA's
        usual = {name: options.take(name, size) for name, size in usual.items()}
    iterations = options.take("iterations", JFA.iterations)
    return JFA(**usual, iterations=iterations, random_state=options.seed)


def _reduction(options: Options) -> Reduction | None:
    name = options.take("reduction")
    if name == "none":
        return None
    names = ("dim", "useful", "alpha") if name.endswith("hlda") else ("dim",)
    return _REDUCTIONS[name](**{x: options.take(x) for x in names if options.given(x)})


def _subspace_plda(options: Options, speaker_rank: int | None, channel_rank: int) -> SubspacePLDA:
    return SubspacePLDA(
        speaker_rank=options.take("speaker_rank", speaker_rank),
        channel_rank=options.take("channel_rank", channel_rank),
        residual=options.take("residual", "diag"),
        random_state=options.seed,
    )


def _plda(options: Options, sizes: _Sizes) -> LinearPLDA | None:
    if options.take("scoring") == "cosine":
        return None
    if options.take("channel_rank") or options.take("residual") == "diag":
        return _subspace_plda(options, None, 0)
    rank, shrinkage = options.take("speaker_rank"), options.take("shrinkage")
    shrinks_within = (
        sizes.is_clean_speech and rank is None and shrinkage != 0 and not options.given("reduction")
    )
    if not shrinks_within:
        return PLDA(rank=rank, shrinkage=shrinkage)
    between, within = _CLEAN_SHRINKAGE
    return PLDA(shrinkage=between if shrinkage == "auto" else shrinkage, within_shrinkage=within)


def _vector_backend(options: Options, sizes: _Sizes) -> VectorBackend:
    return VectorBackend(reduction=_reduction(options), plda=_plda(options, sizes))


def _plain_backend(options: Options, sizes: _Sizes) -> Backend:
    if sizes.is_given and options.peek("scoring") == "cosine" and not options.given("reduction"):
        options.take("scoring")
        return Cosine()
    is_foreign = sizes.is_given and not sizes.is_clean_speech
    if is_foreign and not options.given(*_BACKEND_OPTIONS) and sizes.shape[0] >= _LEAST_DIM:
        return ShrunkPLDA(random_state=options.seed)
    return _vector_backend(options, sizes)


def _lvm_backend(options: Options, sizes: _Sizes) -> Backend:
    wants_cosine = options.peek("scoring") == "cosine"
    asks_for_bank = wants_cosine or options.given(*set(_BACKEND_OPTIONS) - {"scoring"})
    kind = options.take(
        "lvm_backend", "bank" if asks_for_bank or not sizes.has_occupancy else "tied"
    )
    if not wants_cosine:  # each of the three is a PLDA
        options.take("scoring")
    if kind == "tied":
        return TiedPLDA()
    if kind == "bank":
        return PLDABank(stream=_vector_backend(options, sizes))
    most = min(PAPER_RANK, math.prod(sizes.shape))
    ranks = min(most, sizes.speakers - 1), min(most, sizes.recordings - sizes.speakers)
    return SupervectorPLDA(plda=_subspace_plda(options, *ranks))


class _Builders(NamedTuple):
    """An embedding's class, and the functions that build it and its usual back end."""

    kind: type
    embedding: Callable[[Options, _Sizes], Embedding]
    backend: Callable[[Options, _Sizes], Backend]


# The names in the option ``embedding``. In a fusion, the first here gets the back end's options.
EMBEDDINGS = {
    "ivector": _Builders(TotalVariability, _total_variability, _plain_backend),
    "lvm": _Builders(LocalVariability, _local_variability, _lvm_backend),
    "map": _Builders(MAP, lambda *_: MAP(), lambda *_: LinearScoring()),
    "jfa": _Builders(JFA, _jfa, lambda *_: LinearScoring()),
}


def _kinds_in(embedding: str) -> list[str]:
    """The names in a value like "ivector+lvm", in the order of ``EMBEDDINGS``."""
    names = str(embedding).split("+")
    kinds = [kind for kind in EMBEDDINGS if kind in names]
    if len(kinds) != len(names):
        raise FastfaError(
            f"`embedding` must be one of {', '.join(EMBEDDINGS)}, or different ones joined by +, "
            f"not {embedding!r}"
        )
    return kinds


def _array_names(names: list[str]) -> list[str]:
    """The arrays of ``Vectors`` that hold the embeddings of these names."""
    for name in names[1:]:
        if name in {*STANDARD_ARRAYS, "rows", "extras"} - {"lvm"} or name.startswith(MALE):
            raise FastfaError(f"files of vectors use the name {name!r}: rename that branch")
    return ["vectors", *names[1:]]


class Given(NamedTuple):
    """The trained parts that are to be kept: none, a UBM and perhaps its front end, or all."""

    ubm: UBM | None = None
    front_end: FrameSteps | None = None
    extractor: Extractor | None = None


class Plan(NamedTuple):
    """The stages of a system, to train or given. Each branch's ``embedding`` names an array."""

    augmentation: Augmentation
    extractor: Extractor
    branches: list[Branch]


def plan_for_audio(
    recipe: Recipe, labels: Labels, seconds: float, front_end: FrameSteps, given: Given
) -> Plan:
    """Plan a whole system for ``seconds`` of audio."""
    options, speakers = Options(recipe), len(set(labels.speakers))
    augmentation, has_profiles = _augmentation(options, front_end), front_end.profile_size > 0
    if given.front_end is None:
        options.take("front_end")
        options.take("profile")
    if given.extractor is not None:
        sizes = _Sizes((), speakers, len(labels), is_clean_speech=has_profiles)
        extractor = given.extractor
        branches = _backends_for(
            options, extractor.shapes, kinds_of(extractor.embeddings), sizes, augmentation.copies
        )
    else:
        ubm = _ubm(options, seconds) if given.ubm is None else _copy_for(front_end, given.ubm)
        shape = ubm.components, front_end.dim
        sizes = _Sizes(shape, speakers, len(labels), is_clean_speech=has_profiles)
        embeddings, branches = _embeddings(options, sizes)
        shapes = {name: embedding.shape(*sizes.shape) for name, embedding in embeddings.items()}
        if options.take("extractor_only"):
            branches = []
        else:
            branches = branches or _branches(
                options, kinds_of(embeddings), shapes, sizes, augmentation.copies
            )
            _check_branches(options, branches, shapes, sizes)
        extractor = Extractor(front_end, ubm, embeddings, any(len(x) > 1 for x in shapes.values()))
    part = "extractor" if given.extractor else "UBM"
    options.refuse_unused(None if given.ubm is None else f"the {part} is given")
    return Plan(augmentation, with_occupancy_for(branches, extractor), branches)


def plan_for_vectors(recipe: Recipe, data: Vectors, extractor: Extractor | None) -> list[Branch]:
    """Plan back ends for some vectors, which may be those of a trained extractor."""
    options, labels = Options(recipe), data.labels
    options.take("augment")
    options.take("profile")
    has = OCCUPANCY in data.arrays, PROFILE in data.arrays
    sizes = _Sizes((), len(set(labels.speakers)), len(labels), *has, is_given=extractor is None)
    if extractor is None:
        branches = _backends_for(options, shapes_in(data), None, sizes, 0)
    else:
        branches = _backends_for(
            options, extractor.shapes, kinds_of(extractor.embeddings), sizes, 0
        )
    options.refuse_unused("only the back end is trained")
    return branches


def with_occupancy_for(branches: list[Branch], extractor: Extractor) -> Extractor:
    """The extractor, made to keep the occupancy if a back end needs that."""
    needed = any(branch.backend.needs_occupancy for branch in branches)
    return (
        replace(extractor, keeps_occupancy=True)
        if needed and not extractor.keeps_occupancy
        else extractor
    )


def _augmentation(options: Options, front_end: FrameSteps) -> Augmentation:
    if not (options.take("augment") and front_end.finds_speech):
        return Augmentation(0, None, None, options.seed)
    return Augmentation(
        options.take("copies", COPIES), options.take("noise"), options.take("rooms"), options.seed
    )


def _copy_for(front_end: FrameSteps, ubm: UBM) -> UBM:
    if ubm.means_.shape[1] != front_end.dim:
        raise FastfaError(
            f"the UBM has {ubm.means_.shape[1]} features, and the front end {front_end.dim}: give "
            "the front end that the UBM was trained with"
        )
    return deepcopy(ubm)


def _embeddings(options: Options, sizes: _Sizes) -> tuple[dict[str, Embedding], list[Branch]]:
    """The embeddings to train, by their arrays, and the user's branches if there are any."""
    if branches := options.take("branches"):
        return _share_embeddings(branches)
    kinds = _kinds_in(options.take("embedding", "ivector"))
    built = [EMBEDDINGS[kind].embedding(options, sizes) for kind in kinds]
    return dict(zip(_array_names(kinds), built, strict=True)), []


def _backends_for(
    options: Options,
    shapes: Mapping[str, Shape],
    kinds: Mapping[str, str | None] | None,
    sizes: _Sizes,
    copies: int,
) -> list[Branch]:
    """Branches for embeddings that are already trained. An extractor knows their ``kinds``."""
    if options.peek("extractor_only"):
        raise FastfaError("with `extractor_only=True`, give audio and no trained extractor")
    if branches := options.take("branches"):
        if untrained := [x.name for x in branches if isinstance(x.embedding, Embedding)]:
            raise FastfaError(
                f"the branch {untrained[0]} has an embedding to train, but the vectors are given: "
                "put None in its place, or the name of their array"
            )
        branches = [clone(branch, embedding=branch.array) for branch in branches]
    else:
        if options.given("embedding"):
            kinds = _arrays_for(_kinds_in(options.take("embedding")), kinds, shapes)
        branches = _branches(options, kinds or {"vectors": None}, shapes, sizes, copies)
    _check_branches(options, branches, shapes, sizes)
    return branches


def _arrays_for(
    wanted: list[str], known: Mapping[str, str | None] | None, shapes: Mapping[str, Shape]
) -> dict[str, str | None]:
    """The array that holds each wanted kind: an extractor knows, and else it goes by its name."""
    if known is None:
        first = wanted[0] if wanted[0] in shapes else "vectors"
        return dict(zip([first, *wanted[1:]], wanted, strict=True))
    if absent := [kind for kind in wanted if kind not in known.values()]:
        raise FastfaError(f"the extractor has no {absent[0]}: leave out `embedding`")
    return {array: kind for array, kind in known.items() if kind in wanted}


def kinds_of(embeddings: Mapping[str, Embedding]) -> dict[str, str | None]:
    """The name in ``EMBEDDINGS`` of the embedding in each array, or None for one of the user's."""
    names = {builders.kind: name for name, builders in EMBEDDINGS.items()}
    return {array: names.get(type(embedding)) for array, embedding in embeddings.items()}


def _ubm(options: Options, seconds: float) -> UBM:
    supported = 2 ** max(2, int(math.log2(max(1, seconds / _SECONDS_PER_GAUSSIAN))))
    prune, by_rows = options.take("prune"), options.peek("lvm_solver") == "rows"
    return UBM(
        components=options.take("components", min(COMPONENTS, supported)),
        covariance=options.take("covariance", "diag" if by_rows else UBM.covariance),
        prune=prune,
        shortlist=UBM.shortlist if prune else None,
        random_state=options.seed,
    )


def _share_embeddings(branches: list[Branch]) -> tuple[dict[str, Embedding], list[Branch]]:
    """Copies of the distinct embeddings by their arrays, and the branches that read those."""
    owners: list[Branch] = []  # the first branch with each embedding
    places = []
    for branch in branches:
        if not isinstance(branch.embedding, Embedding):
            raise FastfaError(f"to train on audio, the branch {branch.name} needs an embedding")
        equal = [k for k, x in enumerate(owners) if _are_equal(x.embedding, branch.embedding)]
        if not equal:
            owners.append(branch)
        places.append(equal[0] if equal else len(owners) - 1)
    arrays = _array_names([owner.name for owner in owners])
    embeddings: dict[str, Any] = {
        x: clone(y.embedding) for x, y in zip(arrays, owners, strict=True)
    }
    readers = [clone(x, embedding=arrays[k]) for x, k in zip(branches, places, strict=True)]
    return embeddings, readers


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two embeddings are one object, or of one class with the same plain options."""
    if first is second or type(first) is not type(second):
        return first is second
    pairs = zip(first.get_params().values(), second.get_params().values(), strict=True)
    return all(
        type(a) is type(b) and isinstance(a, str | float | int | None) and a == b for a, b in pairs
    )


def _branches(
    options: Options,
    kinds: Mapping[str, str | None],
    shapes: Mapping[str, Shape],
    sizes: _Sizes,
    copies: int,
) -> list[Branch]:
    """A branch for each array, with the usual back end for its kind or else for its shape.

    A back end that learns to ignore channels also ignores some of the voice. So with ``copies``,
    each array gets a second one for clean speech, and calibration chooses by the profiles.
    """
    branches = []
    for array, kind in kinds.items():
        sizes = sizes._replace(shape=_shape_of(array, shapes))
        build = EMBEDDINGS[kind or ("ivector" if len(sizes.shape) == 1 else "lvm")].backend
        name = kind if kind and array == "vectors" else array
        if copies:
            branches.append(
                Branch(name, array, build(options, sizes._replace(is_clean_speech=False)))
            )
            if options.peek("calibration") and sizes.is_clean_speech:
                branches.append(
                    Branch(f"{name}-clean", array, build(options, sizes), clean_only=True)
                )
        else:
            branches.append(Branch(name, array, build(options, sizes)))
        options.hide(*_BACKEND_OPTIONS)
    return branches


def _shape_of(array: str, shapes: Mapping[str, Shape]) -> Shape:
    if array not in shapes:
        raise FastfaError(f"there is no embedding {array!r} to train on, only {', '.join(shapes)}")
    return shapes[array]


def _check_branches(
    options: Options, branches: list[Branch], shapes: Mapping[str, Shape], sizes: _Sizes
) -> None:
    options.take("calibration")
    for branch in branches:
        shape = _shape_of(branch.array, shapes)
        branch.backend.check_sizes(shape, sizes.speakers, sizes.recordings)
