"""Write who spoke when, by itself or on a transcript, in the format that a file's suffix names."""

import json
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from fastfa.errors import FastfaError, some
from fastfa.files import PathLike, write_whole
from fastfa.io.lists.rttm import Turn, by_recording, write_rttm
from fastfa.io.transcripts.subtitles import Cue, as_subtitles
from fastfa.io.transcripts.transcript import Transcript, times_of, words_of
from fastfa.spans import union

log = logging.getLogger(__name__)

_FAR = 5.0  # seconds from any speech, at which a segment is probably not of this recording
_ROUNDING = 1e-6


def write_turns(
    path: PathLike, turns: Iterable[Turn] | PathLike, transcript: PathLike | None = None
) -> None:
    """Write turns as JSON, SRT or VTT if the path has that suffix, and otherwise as RTTM.

    Parameters
    ----------
    path
        The file to write. Subtitles can hold only one recording.
    turns
        What ``diarise`` gave, or an RTTM file.
    transcript
        The path of Whisper's JSON, or of an SRT or VTT file, for the one recording. It is written
        in place of the turns. A segment or word goes to the speaker who has most of its time.

    Examples
    --------
    >>> fastfa.write_turns("call.vtt", [fastfa.Turn("call", 0, 6, "Ann")])
    """
    recordings, kind = by_recording(turns), _kind(path)
    check_recordings(path, recordings, transcript is not None)
    turns = [turn for own in recordings.values() for turn in own]
    if transcript is not None:
        _write_transcript(path, Transcript.read(transcript), turns)
    elif kind == "json":
        _write_json(path, [x._asdict() | {"probability": x.probability} for x in turns])
    elif kind == "rttm":
        write_rttm(path, turns)
    else:
        cues = [Cue(turn.start, turn.end, turn.speaker) for turn in turns]
        _write_text(path, as_subtitles(cues, None, kind))


def check_recordings(path: PathLike, recordings: Collection[str], has_transcript: bool) -> None:
    """Refuse several recordings for an output that can hold only one."""
    if (has_transcript and len(recordings) != 1) or (
        len(recordings) > 1 and _kind(path) in ("srt", "vtt")
    ):
        raise FastfaError(
            f"{'a transcript' if has_transcript else path} is of one recording, not of "
            f"{some(recordings) or 'none'}: take each by itself"
        )


def _kind(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()[1:]
    return suffix if suffix in ("json", "srt", "vtt") else "rttm"


def _write_transcript(path: PathLike, transcript: Transcript, turns: list[Turn]) -> None:
    kind, cues, subtitles = _kind(path), transcript.cues, transcript.subtitles
    speakers, distances = _speakers_during([cue[:2] for cue in cues], turns)
    if far := [f"{x.start:g} s" for x, gap in zip(cues, distances, strict=True) if gap > _FAR]:
        log.warning(
            f"{turns[0].recording} has no speech near the transcript's segment(s) at {some(far)}, "
            "so they went to the nearest speaker: check that the transcript is this recording's"
        )
    if kind == "json":
        _name_segments(transcript.document, speakers, turns)
        _write_json(path, transcript.document)
    elif kind == "rttm":
        pairs = zip(cues, speakers, strict=True)
        write_rttm(path, (Turn(turns[0].recording, x.start, x.end, name) for x, name in pairs))
    elif subtitles and subtitles.kind == kind:
        _write_text(path, subtitles.with_speakers(speakers))
    else:
        _write_text(path, as_subtitles(cues, speakers, kind))


def _name_segments(document: dict, speakers: list[str], turns: list[Turn]) -> None:  # type: ignore[type-arg]
    """Put a speaker on each segment and word. A word with no times gets its segment's."""
    words = words_of(document, "word_segments") + words_of(document)
    for segment, speaker in zip(document["segments"], speakers, strict=True):
        for item in (segment, *words_of(segment)):
            item["speaker"] = speaker
        words += words_of(segment)
    timed = [(word, times) for word in words if (times := times_of(word))]
    names, _ = _speakers_during([times for _, times in timed], turns)
    for (word, _), name in zip(timed, names, strict=True):
        word["speaker"] = name


def _speakers_during(
    spans: Sequence[tuple[float, float]], turns: list[Turn]
) -> tuple[list[str], list[float]]:
    """Who talks longest in each stretch, or else nearest to it; and how many seconds away."""
    names, (starts, ends) = sorted({x.speaker for x in turns}), np.reshape(spans, (-1, 2)).T
    merits = np.empty((len(names), len(starts)))
    for row, name in enumerate(names):
        edges = union([(x.start, x.end) for x in turns if x.speaker == name]).ravel()
        talked = np.append(0, np.cumsum(np.diff(edges) * (np.arange(1, len(edges)) % 2)))
        overlaps = np.interp(ends, edges, talked) - np.interp(starts, edges, talked)
        places, padded = np.searchsorted(edges, starts), np.hstack([-np.inf, edges, np.inf])
        gaps = np.minimum(starts - padded[places], padded[places + 1] - ends) * (places % 2 == 0)
        merits[row] = np.where(overlaps > _ROUNDING, overlaps, -gaps.clip(min=0))
    return [names[row] for row in merits.argmax(axis=0)], (-merits.max(axis=0)).tolist()


def _write_json(path: PathLike, value: object) -> None:
    _write_text(path, json.dumps(value, ensure_ascii=False) + "\n")


def _write_text(path: PathLike, text: str) -> None:
    with write_whole(path) as file:
        file.write(text.encode(errors="backslashreplace"))
