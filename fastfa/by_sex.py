"""Gender-dependent systems: one Verifier for women and one for men."""

import os
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from fastfa.compute.run import RunOptions
from fastfa.compute.workspace import Workspace
from fastfa.estimator import clone, learned, with_learned
from fastfa.files import PathLike
from fastfa.inference.inputs import Data, as_data
from fastfa.inference.matching import match_trials
from fastfa.inference.router import SEXES, Router, made_by, sexes_of, split
from fastfa.io.lists.labels import as_sex
from fastfa.io.lists.trials import TrialsLike, as_trials
from fastfa.model_file import load_model
from fastfa.system import System
from fastfa.verifier import Verifier, extractor_of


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
        return self.systems_[list(SEXES).index(as_sex(sex, "a sex-dependent model"))]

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
        """Train both systems, with the arguments of ``Verifier.fit``.

        From a ``ubm`` or an ``extractor`` that is a system by sex, each sex takes its own.
        """
        ubms, extractors = _for_each_sex(ubm), _for_each_sex(extractor)
        given = [found for x in extractors.values() if (found := extractor_of(x, "extractor"))]

        def part(sex: str, whole: Data | None) -> Any:
            if whole is None:
                return None
            return made_by(sex, split(as_data(whole, skip_unusable=skip_unusable))[sex], given)

        data = as_data(data, speakers, skip_unusable=skip_unusable)
        self.systems_ = [
            clone(self.template).fit(
                part(sex, data),
                dev=part(sex, dev),
                ubm=ubms[sex],
                extractor=extractors[sex],
                cohort=part(sex, cohort),
                skip_unusable=skip_unusable,
                **run,
            )
            for sex in SEXES
        ]
        return self

    def _engine(self, workspace: Workspace | None = None) -> Router:
        workspace = workspace or Workspace()
        return Router(self["f"]._engine(workspace), self["m"]._engine(workspace))

    @property
    def skipped_(self) -> list[str]:
        """The ids of the training recordings that were skipped."""
        return sorted(name for system in self.systems_ for name in system.skipped_)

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
        data, view = as_data(dev, skip_unusable=skip_unusable), self._engine().view
        if trials is not None:
            data, trials = match_trials(data, as_trials(trials), skip_unusable=skip_unusable)
        sexes, systems = sexes_of(data), []
        for sex, part in split(data).items():
            listed = None
            if trials is not None:
                listed = trials.subset((sexes[trials.enrol] == sex) & (sexes[trials.test] == sex))
            own = None if cohort is None else view(sex, split(as_data(cohort))[sex])
            system = copy(self[sex])
            system.calibrate(
                view(sex, part), listed, cohort=own, skip_unusable=skip_unusable, **run
            )
            systems.append(system)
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
        parts, view = split(as_data(data, skip_unusable=skip_unusable)), self._engine().view
        systems = [
            self[sex].adapted(view(sex, part), within, between, skip_unusable=skip_unusable, **run)
            for sex, part in parts.items()
        ]
        return with_learned(self, systems_=systems)

    def export(self, folder: PathLike, to: str) -> str | None:
        commands = [self[sex].export(os.path.join(folder, sex), to) for sex in SEXES]
        return "\n".join(filter(None, commands)) or None


def _for_each_sex(given: Any) -> dict[str, Any]:
    """A trained part that ``fit`` was given, as each sex is to get it."""
    if isinstance(given, str | os.PathLike):
        given = load_model(given, [Verifier, SexDependentVerifier])
    return {sex: given[sex] if isinstance(given, SexDependentVerifier) else given for sex in SEXES}
