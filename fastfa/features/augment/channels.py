"""What microphones, telephone lines and codecs do to speech."""

import io
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import soundfile
from scipy import fft

from fastfa.base import Array
from fastfa.io.audio.resampling import resample
from fastfa.io.audio.samples import TELEPHONE_RATE
from fastfa_kernels.filters import Filter

_FILTER_SECONDS = 0.006  # long enough to shape the spectrum from about 200 Hz
_DESIGN_SIZE = 512
# libsndfile's name for each telephone codec, and its share of calls: lower for the slower ones.
_TELEPHONE_CODECS = {
    "ULAW": 0.32,
    "ALAW": 0.32,
    "GSM610": 0.2,
    "IMA_ADPCM": 0.1,
    "NMS_ADPCM_16": 0.06,
}
_WITHOUT_MEMORY = ("ULAW", "ALAW")  # each sample is coded alone, so a table stands in for them
_FULL_SCALE = 2**15 - 1


class Fault(NamedTuple):
    """What a channel does after its room and its noise: any filter, and then any other step."""

    filter: Filter | None = None
    step: Callable[[Array], Array] | None = None


def equaliser(rate: int, rng: np.random.Generator, low: float = 0, high: float = np.inf) -> Filter:
    """Draw a smooth equaliser, which also cuts below ``low`` and above ``high`` Hz."""
    hertz = fft.rfftfreq(_DESIGN_SIZE, 1 / rate).clip(min=1)
    octaves, depth = np.log2(hertz.clip(min=100) / 100), rng.uniform(0, 5)
    decibels = np.interp(octaves, np.arange(8), rng.normal(0, depth, 8))
    decibels += rng.normal(0, depth / 3) * octaves
    gains = 10 ** (decibels / 20) / np.sqrt(1 + (low / hertz) ** (2 * rng.integers(2, 7)))
    gains /= np.sqrt(1 + (hertz / high) ** (2 * rng.integers(4, 16)))
    reach = min(round(_FILTER_SECONDS * rate * (2 if low else 1) / 2), _DESIGN_SIZE // 2 - 1)
    return Filter.of(fft.irfft(gains)[np.arange(-reach, reach + 1)] * _taper(reach))


@cache
def _taper(reach: int) -> Array:
    return np.kaiser(2 * reach + 1, 5)


def microphone(rate: int, rng: np.random.Generator) -> Fault:
    """Draw a channel that only colours the sound."""
    return Fault(equaliser(rate, rng))


def telephone(rate: int, rng: np.random.Generator) -> Fault:
    """Draw a line: a handset's band, 8 kHz, and a real codec."""
    codec, peak, doubler = None, 1.0, None
    if rng.random() < 0.15:  # merely recorded or saved at that rate
        band = equaliser(TELEPHONE_RATE, rng)
    else:
        band = equaliser(TELEPHONE_RATE, rng, rng.uniform(100, 400), rng.uniform(3200, 3900))
        codec = str(rng.choice(list(_TELEPHONE_CODECS), p=list(_TELEPHONE_CODECS.values())))
        peak = rng.uniform(0.15, 0.9)
    if rate == 2 * TELEPHONE_RATE and rng.random() < 0.5:
        doubler = _crude_doubler(int(rng.choice([2, 8, 16, 24])))

    def call(samples: Array) -> Array:
        narrow = band.apply(resample(samples, rate, TELEPHONE_RATE))
        if codec:
            narrow = through_codec(narrow, TELEPHONE_RATE, codec, peak)
        return doubler.apply(narrow) if doubler else resample(narrow, TELEPHONE_RATE, rate)

    return Fault(step=call)


def _crude_doubler(reach: int) -> Filter:
    """Interpolate with a short filter, which leaves a faint mirror image, as many programs do."""
    return Filter.of(np.sinc(np.arange(-reach, reach + 1) / 2) * _taper(reach), up=2)


def through_codec(samples: Array, rate: int, codec: str, peak: float) -> Array:
    """Encode and decode, at a level whose largest sample is ``peak``."""
    gain = peak / (np.abs(samples).max() or 1)
    if codec in _WITHOUT_MEMORY:
        steps = np.rint(samples * np.float32(gain * _FULL_SCALE)).astype(np.intp)
        return _every_step_through(codec).take(steps)
    return _round_trip(samples * np.float32(gain), rate, codec)


@cache
def _every_step_through(codec: str) -> Array:
    """What a codec makes of each 16-bit value. The negative ones count from the table's end."""
    steps = np.arange(2**16, dtype=np.uint16).view(np.int16)
    return _round_trip(steps, TELEPHONE_RATE, codec)


def _round_trip(samples: Array, rate: int, codec: str) -> Array:
    # libsndfile reads a descriptor by itself, but calls Python for each block of a BytesIO.
    has_descriptor = hasattr(os, "memfd_create")
    with open(os.memfd_create("call"), "r+b", 0) if has_descriptor else io.BytesIO() as file:
        target = file.fileno() if has_descriptor else file
        soundfile.write(target, samples, rate, codec, format="WAV", closefd=False)
        file.seek(0)
        decoded: Array = soundfile.read(target, len(samples), dtype="float32", closefd=False)[0]
    return decoded
