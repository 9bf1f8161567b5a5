"""Who speaks in each recording: utt2spk, spk2gender and enrolment maps."""

import csv
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.files import PathLike, read_lines
from fastfa.io.names import NameIndex
from fastfa.io.table import MAX_LINE, Table

log = logging.getLogger(__name__)

_HEADERS = {
    "recording": "(utt|utterance|recording|file|filename|path|segment|wav|audio)s?(ids?|name)?|id",
    "speaker": "(spk|speaker|model|enroll?(ment)?)(id|name)?|label",
    "session": "(session|chapter|video)(id)?",
    "sex": "sex|gender",
    "seconds": "seconds|duration",
}
_SEXES = {"f": "f", "female": "f", "m": "m", "male": "m"}


@dataclass(frozen=True, eq=False)
class Labels:
    """The id, speaker, session and sex ("f" or "m") of each recording. "" means unknown."""

    ids: Sequence[str]
    speakers: Sequence[str]
    sessions: Sequence[str]
    sexes: Sequence[str]
    source: str

    @classmethod
    def of(cls, ids: Sequence[str], source: str, **known: ArrayLike | None) -> Self:
        """Check ids and any of ``speakers``, ``sessions`` and ``sexes``, and fill in the rest."""
        if len(ids) == 0:
            raise FastfaError(f"{source} holds no recordings")
        if len(set(ids)) < len(ids):
            names, counts = np.unique(ids, return_counts=True)
            raise FastfaError(f"{source} repeats the id(s) {some(names[counts > 1])}: rename them")
        # In speaker/session/file, the folders are the session.
        folders = [name.rpartition("/")[0] if name.count("/") > 1 else "" for name in ids]
        columns = {"speakers": [""] * len(ids), "sessions": folders, "sexes": [""] * len(ids)}
        for name, values in known.items():
            if values is not None:
                if np.shape(values) != (len(ids),):
                    raise FastfaError(f"{source} needs {len(ids)} {name}, not {np.shape(values)}")
                columns[name] = np.asarray(values).astype(str).tolist()
        columns["sexes"] = [sex and parse_sex(sex, source) for sex in columns["sexes"]]
        return cls(ids, source=source, **columns)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index(self) -> NameIndex:
        """Finds recordings by path or by stem."""
        return NameIndex(self.ids, self.source)

    def subset(self, rows: ArrayLike) -> Self:
        """The labels of the recordings at some indices."""
        chosen = np.asarray(rows).tolist()
        columns = (self.ids, self.speakers, self.sessions, self.sexes)
        ids, speakers, sessions, sexes = ([column[row] for row in chosen] for column in columns)
        return type(self)(ids, speakers, sessions, sexes, self.source)

    def require(self, column: Sequence[str], what: str, remedy: str) -> None:
        """Refuse recordings whose value in ``column`` is unknown."""
        if lacking := [name for name, value in zip(self.ids, column, strict=True) if not value]:
            raise FastfaError(
                f"{len(lacking)} recording(s) in {self.source} have no {what}: {some(lacking)}. "
                + remedy
            )

    def speaker_codes(self) -> Array:
        """Each recording's speaker as a number from 0. Every speaker must be known."""
        remedy = "Put audio in a folder for each speaker, or list every recording in --utt2spk"
        self.require(self.speakers, "speaker", remedy)
        return np.unique(self.speakers, return_inverse=True)[1]

    def with_speakers(self, utt2spk: PathLike) -> Self:
        """Take the speakers from an utt2spk file."""
        speakers = self.column_from(utt2spk, "speaker")
        _warn_of_near_twins(set(speakers), utt2spk)
        return replace(self, speakers=speakers)

    def with_sexes(self, *candidates: Path) -> Self:
        """Take the sexes from the first of these spk2gender files that exists."""
        path = next((path for path in candidates if path.is_file()), None)
        if path is None:
            return self
        sexes = read_spk2gender(path)
        if any(self.speakers) and sexes.keys().isdisjoint(self.speakers):
            log.warning(f"{path} names none of the speakers in {self.source}: sexes are unknown")
        return replace(self, sexes=[sexes.get(speaker, "") for speaker in self.speakers])

    def column_from(self, path: PathLike, role: str) -> list[str]:
        """Read ``recording value`` lines into one value for each recording."""
        column, unknown = [""] * len(self), []
        for name, value in read_pairs(path, "recording", role).items():
            row = self.index.find(name)
            if row is None:
                unknown.append(name)
            elif column[row] not in ("", value):
                raise FastfaError(f"{path} gives {self.ids[row]} more than one {role}: keep one")
            else:
                column[row] = value
        if unknown:
            log.warning(
                f"{path} lists {len(unknown)} recording(s) not in {self.source}: {some(unknown)}"
            )
        return column


def parse_sex(word: str, where: object) -> str:
    """Read f, m, female or male in any letter case."""
    if word.lower() not in _SEXES:
        raise FastfaError(f"{where}: the sex {word!r} should be f or m")
    return _SEXES[word.lower()]


def read_pairs(path: PathLike, key: str, value: str) -> dict[str, str]:
    """Read two columns, with or without a header, as a mapping."""
    table = Table(path, {role: _HEADERS[role] for role in (key, value)}, usual=2)
    table.require(2, f"'{key} {value}'")
    keys, key_codes = table.words(table.columns.get(key, 0))
    values, value_codes = table.words(table.columns.get(value, 1))
    pairs: dict[str, str] = {}
    for row, (k, v) in enumerate(zip(key_codes.tolist(), value_codes.tolist(), strict=True)):
        word = values[v]
        if value == "sex":
            if word.lower() not in _SEXES:
                raise table.error(row, "should give the sex as f or m")
            word = _SEXES[word.lower()]
        if pairs.setdefault(keys[k], word) != word:
            raise table.error(row, f"gives {keys[k]} a second {value}: keep one")
    return pairs


def read_spk2gender(path: PathLike) -> dict[str, str]:
    """Read ``speaker f|m`` lines."""
    return read_pairs(path, "speaker", "sex")


def read_enrolment(path: PathLike) -> dict[str, list[str]]:
    """Read lines of a model's name and its recordings, as in Kaldi's spk2utt.

    A model may take several lines. Tabs, commas or semicolons may separate the names, and a
    table may have a header that names its model and recording columns.
    """
    models: dict[str, list[str]] = {}
    for model, *recordings in _enrolment_rows(path):
        models.setdefault(model, []).extend(recordings)
    if not models:
        raise FastfaError(f"{path} enrols nobody: write 'model recording...' on each line")
    _warn_of_near_twins(models, path)
    return models


def _enrolment_rows(path: PathLike) -> Iterator[list[str]]:
    lines, roles = list(read_lines(path)), {x: _HEADERS[x] for x in ("speaker", "recording")}
    if lines and max(len(line) for _, line in lines) < MAX_LINE:
        table = Table(path, roles, usual=2)
        if table.columns:
            table.require(2, "'model recording'")
            (models, left), (recordings, right) = (table.words(table.columns[x]) for x in roles)
            yield from ([models[a], recordings[b]] for a, b in zip(left, right, strict=True))
            return
    for where, line in lines:
        mark = next((mark for mark in "\t;," if mark in line), " ")
        try:
            fields = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
        except csv.Error as error:
            raise FastfaError(f"{where}: {error}") from None
        names = [name.strip() for name in fields if name.strip()]
        if len(names) == 1:
            raise FastfaError(f"{where}: {line[:200]!r} should be 'model recording...'")
        if names:
            yield names


def _warn_of_near_twins(names: Iterable[str], path: PathLike) -> None:
    """Names are compared exactly, so say if two look like one that was typed twice."""
    forms: dict[str, set[str]] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(". ")
        forms.setdefault(plain, set()).add(name)
    if twins := [" and ".join(sorted(group)) for group in forms.values() if len(group) > 1]:
        log.warning(f"{path}: these names count as different speakers: {some(twins)}")
