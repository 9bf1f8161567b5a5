"""Named speakers, and which of them a recording holds."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple, Self, Unpack

import numpy as np

from fastfa.base import Array
from fastfa.compute.run import RunOptions, running
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, some
from fastfa.facade import System
from fastfa.files import PathLike
from fastfa.io.gallery_file import read_gallery, write_gallery
from fastfa.io.names import without_suffix
from fastfa.io.vectors import Vectors
from fastfa.system.folds import MIN_SPEAKERS
from fastfa.system.inputs import Data
from fastfa.system.scoring import Request
from fastfa.tasks.common import as_system, rows_by_speaker, uncalibrated_error, vectors_of

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
PRIOR = 0.8

_SHORTLIST, _SAMPLE = 100, 300  # speakers: the likeliest, and those who stand for all the others
_PROBES = 3  # vectors whose scores show whether a model is the gallery's
_DIGITS = 3  # to which two vectors' directions agree if they are one recording


class Identification(NamedTuple):
    """Who a recording holds.

    Parameters
    ----------
    recording
        Its id.
    speaker
        The likeliest of the gallery's speakers, or None if nobody is likelier.
    probability
        That of this answer.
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

    def __repr__(self) -> str:
        return f"<Gallery of {len(self)} speaker(s): {some(self.speakers)}>"

    def __len__(self) -> int:
        return len(self.speakers)

    def __getitem__(self, name: str) -> Vectors:
        """One speaker's vectors, as ``verify`` takes them."""
        return self._enrolled().subset(self._rows_of([name]))

    @property
    def speakers(self) -> list[str]:
        """The names, in sorted order."""
        return [] if self._vectors is None else sorted(set(self._vectors.labels.speakers))

    @property
    def sizes(self) -> dict[str, int]:
        """The number of each speaker's recordings."""
        return dict(Counter([] if self._vectors is None else self._vectors.labels.speakers))

    def add(
        self,
        data: Data,
        name: str | None = None,
        *,
        skip_unusable: bool = False,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Enrol new speakers, or more recordings of known ones. No recording is kept twice.

        Parameters
        ----------
        data
            Audio or vectors. A recording with no speaker is named after its file.
        name
            The speaker of all of them.
        skip_unusable, **run
            As in ``Verifier.fit``.

        Returns
        -------
        Gallery
            This gallery, changed.
        """
        new = copy(vectors_of(self.model, data, skip_unusable, **run))
        by_stem = name is None and not any(new.labels.speakers)
        if name is None and not by_stem:
            new.labels.speaker_codes()  # refuses a recording that lacks one
        given = map(_stem, new.ids) if by_stem else new.labels.speakers
        names, before = [_checked(name or speaker) for speaker in given], self.sizes
        known = 0 if self._vectors is None else len(self._vectors)
        ids = [str(known + row) for row in range(len(new))]  # a file's name may say too much
        new.labels = replace(new.labels, ids=ids, speakers=names, sessions=_sessions(new, known))
        self._probe(new)  # refuses another model's vectors
        joined = _without_repeats(
            new if self._vectors is None else Vectors.join([self._vectors, new])
        )
        sizes = Counter(joined.labels.speakers)
        if by_stem and (shared := [x for x in sizes if sizes[x] > before.get(x, 1)]):
            raise FastfaError(
                f"the files' names would put different recordings under {some(shared)}: if they "
                "are one person's, give the `name`; or else make a folder for each person, and "
                "give the folder that holds those"
            )
        self._keep(joined)
        return self

    def remove(self, *names: str) -> Self:
        """Forget speakers.

        Parameters
        ----------
        *names
            Each must be in the gallery.

        Returns
        -------
        Gallery
            This gallery, changed.
        """
        rest = ~self._rows_of(names)
        self._keep(self._enrolled().subset(rest) if rest.any() else None)
        return self

    def identify(
        self,
        data: Data,
        *,
        prior: float = PRIOR,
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
        skip_unusable, **run
            As in ``Verifier.fit``.

        Returns
        -------
        list of Identification
            In the recordings' order.
        """
        if not 0 < prior <= 1:
            raise FastfaError(f"`prior` must be above 0 and at most 1, not {prior}")
        self._enrolled()  # refuses an empty gallery before any work
        tests = vectors_of(self.model, data, skip_unusable, **run)
        with running(**run) as workspace:
            return self._identify(tests, prior, Request(), workspace)

    def _identify(
        self, tests: Vectors, prior: float, request: Request, workspace: Workspace
    ) -> list[Identification]:
        enrolled, model = self._enrolled(), self._calibrated()
        names = np.array(self.speakers, object)
        groups = rows_by_speaker(enrolled.labels.speaker_codes())
        count = min(len(names), _SHORTLIST)
        rows, scores = model._best_matches(enrolled, groups, tests, count, request, workspace)
        ratios, others = np.exp(scores), np.zeros(len(tests))
        if count < len(names):
            step = math.ceil(len(names) / _SAMPLE)
            part = enrolled.subset(np.concatenate(groups[::step]))
            groups = rows_by_speaker(part.labels.speaker_codes())
            sample = model._score_matrix(part, groups, tests, Request(warns=False), workspace)
            others = (len(names) - count) * _mean_outside(np.exp(sample.T), step, rows)
        each = prior / len(names)
        totals = each * (ratios.sum(axis=1) + others) + 1 - prior
        shares, nobody = each * ratios / totals[:, None], (1 - prior) / totals
        return list(map(_identification, tests.ids, names[rows], shares, nobody))

    def save(self, path: PathLike) -> None:
        """Write the gallery to one file, which is replaced whole or not at all.

        Parameters
        ----------
        path
            The file. A new one can be read by its owner alone.
        """
        probe = np.empty(0) if self._vectors is None else self._probe(self._vectors)
        write_gallery(path, self._vectors, probe)

    @classmethod
    def load(cls, path: PathLike, model: System | PathLike) -> Self:
        """Read a gallery.

        Parameters
        ----------
        path
            What ``save`` or ``fastfa enrol`` wrote.
        model
            The system that made it, which may have been recalibrated since.

        Returns
        -------
        Gallery
        """
        gallery = cls(model)
        gallery._vectors, expected = read_gallery(path)
        if gallery._vectors is not None:
            try:
                found = gallery._probe(gallery._vectors)
                is_own = gallery.model.takes_audio or np.allclose(found, expected, 1e-3, 1e-3)
            except FastfaError:
                is_own = False
            if not is_own:
                raise FastfaError(
                    f"{path} belongs to another model: use that one, or enrol the speakers again"
                )
        return gallery

    def _probe(self, vectors: Vectors) -> Array:
        return self.model.score_matrix(vectors.subset(range(min(len(vectors), _PROBES))), raw=True)

    def _keep(self, vectors: Vectors | None) -> None:
        if vectors is not None:
            ids = list(map(str, range(len(vectors))))
            vectors.labels = replace(vectors.labels, ids=ids, source="the gallery")
        self._vectors = vectors

    def _enrolled(self) -> Vectors:
        if self._vectors is None:
            raise FastfaError("the gallery is empty: enrol some speakers")
        return self._vectors

    def _rows_of(self, names: Iterable[str]) -> Array:
        names = [unicodedata.normalize("NFC", name) for name in names]
        if unknown := sorted(set(names) - set(self.speakers)):
            raise FastfaError(
                f"the gallery has no {some(map(repr, unknown))}, only {some(self.speakers)}"
            )
        return np.isin(self._enrolled().labels.speakers, list(names))

    def _calibrated(self) -> System:
        """The model or, if that is uncalibrated, a copy that is calibrated on the gallery."""
        if self.model.calibrated:
            return self.model
        if (
            np.count_nonzero(np.bincount(self._enrolled().labels.speaker_codes()) > 1)
            < MIN_SPEAKERS
        ):
            raise uncalibrated_error("identifying among so few speakers")
        log.warning("the model is uncalibrated, so its probabilities are learned from the gallery")
        return copy(self.model).calibrate(self._enrolled())


def _stem(recording: str) -> str:
    return without_suffix(PurePath(recording).name.removesuffix(".npy"))


def _checked(name: str) -> str:
    if name.casefold() == UNKNOWN or name != name.strip() or not name.isprintable() or not name:
        raise FastfaError(f"a speaker cannot be named {name!r}: choose another name")
    return unicodedata.normalize("NFC", name)


def _sessions(vectors: Vectors, first: int) -> list[str]:
    """Numbers in place of the sessions' names."""
    codes = np.unique(vectors.labels.sessions, return_inverse=True)[1].tolist()
    return [x and str(first + k) for x, k in zip(vectors.labels.sessions, codes, strict=True)]


def _without_repeats(vectors: Vectors) -> Vectors:
    values = np.asarray(vectors.arrays["vectors"]).reshape(len(vectors), -1)
    marks = (values[:, :16] / np.linalg.norm(values, axis=1)[:, None]).round(_DIGITS)
    keys = np.column_stack([vectors.labels.speaker_codes(), marks])
    rows = np.sort(np.unique(keys, axis=0, return_index=True)[1])
    _, groups, sizes = np.unique(marks[rows], axis=0, return_inverse=True, return_counts=True)
    if names := sorted({vectors.labels.speakers[row] for row in rows[sizes[groups.ravel()] > 1]}):
        log.warning(f"one recording is enrolled under several names, among {some(names)}")
    return vectors.subset(rows)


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
    if probability <= nobody:
        return Identification(recording, None, nobody, nobody, speakers)
    return Identification(recording, best, probability, nobody, speakers)
