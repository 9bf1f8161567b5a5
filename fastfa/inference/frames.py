"""Turn a corpus into chunks of frames, and find the recordings that give none."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, Protocol, Self

import numpy as np

from fastfa.base import Array
from fastfa.compute.arrays import join_rows, take_rows
from fastfa.compute.checkpoint import fingerprint
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_count, thread_map
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.from_samples import SampleEmbedding
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.features.profile import misfit_part
from fastfa.features.sound import Sound
from fastfa.features.steps import Features, FrameSteps
from fastfa.files import file_stamp
from fastfa.gmm.mixture import as_frames
from fastfa.gmm.stats import CorpusStats
from fastfa.gmm.ubm import UBM
from fastfa.io.audio.samples import Channel
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import Recording, Samples, files_of, probe
from fastfa.outcomes import attempt, then

log = logging.getLogger(__name__)

SECONDS_PER_RECORDING = 10  # a chunk of B recordings holds about B times this much audio at most
BATCH_SECONDS = 120  # the most audio that one thread takes through the front end at a time
_BATCH_SECONDS_PER_THREAD = 15
_PROBED_TOGETHER = 1024
_CHECKED_ON_WORKERS = 2000  # files
_GOLDEN_RATIO = 0.618034  # its multiples spread evenly over 0 to 1

Failures = tuple[Array, Array]  # the rows that gave no frames, and the reason for each


class Analyser(NamedTuple):
    """The stages that read samples: a front end, and any embedding that needs no statistics."""

    front_end: FrameSteps
    sample_embedding: SampleEmbedding | None = None

    @property
    def size_from_samples(self) -> int:
        """The number of values that the sample embedding gives."""
        return 0 if self.sample_embedding is None else self.sample_embedding.shape(0, 0)[0]

    def features(self, speech: list[Sound]) -> list[Features | FastfaError]:
        """Analyse some speech of one rate."""
        found = self.front_end.for_speech().analyse(speech)
        if (embedding := self.sample_embedding) is None:
            return found
        embedding.load()

        def completed(features: Features, sound: Sound) -> Features:
            return features._replace(from_samples=embedding.embed(sound.samples, sound.rate))

        return [
            x if isinstance(x, FastfaError) else attempt(completed, x, sound)
            for x, sound in zip(found, speech, strict=True)
        ]


class Variants(Protocol):
    """Makes further utterances of each recording: its damaged copies."""

    @property
    def most(self) -> int:
        """The most that it makes of one recording."""

    def features(
        self, analyser: Analyser, speech: list[Sound], rows: list[int]
    ) -> list[list[Features | FastfaError]]:
        """Analyse those of the recordings in some rows of the corpus."""


@dataclass
class Frames:
    """A chunk of a corpus: utterance ``rows[r]`` has ``values[edges[r] : edges[r + 1]]``.

    The utterances are numbered so that each recording is followed by places for its variants.
    """

    values: Array  # (T, F)
    edges: Array  # (R + 1,)
    rows: Array  # (R,)
    profiles: Array  # (R, P)
    from_samples: Array  # (R, D)
    failed_rows: Array  # of recordings in the corpus
    reasons: Array

    @classmethod
    def join(
        cls,
        results: Sequence[list[Features] | FastfaError],
        first_row: int,
        each: int,
        analyser: Analyser,
    ) -> Self:
        """Join some recordings' results: up to ``each`` utterances, or why there are none."""
        utterances, rows, reasons = [], list[int](), {}
        for row, result in enumerate(results, first_row):
            if isinstance(result, FastfaError):
                reasons[row] = str(result)
            else:
                utterances += result
                rows += range(row * each, row * each + len(result))
        frames, front_end = [x.frames for x in utterances], analyser.front_end
        return cls(
            values=join_rows(frames) if frames else np.empty((0, front_end.dim), np.float32),
            edges=np.cumsum([0, *map(len, frames)]),
            rows=np.array(rows, np.intp),
            profiles=_table([x.profile for x in utterances], front_end.profile_size),
            from_samples=_table([x.from_samples for x in utterances], analyser.size_from_samples),
            failed_rows=np.array(list(reasons), np.intp),
            reasons=np.array(list(reasons.values()), str),
        )

    @property
    def failures(self) -> Failures:
        """The recordings of this chunk that are unusable."""
        return self.failed_rows, self.reasons

    def thinned(self, stride: float) -> Self:
        """Every ``stride``-th frame of each utterance, whichever chunk it is in."""
        firsts = stride * (self.rows * _GOLDEN_RATIO % 1)
        counts = np.ceil((np.diff(self.edges) - firsts) / stride).astype(np.intp)
        edges = np.append(0, np.cumsum(counts))
        steps = np.arange(edges[-1]) - edges[:-1].repeat(counts)
        offsets = (firsts.repeat(counts) + stride * steps).astype(np.intp)
        picks = self.edges[:-1].repeat(counts) + offsets
        return replace(self, values=take_rows(self.values, picks), edges=edges)

    def stats(self, ubm: UBM | None) -> CorpusStats:
        """The utterances' statistics and profiles. With no UBM, frames are only counted."""
        profiles = self.profiles.copy() if self.profiles.shape[1] else None
        if ubm is None:
            n = np.diff(self.edges).astype(np.float32)[:, None]
            return CorpusStats(n, np.empty((len(n), 1, 0)), self.rows, profiles, self.from_samples)
        stats = ubm.stats_of_joined(self.values, self.edges)
        if profiles is not None:
            misfit_part(profiles)[:] = ubm.misfit(stats)
        return CorpusStats(stats.n, stats.f, self.rows, profiles, self.from_samples)


def _table(rows: list[Array], width: int) -> Array:
    return np.array(rows, np.float32).reshape(len(rows), width)


def report_unusable(corpus: Corpus, failures: Iterable[Failures], skip: bool) -> None:
    """Refuse the unusable recordings all together or, to ``skip`` them, list them."""
    problems: dict[str, str] = {}
    for rows, reasons in failures:
        problems |= {corpus.ids[row]: str(why) for row, why in zip(rows, reasons, strict=True)}
    report_problems(problems, len(corpus) - len(problems), skip)


def report_problems(problems: dict[str, str], usable: int, skip: bool) -> None:
    """``report_unusable``, from each unusable recording's reason and the number of the others."""
    if not usable:
        raise UnusableRecordingsError(
            problems, "No recording is usable: repair or replace the audio"
        )
    if problems and not skip:
        remedy = "Repair or remove them, or go on with the rest with `skip_unusable=True`"
        raise UnusableRecordingsError(problems, remedy)
    for name, reason in problems.items():
        log.warning(f"skipped {name}: {reason}")


class ProbedCorpus:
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
        workspace.preload("fastfa.verifier")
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

    def usual_resolution(self) -> int | None:
        """The most common sample rate, or number of stored features."""
        tally = Counter(sorted(self.resolutions[self.resolutions > 0].tolist()))
        return max(tally, key=tally.__getitem__, default=None)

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
        self, analyser: Analyser, batch: int, variants: Variants | None = None
    ) -> Chunks[Frames]:
        """Frames in chunks of about equal work, with up to ``batch`` utterances each."""
        self.check_kind(analyser.front_end)
        corpus, edges = self.corpus, self._edges(max(1, batch // utterances_each(variants)))
        groups = [(a, corpus.recordings[a:b], self.seconds[a:b]) for a, b in pairwise(edges)]
        step = partial(_analyse_all, analyser, variants, corpus.channel, corpus.upsample)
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


def utterances_each(variants: Variants | None) -> int:
    """The rows that one recording takes among the utterances."""
    return 1 if variants is None else 1 + variants.most


def _analyse_all(
    analyser: Analyser,
    variants: Variants | None,
    channel: Channel,
    upsample: bool,
    group: tuple[int, Sequence[Recording], Array],
) -> Frames:
    """Analyse a chunk: its first row, its recordings and their seconds."""
    (first_row, recordings, seconds), front_end = group, analyser.front_end

    def given_features(k: int) -> list[Features]:
        features = front_end.features_of(recordings[k], channel, upsample)
        return [features._replace(frames=as_frames(features.frames))]

    def analyse(batch: list[int]) -> list[list[Features] | FastfaError]:
        if not front_end.finds_speech:
            return [attempt(given_features, k) for k in batch]
        speech = front_end.for_speech().speech_of([recordings[k] for k in batch], channel, upsample)
        return analyse_speech(analyser, speech, variants, [first_row + k for k in batch])

    batches = _batches(seconds)
    results = dict(zip(chain(*batches), chain(*thread_map(analyse, batches)), strict=True))
    in_order = [results[k] for k in range(len(recordings))]
    return Frames.join(in_order, first_row, utterances_each(variants), analyser)


def analyse_speech(
    analyser: Analyser,
    speech: Sequence[Sound | FastfaError],
    variants: Variants | None = None,
    rows: Sequence[int] = (),
) -> list[list[Features] | FastfaError]:
    """Analyse some recordings' speech, each followed by its variants.

    A variant that has too little speech left is replaced by its recording.
    """
    wholes = then(analyser.features, speech)
    usable = {k: x for k, x in enumerate(wholes) if isinstance(x, Features)}
    found = {k: [whole] for k, whole in usable.items()}
    if variants and usable:
        made = variants.features(analyser, [speech[k] for k in usable], [rows[k] for k in usable])  # type: ignore[misc]
        for (k, whole), own in zip(usable.items(), made, strict=True):
            found[k] += [x if isinstance(x, Features) else whole for x in own]
    return [found.get(k, x) for k, x in enumerate(wholes)]  # type: ignore[arg-type]


def _batches(seconds: Array) -> list[list[int]]:
    """Deal recordings into batches for the threads, the longest first.

    Small batches stay in the cache. Large ones make fewer calls from Python, which only one thread
    can make at a time, so more threads get larger ones. The batches shrink as the work runs out, so
    that the threads finish together.
    """
    batches, room, left, threads = list[list[int]](), 0.0, float(seconds.sum()), thread_count()
    most = min(BATCH_SECONDS, _BATCH_SECONDS_PER_THREAD * max(threads, 2))
    least = min(most / 4, left / threads / 2)
    for k in np.argsort(-seconds, kind="stable").tolist():
        if room <= 0:
            batches.append([])
            room = min(most, max(least, left / (2 * threads - 1)))
        batches[-1].append(k)
        room, left = room - seconds[k], left - seconds[k]
    return batches
