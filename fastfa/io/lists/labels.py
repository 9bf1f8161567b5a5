"""Who speaks in each recording, in which session and domain, and of which sex."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, as_codes, as_rows
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.lists.label_files import read_pairs, warn_of_near_twins
from fastfa.io.lists.names import NameIndex, without_suffixes
from fastfa.io.tables.fields import parse_sex

log = logging.getLogger(__name__)

LABELS = ("speakers", "sessions", "sexes", "domains")
_SPEAKER_LISTS = (("sexes", "spk2gender", "sex"), ("domains", "spk2domain", "domain"))


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """The id, speaker, session, sex ("f" or "m") and domain of each recording. "" means unknown.

    A domain is where a speaker was recorded, such as one corpus, studio or telephone line.
    ``source`` is what messages call the recordings.
    """

    ids: Sequence[str]
    speakers: Sequence[str]
    sessions: Sequence[str]
    sexes: Sequence[str]
    domains: Sequence[str]
    source: str

    @classmethod
    def of(cls, ids: Sequence[str], source: str, **known: ArrayLike | None) -> Self:
        """Check ids and any of the other columns, by their names, and fill in the rest."""
        if len(ids) == 0:
            raise FastfaError(f"{source} holds no recordings")
        if len(set(ids)) < len(ids):
            names, counts = np.unique(ids, return_counts=True)
            raise FastfaError(f"{source} repeats the id(s) {some(names[counts > 1])}: rename them")
        # In speaker/session/file, the folders are the session.
        folders = [name.rpartition("/")[0] if name.count("/") > 1 else "" for name in ids]
        columns = {name: [""] * len(ids) for name in LABELS} | {"sessions": folders}
        for name, values in known.items():
            if values is not None:
                if np.shape(values) != (len(ids),):
                    raise FastfaError(f"{source} needs {len(ids)} {name}, not {np.shape(values)}")
                columns[name] = _as_text(values)
        columns["sexes"] = [sex and as_sex(sex, source) for sex in columns["sexes"]]
        return cls(ids, source=source, **columns)

    def __str__(self) -> str:
        speakers = len(set(self.speakers) - {""})
        return f"{self.source}: {len(self)} recordings of {speakers or 'unknown'} speakers"

    def __repr__(self) -> str:
        return f"<Labels {self}>"

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index(self) -> NameIndex:
        """Finds recordings by path or by stem."""
        return NameIndex(self.ids, self.source)

    def subset(self, rows: ArrayLike) -> Self:
        """The labels of the recordings at some indices."""
        chosen = as_rows(rows, len(self))
        columns = (getattr(self, name) for name in ("ids", *LABELS))
        return type(self)(*([column[row] for row in chosen] for column in columns), self.source)  # type: ignore[call-arg, arg-type]

    def require(self, column: Sequence[str], what: str, remedy: str) -> None:
        """Refuse recordings whose value in ``column`` is unknown."""
        if lacking := [name for name, value in zip(self.ids, column, strict=True) if not value]:
            raise FastfaError(
                f"{len(lacking)} recording(s) in {self.source} have no {what}: {some(lacking)}. "
                + remedy
            )

    def speaker_codes(self) -> Array:
        """Each recording's speaker as a number from 0. Every speaker must be known."""
        return self._speaker_codes.copy()

    @cached_property
    def _speaker_codes(self) -> Array:
        remedy = "List every recording in `utt2spk`, or put the files in a folder for each speaker"
        self.require(self.speakers, "speaker", remedy)
        return np.unique(self.speakers, return_inverse=True)[1]

    def originals(self) -> Array:
        """For each recording, the first row that is the same file, perhaps in another format."""
        firsts: dict[str, int] = {}
        names = map(without_suffixes, self.ids)
        return np.array([firsts.setdefault(name, row) for row, name in enumerate(names)])

    def with_speakers(self, utt2spk: PathLike, *, partial: bool = False) -> Self:
        """Take the speakers from an utt2spk file. ``partial`` is as in ``column_from``."""
        speakers = self.column_from(utt2spk, "speaker", partial=partial)
        warn_of_near_twins(set(speakers), utt2spk)
        return replace(self, speakers=speakers)

    def with_sessions(self, utt2session: PathLike, *, partial: bool = False) -> Self:
        """Take the sessions from a list. ``partial`` is as in ``column_from``."""
        return replace(self, sessions=self.column_from(utt2session, "session", partial=partial))

    def with_sessions_joined(self, originals: Sequence[str]) -> Self:
        """Put the recordings that were made from one original in one session."""
        leaders: dict[str, str] = {}  # each session that was joined, and the one that it joined

        def leader(session: str) -> str:
            while session in leaders:
                session = leaders[session]
            return session

        sessions = [
            session or original for session, original in zip(self.sessions, originals, strict=True)
        ]
        first_session: dict[str, str] = {}
        for session, original in zip(sessions, originals, strict=True):
            if original:
                own, other = leader(session), leader(first_session.setdefault(original, session))
                if own != other:
                    leaders[own] = other
        return replace(self, sessions=[leader(session) for session in sessions])

    def with_speaker_lists(self, *prefixes: object) -> Self:
        """Read any spk2gender and spk2domain, from the first of some places that has each."""
        labels = self
        for column, file, role in _SPEAKER_LISTS:
            path = next((x for start in prefixes if (x := Path(f"{start}{file}")).is_file()), None)
            if path is not None:
                found = read_pairs(path, "speaker", role)
                if any(self.speakers) and found.keys().isdisjoint(self.speakers):
                    log.warning(
                        f"{path} names none of the speakers in {self.source}: {column} are unknown"
                    )
                labels = replace(labels, **{column: [found.get(x, "") for x in self.speakers]})  # type: ignore[arg-type]
        return labels

    def peer_groups(self) -> Array:
        """A number for each sex in each domain. Strangers from different groups are too easy."""
        sexes, domains = as_codes(self.sexes, len(self)), as_codes(self.domains, len(self))
        return as_codes(domains * (sexes.max() + 1) + sexes, len(self))

    def column_from(self, path: PathLike, role: str, *, partial: bool = False) -> list[str]:
        """Read ``recording value`` lines into one value for each recording.

        Lines about other recordings get a warning, unless these labels are only ``partial``.
        """
        column, unknown = [""] * len(self), []
        pairs = read_pairs(path, "recording", role, lambda name: self.index.find(name) is not None)
        for name, value in pairs.items():
            row = self.index.find(name)
            if row is None:
                unknown.append(name)
            elif column[row] not in ("", value):
                raise FastfaError(f"{path} gives {self.ids[row]} more than one {role}: keep one")
            else:
                column[row] = value
        if not (partial or any(column)):
            self.index.refuse_unknown(unknown, str(path))
        if unknown and not partial:
            log.warning(
                f"{path} lists {len(unknown)} recording(s) not in {self.source}: {some(unknown)}"
            )
        return column


def _as_text(values: ArrayLike) -> list[str]:
    """Labels as text, with "" for those that a table leaves as None or NaN."""
    array = np.asarray(values)
    texts = array.astype(str)
    if array.dtype.kind in "fO":
        texts[np.isin(texts, ("nan", "None", "<NA>")) & [type(x) is not str for x in array]] = ""
    return texts.tolist()


def as_sex(word: str, where: object) -> str:
    """Read f, m, female or male in any letter case, and refuse anything else."""
    if (sex := parse_sex(word)) is None:
        raise FastfaError(f"{where}: the sex {word!r} should be f or m")
    return sex
