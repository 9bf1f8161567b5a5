"""Embed parts of one recording."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError
from fastfa.features.sound import Sound
from fastfa.features.steps import Features
from fastfa.gmm.stats import BATCH
from fastfa.inference.batches import as_arrays, collect_vectors
from fastfa.inference.extractor import Extractor, embed_frames
from fastfa.inference.frames import Frames
from fastfa.io.lists.labels import Labels
from fastfa.io.vectors import LEAVE_ON_DISK, Vectors


def embed_parts(
    extractor: Extractor, sound: Sound, parts: Sequence[Array]
) -> tuple[Vectors, Array]:
    """The vectors of those parts that have enough speech, and their places among the parts.

    Each part is the numbers of some of the sound's blocks.
    """
    analyser = extractor.analyser

    def features(blocks: Array) -> list[Features] | str:
        try:
            return [analyser.features(sound.blocks(blocks))]
        except FastfaError as error:
            return str(error)

    def batches() -> Iterator[dict[str, Array]]:
        any_usable = False
        for first in range(0, len(parts), BATCH):
            results = thread_map(features, parts[first : first + BATCH])
            frames = Frames.join(results, first, 1, analyser)
            if batch := embed_frames(extractor, frames)[0]:
                any_usable = True
                yield as_arrays(batch)
        if not any_usable:
            raise FastfaError(str(frames.reasons[0]))

    labels = Labels.of(list(map(str, range(len(parts)))), "the parts of a recording")
    vectors = collect_vectors(batches(), labels, extractor.provenance, LEAVE_ON_DISK)
    return vectors, np.array(vectors.ids).astype(np.intp)
