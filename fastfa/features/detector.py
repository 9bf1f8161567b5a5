"""Find the speech in a recording, and leave out tones, noise, music and long silence.

A small convolutional network judges each tenth of a second from the harmonics, the pitch and the
band energies of the two seconds around it. ``scripts/train_detector.py`` made its weights. Stored
models depend on them, so better ones would get a new file, and a ``FrontEnd`` option to name it.
"""

from functools import cache
from importlib import resources

import numpy as np

from fastfa.base import Array
from fastfa.features.voicing import BANDS, HOP_SECONDS
from fastfa_kernels import detector as kernels

BLOCK_FRAMES = 4
BLOCK_SECONDS = BLOCK_FRAMES * HOP_SECONDS
# Each layer's taps, their spacing, and its stride.
LAYERS = ((8, 1, BLOCK_FRAMES), (3, 1, 1), (3, 3, 1), (3, 6, 1), (1, 1, 1))


# In log odds: a stretch of speech stays above the first, and its excess adds up to the second.
_DOUBT, _EVIDENCE = -1.0, 12.0
# A recording with no such stretch is kept whole if it is above this on average: all of it or, if
# it is brief and so gives the network little to go on, the blocks of its best word.
_PERHAPS, _BRIEF, _WORD = -2.8, 25, 4
_MARGIN = 2  # blocks that are kept on either side of it


def find_speech(voicing: Array) -> Array:
    """Mark the blocks of speech, from the rows of ``analyse_voicing``."""
    odds = speech_odds(voicing)
    kept = kernels.stretches(odds, _DOUBT, _EVIDENCE, _MARGIN)
    if not kept.any() and len(odds):
        best = np.sort(odds)[-_WORD:] if len(odds) <= _BRIEF else odds
        kept[:] = best.mean() > _PERHAPS
    return kept


def inputs_of(voicing: Array) -> Array:
    """What the network sees of the rows of ``analyse_voicing``."""
    return kernels.detector_inputs(voicing, BANDS)


def speech_odds(voicing: Array) -> Array:
    """The log odds that each block holds speech."""
    return kernels.speech_odds(voicing, BANDS, *_network())


@cache
def _network() -> tuple[tuple[Array, ...], tuple[Array, ...], Array]:
    """Each layer's weights, each layer's biases, and ``LAYERS``."""
    with (
        resources.files(__package__).joinpath("detector.npz").open("rb") as file,
        np.load(file) as arrays,
    ):
        named = {name: np.ascontiguousarray(arrays[name], np.float32) for name in arrays.files}
    weights = tuple(named[f"weights{k}"] for k in range(len(LAYERS)))
    biases = tuple(named[f"biases{k}"] for k in range(len(LAYERS)))
    return weights, biases, np.array(LAYERS)
