"""Turn a corpus into chunks of frames, and find the recordings that give none."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows, take_rows
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace, fingerprint
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.features.front_end import FrontEnd, GivenFeatures
from fastfa.features.mfcc import HOP_SECONDS
from fastfa.gmm.mixture import as_frames
from fastfa.io.audio import Audio, probe_audio, read_audio
from fastfa.io.corpus import Corpus, Recording
from fastfa.io.samples import Channel

log = logging.getLogger(__name__)

AnyFrontEnd = FrontEnd | GivenFeatures
FRAMES_PER_RECORDING = 1000  # a chunk of B recordings holds at most B times this many frames
_MAX_DEFAULT_RATE = 16000
_PROBED_TOGETHER = 1024


@dataclass
class Frames:
    """A chunk of a corpus: recording ``rows[r]`` has ``values[edges[r] : edges[r + 1]]``."""

    values: Array  # (T, F)
    edges: Array  # (R + 1,)
    rows: Array  # (R,) in the corpus
    failed: Array  # the rows that gave no frames
    reasons: Array  # for each of those

    def thinned(self, stride: float) -> Self:
        """Every ``stride``-th frame of each recording, whichever chunk it is in."""
        picks = [
            start + np.arange(stride * (row * 0.618034 % 1), stop - start, stride).astype(np.intp)
            for row, (start, stop) in zip(self.rows, pairwise(self.edges), strict=True)
        ]
        values = take_rows(self.values, np.concatenate([np.empty(0, np.intp), *picks]))
        return replace(self, values=values, edges=np.cumsum([0, *map(len, picks)]))


def report_unusable(corpus: Corpus, failures: Iterable[tuple[Array, Array]], skip: bool) -> None:
    """Refuse or list the recordings in chunks' ``failed`` and ``reasons``, all together."""
    pairs = (pair for rows, reasons in failures for pair in zip(rows, reasons, strict=True))
    problems = {corpus.ids[row]: str(reason) for row, reason in pairs}
    if len(problems) == len(corpus):
        raise UnusableRecordingsError(problems, "That is all of them: repair them")
    if problems and not skip:
        remedy = "Repair or remove them, or go on with the rest with --skip-unusable"
        raise UnusableRecordingsError(problems, remedy)
    for name, reason in problems.items():
        log.warning(f"skipped {name}: {reason}")


class Speech:
    """A corpus whose headers have been read, so that work on it can be planned."""

    def __init__(self, corpus: Corpus, space: Workspace) -> None:
        self.corpus, self.space = corpus, space
        paths = [recording.path for recording in corpus.recordings]
        space.check_visible(paths[:: len(paths) // 2000 + 1])
        starts = range(0, len(corpus), _PROBED_TOGETHER)
        groups = space.chunks([corpus.recordings[k : k + _PROBED_TOGETHER] for k in starts])
        # The form is the sample rate, or the number of stored features; 0 if unreadable.
        self.forms, self.frames = np.concatenate(list(groups.map(_probe).each("headers"))).T

    @property
    def seconds(self) -> float:
        """The duration of all the recordings, silence included."""
        return float(self.frames.sum()) * HOP_SECONDS

    def front_end(self, wanted: AnyFrontEnd | None) -> AnyFrontEnd:
        """The front end to train with: the one wanted, completed by the corpus's usual form."""
        counts = Counter(self.forms[self.forms > 0].tolist())
        usual = max(counts, key=lambda form: (counts[form], -form), default=_MAX_DEFAULT_RATE)
        wanted = wanted or (FrontEnd() if self.corpus.has_audio else GivenFeatures())
        self.check_kind(wanted)
        if isinstance(wanted, GivenFeatures):
            return replace(wanted, size=wanted.size or (usual if counts else 1))
        return replace(wanted, sample_rate=wanted.sample_rate or min(usual, _MAX_DEFAULT_RATE))

    def check_kind(self, front_end: AnyFrontEnd) -> None:
        """Refuse audio for a model of stored features, and the reverse."""
        if self.corpus.has_audio != isinstance(front_end, FrontEnd):
            needs = "stored features: give a feats.scp" if self.corpus.has_audio else "audio"
            raise FastfaError(f"this model needs {needs}, not {self.corpus.labels.source}")

    def chunks(self, front_end: AnyFrontEnd, batch: int) -> Chunks[Frames]:
        """Frames in chunks of about equal size, with at most ``batch`` recordings each."""
        corpus, edges = self.corpus, self._edges(batch)
        groups = [(a, corpus.recordings[a:b]) for a, b in pairwise(edges)]
        step = partial(_extract, front_end, corpus.channel, corpus.upsample)
        return self.space.chunks(groups).map(step)

    def _edges(self, batch: int) -> list[int]:
        most = batch * FRAMES_PER_RECORDING
        count = max(-(-len(self.frames) // batch), -(-self.frames.sum() // most))
        count += -count % self.space.workers  # the same number for each
        size, edges, held = -(-len(self.frames) // count), [0], 0
        for row, frames in enumerate(self.frames.tolist()):
            if row - edges[-1] == size or (held and held + frames > most):
                edges.append(row)
                held = 0
            held += frames
        return [*edges, len(self.frames)]

    @cached_property
    def identity(self) -> str:
        """Changes whenever a recording does. Only a work folder needs it."""
        if self.space.folder is None:
            return ""
        corpus = self.corpus
        files = [(recording, *_stamps(recording)) for recording in corpus.recordings]
        return fingerprint(files, corpus.channel, corpus.upsample)


def _stamps(recording: Recording) -> Iterator[tuple[int, ...]]:
    voiced = None if isinstance(recording, Audio) else recording.voiced
    for source in (recording, voiced):
        if source is not None and os.path.exists(source.path):
            info = os.stat(source.path)
            yield info.st_size, info.st_mtime_ns, info.st_ctime_ns


def _probe(recordings: Sequence[Recording]) -> Array:
    def one(recording: Recording) -> tuple[int, int]:
        try:
            if isinstance(recording, Audio):
                rate, seconds = probe_audio(recording)
                return rate, int(seconds / HOP_SECONDS)
            matrix = recording.matrix.read()
            return (matrix.shape[1], len(matrix)) if matrix.ndim == 2 else (0, 0)
        except FastfaError:  # reported with all the others, when the frames are made
            return 0, 0

    # A plain header takes less time to read than threads take to hand over the GIL.
    plain = all(x.path.lower().endswith((".wav", ".sph")) for x in recordings)
    return np.array([*map(one, recordings)] if plain else thread_map(one, recordings), np.int64)


def _extract(
    front_end: AnyFrontEnd, channel: Channel, upsample: bool, group: tuple[int, Sequence[Recording]]
) -> Frames:
    def one(recording: Recording) -> Array | str:
        try:
            if isinstance(front_end, FrontEnd):
                assert isinstance(recording, Audio)
                return front_end.transform_mono(*read_audio(recording, channel), upsample)
            assert not isinstance(recording, Audio)
            return as_frames(front_end.transform(*recording.read()))
        except FastfaError as error:
            return str(error)

    first, recordings = group
    results = thread_map(one, recordings)
    parts = [result for result in results if not isinstance(result, str)]
    failed = np.array([isinstance(result, str) for result in results])
    values, edges = (
        join_rows(parts or [np.empty((0, front_end.dim), np.float32)]),
        np.cumsum([0, *map(len, parts)]),
    )
    reasons = np.array([result for result in results if isinstance(result, str)], dtype=str)
    rows = first + np.arange(len(results))
    return Frames(values, edges, rows[~failed], rows[failed], reasons)
