"""Give all of a recording's speech the same background noise.

Noise that starts or stops changes the sound more than a new speaker does. It cannot be taken away
without a trace, so it is added where it is missing.
"""

import numpy as np
from scipy import fft, ndimage

from fastfa.base import Array
from fastfa.diarisation.frames import RATE
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.features.sound import Sound

_BLOCK = round(BLOCK_SECONDS * RATE)  # samples
_FRAME = _BLOCK // 5
_BLOCKS_AT_A_TIME = 1024
# These were chosen on simulated dialogues.
_STEADY_BLOCKS = 41  # that a sound must last to be background
_NOISY_PERCENTILE = 85  # of the speech's backgrounds, to which the others are raised
_LEAST_RISE = 4  # times the power; less is left alone
_MEAN_OVER_FLOOR = 2.0  # a noise's mean power, over the least that it reaches


def with_even_background(sound: Sound, numbers: Array) -> Sound:
    """Join some blocks of a sound at ``RATE``, and add noise to those that have little."""
    blocks = sound.samples[: len(sound.samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    numbers = numbers.clip(max=len(blocks) - 1)
    floors = _floors(blocks)[numbers]
    wanted = np.percentile(floors, _NOISY_PERCENTILE, axis=0).astype(np.float32)
    gains = np.sqrt(_MEAN_OVER_FLOOR * (wanted - floors) * (wanted > _LEAST_RISE * floors))
    samples, rng = blocks[numbers], np.random.default_rng(0)
    white = fft.rfft(rng.standard_normal((min(len(samples), _BLOCKS_AT_A_TIME), 5, _FRAME), "f"))
    for start in range(0, len(samples), _BLOCKS_AT_A_TIME):
        part = gains[start : start + _BLOCKS_AT_A_TIME, None]
        noise = fft.irfft(white[: len(part)] * part)
        samples[start : start + len(part)] += noise.reshape(-1, _BLOCK)
    return Sound.of(samples.ravel(), RATE)


def _floors(blocks: Array) -> Array:
    """The power spectrum of each block's background: the most that lasts for some seconds."""
    window = np.hanning(_FRAME).astype(np.float32)
    window /= np.sqrt(window @ window)
    parts = np.array_split(
        blocks.reshape(len(blocks), -1, _FRAME), len(blocks) // _BLOCKS_AT_A_TIME + 1
    )
    powers = np.vstack([np.mean(np.abs(fft.rfft(part * window)) ** 2, axis=1) for part in parts])
    powers = ndimage.uniform_filter1d(powers, 3, axis=1).clip(min=0)
    return ndimage.grey_opening(powers, size=(_STEADY_BLOCKS, 1))
