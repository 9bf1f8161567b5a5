"""Turn options into the untrained stages of a system, and refuse what cannot work."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastfa.embeddings.from_samples import SampleEmbedding
from fastfa.embeddings.network.embedding import Network
from fastfa.embeddings.protocol import Embedding
from fastfa.errors import FastfaError
from fastfa.estimator import clone
from fastfa.features.front_end import MAX_DEFAULT_RATE
from fastfa.features.steps import FrameSteps, GivenFeatures
from fastfa.gmm.ubm import UBM
from fastfa.inference.batches import OCCUPANCY, PROFILE, made_by_network, shapes_in
from fastfa.inference.branch import Branch
from fastfa.inference.extractor import Extractor
from fastfa.inference.frames import ProbedCorpus
from fastfa.io.lists.labels import Labels
from fastfa.io.vectors import MALE, STANDARD_ARRAYS, Vectors
from fastfa.training import stages
from fastfa.training.augmentation import Augmentation
from fastfa.training.options import BackendOptions, Options, Scope, refuse_unused, wanted_kinds
from fastfa.training.stages import KIND_OF, DataFacts, Shape

Kinds = Mapping[str, str | None]  # the kind of embedding in each array, or None if it is unknown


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


def plan_for_audio(options: Options, corpus: ProbedCorpus, labels: Labels, given: Given) -> Plan:
    """Plan a whole system. ``labels`` are those of the corpus's usable recordings."""
    front_end = _front_end(options, corpus, given)
    if options.network is not None and not front_end.finds_speech:
        raise FastfaError("a `network` needs audio, and fastfa's own front end")
    copies = (options.copies or 1) if options.augment and front_end.finds_speech else 0
    data = DataFacts(len(set(labels.speakers)), len(labels), front_end.profile_size > 0)
    extractor, branches, trained = given.extractor, None, list[str]()
    if extractor is None:
        ubm = _ubm(options, corpus, front_end, given)
        if options.branches:
            embeddings, branches = _share_embeddings(options.branches)
        else:
            trained, size = wanted_kinds(options), ubm.components * front_end.dim
            built = [stages.build_embedding(kind, options, size, data) for kind in trained]
            embeddings = dict(zip(_array_names(trained), built, strict=True))
        needs_ubm = not all(isinstance(x, SampleEmbedding) for x in embeddings.values())
        if given.ubm is not None and not needs_ubm:
            raise FastfaError("`ubm` would have no effect: add an `embedding` that uses it")
        if options.extractor_only and not needs_ubm:
            copies = 0
        if options.front_end is None and given.front_end is None:
            front_end = _wide_enough(front_end, embeddings.get("vectors"))
        extractor = Extractor(front_end, ubm if needs_ubm else None, embeddings, False)
        has_matrices = any(len(shape) > 1 for shape in extractor.shapes.values())
        extractor = replace(extractor, keeps_occupancy=has_matrices)

    backends: list[str] = []
    if options.extractor_only and given.extractor is None:
        branches = []
    elif branches is None:
        branches, backends = _branches(options, extractor.shapes, _kinds(extractor), data, copies)
    _check_sizes(branches, extractor.shapes, data)
    trains_ubm = given.ubm is None and given.extractor is None and extractor.ubm is not None
    scope = Scope(given.front_end is None, copies > 0, trains_ubm, trained, backends)
    refuse_unused(options, scope, is_audio=True)
    augmentation = Augmentation(copies, options.noise, options.rooms, options.random_state)
    return Plan(augmentation, with_occupancy_for(branches, extractor), branches)


def plan_for_vectors(options: Options, vectors: Vectors, given: Given) -> list[Branch]:
    """Plan back ends for some vectors, which may be those of a given extractor."""
    extractor, arrays = given.extractor, vectors.arrays
    if given.ubm is not None and extractor is None:
        raise FastfaError("`ubm` would have no effect, as only the back end is trained")
    data = DataFacts(
        speakers=len(set(vectors.labels.speakers)),
        recordings=len(vectors),
        is_clean_speech=PROFILE in arrays,
        has_occupancy=OCCUPANCY in arrays,
        has_extractor=extractor is not None,
    )
    shapes = shapes_in(vectors) if extractor is None else extractor.shapes
    known = None if extractor is None else _kinds(extractor)
    if extractor is None and made_by_network(vectors):
        known = {"vectors": "network"}
    branches, backends = _branches(options, shapes, known, data, copies=0)
    _check_sizes(branches, shapes, data)
    refuse_unused(options, Scope(False, False, False, [], backends), is_audio=False)
    return branches


def with_occupancy_for(branches: list[Branch], extractor: Extractor) -> Extractor:
    """The extractor, made to keep the occupancy if a back end needs that."""
    if extractor.keeps_occupancy or not any(x.backend.needs_occupancy for x in branches):
        return extractor
    return replace(extractor, keeps_occupancy=True)


def _front_end(options: Options, corpus: ProbedCorpus, given: Given) -> FrameSteps:
    usual = stages.build_front_end(options) if corpus.corpus.has_audio else GivenFeatures()
    front_end = given.front_end or options.front_end or usual
    corpus.check_kind(front_end)
    if front_end.profile_size and not (options.profile or given.front_end):
        front_end = clone(front_end, profile=False)
    return front_end.completed(corpus.usual_resolution())


def _wide_enough(front_end: FrameSteps, embedding: Embedding | None) -> FrameSteps:
    """The front end, at a network's own rate if that is above the usual one."""
    if isinstance(embedding, Network) and embedding.rate > MAX_DEFAULT_RATE:
        return clone(front_end, sample_rate=embedding.rate)
    return front_end


def _ubm(options: Options, corpus: ProbedCorpus, front_end: FrameSteps, given: Given) -> UBM:
    if given.ubm is None:
        return stages.build_ubm(options, float(corpus.seconds.sum()))
    if given.ubm.n_features_in_ != front_end.dim:
        raise FastfaError(
            f"the UBM has {given.ubm.n_features_in_} features, and the front end {front_end.dim}: "
            "give the front end that the UBM was trained with"
        )
    return deepcopy(given.ubm)


def _array_names(names: list[str]) -> list[str]:
    """The arrays of ``Vectors`` that hold the embeddings of these names."""
    for name in names[1:]:
        if name in {*STANDARD_ARRAYS, "rows", "extras"} - {"lvm"} or name.startswith(MALE):
            raise FastfaError(f"files of vectors use the name {name!r}: rename that branch")
    return ["vectors", *names[1:]]


def _kinds(extractor: Extractor) -> Kinds:
    return {array: KIND_OF.get(type(x)) for array, x in extractor.embeddings.items()}


def _branches(
    options: Options, shapes: Mapping[str, Shape], known: Kinds | None, data: DataFacts, copies: int
) -> tuple[list[Branch], list[str]]:
    """Branches that read some arrays, and the kinds of back end that were built for them.

    A back end that learns to ignore channels also ignores some of the voice. So with ``copies``,
    each array gets a second back end for clean speech, and calibration chooses by the profiles.
    """
    if options.extractor_only:
        raise FastfaError("with `extractor_only=True`, give audio and no trained extractor")
    if options.branches:
        return [_reading_given_vectors(branch) for branch in options.branches], []
    branches, kinds, seed = list[Branch](), list[str](), options.random_state

    def add(name: str, array: str, kind: str, own: BackendOptions) -> None:
        is_network = bool(known and known[array] == "network")
        build = partial(
            stages.build_backend, kind, shapes[array], own, seed=seed, is_network=is_network
        )
        with_copies = data._replace(is_clean_speech=False) if copies else data
        branches.append(Branch(name, array, build(with_copies)))
        if copies and options.calibration and data.is_clean_speech:
            branches.append(Branch(f"{name}-clean", array, build(data), clean_only=True))

    for array, embedding in _wanted_arrays(options, known, shapes).items():
        own = BackendOptions() if kinds else BackendOptions.of(options)
        shape = _shape_of(array, shapes)
        kinds.append(stages.backend_kind(embedding, shape, options.lvm_backend, own, data))
        add(embedding if embedding and array == "vectors" else array, array, kinds[-1], own)
    if kinds == ["tied"] and options.calibration and data.is_clean_speech:
        add("profile", branches[0].array, "profile", BackendOptions())
    return branches, kinds


def _reading_given_vectors(branch: Branch) -> Branch:
    if isinstance(branch.embedding, Embedding):
        raise FastfaError(
            f"the branch {branch.name} has an embedding to train, but the vectors are given: "
            "put None in its place, or the name of their array"
        )
    return clone(branch, embedding=branch.array)


def _wanted_arrays(options: Options, known: Kinds | None, shapes: Mapping[str, Shape]) -> Kinds:
    """The arrays that get back ends. An extractor knows their kinds, or else they go by name."""
    if options.embedding is None:
        return known or {"vectors": None}
    wanted = wanted_kinds(options)
    if known is None:
        first = wanted[0] if wanted[0] in shapes else "vectors"
        return dict(zip([first, *wanted[1:]], wanted, strict=True))
    if absent := [kind for kind in wanted if kind not in known.values()]:
        raise FastfaError(f"the extractor has no {absent[0]}: leave out `embedding`")
    return {array: kind for array, kind in known.items() if kind in wanted}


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


def _shape_of(array: str, shapes: Mapping[str, Shape]) -> Shape:
    if array not in shapes:
        raise FastfaError(f"there is no embedding {array!r} to train on, only {', '.join(shapes)}")
    return shapes[array]


def _check_sizes(branches: list[Branch], shapes: Mapping[str, Shape], data: DataFacts) -> None:
    for branch in branches:
        branch.backend.check_sizes(_shape_of(branch.array, shapes), data.speakers, data.recordings)
