"""What faulty equipment and heavy processing do to speech.

Each function takes a sample rate and a generator, and draws a fault for samples of unit power.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from fastfa.base import Array
from fastfa.features.augment.channels import Fault, equaliser
from fastfa.features.augment.noises import unit_power
from fastfa_kernels.filters import Filter

Generator = np.random.Generator

_FRAME_SECONDS = 0.032
_PACKETS, _NOISE_SAMPLES = 1000, 2**16  # in the loops of losses and of noise


def _clip(rate: int, rng: Generator) -> Fault:
    limit = np.float32(np.exp(rng.uniform(np.log(0.15), np.log(2))))
    if rng.random() < 0.6:
        return Fault(step=lambda samples: samples.clip(-limit, limit))
    return Fault(step=lambda samples: np.tanh(samples / limit))


def _rectify(rate: int, rng: Generator) -> Fault:
    """An amplifier that treats the two halves of a wave differently."""
    share = np.float32(rng.uniform(0.3, 1))
    return Fault(step=lambda samples: samples + share * np.abs(samples))


def _quantise(rate: int, rng: Generator) -> Fault:
    size = np.float32(rng.uniform(0.1, 1))
    return Fault(step=lambda samples: np.round(samples / size))


def _alias(rate: int, rng: Generator) -> Fault:
    """Hold samples instead of filtering them, as a crude change of rate does."""
    stride = int(rng.integers(2, 4))
    return Fault(step=lambda samples: samples[::stride].repeat(stride))


def _lose_packets(rate: int, rng: Generator) -> Fault:
    packet, loss = round(rate * rng.uniform(0.01, 0.06)), rng.uniform(0.05, 0.3)
    kept = (rng.random(_PACKETS) > loss).astype(np.float32)

    def step(samples: Array) -> Array:
        return samples * np.resize(kept, len(samples) // packet + 1).repeat(packet)[: len(samples)]

    return Fault(step=step)


def _pump(rate: int, rng: Generator) -> Fault:
    """An automatic gain control, which lifts quiet sounds, or a gate, which removes them."""
    size, lifts = rate // 50, rng.random() < 0.5
    strength = rng.uniform(0.2, 0.45) if lifts else rng.uniform(0.02, 0.3)

    def step(samples: Array) -> Array:
        blocks = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
        power = np.einsum("bt,bt->b", blocks, blocks) / size
        gains = (power + 1e-3) ** -strength if lifts else power / (power + strength)
        return samples * np.interp(np.arange(len(samples)) / size - 0.5, range(len(gains)), gains)

    return Fault(step=step)


def _muffle(rate: int, rng: Generator) -> Fault:
    """A pocket, a wall or a small loudspeaker takes one end of the band, or both."""
    low = rng.uniform(150, 700) if rng.random() < 0.5 else 0
    high = rng.uniform(0.1, 0.45) * rate if not low or rng.random() < 0.6 else np.inf
    return Fault(equaliser(rate, rng, low, high))


def _notch(rate: int, rng: Generator) -> Fault:
    """A band in the middle is gone."""
    places, low = np.arange(-48, 49), rng.uniform(0.03, 0.2)  # as a share of the rate
    edges = 2 * np.array([low, low * rng.uniform(1.3, 2.2)])[:, None]
    below, up_to_its_top = edges * np.sinc(edges * places) * np.hanning(len(places))
    return Fault(Filter.of((places == 0) + below - up_to_its_top))


def _overdrive_a_narrow_band(rate: int, rng: Generator) -> Fault:
    """A megaphone, an intercom or a two-way radio."""
    band = equaliser(rate, rng, rng.uniform(250, 700), rng.uniform(0.14, 0.25) * rate)
    clip = _clip(rate, rng).step
    assert clip is not None
    return Fault(band, lambda narrow: clip(unit_power(narrow)))


def _echo(rate: int, rng: Generator) -> Fault:
    """One strong reflection: a comb filter if it is near, and a repeat if it is far."""
    delay = max(1, round(rate * np.exp(rng.uniform(np.log(3e-4), np.log(0.2)))))
    gain = np.float32(rng.choice([-1, 1]) * rng.uniform(0.4, 0.95))
    return Fault(step=lambda samples: samples + gain * np.pad(samples, (delay, 0))[: len(samples)])


def _denoise(rate: int, rng: Generator) -> Fault:
    """Subtract a noise's spectrum, which leaves holes and chirps."""
    level, excess, residue = rng.uniform(0.03, 0.4), rng.uniform(1, 3), rng.uniform(0, 0.15)
    noise = np.float32(level) * rng.standard_normal(_NOISE_SAMPLES, np.float32)

    def gains(sizes: Array) -> Array:
        return (1 - np.float32(excess * level) / sizes).clip(min=np.float32(residue))

    return Fault(step=lambda x: _in_the_spectrum(x + np.resize(noise, len(x)), rate, gains))


def _starve(rate: int, rng: Generator) -> Fault:
    """A transform codec with too few bits, which keeps the strongest parts of each frame."""
    step, tilt, cut = rng.uniform(0.05, 0.6), rng.uniform(0.3, 1), rng.uniform(0.5, 1)

    def gains(sizes: Array) -> Array:
        places = np.linspace(0, 1, sizes.shape[1], dtype=np.float32)
        steps = np.float32(step) * sizes.mean(axis=1, keepdims=True) / (places + 0.05) ** tilt
        return np.round(sizes / steps) * steps / sizes * (places < cut)

    return Fault(step=lambda samples: _in_the_spectrum(samples, rate, gains))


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
