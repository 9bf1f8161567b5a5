"""Notice a recording that holds two people, from short pieces that are embedded along with it."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from fastfa.backend.linkage import Linkage
from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.features.sound import Sound
from fastfa.features.steps import Features
from fastfa.inference.extractor import Extractor
from fastfa.inference.frames import Analyser
from fastfa.inference.scorer import Scorer
from fastfa.io.vectors import TWO_VOICES, Vectors

_PIECE_BLOCKS = 25  # of 0.1 s
_LEAST_SUPPORT = 7.0  # the log ratio that calibration must support, which takes about 20 speakers
# Mean log ratios between groups of pieces. Those of one person's recording give about 5.
_SURELY_STRANGERS, _STRANGERS, _ONE_PERSON = -3.0, -1.0, 1.0


def can_tell(extractor: Extractor, scorer: Scorer) -> bool:
    """Whether a calibrated system is good enough to judge short pieces."""
    is_supported = scorer.limits is None or scorer.limits[1] >= _LEAST_SUPPORT
    return extractor.front_end.finds_speech and bool(is_supported)


class Pieces:
    """The ``Variants`` of a recording that are short pieces, spread evenly over its speech."""

    most = 24

    def features(self, analyser: Analyser, speech: Sound, row: int) -> list[Features]:
        """Analyse the pieces that have enough speech by themselves."""
        count, found = speech.block_count // _PIECE_BLOCKS, []
        if count >= 2:
            pieces = np.array_split(np.arange(speech.block_count), count)
            for blocks in pieces[:: count // self.most + 1]:
                with suppress(FastfaError):
                    found.append(analyser.features(speech.blocks(blocks)))
        return found

    def judged(
        self, batch: Mapping[str, Array], ratios: Callable[[Vectors], Array]
    ) -> dict[str, Array]:
        """Take the pieces out of a batch, and mark the recordings that seem to hold two people."""
        recordings, variants = np.divmod(batch["rows"], 1 + self.most)
        arrays = {name: array for name, array in batch.items() if name != "rows"}
        is_whole, marks = variants == 0, []
        for recording in recordings[is_whole]:
            own = {name: x[(recordings == recording) & ~is_whole] for name, x in arrays.items()}
            vectors = own.pop("vectors")
            marks.append(len(vectors) > 1 and _fall_apart(ratios(Vectors(vectors, extras=own))))
        whole = {name: array[is_whole] for name, array in arrays.items()}
        return whole | {"rows": recordings[is_whole], TWO_VOICES: np.array(marks, np.float32)}


def _fall_apart(ratios: Array) -> bool:
    """Whether some pieces form two groups that score like strangers."""
    heights = Linkage.of(ratios).heights
    if len(heights) > 1:  # a model that is unsure of short pieces finds no two alike
        return bool(heights[-1] < _STRANGERS and heights[0] > _ONE_PERSON)
    return bool(heights[0] < _SURELY_STRANGERS)
