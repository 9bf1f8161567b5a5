"""Gender-dependent systems: one Verifier for women and one for men."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import numpy as np

from fastfa.base import Array, Estimator, learned
from fastfa.chain.data import Data, as_corpus, as_data, join_batches
from fastfa.chain.run import RunOptions, running
from fastfa.chain.sides import Sides
from fastfa.chain.training import Batch
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.io.corpus import Corpus
from fastfa.io.files import PathLike
from fastfa.io.labels import Labels, parse_sex
from fastfa.io.model_file import save_model
from fastfa.io.trials import Trials
from fastfa.io.vectors import MALE, Vectors, write_vectors
from fastfa.verifier import Verifier

_SEXES = ("f", "m")


@dataclass(eq=False, kw_only=True)
class SexDependentVerifier(Estimator):
    """Trains a copy of ``template`` on each sex, which a spk2gender file gives.

    A trial is scored by the system of its speakers' sex, and one across the sexes by the mean of
    both. ``verifier["f"]`` is the female system.
    """

    template: Verifier = field(default_factory=Verifier)

    systems_: list[Verifier] = learned()

    def __getitem__(self, sex: str) -> Verifier:
        return self.systems_[_SEXES.index(parse_sex(sex, "a sex-dependent model"))]

    @property
    def calibrated(self) -> bool:
        """Whether both systems are calibrated."""
        return all(system.calibrated for system in self.systems_)

    def fit(self, data: Data, *, dev: Data | None = None, **options: Any) -> Self:
        """Train both systems, with the options of ``Verifier.fit``."""
        parts = [_split(as_data(data)), [None, None] if dev is None else _split(as_data(dev))]
        self.systems_ = [
            replace(self.template).fit(part, dev=held, **options)
            for part, held in zip(*parts, strict=True)
        ]
        return self

    def score(
        self,
        data: Data,
        trials: Trials | PathLike,
        *,
        enrolment: Mapping[str, Sequence[str]] | None = None,
        cohort: Data | None = None,
        **options: Any,
    ) -> Array:
        """One score for each trial, with the options of ``Verifier.score``."""
        data, trials = as_data(data), trials if isinstance(trials, Trials) else Trials.read(trials)
        sides = Sides.of(trials, data.labels, enrolment)
        sexes = _sexes(data.labels.subset(sides.rows))
        models = sexes if sides.groups is None else sexes[[group[0] for group in sides.groups]]
        cohorts = [None, None] if cohort is None else _split(as_data(cohort))
        if not self.calibrated:  # the two halves of one list must be on one scale
            options["raw"] = True
        total, votes = np.zeros(len(trials)), np.zeros(len(trials))
        for sex, system, others in zip(_SEXES, self.systems_, cohorts, strict=True):
            mine = (models[sides.left] == sex) | (sexes[sides.right] == sex)
            own = _view(data, system, sex), trials.subset(mine)
            others = others and _view(others, system, sex)
            total[mine] += system.score(*own, enrolment=enrolment, cohort=others, **options)
            votes[mine] += 1
        return total / votes

    def embed(self, data: Data, **run: Unpack[RunOptions]) -> Vectors:
        """Every recording's vectors from both systems; the male one's start with ``m_``."""
        corpus = as_corpus(data)
        with running(**run) as space:
            return join_batches(self._batches(corpus, space), corpus.labels)

    def embed_to(self, path: PathLike, data: Data, **run: Unpack[RunOptions]) -> None:
        """Write what ``embed`` gives to an .npz."""
        if not str(path).lower().endswith(".npz"):
            raise FastfaError(f"{path}: a sex-dependent model has two sets of vectors. Write .npz")
        corpus = as_corpus(data)
        with running(**run) as space:
            write_vectors(path, corpus.labels, self._batches(corpus, space))

    def _batches(self, corpus: Corpus, space: Workspace) -> Iterator[Batch]:
        for prefix, system in zip(("", MALE), self.systems_, strict=True):
            for batch in system.batches(corpus, space):
                yield {prefix + name: array for name, array in batch.items()}

    def save(self, path: PathLike) -> None:
        """Write both systems to one file, which ``fastfa.load`` reads."""
        _ = self.systems_  # refuses an untrained one
        save_model(path, self)


def _sexes(labels: Labels) -> Array:
    remedy = "A sex-dependent model needs every speaker in CORPUS/spk2gender or CORPUS.spk2gender"
    labels.require(labels.sexes, "sex", remedy)
    return np.array(labels.sexes)


def _split(data: Corpus | Vectors) -> list[Any]:
    sexes = _sexes(data.labels)
    if len(set(sexes)) < 2:
        raise FastfaError(f"{data.labels.source} has only one sex: train one system on it")
    return [data.subset(np.flatnonzero(sexes == sex)) for sex in _SEXES]


def _view(data: Corpus | Vectors, system: Verifier, sex: str) -> Corpus | Vectors:
    """The vectors that one system made. Back ends that were trained on vectors share them."""
    if isinstance(data, Corpus) or sex == "f" or system.extractor_ is None:
        return data
    if MALE + "vectors" not in data.arrays:
        raise FastfaError(f"{data.labels.source} was not made by this model: use 'fastfa embed'")
    view = copy(data)
    view.arrays = {k.removeprefix(MALE): x for k, x in data.arrays.items() if k.startswith(MALE)}
    return view
