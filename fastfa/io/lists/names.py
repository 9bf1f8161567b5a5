"""Find recordings by the names that lists give them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.files import AUDIO

_WHOLE_PATH = 0  # as a depth: all of a path's parts
_SIDE = re.compile(r"(.+):([abAB])", re.DOTALL)


def without_suffix(name: str) -> str:
    """A name without its audio suffix, if it has one."""
    head, dot, suffix = name.rpartition(".")
    return head if dot and suffix.lower() in AUDIO else name


def without_suffixes(name: str) -> str:
    """The name that a recording shares with its converted copies: "x" for x.m4a and x.m4a.wav."""
    return without_suffix(without_suffix(name))


def split_side(name: str) -> tuple[str, int]:
    """The recording and the channel, 1 or 2, of a name like "call:b". Without one it is 0."""
    if match := _SIDE.fullmatch(name):
        return match[1], 1 + "ab".index(match[2].lower())
    return name, 0


def _tail(name: str, depth: int) -> str:
    """The last ``depth`` parts of a path, in the form in which names are compared."""
    path = unicodedata.normalize("NFC", name).strip().replace("\\", "/").removeprefix("./")
    path = path.removesuffix(".npy")
    return "/".join(without_suffix(path).split("/")[-depth:])


def _keys(name: str) -> list[tuple[str, int]]:
    """The tails of an id that a name may stand for, each with its depth, the best first."""
    path = _tail(name, _WHOLE_PATH)
    kaldi_key = path.replace("/", "-")  # how Kaldi's recipes name VoxCeleb's files
    return [(path, _WHOLE_PATH), (kaldi_key, _WHOLE_PATH), (path, 1 + path.count("/"))]


def _names_of_side(recording: str, channel: int) -> list[str]:
    """The ids that one side of a call has where each side is a recording of its own."""
    letters = ("aA", "bB")[channel - 1]
    return [f"{without_suffix(recording)}{mark}{x}" for mark in ":-_" for x in letters]


class NameIndex:
    """Matches a name to an id: exactly, then apart from its suffix, then by the id's end."""

    def __init__(self, ids: Sequence[str], source: str) -> None:
        self._ids, self._source = ids, source
        self._exact = {name: row for row, name in enumerate(ids)}
        self._tails: dict[int, dict[str, list[int]]] = {}

    def _by_tail(self, depth: int) -> dict[str, list[int]]:
        if depth not in self._tails:
            groups: dict[str, list[int]] = {}
            for row, name in enumerate(self._ids):
                groups.setdefault(_tail(name, depth), []).append(row)
            self._tails[depth] = groups
        return self._tails[depth]

    def find(self, name: str) -> int | None:
        """The row that a name stands for, or None."""
        if name in self._exact:
            return self._exact[name]
        for key, depth in _keys(name):
            rows = self._by_tail(depth).get(key, [])
            if len(rows) > 1:
                raise FastfaError(
                    f"{name!r} is ambiguous in {self._source}, which has "
                    f"{some(self._ids[row] for row in rows)}: use the whole relative path"
                )
            if rows:
                return rows[0]
        return None

    def find_side(self, name: str, has_channels: bool) -> tuple[int | None, int]:
        """The row that a name like "call:b" stands for, and the channel to take from it, or 0.

        Audio has channels. Where it lacks "call", and for vectors, an id like "call-b" serves.
        """
        recording, channel = split_side(name)
        if has_channels and name not in self._exact and (row := self.find(recording)) is not None:
            return row, channel
        for own in [name, *_names_of_side(recording, channel)] if channel else []:
            if (row := self.find(own)) is not None:
                return row, 0
        return self.find(recording), channel

    def rows(self, names: Iterable[str], wanted_by: str) -> Array:
        """The row of every name. Unknown names are counted and named in an error."""
        found = [(name, self.find(name)) for name in names]
        self.refuse_unknown([name for name, row in found if row is None], wanted_by)
        return np.array([row for _, row in found], np.intp)

    def refuse_unknown(self, names: Sequence[str], wanted_by: str) -> None:
        """Raise the error for names that were not found, if there are any."""
        if not names:
            return
        message = (
            f"{wanted_by} names {len(names)} unknown recording(s), not in {self._source}: "
            f"{some(map(repr, names))}. Names there look like {self._ids[0]!r}"
        )
        if any(name.startswith("#") for name in names):
            message += ". A comment needs a blank after its #"
        raise FastfaError(message)


class Wanted:
    """Tells, one id at a time, whether a ``NameIndex`` could match any of some names to it."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys: set[tuple[str, int]] = set()
        for name in names:
            recording, channel = split_side(name)
            sides = _names_of_side(recording, channel) if channel else []
            for form in (name, recording, *sides):
                self._keys.update(_keys(form))
        self._depths = {depth for _, depth in self._keys}
        self._stems = {tail.rpartition("/")[2] for tail, _ in self._keys}

    def __contains__(self, name: object) -> bool:
        if _tail(str(name), 1) not in self._stems:  # most end here
            return False
        return any((_tail(str(name), depth), depth) in self._keys for depth in self._depths)
