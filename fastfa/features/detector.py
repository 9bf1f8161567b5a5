"""Find the speech in a recording, and leave out tones, noise, music and long silence.

A small convolutional network judges each tenth of a second from the harmonics, the pitch and the
band energies of the two seconds around it. ``scripts/train_detector.py`` made its weights.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from importlib import resources

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.features.voicing import BANDS, HOP_SECONDS, TRUE_PITCH
from fastfa_kernels import detector as kernels

BLOCK_FRAMES = 4
BLOCK_SECONDS = BLOCK_FRAMES * HOP_SECONDS
# Each layer's taps, their spacing, and its stride.
LAYERS = ((8, 1, BLOCK_FRAMES), (3, 1, 1), (3, 3, 1), (3, 6, 1), (1, 1, 1))


@dataclass(frozen=True, eq=False, repr=False)
class SpeechDetector:
    """The network's weights, and the rules that turn its log odds into stretches of speech.

    Attributes
    ----------
    least_odds, evidence
        A stretch of speech stays above the first, and its excess adds up to the second.
    margin
        The blocks that are kept on either side of a stretch.
    least_mean_odds
        A recording with no such stretch is kept whole if its mean is above this.
    brief_blocks, word_blocks
        A recording of up to the first number of blocks gives the network little to go on. Its mean
        is taken over the second number of its best blocks.
    """

    weights: Sequence[Array]
    biases: Sequence[Array]
    least_odds: float = -1.0
    evidence: float = 12.0
    margin: int = 2
    least_mean_odds: float = -2.8
    brief_blocks: int = 25
    word_blocks: int = 4

    def __post_init__(self) -> None:
        inputs = TRUE_PITCH  # it takes the columns before that one
        for (taps, *_), weights, biases in zip(LAYERS, self.weights, self.biases, strict=True):
            if weights.shape != (taps, inputs, len(biases)):
                raise FastfaError("the speech detector's layers do not fit together")
            inputs = len(biases)

    def __repr__(self) -> str:
        arrays = [*self.weights, *self.biases, np.array(self._rules)]
        numbers = np.concatenate([array.ravel() for array in arrays])
        return f"<SpeechDetector {hashlib.sha256(numbers.tobytes()).hexdigest()[:12]}>"

    @property
    def _rules(self) -> list[float]:
        return [getattr(self, field.name) for field in fields(self)[2:]]

    def find_speech(self, voicing: Array) -> Array:
        """Mark the blocks of speech, from a sound's rows of ``analyse_voicing``."""
        return kernels.speech_blocks(voicing, *self.kernel_arguments)

    @cached_property
    def kernel_arguments(self) -> tuple[object, ...]:
        """This detector as the kernels take it."""
        kinds = float, float, int, float, int, int
        rules = tuple(kind(rule) for kind, rule in zip(kinds, self._rules, strict=True))
        return BANDS, self._network, rules

    def speech_odds(self, voicing: Array) -> Array:
        """The log odds that each block holds speech."""
        return kernels.speech_odds(voicing, BANDS, *self._network)

    @cached_property
    def _network(self) -> tuple[object, ...]:
        weights, biases = (
            tuple(np.ascontiguousarray(x, np.float32) for x in arrays)
            for arrays in (self.weights, self.biases)
        )
        return weights, biases, np.array(LAYERS)


@cache
def packaged_detector(number: int = 2) -> SpeechDetector:
    """One of the package's detectors. Their files never change, as older models store neither.

    The first is that of 0.3.0, which misses many high voices.
    """
    file = resources.files(__package__).joinpath(f"detector{number}.npz")
    with file.open("rb") as stream, np.load(stream) as arrays:
        layers = range(len(LAYERS))
        return SpeechDetector(
            [arrays[f"weights{k}"] for k in layers], [arrays[f"biases{k}"] for k in layers]
        )


def inputs_of(voicing: Array) -> Array:
    """What the network sees of the rows of ``analyse_voicing``."""
    return kernels.detector_inputs(voicing, BANDS)
