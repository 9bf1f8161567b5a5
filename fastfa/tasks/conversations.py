"""The recordings to diarise: whole files, or the cuts that a corpus takes from each file."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError, some
from fastfa.io.audio import Audio
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Samples, probe
from fastfa.io.lists.names import without_suffix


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
    """

    name: str
    audio: Audio | Samples
    cuts: Array
    rows: list[int]

    @property
    def start(self) -> float:
        """The time in the file at which ``audio`` starts."""
        return float(self.cuts[0, 0])

    def cut_at(self, times: Array) -> Array:
        """The cut that each time lies in, or -1."""
        latest = np.searchsorted(self.cuts[:, 0], times, "right") - 1
        return np.where(times < self.cuts[latest, 1], latest, -1)


def conversations_in(corpus: Corpus) -> list[Conversation]:
    """Group a corpus's recordings by their file and channel."""
    groups: dict[object, list[int]] = {}
    for row, recording in enumerate(corpus.recordings):
        key = _whole(recording) if isinstance(recording, Audio) and _is_cut(recording) else row
        groups.setdefault(key, []).append(row)
    conversations = [_conversation(corpus, rows) for rows in groups.values()]
    counts = Counter(conversation.name for conversation in conversations)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FastfaError(
            f"an RTTM names a recording by its stem, and {corpus.labels.source} has several named "
            f"{some(repeated)}: rename them, or diarise them apart"
        )
    return conversations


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
    cuts: list[list[float]] = []
    for start, end in sorted(_seconds(corpus.recordings[row]) for row in rows):  # type: ignore[arg-type]
        if cuts and start <= cuts[-1][1]:
            cuts[-1][1] = max(end, cuts[-1][1])
        else:
            cuts.append([start, end])
    start, end = cuts[0][0], cuts[-1][1]
    audio = replace(_whole(first), start=start, end=None if end == math.inf else end)
    return Conversation(first.name or _stem(first.path), audio, np.array(cuts), rows)


def _seconds(cut: Audio) -> tuple[float, float]:
    unit = (probe(_whole(cut)).resolution or 1) if cut.in_samples else 1
    return cut.start / unit, math.inf if cut.end is None else cut.end / unit
