"""Turn a corpus into chunks of frames, and find the recordings that give none."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows, take_rows
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.features.front_end import FrontEnd
from fastfa.features.profile import MISFITS
from fastfa.features.steps import Features, FrameSteps, GivenFeatures
from fastfa.files import file_stamp
from fastfa.gmm.mixture import as_frames
from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM
from fastfa.io.corpus import Corpus
from fastfa.io.recordings import Recording, Samples, files_of, probe
from fastfa.io.samples import Channel
from fastfa.system.copies import Copier

log = logging.getLogger(__name__)

SECONDS_PER_RECORDING = 10  # a chunk of B recordings holds about B times this much audio at most
_PROBED_TOGETHER = 1024
_CHECKED_ON_WORKERS = 2000  # files
_GOLDEN_RATIO = 0.618034  # its multiples spread evenly over 0 to 1

Failures = tuple[Array, Array]  # the rows that gave no frames, and the reason for each


@dataclass(repr=False)
class Statistics(Stats):
    """Statistics with their recordings' profiles (R, P), if the front end makes any."""

    profile: Array | None = None


@dataclass
class Frames:
    """A chunk of a corpus: item ``rows[r]`` has ``values[edges[r] : edges[r + 1]]``.

    The items are the recordings or, in training, each recording followed by its copies.
    """

    values: Array  # (T, F)
    edges: Array  # (R + 1,)
    rows: Array  # (R,)
    profiles: Array  # (R, P)
    failed_rows: Array  # of recordings in the corpus
    reasons: Array

    @property
    def failures(self) -> Failures:
        """The recordings of this chunk that are unusable."""
        return self.failed_rows, self.reasons

    def thinned(self, stride: float) -> Self:
        """Every ``stride``-th frame of each recording, whichever chunk it is in."""
        picks = [np.empty(0, np.intp)]
        for row, (start, stop) in zip(self.rows, pairwise(self.edges), strict=True):
            first = stride * (row * _GOLDEN_RATIO % 1)
            picks.append(start + np.arange(first, stop - start, stride).astype(np.intp))
        values = take_rows(self.values, np.concatenate(picks))
        return replace(self, values=values, edges=np.cumsum([len(x) for x in picks]))

    def stats(self, ubm: UBM) -> Statistics:
        """The items' statistics, with their ``rows`` and their finished profiles."""
        stats, profiles = ubm.stats_of_joined(self.values, self.edges), None
        if self.profiles.shape[1]:
            profiles = self.profiles.copy()
            profiles[:, -MISFITS:] = ubm.misfit(stats)
        return Statistics(stats.n, stats.f, self.rows, profiles)


def report_unusable(corpus: Corpus, failures: Iterable[Failures], skip: bool) -> None:
    """Refuse the unusable recordings all together or, to ``skip`` them, list them."""
    problems: dict[str, str] = {}
    for rows, reasons in failures:
        problems |= {corpus.ids[row]: str(why) for row, why in zip(rows, reasons, strict=True)}
    if len(problems) == len(corpus):
        raise UnusableRecordingsError(
            problems, "No recording is usable: repair or replace the audio"
        )
    if problems and not skip:
        remedy = "Repair or remove them, or go on with the rest with `skip_unusable=True`"
        raise UnusableRecordingsError(problems, remedy)
    for name, reason in problems.items():
        log.warning(f"skipped {name}: {reason}")


class Speech:
    """A corpus whose headers have been read, so that work on it can be planned.

    Attributes
    ----------
    resolutions : (R,)
        Each recording's sample rate, or its number of stored features; 0 if it is unreadable.
    seconds : (R,)
        Each recording's duration.
    """

    def __init__(self, corpus: Corpus, workspace: Workspace) -> None:
        self.corpus, self.workspace = corpus, workspace
        workspace.preload("fastfa.system.training")
        self.check_visible(range(0, len(corpus), len(corpus) // _CHECKED_ON_WORKERS + 1))
        starts = range(0, len(corpus), _PROBED_TOGETHER)
        groups = workspace.chunks([corpus.recordings[k : k + _PROBED_TOGETHER] for k in starts])
        probes = np.concatenate(list(groups.map(_probe_all).each("headers")))
        self.resolutions, self.seconds = probes[:, 0].astype(int), probes[:, 1]

    def check_visible(self, rows: Iterable[int]) -> None:
        """Refuse recordings whose files exist here, but not where the passes run."""
        self.workspace.check_visible(
            [x for row in rows for x in files_of(self.corpus.recordings[row])]
        )

    def front_end(self, wanted: FrameSteps | None) -> FrameSteps:
        """The front end to train with: the one wanted, completed to suit most of the corpus."""
        wanted = wanted or (FrontEnd() if self.corpus.has_audio else GivenFeatures())
        self.check_kind(wanted)
        tally = Counter(sorted(self.resolutions[self.resolutions > 0].tolist()))
        return wanted.completed(max(tally, key=tally.__getitem__, default=None))

    def check_kind(self, front_end: FrameSteps) -> None:
        """Refuse audio for a model of stored features, and the reverse."""
        if not (front_end.takes_audio if self.corpus.has_audio else front_end.takes_features):
            needs = "audio" if front_end.takes_audio else "stored features from a feats.scp"
            raise FastfaError(
                f"this model needs {needs}, not {self.corpus.labels.source}. In a Kaldi folder "
                "that has both, name the list itself, as in data/feats.scp"
            )

    def frame_count(self, front_end: FrameSteps) -> int:
        """The frames in all the recordings, before the VAD."""
        return int(np.floor(self.seconds / front_end.hop_seconds).sum())

    def chunks(
        self, front_end: FrameSteps, batch: int, copier: Copier | None = None
    ) -> Chunks[Frames]:
        """Frames in chunks of about equal work, with up to ``batch`` items each."""
        self.check_kind(front_end)
        each = 1 if copier is None else 1 + copier.channels.shape[1]
        corpus, edges = self.corpus, self._edges(max(1, batch // each))
        groups = [(start, corpus.recordings[start:stop]) for start, stop in pairwise(edges)]
        step = partial(_extract, front_end, copier, corpus.channel, corpus.upsample)
        return self.workspace.chunks(groups).map(step)

    def _edges(self, batch: int) -> list[int]:
        """Cut the corpus evenly, into the same number of chunks for each worker."""
        weights = np.maximum(1, self.seconds / SECONDS_PER_RECORDING)
        totals, workers = np.cumsum(weights), self.workspace.workers
        count = workers * math.ceil(totals[-1] / batch / workers)
        chunk_of = ((totals - weights / 2) / totals[-1] * count).astype(int)
        return [0, *(np.flatnonzero(np.diff(chunk_of)) + 1).tolist(), len(weights)]

    def identity(self) -> str:
        """A name that changes whenever a recording does."""
        corpus = self.corpus
        return fingerprint(corpus.channel, corpus.upsample, *map(_identity, corpus.recordings))


def _identity(recording: Recording) -> object:
    if isinstance(recording, Samples):
        return fingerprint(recording.values, recording.rate, recording.channel)
    return recording, [file_stamp(path) for path in files_of(recording) if os.path.exists(path)]


def _probe_all(recordings: Sequence[Recording]) -> Array:
    # A plain header takes less time to read than threads take to hand over the GIL.
    paths = (path.lower() for recording in recordings for path in files_of(recording))
    if all(path.endswith((".wav", ".sph", ".ark")) for path in paths):
        return np.array([probe(recording) for recording in recordings])
    return np.array(thread_map(probe, recordings))


def _extract(
    front_end: FrameSteps,
    copier: Copier | None,
    channel: Channel,
    upsample: bool,
    group: tuple[int, Sequence[Recording]],
) -> Frames:
    first_row, recordings = group

    def items_or_reason(k: int) -> list[Features] | str:
        try:
            if copier is None:
                frames, profile = front_end.features_of(recordings[k], channel, upsample)
                return [
                    Features(as_frames(frames) if front_end.takes_features else frames, profile)
                ]
            assert isinstance(front_end, FrontEnd)
            speech = front_end.speech_of(recordings[k], channel, upsample)
            return [front_end.analyse(speech), *copier.features(front_end, speech, first_row + k)]
        except FastfaError as error:
            return str(error)

    return joined_frames(thread_map(items_or_reason, range(len(recordings))), first_row, front_end)


def joined_frames(
    results: Sequence[list[Features] | str], first_row: int, front_end: FrameSteps
) -> Frames:
    """A chunk of each recording's items, or of the reason why it has none."""
    items, rows, reasons = [], list[int](), {}
    for row, result in enumerate(results, first_row):
        if isinstance(result, str):
            reasons[row] = result
        else:
            items += result
            rows += range(row * len(result), (row + 1) * len(result))
    frames = [item.frames for item in items]
    return Frames(
        values=join_rows(frames) if frames else np.empty((0, front_end.dim), np.float32),
        edges=np.cumsum([0, *map(len, frames)]),
        rows=np.array(rows, np.intp),
        profiles=np.array([x.profile for x in items], np.float32).reshape(
            len(items), front_end.profile_size
        ),
        failed_rows=np.array(list(reasons), np.intp),
        reasons=np.array(list(reasons.values()), str),
    )
