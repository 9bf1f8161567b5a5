"""Kaldi's archives (.ark) and their indexes (.scp)."""

import os
import re
import struct
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike, note_inputs, open_binary, places_for, write_whole
from fastfa.io.kaldi.objects import KaldiReader, is_token
from fastfa.io.tables.text import COMMENT, read_lines, words_in

_RANGE = r"(?:(\d{1,9}):(\d{1,9})|:)?"
_RANGES = re.compile(rf"(.+)\[{_RANGE}(?:,{_RANGE})?\]")
_INTEGER, _LONGEST_INTEGER_ENTRY = re.compile(rb"(\S{1,4000}) \0B\x04(....)", re.DOTALL), 4096
_MOST_DIGITS = 18  # of an offset
_ROW_TOLERANCE = 3  # Kaldi's, for segment times that were rounded


Span = tuple[int, int] | None


class ArchiveEntry(NamedTuple):
    """The place of one array, and optionally the first and last of its rows and columns to keep."""

    path: str
    offset: int = 0
    rows: Span = None
    columns: Span = None

    def read(self) -> Array:
        """Read the array."""
        with open_binary(self.path) as file:
            return self.read_from(KaldiReader(file, self.path))

    def shape(self) -> tuple[int, ...]:
        """The array's shape, which is usually quicker to read."""
        if self.rows or self.columns:
            return self.read().shape
        with open_binary(self.path) as file:
            return KaldiReader(file, self.path).shape_at(self.offset)

    def read_from(self, reader: KaldiReader) -> Array:
        """Read the array from its archive, already open."""
        if self.offset >= reader.size:
            raise FastfaError(f"{self.path} is truncated: it ends before byte {self.offset}")
        array, _ = reader.array_at(self.offset)
        if self.rows is not None:
            first, last = self.rows
            if not first <= last < len(array) + _ROW_TOLERANCE:
                raise reader.fail(f"has {len(array)} rows here, so no rows {first} to {last}")
            array = array[first : last + 1]
        if self.columns is not None:
            first, last = self.columns
            if array.ndim != 2 or not first <= last < array.shape[1]:
                raise reader.fail(f"has shape {array.shape} here, so no columns {first} to {last}")
            array = array[:, first : last + 1]
        return array


def _scan(path: PathLike, only: Container[str] | None = None) -> Iterator[tuple[str, int, Array]]:
    """Each key of an archive, or ``only`` some, with the offset of its array, and that array."""
    with open_binary(path) as file:
        reader, place = KaldiReader(file, path), 0
        while found := reader.key_at(place):
            key, offset = found
            wanted = only is None or key in only
            array, place = reader.array_at(offset, wanted)
            if wanted:
                yield key, offset, array


def read_ark(path: PathLike, only: Container[str] | None = None) -> Iterator[tuple[str, Array]]:
    """Each key and array of a binary, text or compressed archive, or ``only`` those of some."""
    return ((key, array) for key, _, array in _scan(path, only))


def read_script(
    path: PathLike,
    only: Container[str] | None = None,
    passed_over: Callable[[str], None] | None = None,
) -> Iterator[tuple[str, str, str]]:
    """Each line of an scp file as its place for messages, its key and the rest.

    ``passed_over`` gets the rest of each line whose key is not in ``only``.
    """
    seen = set()
    for where, line in read_lines(path):
        key, *rest = words_in(line, 1)
        if not rest and key.startswith("#"):
            continue
        if not rest:
            raise FastfaError(f"{where}: {line[:200]!r} should be a key and then a value")
        if key in seen:
            raise FastfaError(f"{where}: the key {key!r} is used twice. Keep one")
        if only is None or key in only:
            seen.add(key)
            yield where, key, rest[0]
        elif passed_over is not None:
            passed_over(rest[0])


def read_binary_integers(path: PathLike) -> dict[str, str]:
    """Each key's number as text, if a file is a binary archive of those. Any other gives none."""
    if not os.path.isfile(path):  # a look at a pipe would leave nothing for the reader of text
        return {}
    with open_binary(path) as file:
        if not _INTEGER.match(data := file.read(_LONGEST_INTEGER_ENTRY)):
            return {}
        entries = _INTEGER.findall(data + file.read())
    return {
        key.decode(errors="replace"): str(int.from_bytes(value, "little", signed=True))
        for key, value in entries
    }


def find_archive(written: str, script: PathLike, key: str, offset: int, where: str) -> str:
    """Find an archive whose folder may have moved. A guess counts only if it holds the key."""
    literal = [path for path in places_for(written, script) if os.path.isfile(path)]
    parts = Path(written).parts
    moved = [Path(script).absolute().parent.joinpath(*parts[k:]) for k in range(1, len(parts))]
    for path in literal + [path for path in moved if os.path.isfile(path)]:
        with open_binary(path) as file:
            if KaldiReader(file, path).has_key(key, offset):
                return str(path)
    if literal:  # an index may rename its keys
        return str(literal[0])
    raise FastfaError(
        f"{where}: cannot find {written}. Correct the path, or put it beside the list"
    )


def _listed_entries(
    path: PathLike, only: Container[str] | None
) -> Iterator[tuple[str, str, ArchiveEntry]]:
    archives: dict[str, str] = {}
    unread: set[str] = set()  # they belong to the input all the same
    for where, key, place in read_script(path, only, lambda x: unread.add(_parse_place(x)[0])):
        if place.endswith("|"):
            raise FastfaError(f"{where}: commands are never run. Save its output, and list that")
        written, offset, rows, columns = _parse_place(place)
        if written not in archives:
            archives[written] = find_archive(written, path, key, offset, where)
        yield where, key, ArchiveEntry(archives[written], offset, rows, columns)
    note_inputs([str(place) for written in unread for place in places_for(written, path)])


def _parse_place(place: str) -> tuple[str, int, Span, Span]:
    """The file, the offset, the rows and the columns in a place like "a.ark:12[0:3]"."""
    rows = columns = None
    if place[-1] == "]" and (ranges := _RANGES.fullmatch(place)):
        place = ranges[1]
        rows, columns = (
            (int(ranges[k]), int(ranges[k + 1])) if ranges[k] else None for k in (2, 4)
        )
    file, _, offset = place.rpartition(":")
    if file and offset.isdecimal() and len(offset) <= _MOST_DIGITS:
        return file, int(offset), rows, columns
    return place, 0, rows, columns


def _refuse_outdated(index: PathLike, archive: str) -> None:
    """An index may rename its keys. It is wrong only if the archive has one of them elsewhere."""
    offsets = {}
    with suppress(FastfaError):  # any damage is reported when that entry is read
        for key, offset, _ in _scan(archive):
            offsets[key] = offset
    for where, key, entry in _listed_entries(index, offsets):
        if entry.path == archive and entry.offset != offsets[key]:
            raise FastfaError(
                f"{where}: {archive} has {key} at another place, so it was written again after "
                "this index. Read the archive itself, or index it again"
            )


def _open_entries(
    path: PathLike, only: Container[str] | None
) -> Iterator[tuple[str, ArchiveEntry, KaldiReader]]:
    """Each key and entry of an index, with its open archive. An outdated index is refused."""
    checked = set()
    for archive, entries in groupby(_listed_entries(path, only), lambda item: item[2].path):
        with open_binary(archive) as file:
            reader = KaldiReader(file, archive)
            for _, key, entry in entries:
                if (
                    entry.offset
                    and archive not in checked
                    and not reader.has_key(key, entry.offset)
                ):
                    _refuse_outdated(path, archive)
                    checked.add(archive)
                yield key, entry, reader


def read_scp_entries(path: PathLike) -> dict[str, ArchiveEntry]:
    """The place of each key's array. Commands are refused, never run."""
    return {key: entry for key, entry, _ in _open_entries(path, None)}


def read_scp(path: PathLike, only: Container[str] | None = None) -> Iterator[tuple[str, Array]]:
    """Each key and array that an scp file points to, or ``only`` those of some keys."""
    return ((key, entry.read_from(reader)) for key, entry, reader in _open_entries(path, only))


def is_index_of(scp: Path, archive: Path) -> bool:
    """Whether a file is an index whose every line points into this archive."""
    try:
        places = {place.rpartition(":")[0] for _, _, place in read_script(scp)}
    except FastfaError:
        return False
    if len(places) != 1 or Path(written := places.pop()).name != archive.name:
        return False
    found = [path for path in places_for(written, scp) if path.exists()]
    return not found or archive.resolve() in [path.resolve() for path in found]


def write_ark(
    path: PathLike, arrays: Iterable[tuple[str, Array]], scp: PathLike | None = None
) -> None:
    """Write float32 vectors or matrices as a binary archive, and optionally its index."""
    place, absolute = 0, os.path.abspath(path)
    with ExitStack() as stack:  # neither file replaces an old one until both are written
        index = None if scp is None else stack.enter_context(write_whole(scp))
        file = stack.enter_context(write_whole(path))
        for key, values in arrays:
            check_key(key)
            array = np.asarray(values, "<f4")
            if array.ndim not in (1, 2):
                raise FastfaError(
                    f"{key} has shape {array.shape}: Kaldi takes vectors and matrices"
                )
            place += file.write(f"{key} ".encode())
            if index is not None:
                index.write(f"{key} {absolute}:{place}\n".encode())
            kind = b"\0BFV " if array.ndim == 1 else b"\0BFM "
            sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
            place += file.write(kind + sizes + array.tobytes())


def check_key(key: str) -> None:
    """Refuse an id that would not read back from an archive or its index."""
    if words_in(key.strip()) != [key] or not is_token(key) or COMMENT.match(key):
        raise FastfaError(
            f"{key[:200]!r} cannot be a Kaldi key, which is one printable word: write .npz instead"
        )
