"""Find recordings by the names that lists give them."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some

READABLE_AUDIO = frozenset("wav wave flac ogg oga opus mp3 sph aif aiff au caf w64 rf64".split())
OTHER_AUDIO = frozenset("m4a aac wma amr webm mp4 3gp shn wv1 wv2".split())


def without_suffix(name: str) -> str:
    """A name without its audio suffix, if it has one."""
    head, dot, suffix = name.rpartition(".")
    audio = suffix.lower() in READABLE_AUDIO or suffix.lower() in OTHER_AUDIO
    return head if dot and audio else name


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


class NameIndex:
    """Matches a name to an id: exactly, then apart from its suffix, then by a unique stem."""

    def __init__(self, ids: Sequence[str], source: str) -> None:
        self._ids, self._source = ids, source
        self._exact = {name: row for row, name in enumerate(ids)}

    @cached_property
    def _paths(self) -> dict[str, list[int]]:
        return self._group(without_suffix(_plain(name)) for name in self._ids)

    @cached_property
    def _stems(self) -> dict[str, list[int]]:
        return self._group(without_suffix(_plain(name)).rpartition("/")[2] for name in self._ids)

    @staticmethod
    def _group(keys: Iterable[str]) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for row, key in enumerate(keys):
            groups.setdefault(key, []).append(row)
        return groups

    def find(self, name: str) -> int | None:
        """The row that a name stands for, or None."""
        if name in self._exact:
            return self._exact[name]
        key = without_suffix(_plain(name))
        kaldi_key = key.replace("/", "-")  # how Kaldi's recipes name VoxCeleb's files
        rows = self._paths.get(key) or self._paths.get(kaldi_key) or self._stems.get(key, [])
        if len(rows) > 1:
            raise FastfaError(
                f"{name!r} is ambiguous in {self._source}, which has "
                f"{some(self._ids[row] for row in rows)}: use the whole relative path"
            )
        return rows[0] if rows else None

    def rows(self, names: Iterable[str], wanted_by: str) -> Array:
        """The row of every name. Unknown names are counted and named in an error."""
        found = [(name, self.find(name)) for name in names]
        if unknown := [repr(name) for name, row in found if row is None]:
            raise FastfaError(
                f"{wanted_by} names {len(unknown)} unknown recording(s), not in {self._source}: "
                f"{some(unknown)}. Names there look like {self._ids[0]!r}"
            )
        return np.array([row for _, row in found], np.intp)
