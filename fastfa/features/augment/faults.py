"""What faulty equipment and heavy processing do to speech.

Each fault takes float32 samples of unit power, their rate, and the generator of its settings.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from fastfa.base import Array
from fastfa.features.augment.channels import equalise
from fastfa_kernels.filters import short_filter

Generator = np.random.Generator

_FRAME_SECONDS = 0.032


def _clip(samples: Array, rate: int, rng: Generator) -> Array:
    limit = np.float32(np.exp(rng.uniform(np.log(0.15), np.log(2))))
    return samples.clip(-limit, limit) if rng.random() < 0.6 else np.tanh(samples / limit)


def _rectify(samples: Array, rate: int, rng: Generator) -> Array:
    """An amplifier that treats the two halves of a wave differently."""
    return samples + np.float32(rng.uniform(0.3, 1)) * np.abs(samples)


def _quantise(samples: Array, rate: int, rng: Generator) -> Array:
    return np.round(samples / np.float32(rng.uniform(0.1, 1)))


def _alias(samples: Array, rate: int, rng: Generator) -> Array:
    """Hold samples instead of filtering them, as a crude change of rate does."""
    step = int(rng.integers(2, 4))
    return samples[::step].repeat(step)


def _lose_packets(samples: Array, rate: int, rng: Generator) -> Array:
    packet, loss = round(rate * rng.uniform(0.01, 0.06)), rng.uniform(0.05, 0.3)
    kept = rng.spawn(1)[0].random(len(samples) // packet + 1) > loss
    return samples * kept.repeat(packet)[: len(samples)]


def _pump(samples: Array, rate: int, rng: Generator) -> Array:
    """An automatic gain control, which lifts quiet sounds, or a gate, which removes them."""
    step = rate // 50
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    power = np.einsum("bt,bt->b", blocks, blocks) / step
    if rng.random() < 0.5:
        gains = (power + 1e-3) ** -rng.uniform(0.2, 0.45)
    else:
        gains = power / (power + rng.uniform(0.02, 0.3))
    return samples * np.interp(np.arange(len(samples)) / step - 0.5, range(len(gains)), gains)


def _muffle(samples: Array, rate: int, rng: Generator) -> Array:
    """A pocket, a wall or a small loudspeaker takes one end of the band, or both."""
    low = rng.uniform(150, 700) if rng.random() < 0.5 else 0
    high = rng.uniform(0.1, 0.45) * rate if not low or rng.random() < 0.6 else np.inf
    return equalise(samples, rate, rng, low, high)


def _notch(samples: Array, rate: int, rng: Generator) -> Array:
    """A band in the middle is gone."""
    places, low = np.arange(-48, 49), rng.uniform(0.03, 0.2)  # as a share of the rate
    edges = 2 * np.array([low, low * rng.uniform(1.3, 2.2)])[:, None]
    below, up_to_its_top = edges * np.sinc(edges * places) * np.hanning(len(places))
    return short_filter(samples, ((places == 0) + below - up_to_its_top).astype(np.float32), 1)


def _overdrive_a_narrow_band(samples: Array, rate: int, rng: Generator) -> Array:
    """A megaphone, an intercom or a two-way radio."""
    narrow = equalise(samples, rate, rng, rng.uniform(250, 700), rng.uniform(0.14, 0.25) * rate)
    return _clip(narrow / narrow.std(), rate, rng)


def _echo(samples: Array, rate: int, rng: Generator) -> Array:
    """One strong reflection: a comb filter if it is near, and a repeat if it is far."""
    delay = max(1, round(rate * np.exp(rng.uniform(np.log(3e-4), np.log(0.2)))))
    late = np.pad(samples, (delay, 0))[: len(samples)]
    return samples + np.float32(rng.choice([-1, 1]) * rng.uniform(0.4, 0.95)) * late


def _denoise(samples: Array, rate: int, rng: Generator) -> Array:
    """Subtract a noise's spectrum, which leaves holes and chirps."""
    level, excess, residue = rng.uniform(0.03, 0.4), rng.uniform(1, 3), rng.uniform(0, 0.15)
    noisy = samples + np.float32(level) * rng.spawn(1)[0].standard_normal(len(samples), np.float32)

    def gains(sizes: Array) -> Array:
        return (1 - np.float32(excess * level) / sizes).clip(min=np.float32(residue))

    return _in_the_spectrum(noisy, rate, gains)


def _starve(samples: Array, rate: int, rng: Generator) -> Array:
    """A transform codec with too few bits, which keeps the strongest parts of each frame."""
    step, tilt, cut = rng.uniform(0.05, 0.6), rng.uniform(0.3, 1), rng.uniform(0.5, 1)

    def gains(sizes: Array) -> Array:
        places = np.linspace(0, 1, sizes.shape[1], dtype=np.float32)
        steps = np.float32(step) * sizes.mean(axis=1, keepdims=True) / (places + 0.05) ** tilt
        return np.round(sizes / steps) * steps / sizes * (places < cut)

    return _in_the_spectrum(samples, rate, gains)


def _in_the_spectrum(samples: Array, rate: int, gains: Callable[[Array], Array]) -> Array:
    """Scale the spectra of half-overlapping frames. White noise keeps its size in them."""
    hop = round(_FRAME_SECONDS * rate / 2)
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    padded = np.pad(samples, (hop, hop + -len(samples) % hop))
    spectra = fft.rfft(sliding_window_view(padded, 2 * hop)[::hop] * window)
    spectra *= gains(np.abs(spectra) / np.float32(np.sqrt(hop)) + np.float32(1e-9))
    frames = fft.irfft(spectra) * window
    return (frames[:-1, hop:] + frames[1:, :hop]).ravel()[: len(samples)]


DISTORTING = (
    _clip,
    _quantise,
    _overdrive_a_narrow_band,
    _clip,
    _alias,
    _rectify,
    _overdrive_a_narrow_band,
)
MUFFLING = (_muffle, _muffle, _notch)
PROCESSING = (_denoise, _starve, _lose_packets, _pump, _denoise, _starve, _echo)
