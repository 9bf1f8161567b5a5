"""Embed and compare parts of one recording."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.diarisation.judge import Ratios
from fastfa.errors import FastfaError, UnusableRecordingsError
from fastfa.features.sound import Sound
from fastfa.features.steps import Features
from fastfa.inference.batches import as_arrays, collect_vectors
from fastfa.inference.engine import Engine
from fastfa.inference.extractor import embed_frames
from fastfa.inference.frames import Frames, analyse_speech
from fastfa.inference.router import Router
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.labels import Labels
from fastfa.io.vectors import Vectors

_LEAST_SUPPORT = 7.0  # the log ratio that calibration must support, which takes about 20 speakers
_MOST_BLOCKS = 200  # of a part that is compared within its recording, as more tell little more
_VOICE_BLOCKS = 600  # of a speaker who is compared with other recordings
_RUN = 20  # blocks that stay together when a part is thinned


class Parts(NamedTuple):
    """A calibrated system that reads audio, and the joined speech of one recording."""

    engine: Engine
    speech: Sound

    def ratios(self, parts: Sequence[Array]) -> Array:
        """The log ratios (N, N) among sets of blocks. One with too little speech gets zeros."""
        extractor, ratios = self.engine.extractor, np.zeros((len(parts), len(parts)))
        frames = Frames.join(thread_map(self._features, parts), 0, 1, extractor.analyser)
        if batch := embed_frames(extractor, frames)[0]:
            labels = Labels.of(list(map(str, range(len(parts)))), "the parts of a recording")
            vectors = collect_vectors([as_arrays(batch)], labels, extractor.provenance)
            ratios[np.ix_(frames.rows, frames.rows)] = self.engine.quiet_matrix(vectors)
        return ratios

    def _features(self, blocks: Array) -> list[Features] | FastfaError:
        if not len(blocks):
            return FastfaError("empty")
        analyser = self.engine.extractor.analyser
        rate = analyser.front_end.for_speech().sample_rate or self.speech.rate
        sound = self.speech.blocks(thinned(blocks, _MOST_BLOCKS)).at_rate(rate)
        return analyse_speech(analyser, [sound])[0]


def ratios_within(engine: Engine, speech: Sound) -> Ratios | None:
    """A system's ratios among the parts of some speech, if it is calibrated well enough."""
    limits = engine.scorer.limits if engine.calibrated else None
    is_supported = engine.calibrated and (limits is None or limits[1] >= _LEAST_SUPPORT)
    return Parts(engine, speech).ratios if is_supported else None


def voice_of(
    system: Engine | Router, speech: Sound, blocks: Array, sex: str | None
) -> Vectors | None:
    """The vector of one speaker's blocks of speech, or None if there are too few."""
    sound = speech.blocks(thinned(blocks, _VOICE_BLOCKS))
    sexes = None if sex is None else [sex]
    corpus = Corpus.from_files([(sound.samples, sound.rate)], sexes=sexes, upsample=True)
    try:
        vectors = collect_vectors(system.batches(corpus, False), corpus.labels, system.provenance)
    except UnusableRecordingsError:
        return None
    return system.with_sexes(vectors, corpus)


def thinned(blocks: Array, most: int) -> Array:
    """Up to so many of some blocks, in runs of 2 s that are spread evenly over them."""
    if len(blocks) <= most:
        return blocks
    starts = np.linspace(0, len(blocks) - _RUN, most // _RUN).astype(np.intp)
    return blocks[(starts[:, None] + np.arange(_RUN)).ravel()]
