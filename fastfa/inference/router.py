"""Do an engine's work with two engines, one for each sex."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from fastfa.base import Array, as_codes
from fastfa.compute.checkpoint import fingerprint
from fastfa.errors import FastfaError
from fastfa.inference.engine import USUAL, Engine, Groups, Recordings, Request
from fastfa.inference.extractor import Extractor
from fastfa.inference.matching import MatchedTrials
from fastfa.inference.verdict import Heard
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.vectors import MALE, TWO_VOICES, Vectors

SEXES = {"f": "women", "m": "men"}


class Router:
    """Sends each trial to the engine of its speakers' sex. One across the sexes gets their mean.

    Its methods are those of ``Engine``. Every recording gets both engines' vectors, and the names
    of the male one's start with ``m_``.
    """

    def __init__(self, female: Engine, male: Engine) -> None:
        self._engines, self.first = {"f": female, "m": male}, female
        self.workspace, self.takes_audio = female.workspace, female.takes_audio
        self.calibrated = female.calibrated and male.calibrated

    @property
    def provenance(self) -> dict[str, Array]:
        female, male = (engine.provenance for engine in self._engines.values())
        return female | {MALE + name: array for name, array in male.items()}

    def batches(self, corpus: Corpus, skip_unusable: bool) -> Iterator[Mapping[str, Array]]:
        rows = []
        for batch in self._engines["f"].batches(corpus, skip_unusable):
            rows.append(batch["rows"])
            yield batch
        usable = corpus.subset(np.concatenate(rows))
        for batch in self._engines["m"].batches(usable, False):
            yield {MALE + name: array for name, array in batch.items() if name != "rows"}

    def with_sexes(self, vectors: Vectors, audio: Corpus | None) -> Vectors:
        """Label vectors with any unknown sexes, by which UBM fits each speaker's audio better."""
        sexes = list(vectors.labels.sexes)
        if not all(sexes):
            extractors = [x.extractor for x in self._engines.values() if audio is not None]
            if audio is None or len({fingerprint(x.ubm) for x in extractors}) < 2:
                raise FastfaError(
                    "this model cannot judge a speaker's sex from this: give their `sex`"
                )
            female, male = (_log_likelihoods(extractor, audio) for extractor in extractors)
            names = zip(audio.labels.speakers, audio.ids, strict=True)
            people = as_codes([speaker or name for speaker, name in names], len(audio))
            heard = np.where(np.bincount(people, female - male) >= 0, "f", "m")[people].tolist()
            sexes = [known or other for known, other in zip(sexes, heard, strict=True)]
        return vectors.relabelled(sexes=sexes)

    def heard(self, side: Vectors) -> Heard:
        sex = side.labels.sexes[-1]
        heard = self._engines[sex].heard(self.view(sex, side))  # type: ignore[arg-type]
        return heard._replace(two_voices=bool(np.any(side.arrays.get(TWO_VOICES, False))))

    def pairs(self, matched: MatchedTrials, request: Request = USUAL) -> Array:
        left = _sexes_of_models(matched.enrol, matched.groups)[matched.left]
        right = _sexes_of_models(matched.test, None)[matched.right]
        columns = len(self.first.scorer.branches) if request.by_branch else 1
        total, votes = np.zeros((len(left), columns)), np.zeros((len(left), 1))
        for sex, engine in self._engines.items():
            own = ((left == sex) | (right == sex)) & (left != "") & (right != "")
            if own.any():
                part = matched.subset(own)
                enrol, test = self._views(sex, part.enrol, part.test)
                part = replace(part, enrol=enrol, test=test)
                total[own] += engine.pairs(part, self._request_for(sex, request))
                votes[own] += 1
        return total / np.where(votes > 0, votes, np.nan)

    def matrix(
        self, enrol: Recordings, groups: Groups, test: Recordings, request: Request = USUAL
    ) -> Array:
        rows, columns = _sexes_of_models(enrol, groups)[:-1, None], sexes_of(test)
        total = np.zeros((len(rows), len(columns)))
        for sex, engine in self._engines.items():
            share = np.add(rows == sex, columns == sex, dtype=np.float32) / 2
            if share.any():
                models, tests = self._views(sex, enrol, test)
                total += share * engine.matrix(
                    models, groups, tests, self._request_for(sex, request)
                )
        return total

    def best(
        self, enrol: Vectors, groups: Groups, test: Vectors, count: int, request: Request = USUAL
    ) -> tuple[Array, Array]:
        scores = self.matrix(enrol, groups, test, request).T
        rows = np.argsort(-scores, axis=1)[:, :count]
        return rows, np.take_along_axis(scores, rows, axis=1)

    def view(self, sex: str, data: Recordings) -> Recordings:
        """The data as one engine takes it."""
        extractors = [x.extractor for x in self._engines.values() if self.takes_audio]
        return made_by(sex, data, extractors)

    def _views(
        self, sex: str, enrol: Recordings, test: Recordings
    ) -> tuple[Recordings, Recordings]:
        """Both sides' ``view``. If they are one object they stay so, and are embedded once."""
        tests = self.view(sex, test)
        return tests if enrol is test else self.view(sex, enrol), tests

    def _request_for(self, sex: str, request: Request) -> Request:
        """A cohort is of the engine's sex, and both engines' scores must be on one scale."""
        cohort = None if request.cohort is None else self.view(sex, split(request.cohort)[sex])
        return replace(request, cohort=cohort, raw=request.raw or not self.calibrated)


def made_by(sex: str, data: Recordings, extractors: list[Extractor]) -> Recordings:
    """Audio as it is, or the vectors that one sex's extractor made, if the two differ."""
    if isinstance(data, Corpus) or sex == "f" or len({x.identity for x in extractors}) < 2:
        return data
    if MALE + "vectors" not in data.arrays:
        raise FastfaError(
            f"{data.labels.source} was not made by this model: embed the audio with it"
        )
    view = copy(data)
    view.arrays, view.provenance = (
        {name.removeprefix(MALE): x for name, x in arrays.items() if name.startswith(MALE)}
        for arrays in (data.arrays, data.provenance)
    )
    return view


def sexes_of(data: Recordings) -> Array:
    """Each recording's sex, which must be known."""
    remedy = (
        "A sex-dependent model needs every speaker in CORPUS/spk2gender or CORPUS.spk2gender, or "
        "in the sexes of Vectors or Corpus.from_files"
    )
    data.labels.require(data.labels.sexes, "sex", remedy)
    return np.array(data.labels.sexes)


def split(data: Recordings) -> dict[str, Recordings]:
    """The recordings of each sex."""
    sexes, source = sexes_of(data), data.labels.source
    if len(set(sexes)) < 2:
        raise FastfaError(f"{source} has only one sex, and this model needs both")
    return {
        sex: data.subset(sexes == sex).relabelled(source=f"{source} ({people})")
        for sex, people in SEXES.items()
    }


def _sexes_of_models(data: Recordings, groups: Groups) -> Array:
    """The sex of each enrolment, and last "" for one that is missing."""
    sexes = np.append(sexes_of(data), "")
    return sexes if groups is None else np.append([sexes[group.max()] for group in groups], "")


def _log_likelihoods(extractor: Extractor, audio: Corpus) -> Array:
    assert extractor.ubm is not None
    return np.array([len(x) * extractor.ubm.score(x) for x in extractor.frames(audio)])
