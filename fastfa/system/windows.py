"""Embed parts of one recording."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError
from fastfa.features.front_end import FrontEnd
from fastfa.features.sound import Sound
from fastfa.features.steps import Features
from fastfa.gmm.stats import BATCH
from fastfa.io.labels import Labels
from fastfa.io.vectors import LEAVE_ON_DISK, Vectors
from fastfa.system.batches import as_arrays, collect_vectors
from fastfa.system.extractor import Extractor, embed_frames
from fastfa.system.speech import joined_frames

_PIECE_BLOCKS, _MOST_PIECES = 25, 24
# Mean log ratios. Pieces of one person's recording give about 5.
_SURELY_STRANGERS, _STRANGERS, _ONE_PERSON = -3.0, -1.0, 1.0


def audio_front_end(extractor: Extractor) -> FrontEnd:
    """Refuse an extractor whose front end is not fastfa's own."""
    if not isinstance(extractor.front_end, FrontEnd):
        raise FastfaError(
            "this model's front end cannot cut audio into windows: give the vectors of windows, "
            "with their `segments`"
        )
    return extractor.front_end


def embed_parts(
    extractor: Extractor, sound: Sound, parts: Sequence[Array]
) -> tuple[Vectors, Array]:
    """The vectors of those parts that have enough speech, and their places among the parts.

    Each part is the numbers of some of the sound's blocks.
    """
    front_end = audio_front_end(extractor)

    def features(blocks: Array) -> list[Features] | str:
        try:
            return [front_end.analyse(sound.blocks(blocks))]
        except FastfaError as error:
            return str(error)

    def batches() -> Iterator[dict[str, Array]]:
        any_usable = False
        for first in range(0, len(parts), BATCH):
            frames = joined_frames(
                thread_map(features, parts[first : first + BATCH]), first, front_end
            )
            if batch := embed_frames(extractor, frames)[0]:
                any_usable = True
                yield as_arrays(batch)
        if not any_usable:
            raise FastfaError(str(frames.reasons[0]))

    labels = Labels.of(list(map(str, range(len(parts)))), "the parts of a recording")
    vectors = collect_vectors(batches(), labels, extractor.provenance, LEAVE_ON_DISK)
    return vectors, np.array(vectors.ids).astype(np.intp)


def has_two_voices(extractor: Extractor, speech: Sound, ratios: Callable[[Vectors], Array]) -> bool:
    """Whether pieces of some speech fall into two groups that score like strangers."""
    count = speech.block_count // _PIECE_BLOCKS
    if count < 2:
        return False
    pieces = np.array_split(np.arange(speech.block_count), count)
    try:
        vectors, _ = embed_parts(extractor, speech, pieces[:: count // _MOST_PIECES + 1])
    except FastfaError:  # no piece has enough speech by itself
        return False
    heights = Linkage.of(ratios(vectors)).heights
    if len(heights) > 1:  # a model that is unsure of short pieces finds no two alike
        return bool(heights[-1] < _STRANGERS and heights[0] > _ONE_PERSON)
    return bool((heights < _SURELY_STRANGERS).any())
