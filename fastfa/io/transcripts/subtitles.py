"""Subtitles in SubRip's format (SRT) and in WebVTT."""

import html
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from fastfa.errors import FastfaError
from fastfa.printable import UNPRINTABLE

_TIME = r"(?:(\d{1,6}):)?([0-5]?\d):([0-5]?\d)(?:[.,](\d{1,9}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_LIKE_A_TIMING = re.compile(r"\s*\d+:\d\d\S*\s*[-–—]+\s?>|\s*-?[\d:.,]+\s*-->")
_NOT_SPOKEN = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_SRT_TAG = re.compile(r"</?(?:[biu]|font(?:\s[^<>]*)?)>|\{\\[^{}]*\}", re.IGNORECASE)
_VTT_TAG, _VOICE = re.compile(r"<[^<>]*>"), re.compile(r"<v[ .][^<>]*>|</v>")
_STARTS_SRT_TAG = re.compile(r"(?<=[<{])(?=[A-Za-z/\\])|(?<=--)(?=>)")
_NUMBERED = re.compile(r"speaker\d+")
_WORD_JOINER = "\u2060"  # unseen. SRT has no escapes, so this keeps text from becoming a tag


class Cue(NamedTuple):
    """Some plain text, and the seconds at which it starts and ends."""

    start: float
    end: float
    text: str


class Subtitles(NamedTuple):
    """A file's format ("srt" or "vtt") and lines, its cues, and the lines of each cue's text."""

    kind: str
    lines: list[str]
    cues: list[Cue]
    places: list[list[int]]

    @classmethod
    def parse(cls, text: str, path: object) -> Self:
        """Read the text of a file in either format."""
        lines = text.split("\n")
        kind = "vtt" if text.lstrip()[:6].upper() == "WEBVTT" else "srt"
        timings = dict(_timings(lines, path))
        if not timings:
            raise FastfaError(f"{path} has no cues: give Whisper's JSON, an SRT or a VTT file")
        stops = [*list(timings)[1:], len(lines)]
        places = [_spoken(lines, k, stop, kind) for k, stop in zip(timings, stops, strict=True)]
        cues = [
            Cue(*times, _plain("\n".join(lines[k].strip() for k in own), kind))
            for times, own in zip(timings.values(), places, strict=True)
        ]
        return cls(kind, lines, cues, places)

    def with_speakers(self, speakers: Sequence[str]) -> str:
        """The file as it was, with a name on each cue in place of any that we gave before."""
        lines = list(self.lines)
        for own, speaker in zip(self.places, speakers, strict=True):
            if not own:
                continue
            if self.kind == "vtt":
                for k in own:
                    lines[k] = _VOICE.sub("", lines[k])
            else:
                name, _, rest = lines[own[0]].partition(": ")
                if rest and (name == speaker or _NUMBERED.fullmatch(name)):
                    lines[own[0]] = rest
            lines[own[0]] = _label(speaker, self.kind) + lines[own[0]]
        return "\n".join(lines)


def as_subtitles(cues: Sequence[Cue], speakers: Sequence[str] | None, kind: str) -> str:
    """The text of a file that has these cues, each with its speaker if they are given."""
    blocks = ["WEBVTT\n"] if kind == "vtt" else []
    for number, (start, end, text) in enumerate(cues, 1):
        lines = [_escaped(line.strip(), kind) for line in text.splitlines() if line.strip()]
        shown = (_label(speakers[number - 1], kind) if speakers else "") + "\n".join(lines)
        blocks.append(f"{number}\n{_clock(start, kind)} --> {_clock(end, kind)}\n{shown}\n")
    return "\n".join(blocks)


def _timings(lines: list[str], path: object) -> Iterator[tuple[int, tuple[float, float]]]:
    """The index of each line that starts a cue, and its times."""
    for k, line in enumerate(lines):
        if found := _TIMING.fullmatch(line):
            start, end = _seconds(*found.groups()[:4]), _seconds(*found.groups()[4:8])
            if end < start:
                raise FastfaError(f"{path}, line {k + 1} ends before it starts: correct its times")
            yield k, (start, end)
        elif _LIKE_A_TIMING.match(line):
            raise FastfaError(
                f"{path}, line {k + 1} should be like '00:01:02,500 --> 00:01:04,000'"
            )


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _spoken(lines: list[str], timing: int, stop: int, kind: str) -> list[int]:
    """The lines between two timings, less blank ones, comments, and the next cue's name."""
    own, in_comment = [], False
    for k in range(timing + 1, stop):
        if not lines[k - 1].strip() and kind == "vtt":
            in_comment = bool(_NOT_SPOKEN.match(lines[k]))
        if lines[k].strip() and not in_comment:
            own.append(k)
    if own and stop < len(lines):
        follows_blank, is_number = not lines[own[-1] - 1].strip(), lines[own[-1]].strip().isdigit()
        is_next_to_timing = own[-1] == stop - 1
        if is_number + follows_blank + is_next_to_timing >= 2:
            own.pop()
    return own


def _plain(text: str, kind: str) -> str:
    return html.unescape(_VTT_TAG.sub("", text)) if kind == "vtt" else _SRT_TAG.sub("", text)


def _escaped(text: str, kind: str) -> str:
    text = UNPRINTABLE.sub(" ", text)
    return html.escape(text, False) if kind == "vtt" else _STARTS_SRT_TAG.sub(_WORD_JOINER, text)


def _label(speaker: str, kind: str) -> str:
    name = _escaped(speaker, kind)
    return f"<v {name}>" if kind == "vtt" else f"{name}: "


def _clock(seconds: float, kind: str) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    text = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return text if kind == "vtt" else text.replace(".", ",")
