"""Find who spoke when."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import count as count_from
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.backend.reduction.linear import length_normalise
from fastfa.base import Array, check_count
from fastfa.compute.progress import track
from fastfa.compute.run import RunOptions
from fastfa.errors import FastfaError, some
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.features.front_end import NO_SPEECH
from fastfa.files import PathLike
from fastfa.gmm.stats import BATCH
from fastfa.inference.batches import batches_of
from fastfa.inference.engine import Engine
from fastfa.inference.frames import report_unusable
from fastfa.inference.inputs import Data, as_data
from fastfa.inference.memory import PROGRAM
from fastfa.inference.parts import embed_parts
from fastfa.inference.router import Router
from fastfa.inference.vector_checks import check_vectors
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.corpus.recordings import probe, read_samples
from fastfa.io.kaldi.data_folder import read_segments
from fastfa.io.lists.rttm import Turn
from fastfa.io.vectors import Vectors
from fastfa.system import System
from fastfa.tasks.common import as_system, rows_by_speaker
from fastfa.tasks.conversations import Conversation, conversations_in
from fastfa.tasks.gallery import Gallery
from fastfa.tasks.vbx import VBx

log = logging.getLogger(__name__)

# For audio, in the detector's blocks of 0.1 s. They were chosen on held-out training speakers.
_WINDOW, _HOP, _MOST_BLOCKS = 21, 3, 600
_FOR_AUDIO = VBx(evidence=0.2, caution=5.0, stay=0.99, start_windows=20)
_ONE_PERSON = 3.0  # the log ratio at which two speakers of one recording are joined
_BYTES_PER_SAMPLE, _CLUSTERING_BYTES = 10, 2**27
_LONGEST_PAUSE = 1.0  # seconds, within a turn or between two

# VBx's own settings, which are for windows of 1.44 s every 0.24 s.
_EVIDENCE_PER_WINDOW_LENGTH, _CAUTION, _CHANGES_PER_SECOND, _START_SECONDS = 1.8, 17.0, 0.042, 5
_WRONG_SCALE = 10  # times the power that a PLDA expects


class _Found(NamedTuple):
    """Stretches (N, 2) in order, in seconds, with each one's speaker and each speaker's vector."""

    spans: Array
    labels: Array
    voices: Vectors | Corpus


def diarise(
    model: System | PathLike,
    data: Data,
    *,
    segments: PathLike | None = None,
    speakers: int | None = None,
    gallery: Gallery | None = None,
    skip_unusable: bool = False,
    **run: Unpack[RunOptions],
) -> list[Turn]:
    """Find who spoke when, with one speaker at a time.

    Parameters
    ----------
    model
        A trained system, or what ``load`` takes.
    data
        Audio or, with ``segments``, the vectors of short windows.
    segments
        A file of lines ``window recording start end``.
    speakers
        Their number in each recording, if it is known.
    gallery
        Gives their names to the speakers that it knows.
    skip_unusable, **run
        As in ``Verifier.fit``.

    Returns
    -------
    list of Turn
        A recording is named by its stem. Its speakers are "speaker1", "speaker2" and so on, as they
        first speak. Cuts of one file are diarised together, with times from the file's start.

    Examples
    --------
    >>> fastfa.diarise(model, "a.wav")[0].speaker
    'speaker1'
    """
    model = as_system(model)
    check_count("speakers", speakers)
    data, turns = as_data(data, skip_unusable=skip_unusable), []
    if isinstance(data, Vectors) == (segments is None):
        raise FastfaError("give audio, or else the vectors of windows with their `segments`")
    with model.engine(**run) as engine:
        if isinstance(data, Corpus):
            results = _in_audio(engine, data, speakers, skip_unusable)
        else:
            results = _in_vectors(engine.first, data, Path(segments or ""), speakers, skip_unusable)
        for recording, found in results:
            turns += _turns(recording, found, _names(found, gallery))
    return turns


def _in_audio(
    system: Engine | Router, corpus: Corpus, speakers: int | None, skip_unusable: bool
) -> Iterator[tuple[str, _Found]]:
    engine = system.first
    engine.extractor.front_end.for_speech()
    if not corpus.has_audio:
        raise FastfaError(f"{corpus.labels.source} holds features, and diarising needs audio")
    conversations = conversations_in(corpus)
    for conversation in conversations:
        engine.workspace.reserve(_memory(engine, conversation), f"diarising {conversation.name}")
    problems: dict[int, str] = {}
    for conversation in track(conversations, "recordings"):
        try:
            found = _in_recording(system, corpus, conversation, speakers)
        except FastfaError as error:
            problems |= dict.fromkeys(conversation.rows, str(error))
        else:
            yield conversation.name, found
    report_unusable(
        corpus, [(np.array([*problems]), np.array([*problems.values()]))], skip_unusable
    )


def _memory(engine: Engine, conversation: Conversation) -> float:
    """The bytes that diarising takes. The samples are held whole, and twice while they are read."""
    extractor = engine.extractor
    rate, seconds = probe(conversation.audio)
    samples = seconds * max(rate, extractor.front_end.for_speech().sample_rate or 0)
    sizes = *extractor.sizes, min(BATCH, int(seconds) * 4 + 1)
    embedding = 8 * math.prod(sizes) + sum(x.memory(*sizes) for x in extractor.embeddings.values())
    return PROGRAM + _BYTES_PER_SAMPLE * samples + embedding + _CLUSTERING_BYTES


def _in_recording(
    system: Engine | Router, corpus: Corpus, conversation: Conversation, speakers: int | None
) -> _Found:
    engine, extractor = system.first, system.first.extractor
    samples, rate = read_samples(conversation.audio, corpus.channel)
    sound = extractor.front_end.for_speech().prepare(samples, rate, corpus.upsample)
    origin = conversation.start + np.argmax(samples != 0) / rate  # of the sound, in the file
    del samples
    blocks = np.flatnonzero(
        extractor.front_end.for_speech().speech_detectors[-1].find_speech(sound.voicing)
    )
    cuts = conversation.cut_at(origin + BLOCK_SECONDS * (blocks + 0.5))
    blocks, cuts = blocks[cuts >= 0], cuts[cuts >= 0]
    if not len(blocks):
        raise FastfaError(NO_SPEECH)
    starts = np.arange(0, max(len(blocks) - _WINDOW, 0) + 1, _HOP)
    windows, usable = embed_parts(extractor, sound, [blocks[k : k + _WINDOW] for k in starts])
    rows, variances = _in_plda_space(engine, windows, _WINDOW // _HOP)
    centres = starts[usable] + (_WINDOW - 1) / 2
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(len(blocks)))

    def with_voices(labels: Array) -> tuple[Array, Vectors]:
        """A speaker who has too little speech for a vector is taken for the first who has not."""
        parts = [blocks[own][:_MOST_BLOCKS] for own in rows_by_speaker(labels[nearest])]
        voices, usable = embed_parts(extractor, sound, parts)
        return np.searchsorted(usable, labels) * np.isin(labels, usable), voices

    labels, voices = with_voices(_FOR_AUDIO.speakers(rows, variances, speakers))
    if speakers is None and engine.calibrated:
        groups = Linkage.of(engine.quiet_matrix(voices)).above(_ONE_PERSON)
        if groups.max() + 1 < len(voices):
            labels, voices = with_voices(_FOR_AUDIO.refined(rows, variances, groups[labels]))
    times = _bridged(origin + BLOCK_SECONDS * np.column_stack([blocks, blocks + 1]))
    times = times.clip(conversation.cuts[cuts, :1], conversation.cuts[cuts, 1:])
    if system is engine:
        return _Found(times, labels[nearest], voices)
    speech = [sound.blocks(blocks[own][:_MOST_BLOCKS]) for own in rows_by_speaker(labels[nearest])]
    return _Found(times, labels[nearest], Corpus.from_files((x.samples, x.rate) for x in speech))


def _in_vectors(
    engine: Engine, vectors: Vectors, path: Path, speakers: int | None, skip_unusable: bool
) -> Iterator[tuple[str, _Found]]:
    if not path.exists():
        raise FastfaError(f"cannot find the segments {path}: check the path")
    check_vectors(engine.scorer, vectors)
    segments = dict(read_segments(path))
    if skip_unusable:
        segments = {k: x for k, x in segments.items() if vectors.labels.index.find(k) is not None}
    places = vectors.labels.index.rows(segments, str(path))
    if len(places) < len(vectors):
        unplaced = np.delete(vectors.ids, places)
        raise FastfaError(f"{path} gives no times for {some(unplaced)}: list every window")
    if endless := [x.where for x in segments.values() if x.end is None]:
        raise FastfaError(f"{endless[0]} should have an end in seconds")
    times = np.array([(x.start, x.end) for x in segments.values()])
    names, owners = np.unique([x.recording for x in segments.values()], return_inverse=True)
    for name, own in zip(names.tolist(), rows_by_speaker(owners), strict=True):
        own = own[np.lexsort(times[own].T[::-1])]
        yield name, _in_windows(engine, vectors.subset(places[own]), times[own], speakers)


def _in_windows(engine: Engine, windows: Vectors, times: Array, speakers: int | None) -> _Found:
    length = float(np.median(times[:, 1] - times[:, 0]))
    hop = float(np.clip(np.median(np.diff(times[:, 0], append=np.inf)), length / 100, length))
    vbx = VBx(
        evidence=min(1, _EVIDENCE_PER_WINDOW_LENGTH * hop / length),
        caution=_CAUTION,
        stay=float(np.exp(-_CHANGES_PER_SECOND * hop)),
        start_windows=_START_SECONDS / hop,
    )
    labels = vbx.speakers(*_in_plda_space(engine, windows, round(length / hop)), speakers)
    groups = rows_by_speaker(labels)
    means = {
        k: np.array([x[own].mean(axis=0) for own in groups]) for k, x in windows.arrays.items()
    }
    voices = Vectors(means.pop("vectors"), extras=means)
    return _Found(_bridged(times, longest=0), labels, voices)


def _in_plda_space(engine: Engine, windows: Vectors, overlap: int) -> tuple[Array, Array]:
    """The windows as the first back end projects them, and the speakers' variances there.

    For a cosine those come from the recording: windows that just do not overlap are mostly one
    speaker's.
    """
    branch = engine.scorer.branches[0]
    batches = [x[branch.array] for x in batches_of(windows, [branch.array]).each()]
    if spaces := [space for x in batches if (space := branch.backend.speaker_space(x))]:
        rows, variances = np.concatenate([rows for rows, _ in spaces], dtype=float), spaces[0][1]
        # pyannote's files do not say to what length their PLDA's vectors were normalised.
        excess = np.mean(rows**2) / np.mean(1 + variances)
        return rows / np.sqrt(excess) if excess > _WRONG_SCALE else rows, variances
    rows = length_normalise(np.concatenate([branch.backend.project(x) for x in batches]))
    step = min(overlap, len(rows) - 1)
    rows -= rows.mean(axis=0)
    changes = np.mean((rows[step:] - rows[: len(rows) - step]) ** 2, axis=1)
    within = max(float(np.median(changes)) / 2, 1e-12)
    return rows / np.sqrt(within), np.ones(rows.shape[1])


def _bridged(spans: Array, longest: float = _LONGEST_PAUSE) -> Array:
    """Stretches in order, made to meet half way wherever they overlap or nearly do."""
    spans = spans.copy()
    near = spans[1:, 0] - spans[:-1, 1] <= longest
    middles = np.maximum.accumulate((spans[1:, 0] + spans[:-1, 1]) / 2)[near]
    spans[1:, 0][near] = spans[:-1, 1][near] = middles
    return spans


def _names(found: _Found, gallery: Gallery | None) -> Sequence[str]:
    """Each speaker's name in the gallery, or else a number, as they first speak.

    The speakers are different people, so a name that fits several goes to the likeliest.
    """
    known: list[str | None] = [None] * len(found.voices)
    if gallery is not None:
        answers = gallery.identify_voices(found.voices)
        for label in np.argsort([-answer.probability for answer in answers], kind="stable"):
            if answers[label].speaker not in known:
                known[label] = answers[label].speaker
    taken = set() if gallery is None else {name.casefold() for name in gallery.speakers}
    free = (name for k in count_from(1) if (name := f"speaker{k}") not in taken)
    names = {label: known[label] or next(free) for label in dict.fromkeys(found.labels.tolist())}
    return [names.get(label, "") for label in range(len(known))]


def _turns(recording: str, found: _Found, names: Sequence[str]) -> list[Turn]:
    turns: list[Turn] = []
    for (start, end), label in zip(found.spans.round(3).tolist(), found.labels, strict=True):
        if turns and turns[-1].speaker == names[label] and turns[-1].end >= start:
            turns[-1] = turns[-1]._replace(end=max(end, turns[-1].end))
        elif end > start:
            turns.append(Turn(recording, start, end, names[label]))
    return turns
