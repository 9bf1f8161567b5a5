"""Decide which blocks of a conversation hold speech.

A verifier only needs clean speech, and plenty of margin does no harm. Here a one-word reply
must be kept, and a pause must be left out.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from fastfa.base import Array
from fastfa.diarisation.background import with_even_background
from fastfa.diarisation.frames import FRAMES_PER_BLOCK, FRONT_END, BlockFrames, block_frames
from fastfa.diarisation.voice_model import Blocks, packaged_voice_model
from fastfa.errors import FastfaError
from fastfa.features.detector import packaged_detector
from fastfa.features.front_end import NO_SPEECH
from fastfa.features.sound import Sound
from fastfa_kernels.detector import stretches

LONGEST_PAUSE = 0.7  # seconds, which still count as speech
# A stretch of speech stays above the first log odds. Somewhere in it, the excess over the second
# adds up to the third.
_LEAST_ODDS, _LIKELY_ODDS, _EVIDENCE = -2.0, -1.0, 5.0
_SURE_ODDS = 2.0  # above which a block is speech however quiet it is
_LEAST_VOICED = 2  # frames, in a block that is loud enough


class Speech(NamedTuple):
    """The blocks of a recording that hold speech.

    Attributes
    ----------
    whole, numbers
        The recording, at ``RATE``, and the numbers of those blocks in it.
    sound, frames
        The blocks joined, with an even background, and their frames.
    """

    whole: Sound
    numbers: Array
    sound: Sound
    frames: BlockFrames

    @classmethod
    def found_in(cls, sound: Sound, allowed: Array | None = None) -> Self:
        """Find the speech in a sound at ``RATE``, within any mask of blocks."""
        odds = packaged_detector().speech_odds(sound.voicing)
        if allowed is not None:
            odds = np.where(allowed, odds, _LEAST_ODDS)
        runs, _ = ndimage.label(odds > _LEAST_ODDS)
        has_evidence = np.isin(runs, runs[stretches(odds, _LIKELY_ODDS, _EVIDENCE, 0)])
        if not has_evidence.any():  # which is usual for a word or two alone
            has_evidence = packaged_detector().find_speech(sound.voicing)
        likely = ndimage.binary_dilation(has_evidence)
        numbers = _numbers(likely if allowed is None else likely & allowed)
        voiced = FRONT_END.static_cepstra(sound.blocks(numbers))[1]
        frames = np.bincount(np.flatnonzero(voiced) // FRAMES_PER_BLOCK, minlength=len(numbers))
        is_loud = ndimage.binary_dilation(frames[: len(numbers)] >= _LEAST_VOICED)
        kept = numbers[is_loud | (odds[numbers] > _SURE_ODDS)]
        return cls.given(sound, np.isin(np.arange(len(odds)), kept))

    @classmethod
    def given(cls, sound: Sound, is_speech: Array) -> Self:
        """Take the blocks under a mask for speech."""
        numbers = _numbers(is_speech)
        joined = with_even_background(sound, numbers)
        return cls(sound, numbers, joined, block_frames(joined))

    def blocks(self) -> Blocks:
        """Describe the voice in each block."""
        return packaged_voice_model().blocks(self.frames, self.numbers)


def _numbers(is_speech: Array) -> Array:
    if not is_speech.any():
        raise FastfaError(NO_SPEECH)
    return np.flatnonzero(is_speech)
