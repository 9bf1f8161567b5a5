"""The recordings to diarise: whole files, or the cuts that a corpus takes from each file."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.files import PathLike
from fastfa.io.audio import Audio
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Samples, probe
from fastfa.io.lists.names import without_suffix
from fastfa.io.lists.rttm import Turn, by_recording, rttm_name
from fastfa.spans import intersection, union

_OVERSHOOT = 1.0  # seconds, by which a turn may outlast its recording


class Conversation(NamedTuple):
    """Audio that is diarised as one.

    Attributes
    ----------
    name
        What an RTTM calls it.
    audio
        From the start of the first cut to the end of the last.
    cuts : (N, 2)
        The stretches that count, in seconds from the start of the file. They do not overlap.
    rows
        The corpus's recordings that it consists of.
    all_is_speech
        Whether the user has marked the cuts as speech.
    """

    name: str
    audio: Audio | Samples
    cuts: Array
    rows: list[int]
    all_is_speech: bool = False

    @property
    def start(self) -> float:
        """The time in the file at which ``audio`` starts."""
        return self.audio.start if isinstance(self.audio, Audio) else 0.0


def conversations_in(corpus: Corpus) -> list[Conversation]:
    """Group a corpus's recordings by their file and channel."""
    if not corpus.has_audio:
        raise FastfaError(f"{corpus.labels.source} holds features, and this needs audio")
    groups: dict[object, list[int]] = {}
    for row, recording in enumerate(corpus.recordings):
        key = _whole(recording) if isinstance(recording, Audio) and _is_cut(recording) else row
        groups.setdefault(key, []).append(row)
    conversations = [_conversation(corpus, rows) for rows in groups.values()]
    conversations = _with_sides_named(conversations)
    counts = Counter(conversation.name for conversation in conversations)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FastfaError(
            f"an RTTM names a recording by its stem, and {corpus.labels.source} has several named "
            f"{some(repeated)}: rename them, or diarise them apart"
        )
    return conversations


def turns_in(
    conversations: list[Conversation], turns: Iterable[Turn] | PathLike
) -> list[list[Turn]]:
    """Each conversation's part of some turns, which must lie in it. They may be of others too."""
    source = turns if isinstance(turns, str | os.PathLike) else "the turns given"
    listed = {_key(name): own for name, own in by_recording(turns).items()}
    found = [listed.get(_key(conversation.name), []) for conversation in conversations]
    if not any(found):
        raise FastfaError(
            f"{source} has turns in {some(listed) or 'no recording'}, and none in "
            f"{some(x.name for x in conversations)}: name each recording by its file's stem"
        )
    for (name, audio, *_), own in zip(conversations, found, strict=True):
        seconds = probe(_whole(audio) if isinstance(audio, Audio) else audio).seconds
        if seconds and (last := max((x.end for x in own), default=0)) > seconds + _OVERSHOOT:
            raise FastfaError(
                f"{source} has speech until {last:g} s in {name}, which lasts {seconds:.2f} s: "
                "correct its times"
            )
    return found


def within_speech(
    conversations: list[Conversation], speech: Iterable[Turn] | PathLike
) -> list[Conversation]:
    """The same conversations, cut to the speech that a user has marked."""
    marked = [union([(x.start, x.end) for x in own]) for own in turns_in(conversations, speech)]
    return [
        whole._replace(cuts=intersection(whole.cuts, spans)[0], all_is_speech=True)
        for whole, spans in zip(conversations, marked, strict=True)
    ]


def _with_sides_named(conversations: list[Conversation]) -> list[Conversation]:
    """Call the channels that a manifest lists apart "call-1" and "call-2", unless it names them."""
    counts, named = Counter(conversation.name for conversation in conversations), []
    for conversation in conversations:
        audio, name = conversation.audio, conversation.name
        if isinstance(audio, Audio) and isinstance(audio.channel, int):
            is_unnamed = counts[name] > 1 or name.startswith(f"{PurePath(audio.path).name}@")
            name = f"{_stem(audio.path)}-{audio.channel}" if is_unnamed else name
        named.append(conversation._replace(name=name))
    return named


def _key(recording: str) -> str:
    return unicodedata.normalize("NFC", rttm_name(without_suffix(recording)))


def _is_cut(audio: Audio) -> bool:
    return (
        bool(audio.start)
        or (audio.end is not None and not audio.end_is_rounded)
        or bool(audio.name)
    )


def _whole(audio: Audio) -> Audio:
    return replace(audio, start=0.0, end=None, in_samples=False)


def _stem(path: str) -> str:
    return without_suffix(PurePath(path).name)


def _conversation(corpus: Corpus, rows: list[int]) -> Conversation:
    first = corpus.recordings[rows[0]]
    assert isinstance(first, Audio | Samples)
    if isinstance(first, Samples) or not _is_cut(first):
        return Conversation(_stem(corpus.ids[rows[0]]), first, np.array([[0, math.inf]]), rows)
    cuts = union([_seconds(corpus.recordings[row]) for row in rows])  # type: ignore[arg-type]
    start, end = float(cuts[0, 0]), float(cuts[-1, 1])
    audio = replace(_whole(first), start=start, end=None if end == math.inf else end)
    return Conversation(first.name or _stem(first.path), audio, cuts, rows)


def _seconds(cut: Audio) -> tuple[float, float]:
    unit = (probe(_whole(cut)).resolution or 1) if cut.in_samples else 1
    return cut.start / unit, math.inf if cut.end is None else cut.end / unit
