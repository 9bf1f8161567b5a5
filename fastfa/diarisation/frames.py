"""The frames from which the voices of one recording are told apart.

Unlike a verifier's, they keep the level and the long-term spectrum of each voice. Within one
recording, a microphone or a seat is a good sign of who speaks.
"""

from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.features.front_end import FrontEnd
from fastfa.features.sound import Sound
from fastfa.features.voicing import HARMONICITY, HOP_SECONDS, PEAKINESS, TRUE_PITCH

RATE = 16000
FRONT_END = FrontEnd(sample_rate=RATE, spectral_floor=30)
FRAMES_PER_BLOCK = round(BLOCK_SECONDS / FRONT_END.hop_seconds)
HARMONICITY_COLUMN = FRONT_END.cepstra + 1
_DELTAS, _DELTA_WINDOW = 8, 2  # how many cepstra get one, and the frames on each side
_CLEAR_PITCH = (0.3, 0.5)  # the harmonicity at which a pitch starts to count, and counts fully


class BlockFrames(NamedTuple):
    """The frames of B blocks of 0.1 s.

    Attributes
    ----------
    features : (B, 10, F)
        Cepstra, with the log energy first; pitch, harmonicity and peakiness; and some deltas.
    voiced : (B, 10)
        Marks the frames that are loud enough to count.
    pitch, clarity : (B, 10)
        The pitch in octaves from the recording's mean, and how far to trust it, from 0 to 1.
    """

    features: Array
    voiced: Array
    pitch: Array
    clarity: Array

    def subset(self, blocks: Array | slice) -> "BlockFrames":
        """Keep some of the blocks."""
        return BlockFrames(*(array[blocks] for array in self))


def block_frames(speech: Sound) -> BlockFrames:
    """Analyse the joined blocks of speech of one recording, which is at ``RATE``."""
    cepstra, voiced = FRONT_END.static_cepstra(speech)
    frames = np.arange(speech.block_count * FRAMES_PER_BLOCK)
    centres = frames * FRONT_END.hop_seconds + FRONT_END.frame_seconds / 2
    voicing = speech.voicing.take((centres / HOP_SECONDS).astype(np.intp), axis=0, mode="clip")
    voiced = voiced.take(frames, mode="clip")

    harmonicity, peakiness = voicing[:, HARMONICITY], voicing[:, PEAKINESS]
    clarity = np.interp(harmonicity, _CLEAR_PITCH, (0, 1)).astype(np.float32) * voiced
    pitch = voicing[:, TRUE_PITCH] - clarity @ voicing[:, TRUE_PITCH] / (clarity.sum() + 1e-6)
    later, earlier = (
        cepstra[:, :_DELTAS].take(frames + step, axis=0, mode="clip")
        for step in (_DELTA_WINDOW, -_DELTA_WINDOW)
    )
    static = cepstra.take(frames, axis=0, mode="clip")
    features = np.column_stack(
        [
            static - static[voiced].mean(axis=0),
            pitch * clarity,
            harmonicity,
            peakiness - peakiness[voiced].mean(),
            later - earlier,
        ]
    )
    arrays = features, voiced, pitch, clarity
    return BlockFrames(*(x.reshape(-1, FRAMES_PER_BLOCK, *x.shape[1:]) for x in arrays))
