"""Add recordings to a gallery's vectors, or take speakers out, and change nobody else's."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import PurePath
from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array, as_codes, first_rows_of, repeat_groups
from fastfa.errors import FastfaError, some
from fastfa.io.lists.names import without_suffix
from fastfa.io.vectors import IMPLIED, TWO_VOICES, Vectors
from fastfa.printable import is_printable

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
# How far apart two vectors of one recording may lie, as a share of their length.
_EMBEDDED_AGAIN, _STORED_AGAIN = 1e-3, 1e-6


class NewRecordings(NamedTuple):
    """Recordings to enrol.

    Attributes
    ----------
    vectors
        With their speakers' names.
    unconfirmed
        The names that only a folder or a file gave. They may be those of sessions or takes.
    """

    vectors: Vectors
    unconfirmed: frozenset[str]

    @classmethod
    def of(cls, vectors: Vectors, is_named: bool) -> Self:
        """Name each recording's speaker: as it is labelled or, if none is, after its file.

        ``is_named`` says that the user vouches for the names.
        """
        labels = vectors.labels
        if any(labels.speakers):
            labels.speaker_codes()  # refuses a recording that lacks one
            names = [checked_name(name) for name in labels.speakers]
            pairs = zip(labels.ids, labels.speakers, strict=True)
            from_paths = [path.startswith(f"{speaker}/") for path, speaker in pairs]
        else:
            names, from_paths = [checked_name(_stem(x)) for x in labels.ids], [True] * len(labels)
            if not is_named:
                _refuse_shared_stems(vectors, names)
        unconfirmed = () if is_named else np.array(names)[from_paths].tolist()
        named = vectors.relabelled(speakers=names)
        named.arrays.pop(TWO_VOICES, None)
        return cls(named, frozenset(unconfirmed))

    def lacking_in(self, enrolled: Vectors | None, warns: bool = True) -> Self | None:
        """Those of these recordings that their speakers do not have yet, if there are any."""
        known, joined = 0 if enrolled is None else len(enrolled), _joined(enrolled, self.vectors)
        speakers, recordings = joined.labels.speaker_codes(), _recordings_in(joined)
        is_first = first_rows_of(speakers, recordings)
        self._check_newcomers(joined, recordings, is_first, known)
        if not is_first[known:].any():
            return None
        if warns:
            _warn_of_shared_recordings(joined, speakers, recordings, known)
        unconfirmed = self.unconfirmed - set(joined.labels.speakers[:known])
        return self._replace(vectors=self.vectors.subset(is_first[known:]), unconfirmed=unconfirmed)

    def added_to(self, enrolled: Vectors | None) -> Vectors | None:
        """A gallery's vectors, followed by those of these that it lacks."""
        if (new := self.lacking_in(enrolled, warns=False)) is None:
            return enrolled
        return with_gallery_ids(_joined(enrolled, new.vectors))

    def _check_newcomers(self, joined: Vectors, recordings: Array, kept: Array, known: int) -> None:
        """Refuse to add to a speaker on the strength of a path alone.

        A folder that also has one of the speaker's enrolled recordings is surely theirs.
        """
        names = joined.labels.speakers
        enrolled = set(zip(names[:known], recordings[:known].tolist(), strict=True))
        offered = set(zip(names[known:], recordings[known:].tolist(), strict=True))
        confirmed = {name for name, _ in enrolled & offered}
        growing = {names[row] for row in range(known, len(names)) if kept[row]} & set(names[:known])
        if doubtful := sorted(growing & self.unconfirmed - confirmed):
            raise FastfaError(
                f"the gallery already has {some(doubtful)}, and {self.vectors.labels.source} has "
                "other recordings in folders or files of the same names. If they are all one "
                "person's, give the `name`. If they are more of those speakers, say so with "
                "`append=True`"
            )


def without_speakers(names: Sequence[str], enrolled: Vectors | None) -> Vectors | None:
    """A gallery's vectors, less those of some speakers. None stands for no vectors."""
    if enrolled is None:
        return None
    rest = ~np.isin(enrolled.labels.speakers, names)
    return enrolled.subset(rest) if rest.any() else None


def with_gallery_ids(vectors: Vectors) -> Vectors:
    """Call recordings "Ann #1", "Ann #2" and so on, as a file's name may say too much."""
    counts, ids = Counter[str](), []
    for name in vectors.labels.speakers:
        counts[name] += 1
        ids.append(f"{name} #{counts[name]}")
    return vectors.relabelled(ids=ids, source="the gallery")


def checked_name(name: str) -> str:
    """A speaker's name in the one form that a gallery keeps, or an error."""
    if name.casefold() == UNKNOWN or name != name.strip() or not is_printable(name) or not name:
        raise FastfaError(f"a speaker cannot be named {name!r}: choose another name")
    return unicodedata.normalize("NFC", name)


def _joined(enrolled: Vectors | None, new: Vectors) -> Vectors:
    ids = list(map(str, range(len(new))))
    new = new.relabelled(ids=ids, sessions=_numbered_sessions(new, enrolled))
    if enrolled is None:
        return new
    _check_arrays(new, enrolled)
    return Vectors.join([enrolled, new])


def _stem(recording: str) -> str:
    return without_suffix(PurePath(recording).name.removesuffix(".npy"))


def _recordings_in(vectors: Vectors) -> Array:
    """A number for each row, which the rows of one recording share."""
    tolerance = _STORED_AGAIN if vectors.extractor is None else _EMBEDDED_AGAIN
    return repeat_groups(np.asarray(vectors.arrays["vectors"]), tolerance)


def _refuse_shared_stems(vectors: Vectors, names: list[str]) -> None:
    distinct = first_rows_of(as_codes(names, len(names)), _recordings_in(vectors))
    counts = Counter(np.array(names)[distinct].tolist())
    if shared := [name for name, count in counts.items() if count > 1]:
        raise FastfaError(
            f"the files' names would put different recordings under {some(shared)}: if they are "
            "one person's, give the `name`; or else make a folder for each person, and give the "
            "folder that holds those"
        )


def _check_arrays(new: Vectors, enrolled: Vectors) -> None:
    """A gallery has each array for everybody or for nobody, so the new vectors need them all."""
    if lacking := sorted(enrolled.arrays.keys() - new.arrays.keys() - IMPLIED.keys()):
        raise FastfaError(
            f"{new.labels.source} lacks {some(map(repr, lacking))}, which the gallery keeps for "
            "everyone: enrol the audio, or vectors that were made as the gallery's were"
        )


def _numbered_sessions(new: Vectors, enrolled: Vectors | None) -> list[str]:
    """Numbers that the gallery has not used, in place of the sessions' names."""
    used = [] if enrolled is None else enrolled.labels.sessions
    first = 1 + max((int(session) for session in used if session.isdecimal()), default=-1)
    codes = as_codes(new.labels.sessions, len(new)).tolist()
    return [x and str(first + code) for x, code in zip(new.labels.sessions, codes, strict=True)]


def _warn_of_shared_recordings(
    vectors: Vectors, speakers: Array, recordings: Array, known: int
) -> None:
    owners = np.bincount(recordings[first_rows_of(speakers, recordings)])
    shared = (owners[recordings] > 1) & np.isin(recordings, recordings[known:])
    if names := sorted(set(compress(vectors.labels.speakers, shared))):
        log.warning(f"one recording is enrolled under several names, among {some(names)}")
