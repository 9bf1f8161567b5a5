"""One recording's samples, on their way to features."""

from dataclasses import dataclass

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.features.detector import BLOCK_FRAMES, BLOCK_SECONDS, SpeechDetector
from fastfa.features.voicing import analyse_voicing
from fastfa.io.audio.resampling import resample
from fastfa_kernels import mfcc as kernels
from fastfa_kernels.detector import take_blocks

_STEP_OF_16_BITS = 2.0**-15
_LEAST_DEVIATION = 1e-10


@dataclass(eq=False, repr=False)
class Sound:
    """Mono float32 samples, with their rate and their standard deviation."""

    samples: Array
    rate: int
    deviation: float
    _voicing: Array | None = None

    @classmethod
    def of(cls, samples: Array, rate: int) -> "Sound":
        """Measure some samples."""
        return cls(samples, rate, max(kernels.deviation(samples), _LEAST_DEVIATION))

    @classmethod
    def without_silence(cls, samples: Array, rate: int) -> "Sound":
        """Strip digital silence from both ends, and refuse samples that hold no sound."""
        if not len(samples):
            raise FastfaError("empty: it has no samples")
        start, stop, deviation = kernels.sound_extent(samples)
        sound = samples[start:stop]
        if deviation < 1e-20 or (deviation <= _STEP_OF_16_BITS and _is_dither(sound)):
            raise FastfaError("silent: it has no signal beyond a constant or dither")
        if deviation > 1e20:
            raise FastfaError("its samples are too large to be audio: decode it again")
        return cls(sound, rate, deviation)

    def at_rate(self, rate: int) -> "Sound":
        """The same sound at a sample rate."""
        if rate == self.rate:
            return self
        samples = resample(self.samples, self.rate, rate, offset=float(self.samples.mean()))
        samples /= np.float32(self.deviation)
        return self.of(samples, rate)

    @property  # in Python 3.11, a cached_property would let one thread in at a time
    def voicing(self) -> Array:
        """The rows of ``analyse_voicing``."""
        if self._voicing is None:
            self._voicing = analyse_voicing(self.samples, self.rate, 1 / self.deviation)
        return self._voicing

    def speech(self, detector: SpeechDetector) -> "Sound | None":
        """The stretches that hold speech, joined, or None if there are none."""
        kept = detector.find_speech(self.voicing)
        if not kept.any():
            return None
        return self if kept.all() else self.blocks(np.flatnonzero(kept))

    def blocks(self, chosen: Array) -> "Sound":
        """Some of the detector's blocks, by their sorted numbers, joined."""
        part = self.of(take_blocks(self.samples, BLOCK_SECONDS * self.rate, chosen), self.rate)
        columns = self.voicing.shape[1]
        rows = take_blocks(self.voicing.ravel(), float(BLOCK_FRAMES * columns), chosen)
        part._voicing = rows.reshape(-1, columns)
        return part

    @property
    def block_count(self) -> int:
        """The number of the detector's blocks."""
        return len(self.voicing) // BLOCK_FRAMES


def _is_dither(sound: Array) -> bool:
    """Whether 16-bit samples take no more than three neighbouring values."""
    return bool(np.ptp(sound) <= 2 * _STEP_OF_16_BITS and not (sound % _STEP_OF_16_BITS).any())
