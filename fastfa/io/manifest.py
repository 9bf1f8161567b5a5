"""Manifests: a row of CSV, TSV or JSON for each recording, with its path and its speaker."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

from fastfa.errors import FastfaError
from fastfa.files import find_listed
from fastfa.io.audio import Audio
from fastfa.io.fields import parse_numbers, parse_sex
from fastfa.io.label_files import HEADINGS, PATH_HEADING, warn_of_near_twins
from fastfa.io.labels import Labels
from fastfa.io.table import open_table
from fastfa.io.table_layout import Form, matching_columns
from fastfa.io.text import read_lines

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

_MANIFEST = Form(
    description="'path speaker'",
    headings={
        "path": (PATH_HEADING,),
        "speaker": HEADINGS["speaker"],
        "id": ("(utt|utterance|segment)(id)?", "id|key"),
        "session": HEADINGS["session"],
        "sex": HEADINGS["sex"],
        "offset": ("offset",),
        "duration": ("duration",),
        "start": ("(start|begin)(time)?",),
        "end": ("end(time)?",),
        "stop": ("stop",),
    },
    required=("path",),
    orders=(("path", "speaker"),),
)
_DATA_ROOT = re.compile(r"^(\$\w+|\{\w+\})/")  # SpeechBrain's placeholder for the corpus's folder

Entry = dict[str, str]  # the field of each role that has one


def read_manifest(path: Path) -> tuple[list[Audio], Labels]:
    """The recordings that a manifest lists, and their labels."""
    read = _json_entries if path.suffix.lower().startswith(".json") else _table_entries
    recordings, entries = [], []
    for where, entry in read(path):
        if "path" not in entry:
            raise FastfaError(f"{where} has no path: give one, named path, wav or audio_filepath")
        recordings.append(_audio(entry, _find(entry["path"], path), where))
        entries.append(entry)

    rows_of_file = Counter(audio.path for audio in recordings)
    ids, sessions = [], []
    for entry, audio in zip(entries, recordings, strict=True):
        is_cut = rows_of_file[audio.path] > 1
        ids.append(entry.get("id", entry["path"] + (f"@{audio.start:.15g}" if is_cut else "")))
        session = entry.get("session") or _session_folder(entry)
        sessions.append(entry["path"] if is_cut and not session else session)
    speakers = [entry.get("speaker", "") for entry in entries]
    warn_of_near_twins(set(speakers), path)
    labels = Labels.of(ids, str(path), speakers=speakers, sessions=sessions, sexes=_sexes(entries))
    return recordings, labels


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
        keys = [key for key, value in fields.items() if isinstance(value, str | int | float)]
        found = {role: str(fields[key]).strip() for role, key in _roles(tuple(keys)).items()}
        yield where, {role: text for role, text in found.items() if text}


@lru_cache(maxsize=64)
def _roles(keys: tuple[str, ...]) -> dict[str, str]:
    """The key of a JSON object that has each role."""
    found = {role: matching_columns(keys, x) for role, x in _MANIFEST.headings.items()}
    return {role: keys[columns[0]] for role, columns in found.items() if columns}


def _find(written: str, manifest: Path) -> str:
    """Common Voice lists bare names, and keeps the files in clips/."""
    written = _DATA_ROOT.sub("", written)
    for folder in (manifest.parent, manifest.parent / "clips"):
        if os.path.exists(found := os.path.join(folder, written)):
            return os.path.abspath(found)
    return find_listed(written, manifest)


def _audio(entry: Entry, file: str, where: str) -> Audio:
    """NeMo cuts by offset and duration, SpeechBrain by start and stop in samples."""

    def number(role: str) -> float | None:
        if role not in entry:
            return None
        (value,) = parse_numbers([entry[role]]).tolist()
        if not 0 <= value < math.inf:
            raise FastfaError(f"{where}: the {role} {entry[role]!r} should be a number from 0")
        return float(value)

    in_samples = entry.get("stop", "").isdigit() and entry.get("start", "0").isdigit()
    start = number("offset") if "offset" in entry else number("start")
    end = number("stop") if "stop" in entry else number("end")
    if end is None and start is not None and (duration := number("duration")):
        end = start + duration
    if in_samples and end == start == 0:  # SpeechBrain's way to say the whole file
        return Audio(file)
    if end is not None and end <= (start or 0):
        raise FastfaError(f"{where} ends at {end:g}, which is not after its start: correct it")
    return Audio(file, start=start or 0.0, end=end, in_samples=in_samples)


def _session_folder(entry: Entry) -> str:
    """The folder of a path like speaker/session/file, or else ""."""
    folder = PurePath(entry["path"]).parent
    return str(folder) if entry.get("speaker") in folder.parts[:-1] else ""


def _sexes(entries: list[Entry]) -> list[str]:
    """Common Voice writes male_masculine or female_feminine, or other words, or nothing."""
    return [parse_sex(entry.get("sex", "").partition("_")[0]) or "" for entry in entries]
