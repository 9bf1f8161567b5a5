"""Kaldi's data folders: wav.scp, segments, feats.scp and vad.scp."""

import math
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.audio import Audio
from fastfa.io.kaldi_archives import ArchiveEntry, places_for, read_scp_entries, read_script

# What these two programs may be told while they still only decode one file.
_DECODERS = {
    "sph2pipe": re.compile(r"-f ?(wav|rif|sph)|-[pua]|-c ?([12])"),
    "flac": re.compile(r"-[cdsf]+|--(decode|stdout|silent|totally-silent|force)()"),
}


@dataclass(frozen=True, slots=True)
class StoredFeatures:
    """One recording's features in an archive, with its voice activity if that is given."""

    matrix: ArchiveEntry
    voiced: ArchiveEntry | None = None

    @property
    def path(self) -> str:
        """The archive."""
        return self.matrix.path

    def read(self) -> tuple[Array, Array | None]:
        """The frames (T, F), and a mask (T,) of the voiced ones or None."""
        return self.matrix.read(), None if self.voiced is None else self.voiced.read() > 0


def _decoded_file(command: str) -> tuple[str, int | None] | None:
    """The file and channel of a command that only decodes, else None. Nothing is run."""
    if re.search(r"[|;&<>`$]", command):
        return None
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return None
    name = Path(program).name
    if name not in _DECODERS:
        return None
    files, channel, decodes = [], None, name == "sph2pipe"
    while words:
        word = words.pop(0)
        if name == "sph2pipe" and word in ("-f", "-c") and words:
            word += " " + words.pop(0)
        if not word.startswith("-"):
            files.append(word)
        elif match := _DECODERS[name].fullmatch(word):
            channel = int(match[2]) if match[2] else channel
            decodes = decodes or word == "--decode" or (word[1] != "-" and "d" in word)
        else:
            return None
    return (files[0], channel) if decodes and len(files) == 1 else None


def read_wav_scp(path: Path) -> dict[str, Audio]:
    """The audio of each key."""
    audio = {}
    for where, key, text in read_script(path):
        found = _decoded_file(text[:-1]) if text.endswith("|") else (text, None)
        if found is None:
            feats = path.with_name("feats.scp")
            raise FastfaError(
                f"{where}: commands are never run, and {text[:200]!r} is not a plain sph2pipe or "
                "flac decoding. Save its output as WAV and list that file"
                + (f", or give {feats} as the corpus" if feats.exists() else "")
            )
        file, channel = found
        if not os.path.isabs(file):
            places = places_for(file, path)
            file = str(next(filter(os.path.exists, places), places[0]))
        audio[key] = Audio(file, channel)
    return audio


def read_segments(path: Path, files: dict[str, Audio]) -> tuple[dict[str, Audio], list[str]]:
    """The audio of each segment, and the key of the file that it is cut from."""
    segments, origins = {}, []
    for where, key, text in read_script(path):
        origin, *numbers = text.split()
        try:
            start, end, *channel = map(float, numbers)
        except ValueError:
            start, end, channel = math.nan, math.nan, []
        if not (0 <= start < 1e9 and (start < end < 1e9 or end == -1)) or channel not in (
            [], [0], [1],
        ):  # fmt: skip
            raise FastfaError(f"{where} should be 'segment recording start end', with start < end")
        if origin not in files:
            raise FastfaError(f"{where}: the recording {origin!r} is not in wav.scp. Add it there")
        segments[key] = replace(files[origin], start=start, end=None if end == -1 else end)
        if channel and files[origin].channel is None:
            segments[key] = replace(segments[key], channel=int(channel[0]) + 1)
        origins.append(origin)
    return segments, origins


def read_feats_scp(path: Path) -> dict[str, StoredFeatures]:
    """The features of each key, with the decisions in a vad.scp beside them."""
    matrices, vad = read_scp_entries(path), path.with_name("vad.scp")
    if not vad.exists():
        return {key: StoredFeatures(entry) for key, entry in matrices.items()}
    voiced = read_scp_entries(vad)
    if lacking := [key for key in matrices if key not in voiced]:
        raise FastfaError(f"{vad} lacks {some(lacking)}: compute it again, or remove it")
    return {key: StoredFeatures(entry, voiced[key]) for key, entry in matrices.items()}
