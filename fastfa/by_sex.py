"""Gender-dependent systems: one Verifier for women and one for men."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np

from fastfa.base import Array, Estimator, learned
from fastfa.chain.data import Data, as_corpus, as_data, check_output_of, join_batches
from fastfa.chain.run import RunOptions, running
from fastfa.chain.sides import Sides, names_in
from fastfa.chain.training import Batch
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.io.corpus import Corpus
from fastfa.io.files import PathLike
from fastfa.io.labels import Labels, as_sex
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
        return self.systems_[_SEXES.index(as_sex(sex, "a sex-dependent model"))]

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
        enrol_from: Data | None = None,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **options: Any,
    ) -> Array:
        """One score for each trial, with the options of ``Verifier.score``."""
        trials = trials if isinstance(trials, Trials) else Trials.read(trials)
        read = partial(as_data, only=[*names_in(trials, enrolment)], skip_unusable=skip_unusable)
        data, enrol_from = read(data), None if enrol_from is None else read(enrol_from)
        sides = Sides.of(trials, data, enrolment, enrol_from, skip_unusable)
        models, tests = (np.append(_sexes(x.labels), "") for x in (sides.enrol, sides.test))
        if sides.groups is not None:
            models = models[[group[-1] for group in sides.groups]]
        cohorts = [None, None] if cohort is None else _split(as_data(cohort))
        if not self.calibrated:  # the two halves of one list must be on one scale
            options["raw"] = True
        total, votes = np.zeros(len(trials)), np.zeros(len(trials))
        for sex, system, others in zip(_SEXES, self.systems_, cohorts, strict=True):
            mine = (models[sides.left] == sex) | (tests[sides.right] == sex)
            total[mine] += system.score(
                _view(data, system, sex),
                trials.subset(mine),
                enrolment=enrolment,
                enrol_from=enrol_from and _view(enrol_from, system, sex),
                cohort=others and _view(others, system, sex),
                skip_unusable=skip_unusable,
                **options,
            )
            votes[mine] += 1
        return total / np.where(votes > 0, votes, np.nan)

    def embed(
        self, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> Vectors:
        """Every recording's vectors from both systems; the male one's start with ``m_``."""
        corpus = as_corpus(data)
        with running(**run) as space:
            return join_batches(self._batches(corpus, space, skip_unusable), corpus.labels)

    def embed_to(
        self, path: PathLike, data: Data, *, skip_unusable: bool = False, **run: Unpack[RunOptions]
    ) -> int:
        """Write what ``embed`` gives to an .npz, and count the recordings."""
        if not str(path).lower().endswith(".npz"):
            raise FastfaError(f"{path}: a sex-dependent model has two sets of vectors. Write .npz")
        corpus = as_corpus(data)
        check_output_of(corpus, path)
        with running(**run) as space:
            return write_vectors(path, corpus.labels, self._batches(corpus, space, skip_unusable))

    def _batches(self, corpus: Corpus, space: Workspace, skip_unusable: bool) -> Iterator[Batch]:
        (female, male), rows = self.systems_, []
        for batch in female.batches(corpus, space, 0, skip_unusable):
            rows.append(batch["rows"])
            yield batch
        for batch in male.batches(corpus.subset(np.concatenate(rows)), space, 0, False):
            yield {MALE + name: array for name, array in batch.items() if name != "rows"}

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
