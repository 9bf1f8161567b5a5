"""A recording's samples, with what is known of their level and their speech.

Kernels take many sounds in one call, as each return to Python may have to wait for its lock. So
the work is in functions of lists, and a ``Sound``'s methods give them a list of one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.features.detector import BLOCK_FRAMES, BLOCK_SECONDS, SpeechDetector
from fastfa.features.voicing import voicings_of
from fastfa.io.audio.resampling import resample
from fastfa_kernels import sounds as kernels
from fastfa_kernels.batches import table_of

_STEP_OF_16_BITS = 2.0**-15
_LEAST_DEVIATION = 1e-20


@dataclass(eq=False, repr=False)
class Sound:
    """Mono float32 samples, their rate, and their standard deviation."""

    samples: Array
    rate: int
    deviation: float
    _voicing: Array | None = None

    @classmethod
    def of(cls, samples: Array, rate: int) -> "Sound":
        """Measure some samples."""
        return measured([samples], [rate])[0]

    @classmethod
    def without_silence(cls, samples: Array, rate: int) -> "Sound":
        """Strip digital silence from both ends, and refuse samples that hold no sound."""
        return measured([samples], [rate], trims=True)[0].checked(len(samples))

    def checked(self, length: int) -> "Sound":
        """Refuse what is no sound. It had ``length`` samples before it was trimmed."""
        if not length:
            raise FastfaError("empty: it has no samples")
        is_faint = self.deviation <= _STEP_OF_16_BITS
        if self.deviation <= _LEAST_DEVIATION or (is_faint and _is_dither(self.samples)):
            raise FastfaError("silent: it has no signal beyond a constant or dither")
        if self.deviation > 1e20:
            raise FastfaError("its samples are too large to be audio: decode it again")
        return self

    def at_rate(self, rate: int) -> "Sound":
        """The same sound at a sample rate."""
        if rate == self.rate:
            return self
        samples = resample(self.samples, self.rate, rate, offset=float(self.samples.mean()))
        return self.of(samples, rate)

    @property
    def voicing(self) -> Array:
        """The rows of ``analyse_voicing``."""
        return voicings([self])[0]

    def speech(self, detector: SpeechDetector) -> "Sound | None":
        """The stretches that hold speech, joined, or None if there are none."""
        return speech_in([self], detector)[0]

    def blocks(self, chosen: Array) -> "Sound":
        """Some of the detector's blocks, by their numbers, joined in their order in the sound."""
        marks = np.bincount(chosen, minlength=self.block_count) > 0
        size = BLOCK_SECONDS * self.rate
        samples = np.empty(len(chosen) * (int(size) + 1), np.float32)
        length = kernels.take_blocks(self.samples, size, marks, samples)
        part = self.of(samples[:length], self.rate)
        part._voicing = self.voicing[np.flatnonzero(marks.repeat(BLOCK_FRAMES))]
        return part

    @property
    def block_count(self) -> int:
        """The number of the detector's blocks."""
        return len(self.voicing) // BLOCK_FRAMES


def measured(arrays: Sequence[Array], rates: Sequence[int], trims: bool = False) -> list[Sound]:
    """Make sounds of some samples. ``trims`` strips digital silence from both ends."""
    arrays = [np.ascontiguousarray(samples, np.float32) for samples in arrays]
    extents, deviations = np.empty((len(arrays), 2), np.intp), np.empty(len(arrays))
    kernels.measure(table_of(arrays), trims, extents, deviations)
    parts = zip(arrays, rates, extents.tolist(), deviations.tolist(), strict=True)
    return [
        Sound(samples[start:stop], rate, max(deviation, _LEAST_DEVIATION))
        for samples, rate, (start, stop), deviation in parts
    ]


def voicings(sounds: Sequence[Sound]) -> list[Array]:
    """The rows of ``analyse_voicing`` for some sounds of one rate, which keep them."""
    if lacking := [sound for sound in sounds if sound._voicing is None]:
        gains = [1 / sound.deviation for sound in lacking]
        found = voicings_of([sound.samples for sound in lacking], lacking[0].rate, gains)
        for sound, rows in zip(lacking, found, strict=True):
            sound._voicing = rows
    return [sound._voicing for sound in sounds]  # type: ignore[misc]


def speech_in(sounds: Sequence[Sound], detector: SpeechDetector) -> list[Sound | None]:
    """For some sounds of one rate, the stretches that hold speech, or None if there are none."""
    rate, rows = sounds[0].rate, voicings(sounds)
    samples, columns = [sound.samples for sound in sounds], rows[0].shape[1]
    parts, part_rows = ([np.empty_like(x) for x in arrays] for arrays in (samples, rows))
    lengths, deviations = np.empty((len(sounds), 2), np.intp), np.empty(len(sounds))
    block_sizes = BLOCK_SECONDS * rate, float(BLOCK_FRAMES * columns)
    inputs = table_of(samples), table_of(rows), detector.kernel_arguments, block_sizes
    kernels.keep_speech(*inputs, table_of(parts), table_of(part_rows), lengths, deviations)
    found: list[Sound | None] = []
    for k, (length, values) in enumerate(lengths.tolist()):
        if length > 0:
            deviation = max(float(deviations[k]), _LEAST_DEVIATION)
            voicing = part_rows[k][: values // columns]
            found.append(Sound(parts[k][:length], rate, deviation, voicing))
        else:
            found.append(sounds[k] if length else None)
    return found


def _is_dither(sound: Array) -> bool:
    """Whether 16-bit samples take no more than three neighbouring values."""
    return bool(np.ptp(sound) <= 2 * _STEP_OF_16_BITS and not (sound % _STEP_OF_16_BITS).any())
