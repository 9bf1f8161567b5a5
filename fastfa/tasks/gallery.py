"""Named speakers, and which of them a recording holds."""

import logging
import math
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np

from fastfa.base import Array
from fastfa.calibration.folds import MIN_SPEAKERS
from fastfa.compute.run import RunOptions
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike, only_writer, protecting_inputs
from fastfa.inference.engine import QUIET, UNBOUNDED, USUAL, Engine, Request
from fastfa.inference.inputs import Data, as_corpus, as_data
from fastfa.inference.router import Router
from fastfa.inference.speakers import vectors_of
from fastfa.io.lists.rttm import Turn
from fastfa.io.vectors import Vectors
from fastfa.io.vectors.gallery_file import read_gallery, write_gallery
from fastfa.system import System
from fastfa.tasks.common import as_system, rows_by_speaker, uncalibrated_error
from fastfa.tasks.enrolling import NewRecordings, checked_name, with_gallery_ids, without_speakers
from fastfa.tasks.gallery_calibration import Line

log = logging.getLogger(__name__)

PRIOR = 0.8

_SHORTLIST, _SAMPLE = 100, 300  # speakers: the likeliest, and those who stand for all the others
_PROBES = 3  # vectors whose scores show whether a model is the gallery's

# Makes a change to a gallery's vectors, and gives the result. None is an empty gallery.
Change = Callable[[Vectors | None], Vectors | None]
_one_change_at_a_time = threading.RLock()  # not in each gallery, which could then not be pickled


class Identification(NamedTuple):
    """Who a recording holds.

    Parameters
    ----------
    recording
        Its id.
    speaker
        The gallery's speaker whose probability is over a half, or else None.
    probability
        That speaker's or, with no speaker, ``nobody``.
    nobody
        The probability that it is none of them.
    speakers
        The probability of each speaker, the likeliest first; of the first 100 in a large gallery.
    """

    recording: str
    speaker: str | None
    probability: float
    nobody: float
    speakers: dict[str, float]


class Gallery:
    """Named speakers, each with the vectors of their recordings. They are biometric data.

    Parameters
    ----------
    model
        The system that the gallery belongs to, or what ``load`` takes.

    Examples
    --------
    >>> gallery = fastfa.Gallery(model).add("eval")
    >>> gallery.identify("a.wav")[0].speaker
    'v1x000'
    """

    def __init__(self, model: System | PathLike) -> None:
        self.model = as_system(model)
        self._vectors: Vectors | None = None
        self._line: tuple[object, object, Line] = None, None, Line()
        # For each file that it was loaded from or saved to, the changes since.
        self._unsaved: dict[Path, list[Change]] = {}

    def __repr__(self) -> str:
        return f"<Gallery of {len(self)} speaker(s): {some(self.speakers)}>"

    def __len__(self) -> int:
        return len(self.speakers)

    def __getitem__(self, name: str) -> Vectors:
        """One speaker's vectors, as ``verify`` takes them."""
        vectors = self._enrolled()
        return vectors.subset(np.isin(vectors.labels.speakers, self._known([name])))

    @property
    def speakers(self) -> list[str]:
        """The names, in sorted order."""
        return sorted(self.sizes)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of each speaker's recordings."""
        vectors = self._vectors
        return dict(Counter([] if vectors is None else vectors.labels.speakers))

    def add(
        self,
        data: Data,
        name: str | None = None,
        *,
        rttm: Iterable[Turn] | PathLike | None = None,
        append: bool = False,
        sex: str | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Enrol new speakers, or more recordings of known ones. No recording is kept twice.

        Parameters
        ----------
        data
            Audio or vectors. A recording with no speaker is named after its file.
        name
            The speaker of all of them or, with ``rttm``, the only one to enrol.
        rttm
            An RTTM file or turns, if the recordings are conversations. Each speaker is enrolled
            from where they talk alone.
        append
            Take a folder or a file that is named like an enrolled speaker for that speaker's.
            Without this it is refused, as the name may be that of a session. With ``rttm``, take a
            name like "speaker1" for the same person everywhere.
        sex
            "f" or "m", for all of them. Only a system by sex uses it, and judges it from the voice
            if it is unknown.
        skip_unusable, **run
            As in ``Verifier.fit``.
        """
        data = as_data(data, skip_unusable=skip_unusable)
        if name is not None:
            data = data.relabelled(speakers=[checked_name(name)] * len(data))
        with self.model.engine(**run) as engine:
            if rttm is None:
                vectors = vectors_of(engine, data, sex, skip_unusable)
            else:
                from fastfa.tasks.diarising.named_voices import NamedVoices  # slow to import

                voices = NamedVoices(engine, as_corpus(data), name, sex)
                vectors = voices.for_gallery(rttm, self.speakers, append, skip_unusable)
            first = vectors.subset([0])
            engine.matrix(first, None, first, QUIET)  # refuses vectors that the model cannot take
        offered = NewRecordings.of(vectors, is_named=append or name is not None)
        with _one_change_at_a_time:
            # Only what is new counts as a change, or it would bring back someone who is removed.
            new = offered.lacking_in(self._vectors)
            return self if new is None else self._change(new.added_to)

    def remove(self, *names: str) -> Self:
        """Forget some speakers, who must be in the gallery, and return the gallery."""
        with _one_change_at_a_time:
            return self._change(partial(without_speakers, self._known(names)))

    def _change(self, change: Change) -> Self:
        with _one_change_at_a_time:
            self._vectors = change(self._vectors)
            for changes in self._unsaved.values():
                changes.append(change)
        return self

    def identify(
        self,
        data: Data,
        *,
        prior: float = PRIOR,
        sex: str | None = None,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> list[Identification]:
        """Say who each recording holds.

        Parameters
        ----------
        data
            Audio or vectors, with one person in each recording.
        prior
            The probability, before hearing a recording, that it holds someone in the gallery.
            They share it equally.
        sex
            As in ``add``.
        skip_unusable, **run
            As in ``Verifier.fit``.

        Returns
        -------
        list of Identification
            In the recordings' order.
        """
        check_prior(prior)
        enrolled = self._enrolled()  # once, as another thread may change the gallery
        with self._calibrated(enrolled).engine(**run) as engine:
            tests = vectors_of(
                engine, as_data(data, skip_unusable=skip_unusable), sex, skip_unusable
            )
            return self._identify(engine, enrolled, tests, prior, USUAL)

    def identify_voices(self, voices: Vectors, prior: float) -> list[Identification]:
        """Identify the speakers that ``diarise`` found, with no warnings about them."""
        enrolled = self._enrolled()
        with self._calibrated(enrolled).engine() as engine:
            return self._identify(engine, enrolled, vectors_of(engine, voices), prior, QUIET)

    def _identify(
        self,
        engine: Engine | Router,
        enrolled: Vectors,
        tests: Vectors,
        prior: float,
        request: Request,
    ) -> list[Identification]:
        names = np.array(sorted(set(enrolled.labels.speakers)), object)
        groups = rows_by_speaker(enrolled.labels.speaker_codes())
        count = min(len(names), _SHORTLIST)
        rows, scores = engine.best(enrolled, groups, tests, count, replace(request, bounded=False))
        line = self._own_line(engine, enrolled, groups)
        ratios, others = np.exp(line.apply(scores, engine)), np.zeros(len(tests))
        if count < len(names):
            step = math.ceil(len(names) / _SAMPLE)
            part = enrolled.subset(np.concatenate(groups[::step]))
            groups = rows_by_speaker(part.labels.speaker_codes())
            sample = line.apply(engine.matrix(part, groups, tests, UNBOUNDED), engine)
            others = (len(names) - count) * _mean_outside(np.exp(sample.T), step, rows)
        each = prior / len(names)
        totals = each * (ratios.sum(axis=1) + others) + 1 - prior
        shares, nobody = each * ratios / totals[:, None], (1 - prior) / totals
        return list(map(_identification, tests.ids, names[rows], shares, nobody))

    def _own_line(self, engine: Engine | Router, enrolled: Vectors, groups: list[Array]) -> Line:
        """The gallery's correction of the ratios, which is kept until it or the model changes."""
        vectors, scorer, line = self._line
        if vectors is not enrolled or scorer is not engine.first.scorer:
            line = Line.fit(engine, enrolled, groups)
            self._line = enrolled, engine.first.scorer, line
        return line

    def save(self, path: PathLike) -> None:
        """Write the gallery to one file, which is replaced whole or not at all.

        If the gallery was loaded from that file or saved to it, only the changes since are made. So
        nothing is lost that others have enrolled or removed in the meantime. A new file can be read
        by its owner alone.
        """
        with only_writer(path), _one_change_at_a_time:
            vectors, file = self._vectors, Path(path).resolve()
            if file in self._unsaved and file.exists():
                with protecting_inputs(outside=False):
                    vectors = self._read(path)
                for change in self._unsaved[file]:
                    vectors = change(vectors)
            write_gallery(path, vectors, np.empty(0) if vectors is None else self._probe(vectors))
            self._vectors, self._unsaved[file] = vectors, []

    @classmethod
    def load(cls, path: PathLike, model: System | PathLike, *, missing_ok: bool = False) -> Self:
        """Read a gallery for the model that made it, which may have been recalibrated since.

        With ``missing_ok``, a file that does not exist gives an empty gallery that belongs there.
        """
        gallery = cls(model)
        gallery._unsaved[Path(path).resolve()] = []
        if Path(path).exists() or not missing_ok:
            gallery._vectors = gallery._read(path)
        return gallery

    def _read(self, path: PathLike) -> Vectors | None:
        vectors, expected = read_gallery(path)
        if vectors is None:
            return None
        try:
            found = self._probe(vectors)
            is_own = self.model.takes_audio or np.allclose(found, expected, 1e-3, 1e-3)
        except FastfaError:
            is_own = False
        if not is_own:
            raise FastfaError(
                f"{path} belongs to another model: use that one, or enrol the speakers again"
            )
        return with_gallery_ids(vectors)

    def _probe(self, vectors: Vectors) -> Array:
        return self.model.score_matrix(vectors.subset(range(min(len(vectors), _PROBES))), raw=True)

    def _enrolled(self) -> Vectors:
        if self._vectors is None:
            raise FastfaError("the gallery is empty: enrol some speakers")
        return self._vectors

    def _known(self, names: Iterable[str]) -> list[str]:
        """Some names as the gallery spells them. Each must be there."""
        names = [unicodedata.normalize("NFC", name) for name in names]
        if unknown := sorted(set(names) - set(self.speakers)):
            raise FastfaError(
                f"the gallery has no {some(map(repr, unknown))}, only {some(self.speakers)}"
            )
        return names

    def _calibrated(self, enrolled: Vectors) -> System:
        """The model or, if that is uncalibrated, a copy that is calibrated on the gallery."""
        if self.model.calibrated:
            return self.model
        if np.count_nonzero(np.bincount(enrolled.labels.speaker_codes()) > 1) < MIN_SPEAKERS:
            raise uncalibrated_error("identifying among so few speakers")
        log.warning("the model is uncalibrated, so its probabilities are learned from the gallery")
        return copy(self.model).calibrate(enrolled)


def check_prior(prior: float) -> None:
    """Refuse what cannot be the probability that a voice is in a gallery."""
    if not 0 < prior <= 1:
        raise FastfaError(f"`prior` must be above 0 and at most 1, not {prior}")


def _mean_outside(ratios: Array, step: int, shortlists: Array) -> Array:
    """Each test's mean ratio for every ``step``-th speaker, but for those on its shortlist."""
    outside = np.ones(ratios.shape, bool)
    tests, places = np.nonzero(shortlists % step == 0)
    outside[tests, shortlists[tests, places] // step] = False
    return np.sum(ratios * outside, axis=1) / outside.sum(axis=1).clip(min=1)


def _identification(recording: str, names: Array, shares: Array, nobody: float) -> Identification:
    order, nobody = np.argsort(-shares, kind="stable"), float(nobody)
    speakers = dict(zip(names[order].tolist(), shares[order].tolist(), strict=True))
    best, probability = next(iter(speakers.items()))
    if probability <= 0.5:
        return Identification(recording, None, nobody, nobody, speakers)
    return Identification(recording, best, probability, nobody, speakers)
