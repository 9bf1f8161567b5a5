"""Who spoke when, in NIST's RTTM format; and the regions to score, in its UEM format."""

import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from fastfa.errors import FastfaError
from fastfa.files import PathLike, write_whole
from fastfa.io.tables.fields import parse_numbers
from fastfa.io.tables.text import read_lines, words_in
from fastfa.io.tables.writing import refuse_formulas
from fastfa.printable import UNPRINTABLE

_OTHER_TYPES = """spkr-info segment noscore no_rt_metadata lexeme non-lex non-speech filler edit ip
    su cb a/p type""".split()
_FIELDS = 10
_LATEST_SECOND = 1e12
_UNUSED = r"<?n/?a>?|none|null|-|"
_CONFIDENCE = re.compile(rf"{_UNUSED}|-?\d*[.,]\d+(e-?\d+)?", re.IGNORECASE)


class _TurnFields(NamedTuple):
    recording: str
    start: float
    end: float
    speaker: str


class Turn(_TurnFields):
    """One speaker's stretch of a recording.

    Parameters
    ----------
    recording
        Its name.
    start, end
        In seconds.
    speaker
        A name, which need only mean the same within the recording.

    Attributes
    ----------
    probability
        How sure ``diarise`` is of the speaker, from 0 to 1. Other turns have None.
    """

    probability: float | None = None


def read_rttm(path: PathLike) -> list[Turn]:
    """Read the SPEAKER lines of an RTTM file."""
    turns = []
    for where, line in read_lines(path):
        if not (fields := _fields(line)) or fields[0].lower() in _OTHER_TYPES:
            continue
        if fields[0].lower() != "speaker" or not _in_their_places(fields):
            raise FastfaError(
                f"{where} should be 'SPEAKER recording 1 start duration <NA> <NA> speaker <NA> "
                "<NA>', with no blank in a name. Put ';;' before a title or a comment"
            )
        start, duration = parse_numbers(fields[3:5]).tolist()
        if not (0 <= start <= _LATEST_SECOND and 0 <= duration <= _LATEST_SECOND):
            raise FastfaError(
                f"{where} has the times {fields[3]!r} and {fields[4]!r}: give seconds"
            )
        turns.append(Turn(fields[1], start, start + duration, fields[7]))
    return turns


def _fields(line: str) -> list[str]:
    """Split a line at the kind of separator that comes first. A comment has no fields."""
    separator = re.match(r"[^ \t,;]*([\t,;]?)", line)[1]  # type: ignore[index]
    fields = [word.strip(' "') for word in (line.split(separator) if separator else words_in(line))]
    return fields if fields[0] else []


def _in_their_places(fields: list[str]) -> bool:
    """Whether no blank in a name has shifted a line's fields.

    One in the recording's name moves a time to the sixth field. One in the speaker's moves a word,
    or the number of "Speaker 2", to the confidence.
    """
    return (
        8 <= len(fields) <= _FIELDS
        and math.isnan(parse_numbers(fields[5:6])[0])
        and all(map(_CONFIDENCE.fullmatch, fields[8:9]))
    )


def by_recording(turns: Iterable[Turn] | PathLike) -> dict[str, list[Turn]]:
    """Each recording's turns, less the empty ones."""
    groups: dict[str, list[Turn]] = {}
    for turn in read_rttm(turns) if isinstance(turns, str | os.PathLike) else turns:
        if not isinstance(turn, Turn):
            raise FastfaError(f"{turn!r} is no turn: give Turn(recording, start, end, speaker)")
        if turn.end > turn.start:
            groups.setdefault(turn.recording, []).append(turn)
    return groups


def read_uem(path: PathLike) -> list[Turn]:
    """Read the regions to score, from lines of ``recording channel start end``."""
    regions = []
    for where, line in read_lines(path):
        if not (fields := _fields(line)):
            continue
        start, end = parse_numbers(fields[2:]).tolist() if len(fields) == 4 else (math.nan,) * 2
        if not 0 <= start <= end <= _LATEST_SECOND:
            raise FastfaError(
                f"{where} should be 'recording 1 start end', in seconds and with no blank in a "
                "name. Put ';;' before a title or a comment"
            )
        regions.append(Turn(fields[0], start, end, ""))
    return regions


def write_rttm(path: PathLike, turns: Iterable[Turn]) -> None:
    """Write an RTTM file. The format has no quotes, so blanks in a name become underscores."""
    written: dict[str, str] = {}

    def field(name: str) -> str:
        plain = rttm_name(name)
        refuse_formulas(path, [plain])
        if not plain or written.setdefault(plain, name) != name:
            raise FastfaError(f"{path} cannot tell {name!r} from {written.get(plain)!r}: rename it")
        return plain

    with write_whole(path) as file:
        for recording, start, end, speaker in turns:
            times = f"{start:.3f} {round(end, 3) - round(start, 3):.3f}"
            line = f"SPEAKER {field(recording)} 1 {times} <NA> <NA> {field(speaker)} <NA> <NA>\n"
            file.write(line.encode())


def rttm_name(name: str) -> str:
    """A name as an RTTM file can hold it."""
    return UNPRINTABLE.sub("_", re.sub(r'[\s"]', "_", name))
