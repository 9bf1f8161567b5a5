"""Gender-dependent systems: one Verifier for women and one for men."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_codes
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.run import RunOptions
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned
from fastfa.facade import System
from fastfa.io.corpus import Corpus
from fastfa.io.labels import as_sex
from fastfa.io.trials import TrialsLike, as_trials
from fastfa.io.vectors import MALE, Vectors
from fastfa.model_file import load_model
from fastfa.system.extractor import require_extractor
from fastfa.system.inputs import Data, as_data
from fastfa.system.matching import MatchedTrials, match_trials
from fastfa.system.scoring import Request
from fastfa.verdict import Heard
from fastfa.verifier import Verifier

_SEXES, _PEOPLE = ("f", "m"), {"f": "women", "m": "men"}


@dataclass(eq=False, kw_only=True)
class SexDependentVerifier(System):
    """A system for each sex, with the methods of ``Verifier``.

    A spk2gender file gives the speakers' sexes. A trial is scored by the system of its speakers'
    sex, and one across the sexes by the mean of both. ``model["f"]`` is the female system.

    Parameters
    ----------
    template
        The untrained system, of which each sex gets a copy.

    Attributes
    ----------
    systems_
        The female and the male system.
    """

    template: Verifier = field(default_factory=Verifier)

    systems_: list[Verifier] = learned()

    def __getitem__(self, sex: str) -> Verifier:
        return self.systems_[_SEXES.index(as_sex(sex, "a sex-dependent model"))]

    def fit(
        self,
        data: Data,
        speakers: ArrayLike | None = None,
        *,
        dev: Data | None = None,
        ubm: Any = None,
        extractor: Any = None,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train both systems.

        Parameters
        ----------
        data, speakers, dev, cohort, skip_unusable, **run
            As in ``Verifier.fit``.
        ubm, extractor
            Likewise. From a system by sex, each sex takes its own.

        Returns
        -------
        SexDependentVerifier
            This system, trained.
        """
        parts = _split(as_data(data, speakers, skip_unusable=skip_unusable))
        held = {} if dev is None else _split(as_data(dev, skip_unusable=skip_unusable))
        ubms, extractors, systems = _for_each_sex(ubm), _for_each_sex(extractor), []
        for sex in _SEXES:
            part, own_dev = parts[sex], held.get(sex)
            if extractor is not None and _differ(extractors["f"], extractors["m"]):
                part, own_dev = (
                    _made_by(sex, part),
                    None if own_dev is None else _made_by(sex, own_dev),
                )
            given = {"dev": own_dev, "ubm": ubms[sex], "extractor": extractors[sex]}
            given["cohort"] = None if cohort is None else _split(as_data(cohort))[sex]
            systems.append(
                clone(self.template).fit(part, **given, skip_unusable=skip_unusable, **run)
            )
        self.systems_ = systems
        return self

    @property
    def skipped_(self) -> list[str]:
        """The ids of the training recordings that were skipped."""
        return sorted(name for system in self.systems_ for name in system.skipped_)

    @property
    def calibrated(self) -> bool:
        return all(system.calibrated for system in self.systems_)

    @property
    def takes_audio(self) -> bool:
        return self["f"].takes_audio

    @property
    def branch_names(self) -> list[str]:
        return self["f"].branch_names

    def describe(self) -> str:
        return f"female: {self['f'].describe()}; male: {self['m'].describe()}"

    def calibrate(
        self,
        dev: Data,
        trials: TrialsLike | None = None,
        *,
        cohort: Data | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        data, systems = as_data(dev, skip_unusable=skip_unusable), []
        if trials is not None:
            data, trials = match_trials(data, as_trials(trials), skip_unusable=skip_unusable)
        for sex, part in _split(data).items():
            listed = None
            if trials is not None:
                sexes = _sexes(data)
                listed = trials.subset((sexes[trials.enrol] == sex) & (sexes[trials.test] == sex))
            own = None if cohort is None else self._view(sex, _split(as_data(cohort))[sex])
            system = copy(self[sex])
            systems.append(
                system.calibrate(
                    self._view(sex, part), listed, cohort=own, skip_unusable=skip_unusable, **run
                )
            )
        self.systems_ = systems
        return self

    def adapted(
        self,
        data: Data,
        within: float | None = None,
        between: float | None = None,
        *,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        parts, model = _split(as_data(data, skip_unusable=skip_unusable)), copy(self)
        model.systems_ = [
            self[sex].adapted(
                self._view(sex, parts[sex]), within, between, skip_unusable=skip_unusable, **run
            )
            for sex in _SEXES
        ]
        return model

    def _arrays(
        self, corpus: Corpus, workspace: Workspace, skip_unusable: bool
    ) -> Iterator[Mapping[str, Array]]:
        """Every recording gets both systems' vectors. The male one's names start with ``m_``."""
        rows = []
        for batch in self["f"]._arrays(corpus, workspace, skip_unusable):
            rows.append(batch["rows"])
            yield batch
        for batch in self["m"]._arrays(corpus.subset(np.concatenate(rows)), workspace, False):
            yield {MALE + name: array for name, array in batch.items() if name != "rows"}

    def _provenance(self) -> dict[str, Array]:
        return self["f"]._provenance() | {MALE + k: x for k, x in self["m"]._provenance().items()}

    def _heard(self, side: Vectors) -> Heard:
        sex = side.labels.sexes[0]
        view = self._view(sex, side)
        assert isinstance(view, Vectors)
        return self[sex]._heard(view)

    def _has_two_voices(self, corpus: Corpus, row: int, sex: str) -> bool:
        return self[sex or "f"]._has_two_voices(corpus, row, sex)

    def _score_trials(
        self, matched: MatchedTrials, request: Request, workspace: Workspace
    ) -> Array:
        left = _sexes_of_models(matched.enrol, matched.groups)[matched.left]
        right = _sexes_of_models(matched.test, None)[matched.right]
        columns = len(self.branch_names) if request.by_branch else 1
        total, votes = np.zeros((len(left), columns)), np.zeros((len(left), 1))
        for sex in _SEXES:
            own = ((left == sex) | (right == sex)) & (left != "") & (right != "")
            if own.any():
                part = matched.subset(own)
                enrol, test = self._views(sex, part.enrol, part.test)
                part = replace(part, enrol=enrol, test=test)
                total[own] += self[sex]._score_trials(
                    part, self._request_for(sex, request), workspace
                )
                votes[own] += 1
        return total / np.where(votes > 0, votes, np.nan)

    def _score_matrix(
        self,
        enrol: Corpus | Vectors,
        groups: Sequence[Array] | None,
        test: Corpus | Vectors,
        request: Request,
        workspace: Workspace,
    ) -> Array:
        rows, columns = _sexes_of_models(enrol, groups)[:-1, None], _sexes(test)
        total = np.zeros((len(rows), len(columns)))
        for sex in _SEXES:
            share = np.add(rows == sex, columns == sex, dtype=np.float32) / 2
            if share.any():
                models, tests = self._views(sex, enrol, test)
                wanted = self._request_for(sex, request)
                total += share * self[sex]._score_matrix(models, groups, tests, wanted, workspace)
        return total

    def _request_for(self, sex: str, request: Request) -> Request:
        """A cohort is of the system's sex, and both systems' scores must be on one scale."""
        cohort = None if request.cohort is None else self._view(sex, _split(request.cohort)[sex])
        return replace(request, cohort=cohort, raw=request.raw or not self.calibrated)

    def _with_sexes(self, side: Vectors, audio: Corpus | None, sex: str | None) -> Vectors:
        side = super()._with_sexes(side, audio, sex)
        if all(side.labels.sexes):
            return side
        if audio is None or not _differ(self["f"], self["m"], "ubm"):
            raise FastfaError("this model cannot judge a speaker's sex from this: give their `sex`")
        leads = _fit_to_ubm(self["f"], audio) - _fit_to_ubm(self["m"], audio)
        people = zip(audio.labels.speakers, audio.ids, strict=True)
        codes = as_codes([speaker or name for speaker, name in people], len(audio))
        heard = np.where(np.bincount(codes, leads) >= 0, "f", "m")[codes].tolist()
        sexes = [known or other for known, other in zip(side.labels.sexes, heard, strict=True)]
        return side.relabelled(sexes=sexes)

    def _view(self, sex: str, data: Corpus | Vectors) -> Corpus | Vectors:
        """The data as one system takes it. Without extractors of their own, both take the same."""
        two_sets = self.takes_audio and isinstance(data, Vectors) and _differ(self["f"], self["m"])
        return _made_by(sex, data) if two_sets else data

    def _views(
        self, sex: str, enrol: Corpus | Vectors, test: Corpus | Vectors
    ) -> tuple[Corpus | Vectors, Corpus | Vectors]:
        """Both sides' ``_view``. They stay one object, which is then embedded once."""
        tests = self._view(sex, test)
        return tests if enrol is test else self._view(sex, enrol), tests


def _sexes(data: Corpus | Vectors) -> Array:
    remedy = (
        "A sex-dependent model needs every speaker in CORPUS/spk2gender or CORPUS.spk2gender, or "
        "in the sexes of Vectors or Corpus.from_files"
    )
    data.labels.require(data.labels.sexes, "sex", remedy)
    return np.array(data.labels.sexes)


def _sexes_of_models(data: Corpus | Vectors, groups: Sequence[Array] | None) -> Array:
    """The sex of each recording, or of each group of them, and last "" for one that is missing."""
    sexes = np.append(_sexes(data), "")
    if groups is None:
        return sexes
    return np.append([sexes[group.max()] for group in groups], "")


def _split(data: Corpus | Vectors) -> dict[str, Corpus | Vectors]:
    sexes = _sexes(data)
    if len(set(sexes)) < 2:
        raise FastfaError(f"{data.labels.source} has only one sex, and this model needs both")
    names = {sex: f"{data.labels.source} ({_PEOPLE[sex]})" for sex in _SEXES}
    return {sex: data.subset(sexes == sex).relabelled(source=names[sex]) for sex in _SEXES}


def _differ(female: Any, male: Any, part: str = "embeddings") -> bool:
    """Whether the extractors of two systems, or two extractors, differ in a part."""
    found = [getattr(getattr(x, "extractor_", x), part) for x in (female, male)]
    stages = [list(x.values()) if isinstance(x, dict) else [x] for x in found]
    return fingerprint(*stages[0]) != fingerprint(*stages[1])


def _for_each_sex(given: Any) -> dict[str, Any]:
    """A trained part that ``fit`` was given, as each sex is to get it."""
    if isinstance(given, str | os.PathLike):
        given = load_model(given, [Verifier, SexDependentVerifier])
    return {x: given[x] if isinstance(given, SexDependentVerifier) else given for x in _SEXES}


def _made_by(sex: str, data: Corpus | Vectors) -> Corpus | Vectors:
    """Audio as it is, or those vectors that the extractor of one sex made."""
    if isinstance(data, Corpus) or sex == "f":
        return data
    if MALE + "vectors" not in data.arrays:
        raise FastfaError(
            f"{data.labels.source} was not made by this model: embed the audio with it"
        )
    view = copy(data)
    view.arrays = {k.removeprefix(MALE): x for k, x in data.arrays.items() if k.startswith(MALE)}
    view.provenance = {
        k.removeprefix(MALE): x for k, x in data.provenance.items() if k.startswith(MALE)
    }
    return view


def _fit_to_ubm(system: Verifier, audio: Corpus) -> Array:
    """The log-likelihood of each recording under a system's UBM."""
    extractor = require_extractor(system.extractor_)
    return np.array([len(x) * extractor.ubm.score(x) for x in extractor.frames(audio)])
