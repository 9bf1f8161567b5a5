"""Manifests: a row of CSV, TSV or JSON for each recording, with its path and its speaker."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

from fastfa.errors import FastfaError
from fastfa.files import find_listed
from fastfa.io.audio import Audio
from fastfa.io.lists.label_files import HEADINGS, PATH_HEADING, warn_of_near_twins
from fastfa.io.lists.labels import Labels
from fastfa.io.tables.fields import parse_numbers, parse_sex
from fastfa.io.tables.layout import Form, roles_in
from fastfa.io.tables.reading import open_table
from fastfa.io.tables.text import read_lines

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

_TIMES = {"offset": "offset", "duration": "duration", "start": "(start|begin)", "end": "(end|stop)"}
_MANIFEST = Form(
    description="'path speaker'",
    headings={
        "path": (PATH_HEADING,),
        "speaker": HEADINGS["speaker"],
        "id": ("(utt|utterance|segment)id|utt", "id|key"),
        "maybe id": ("utterance|segment",),  # or else a transcript, or a part of the corpus
        "session": HEADINGS["session"],
        "sex": HEADINGS["sex"],
        "domain": HEADINGS["domain"],
        "channel": ("channel|side",),
        "stop": ("stop",),
        **{role: (f"{words}(time)?(s|secs?|seconds)?",) for role, words in _TIMES.items()},
        **{f"{role} in ms": (f"{words}(time)?(ms|msec)",) for role, words in _TIMES.items()},
    },
    required=("path",),
    orders=(("path", "speaker"),),
)
_LATEST = 1e12  # seconds, milliseconds or samples
_DATA_ROOT = re.compile(r"^(\$\w+|\{\w+\})/")  # SpeechBrain's placeholder for the corpus's folder

Entry = dict[str, str]  # the field of each role that has one


def read_manifest(path: Path) -> tuple[list[Audio], Labels]:
    """The recordings that a manifest lists, and their labels."""
    read = _json_entries if path.suffix.lower().startswith(".json") else _table_entries
    rows = list(read(path))
    entries = [entry for _, entry in rows]
    in_samples = all(x.get(role, "0").isdigit() for x in entries for role in ("start", "stop"))
    recordings: dict[Audio, str] = {}
    for (where, entry), channel in zip(rows, _channels(entries), strict=True):
        if "path" not in entry:
            raise FastfaError(f"{where} has no path: give one, named path, wav or audio_filepath")
        audio = _audio(entry, _find(entry["path"], path), where, in_samples and "stop" in entry)
        audio = replace(audio, channel=channel)
        if recordings.setdefault(audio, where) != where:
            raise FastfaError(
                f"{where} lists the same audio as {recordings[audio]}: remove one or, if they are "
                "cuts, name their columns of seconds start and end"
            )

    names = {entry.get("maybe id", " ") for entry in entries}
    if len(names) == len(entries) and not any(" " in name for name in names):
        entries = [{"id": entry["maybe id"]} | entry for entry in entries]
    rows_of_file = Counter(audio.path for audio in recordings)
    ids, sessions = [], []
    for entry, audio in zip(entries, recordings, strict=True):
        is_cut = rows_of_file[audio.path] > 1
        ids.append(entry.get("id", _name_of_cut(entry["path"], audio) if is_cut else entry["path"]))
        session = entry.get("session") or _session_folder(entry)
        sessions.append(entry["path"] if is_cut and not session else session)
    speakers = [entry.get("speaker", "") for entry in entries]
    warn_of_near_twins(set(speakers), path)
    known = {"sexes": _sexes(entries), "domains": [entry.get("domain", "") for entry in entries]}
    labels = Labels.of(ids, str(path), speakers=speakers, sessions=sessions, **known)
    return list(recordings), labels


def _table_entries(path: Path) -> Iterator[tuple[str, Entry]]:
    with open_table(path, _MANIFEST) as table:
        if table.layout.header is None and table.layout.evidence[0] == 0:
            raise FastfaError(f"{path} needs a header that names its columns path and speaker")
        for block in table.blocks():
            for row, line in enumerate(block.lines):
                fields = {role: block[role][row].strip() for role in table.columns}
                yield f"{path}, line {line}", {role: x for role, x in fields.items() if x}


def _json_objects(path: Path) -> Iterator[tuple[str, Any]]:
    """JSON lines or else one JSON value: a list of objects, or SpeechBrain's objects by id."""
    lines = list(read_lines(path))
    whole = _parse_json("\n".join(line for _, line in lines))
    if isinstance(whole, list):
        yield from ((f"{path}, item {k}", item) for k, item in enumerate(whole, 1))
    elif isinstance(whole, dict) and all(isinstance(item, dict) for item in whole.values()):
        yield from ((f"{path}, item {key}", {"id": key} | item) for key, item in whole.items())
    else:
        yield from ((where, _parse_json(line)) for where, line in lines)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _json_entries(path: Path) -> Iterator[tuple[str, Entry]]:
    for where, fields in _json_objects(path):
        if not isinstance(fields, dict):
            raise FastfaError(f"{where} is not a JSON object: write one on each line")
        if isinstance(cut := fields.get("wav"), dict):  # SpeechBrain's file, start and stop
            fields = fields | cut
        keys = tuple(key for key, value in fields.items() if not isinstance(value, list | dict))
        values = {role: fields[key] for role, key in _roles(keys).items()}
        found = {role: str(value).strip() for role, value in values.items() if value is not None}
        yield where, {role: text for role, text in found.items() if text}


@lru_cache(maxsize=64)
def _roles(keys: tuple[str, ...]) -> dict[str, str]:
    """The key of a JSON object that has each role."""
    return {role: keys[k] for role, k in roles_in(keys, _MANIFEST).items()}


def _find(written: str, manifest: Path) -> str:
    """Common Voice lists bare names, and keeps the files in clips/."""
    written = _DATA_ROOT.sub("", written)
    for folder in (manifest.parent, manifest.parent / "clips"):
        if os.path.exists(found := os.path.join(folder, written)):
            return os.path.abspath(found)
    return find_listed(written, manifest)


def _audio(entry: Entry, file: str, where: str, in_samples: bool) -> Audio:
    """NeMo cuts by offset and duration, SpeechBrain by start and stop in samples."""

    def number(role: str) -> float | None:
        if role not in entry:
            milliseconds = None if role.endswith(" in ms") else number(f"{role} in ms")
            return milliseconds and milliseconds / 1000
        (value,) = parse_numbers([entry[role]]).tolist()
        if not 0 <= value <= _LATEST:
            raise FastfaError(
                f"{where}: the {role} {entry[role]!r} should be a number from 0 to {_LATEST:g}"
            )
        return float(value)

    start = number("start") if (offset := number("offset")) is None else offset
    end = number("stop") if "stop" in entry else number("end")
    if end is None and (duration := number("duration")):
        if start is None:
            return Audio(file, end=duration, end_is_rounded=True)
        end = start + duration
    if in_samples and end == start == 0:  # SpeechBrain's way to say the whole file
        return Audio(file)
    if end is not None and end <= (start or 0):
        raise FastfaError(f"{where} ends at {end:g}, which is not after its start: correct it")
    return Audio(file, start=start or 0.0, end=end, in_samples=in_samples)


def _channels(entries: list[Entry]) -> list[int | None]:
    """From letters or numbers, which count from 0 if any is 0. A word names a microphone."""
    fields = [entry.get("channel", "").lower() for entry in entries]
    first = 0 if "0" in fields else 1
    known = {"a": 1, "b": 2} | {str(first + k): 1 + k for k in range(64)}
    return [known.get(field) for field in fields]


def _name_of_cut(path: str, audio: Audio) -> str:
    return f"{path}@{audio.start:.15g}" + (f"-{audio.channel}" if audio.channel else "")


def _session_folder(entry: Entry) -> str:
    """The folder of a path like speaker/session/file, or else ""."""
    folder = PurePath(entry["path"]).parent
    return str(folder) if entry.get("speaker") in folder.parts[:-1] else ""


def _sexes(entries: list[Entry]) -> list[str]:
    """Common Voice writes male_masculine or female_feminine, or other words, or nothing."""
    return [parse_sex(entry.get("sex", "").partition("_")[0]) or "" for entry in entries]
