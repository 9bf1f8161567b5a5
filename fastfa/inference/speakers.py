"""Get the vectors of the people whom ``verify`` and the tasks compare, with any warnings."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.inference.batches import collect_vectors
from fastfa.inference.engine import Engine, Recordings
from fastfa.inference.inputs import sounds_in
from fastfa.inference.router import Router
from fastfa.io.audio import read_audio
from fastfa.io.audio.samples import Channel
from fastfa.io.corpus.corpus import AudioSource, Corpus
from fastfa.io.corpus.recordings import probe
from fastfa.io.lists.labels import as_sex
from fastfa.io.vectors import TWO_VOICES, Vectors, holds_vectors

log = logging.getLogger(__name__)

_MOST_CHECKED = 200  # recordings, as looking for two voices is several times the work
_LEAST_CHECKED = 10  # seconds


def vectors_of(
    engine: Engine | Router, data: Recordings, sex: str | None = None, skip_unusable: bool = False
) -> Vectors:
    """Vectors as they are, or those of some audio, with their sexes if the engine needs those.

    A few recordings are also checked for two voices.
    """
    if sex is not None:
        data = data.relabelled(sexes=[as_sex(sex, "`sex`")] * len(data))
    if isinstance(data, Vectors):
        return engine.with_sexes(data, None)
    vectors = collect_vectors(engine.batches(data, skip_unusable), data.labels, engine.provenance)
    usable = data.subset(np.isin(data.ids, vectors.ids))
    vectors = engine.with_sexes(vectors, usable)
    if len(data) <= _MOST_CHECKED and engine.first.extractor.front_end.finds_speech:
        vectors.arrays[TWO_VOICES] = _marks_of_two_voices(engine.first, usable)
    for name in compress(vectors.ids, vectors.arrays.get(TWO_VOICES, ())):
        log.warning(f"{name} seems to hold two people, so its scores mislead: diarise it first")
    return vectors


def _marks_of_two_voices(engine: Engine, corpus: Corpus) -> Array:
    marks = np.array([probe(x).seconds >= _LEAST_CHECKED for x in corpus.recordings], np.float32)
    if marks.any():
        from fastfa.inference.two_voices import hold_two_voices  # slow to import

        marks[marks > 0] = hold_two_voices(engine, corpus.subset(marks > 0))
    return marks


def embed_speakers(
    engine: Engine | Router, given: Sequence[Any], channel: Channel, upsample: bool, sex: str | None
) -> list[Vectors]:
    """The vectors of some speakers, each given as audio or as vectors. Audio takes one pass."""
    speakers = [_vectors_or_sounds(each, engine.takes_audio) for each in given]
    owners = np.array([k for k, x in enumerate(speakers) if isinstance(x, list) for _ in x])
    sounds = [sound for x in speakers if isinstance(x, list) for sound in x]
    if sounds:
        try:
            embedded = vectors_of(engine, _in_memory(sounds, owners, channel, upsample), sex)
        except UnusableRecordingsError as error:
            reasons = (f"{name}: {reason}" for name, reason in error.problems.items())
            raise FastfaError("; ".join(reasons)) from None
        embedded = embedded.relabelled(speakers=[""] * len(sounds))
    return [
        embedded.subset(owners == k) if isinstance(x, list) else vectors_of(engine, x, sex)
        for k, x in enumerate(speakers)
    ]


def _vectors_or_sounds(given: Any, takes_audio: bool) -> Vectors | list[AudioSource]:
    if isinstance(given, Vectors):
        return given
    sounds = sounds_in(given)
    files = [x for x in sounds if not isinstance(x, tuple) and holds_vectors(x)]
    if files and len(files) == len(sounds):
        return Vectors.join(map(Vectors.read, dict.fromkeys(files)))
    if not sounds and takes_audio:
        raise FastfaError("give audio files, pairs of (samples, rate), or what enrol gave")
    return sounds or Vectors(np.atleast_2d(given))


def _in_memory(sounds: list[AudioSource], owners: Any, channel: Channel, upsample: bool) -> Corpus:
    """Read files now, so that one may be a pipe, or be given twice."""
    pairs = thread_map(lambda x: x if isinstance(x, tuple) else read_audio(x, channel), sounds)
    times, names = Counter[str](), []
    for k, sound in enumerate(sounds):
        name = f"recording {k}" if isinstance(sound, tuple) else str(sound)
        times[name] += 1
        names.append(name if times[name] == 1 else f"{name} ({times[name]})")
    return Corpus.from_files(pairs, owners, channel=channel, upsample=upsample).relabelled(
        ids=names
    )
