"""Kaldi's archives (.ark) and their indexes (.scp)."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.files import PathLike, open_binary, read_lines, write_whole
from fastfa.io.kaldi_objects import KaldiReader

_PLACE = re.compile(r"(.+?)(?::(\d{1,18}))?(?:\[(\d{1,9}):(\d{1,9})\])?")


@dataclass(frozen=True, slots=True)
class ArchiveEntry:
    """The place of one array, and optionally its first and last rows to keep."""

    path: str
    offset: int = 0
    rows: tuple[int, int] | None = None

    def read(self) -> Array:
        """Read the array."""
        with open_binary(self.path) as file:
            return self.read_from(KaldiReader(file, self.path))

    def read_from(self, reader: KaldiReader) -> Array:
        """Read the array from its archive, already open."""
        if self.offset >= reader.size:
            raise FastfaError(f"{self.path} is truncated: it ends before byte {self.offset}")
        reader.file.seek(self.offset)
        reader.begin()
        array = reader.array()
        if self.rows is None:
            return array
        first, last = self.rows
        if not first <= last < len(array) + 3:  # Kaldi's tolerance for rounded segment times
            raise reader.fail(f"has {len(array)} rows here, so no rows {first} to {last}")
        return array[first : last + 1]


def read_ark(path: PathLike) -> Iterator[tuple[str, Array]]:
    """Each key and array of a binary, text or compressed archive."""
    with open_binary(path) as file:
        reader = KaldiReader(file, path)
        while not reader.at_end():
            key = reader.token()
            reader.begin()
            yield key, reader.array()


def read_script(path: PathLike) -> Iterator[tuple[str, str, str]]:
    """Each line of an scp file as its place for messages, its key and the rest."""
    seen = set()
    for where, line in read_lines(path):
        key, *rest = line.split(maxsplit=1)
        if not rest:
            raise FastfaError(f"{where}: {line[:200]!r} should be a key and then a file")
        if key in seen:
            raise FastfaError(f"{where}: the key {key!r} is used twice. Keep one")
        seen.add(key)
        yield where, key, rest[0]


def places_for(written: str, listed_in: PathLike) -> list[Path]:
    """Where a listed path may lie: from here, as Kaldi takes it, or from the list's folders."""
    folders = Path(os.path.abspath(listed_in)).parents
    return [Path(written).absolute(), *(folder / written for folder in folders)]


def _find_archive(written: str, script: PathLike, key: str, offset: int, where: str) -> str:
    """Find an archive whose folder may have moved. A guess counts only if it holds the key."""
    literal = [path for path in places_for(written, script) if os.path.isfile(path)]
    parts = Path(written).parts
    moved = [Path(script).absolute().parent.joinpath(*parts[k:]) for k in range(1, len(parts))]
    mark = f"{key} ".encode()
    for path in literal + [path for path in moved if os.path.isfile(path)]:
        with open_binary(path) as file:
            file.seek(max(0, min(offset, path.stat().st_size) - len(mark)))
            if file.read(len(mark)) == mark:
                return str(path)
    if literal:  # an index may rename its keys
        return str(literal[0])
    raise FastfaError(
        f"{where}: cannot find {written}. Correct the path, or put it beside the list"
    )


def read_scp_entries(path: PathLike) -> dict[str, ArchiveEntry]:
    """The place of each key's array. Commands are refused, never run."""
    entries, archives = {}, {}
    for where, key, place in read_script(path):
        if place.endswith("|"):
            raise FastfaError(f"{where}: commands are never run. Save its output, and list that")
        match = _PLACE.fullmatch(place)
        assert match  # the first group takes any line
        written, offset = match[1], int(match[2] or 0)
        if written not in archives:
            archives[written] = _find_archive(written, path, key, offset, where)
        rows = (int(match[3]), int(match[4])) if match[3] else None
        entries[key] = ArchiveEntry(archives[written], offset, rows)
    return entries


def read_scp(path: PathLike) -> Iterator[tuple[str, Array]]:
    """Each key and array that an scp file points to."""
    for archive, entries in groupby(read_scp_entries(path).items(), lambda item: item[1].path):
        with open_binary(archive) as file:
            reader = KaldiReader(file, archive)
            for key, entry in entries:
                yield key, entry.read_from(reader)


def write_ark(
    path: PathLike, arrays: Iterable[tuple[str, Array]], scp: PathLike | None = None
) -> None:
    """Write float32 vectors or matrices as a binary archive, and optionally its index."""
    index, at, absolute = [], 0, os.path.abspath(path)
    with write_whole(path) as file:
        for key, values in arrays:
            array = np.asarray(values, "<f4")
            if key.split() != [key] or not key.isprintable():
                raise FastfaError(f"a Kaldi key has no spaces, but {key!r} has: write .npz instead")
            if array.ndim not in (1, 2):
                raise FastfaError(
                    f"{key} has shape {array.shape}: Kaldi takes vectors and matrices"
                )
            at += file.write(f"{key} ".encode())
            index.append(f"{key} {absolute}:{at}\n")
            sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
            at += file.write(
                (b"\0BFV " if array.ndim == 1 else b"\0BFM ") + sizes + array.tobytes()
            )
    if scp is not None:
        with write_whole(scp) as file:
            file.write("".join(index).encode())
