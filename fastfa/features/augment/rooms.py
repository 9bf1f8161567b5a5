"""Simulated rooms."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from fastfa.base import Array

MAX_SECONDS = 0.75  # of an impulse response

_OCTAVES = np.array([125, 500, 2000, 8000])  # Hz, at which the decay is drawn
_LEAST_BLOCK = 4096  # samples
_BLOCKS_AT_A_TIME = 4  # for which the FFT uses vector instructions
_SPEED_OF_SOUND = 343  # m/s


def simulate_room(rate: int, rng: np.random.Generator) -> Array:
    """Draw an impulse response, from a close microphone in an office to a far one in a hall.

    It has the direct sound, a few distinct reflections, and then noise that decays at its own rate
    in each band.
    """
    reverberation_time = np.exp(rng.uniform(np.log(0.15), np.log(1.8)))
    times = np.arange(round(min(0.8 * reverberation_time, MAX_SECONDS) * rate)) / rate
    decay_times = reverberation_time * np.exp(np.cumsum(rng.normal([0.1, -0.1, -0.1, -0.4], 0.15)))
    octaves = np.log2(fft.rfftfreq(len(times), 1 / rate).clip(min=1))
    shares = np.array([np.interp(octaves, np.log2(_OCTAVES), row) for row in np.eye(len(_OCTAVES))])
    bands = fft.irfft(shares * fft.rfft(rng.standard_normal(len(times))), len(times))
    tail = np.sum(bands * 10 ** (-3 * times / decay_times[:, None]), axis=0)
    tail *= 1 - np.exp(-times / rng.uniform(0.002, 0.02))  # reflections grow denser at first
    tail /= np.linalg.norm(tail)

    detours = rng.uniform(0.3, 12, rng.integers(3, 12))  # metres
    arrivals = (detours / _SPEED_OF_SOUND * rate).astype(int).clip(1, len(times) - 1)
    tail[arrivals] += rng.uniform(0.2, 1) * rng.normal(size=len(detours)) / (1.5 + detours)
    direct_to_reverberant = rng.uniform(-14, 8)  # dB
    tail[0] = np.linalg.norm(tail) * 10 ** (direct_to_reverberant / 20)
    return tail.astype(np.float32)


def trim_response(response: Array, rate: int) -> Array:
    """A measured response from just before its direct sound, and no longer than a simulated one."""
    start = max(0, int(np.abs(response).argmax()) - rate // 1000)
    return response[start : start + round(MAX_SECONDS * rate)]


class Room:
    """Convolves samples with an impulse ``response``, in overlapping blocks."""

    def __init__(self, response: Array) -> None:
        self.response = response
        self._size = fft.next_fast_len(max(3 * len(response), _LEAST_BLOCK), real=True)
        self._spectrum = fft.rfft(response, self._size)

    def apply(self, samples: Array) -> Array:
        """Reverberate float32 samples, and keep their length."""
        overlap, step = len(self.response), self._size - len(self.response)
        count = (len(samples) // (step * _BLOCKS_AT_A_TIME) + 1) * _BLOCKS_AT_A_TIME
        padded = np.zeros(overlap + count * step, np.float32)
        padded[overlap : overlap + len(samples)] = samples
        spectra = fft.rfft(sliding_window_view(padded, self._size)[::step])
        spectra *= self._spectrum
        blocks = fft.irfft(spectra, self._size, overwrite_x=True)
        return blocks[:, overlap:].ravel()[: len(samples)]
