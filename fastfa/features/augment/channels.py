"""What microphones, telephone lines and codecs do to speech."""

import io
from functools import cache

import numpy as np
import soundfile
from scipy import fft

from fastfa.base import Array
from fastfa.io.audio.resampling import resample
from fastfa.io.audio.samples import TELEPHONE_RATE
from fastfa_kernels.filters import short_filter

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


def equalise(
    samples: Array, rate: int, rng: np.random.Generator, low: float = 0, high: float = np.inf
) -> Array:
    """Apply a random smooth equaliser, which also cuts below ``low`` and above ``high`` Hz."""
    hertz = fft.rfftfreq(_DESIGN_SIZE, 1 / rate).clip(min=1)
    octaves, depth = np.log2(hertz.clip(min=100) / 100), rng.uniform(0, 5)
    decibels = np.interp(octaves, np.arange(8), rng.normal(0, depth, 8))
    decibels += rng.normal(0, depth / 3) * octaves
    gains = 10 ** (decibels / 20) / np.sqrt(1 + (low / hertz) ** (2 * rng.integers(2, 7)))
    gains /= np.sqrt(1 + (hertz / high) ** (2 * rng.integers(4, 16)))
    reach = min(round(_FILTER_SECONDS * rate * (2 if low else 1) / 2), _DESIGN_SIZE // 2 - 1)
    taps = fft.irfft(gains)[np.arange(-reach, reach + 1)] * _taper(reach)
    return short_filter(samples, taps.astype(np.float32), 1)


@cache
def _taper(reach: int) -> Array:
    return np.kaiser(2 * reach + 1, 5)


def telephone(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    """Send speech down a line: a handset's band, 8 kHz, and a real codec."""
    narrow = resample(samples, rate, TELEPHONE_RATE)
    if rng.random() < 0.15:  # merely recorded or saved at that rate
        narrow = equalise(narrow, TELEPHONE_RATE, rng)
    else:
        narrow = equalise(
            narrow, TELEPHONE_RATE, rng, rng.uniform(100, 400), rng.uniform(3200, 3900)
        )
        codec = rng.choice(list(_TELEPHONE_CODECS), p=list(_TELEPHONE_CODECS.values()))
        narrow = through_codec(narrow, TELEPHONE_RATE, codec, peak=rng.uniform(0.15, 0.9))
    if rate == 2 * TELEPHONE_RATE and rng.random() < 0.5:
        return _double_rate(narrow, reach=int(rng.choice([2, 8, 16, 24])))
    return resample(narrow, TELEPHONE_RATE, rate)


def _double_rate(samples: Array, reach: int) -> Array:
    """Interpolate with a short filter, which leaves a faint mirror image, as many programs do."""
    spread = np.zeros(2 * len(samples), np.float32)
    spread[::2] = samples
    taps = np.sinc(np.arange(-reach, reach + 1) / 2) * _taper(reach)
    return short_filter(spread, taps.astype(np.float32), 1)


def through_codec(samples: Array, rate: int, codec: str, peak: float) -> Array:
    """Encode and decode, at a level whose largest sample is ``peak``."""
    file = io.BytesIO()
    scaled = samples * np.float32(peak / (np.abs(samples).max() or 1))
    soundfile.write(file, scaled, rate, codec, format="WAV")
    file.seek(0)
    decoded: Array = soundfile.read(file, len(samples), dtype="float32")[0]
    return decoded
