"""Read a transcript in any of its formats."""

import json
from typing import Any, NamedTuple, Self

from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.io.tables.text import read_text
from fastfa.io.transcripts.subtitles import Cue, Subtitles

_MOST_CHARACTERS = 2**28
_LATEST_SECOND = 1e9


class Transcript(NamedTuple):
    """A transcript as Whisper's JSON has it, and any subtitles that it was made from."""

    document: dict[str, Any]
    subtitles: Subtitles | None = None

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read Whisper's JSON, SRT or VTT. The content says which it is."""
        text = read_text(path, _MOST_CHARACTERS)
        if not text.lstrip().startswith(("{", "[")):
            subtitles = Subtitles.parse(text, path)
            return cls({"segments": [cue._asdict() for cue in subtitles.cues]}, subtitles)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FastfaError(f"{path} is not valid JSON ({error}): write it again") from None
        if not (isinstance(document, dict) and isinstance(document.get("segments"), list)):
            raise FastfaError(f"{path} has no list of 'segments': give Whisper's JSON, SRT or VTT")
        for number, segment in enumerate(document["segments"], 1):
            if not _is_segment(segment):
                raise FastfaError(
                    f"{path}, segment {number} should have a 'text', a 'start' and a later 'end' "
                    "in seconds, and may have a list of 'words'"
                )
        return cls(document)

    @property
    def cues(self) -> list[Cue]:
        """The times and text of each segment."""
        return [Cue(x["start"], x["end"], x["text"]) for x in self.document["segments"]]


def times_of(item: dict[str, Any]) -> tuple[float, float] | None:
    """The start and end of a segment or a word, if it has sound ones."""
    start, end = item.get("start"), item.get("end")
    if not (isinstance(start, int | float) and isinstance(end, int | float)):
        return None
    return (start, end) if 0 <= start <= end <= _LATEST_SECOND else None


def words_of(item: dict[str, Any], key: str = "words") -> list[dict[str, Any]]:
    """The words that a segment, or the whole transcript, lists under a key."""
    words = item.get(key)
    return [word for word in words if isinstance(word, dict)] if isinstance(words, list) else []


def _is_segment(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("text"), str) and bool(times_of(item))
