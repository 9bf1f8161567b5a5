"""Simulated sounds to put behind speech. Each is a loop of unit power."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from fastfa.base import Array

_LOOP = 2**16  # samples
_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])  # in semitones


def unit_power(samples: Array) -> Array:
    """Float32 samples with a mean square of 1, or zeros."""
    x = np.asarray(samples, np.float32)
    return x / np.float32(np.sqrt(np.einsum("i,i->", x, x) / len(x)) or 1)


def stretch_of(loop: Array, size: int, rng: np.random.Generator) -> Array:
    """Some samples of a loop, from a random start."""
    start = int(rng.integers(len(loop)))
    head = loop[start : start + size]
    return head if len(head) == size else np.concatenate([head, np.resize(loop, size - len(head))])


def simulate_noise(rate: int, rng: np.random.Generator) -> Array:
    """Draw a noise: steady, swelling, humming or clattering, in any colour from hiss to rumble."""
    kind = rng.choice(["steady", "swelling", "hum", "clatter"], p=[0.5, 0.2, 0.15, 0.15])
    noise = _coloured(rate, rng)
    if kind == "swelling":
        knots = rng.normal(0, 0.6, round(_LOOP / rate * rng.uniform(0.5, 4)) + 2)
        noise *= np.exp(np.interp(np.linspace(0, len(knots) - 1, _LOOP), range(len(knots)), knots))
    elif kind == "hum":
        spectrum = np.zeros(_LOOP // 2 + 1, complex)
        mains_or_motor = rng.choice([50, 60, rng.uniform(70, 400)]) * _LOOP / rate
        harmonics = spectrum[:: max(1, round(mains_or_motor))][1:]
        harmonics[:] = rng.normal(size=len(harmonics)) * np.exp(
            2j * np.pi * rng.random(len(harmonics))
        )
        harmonics /= np.arange(1, len(harmonics) + 1) ** rng.uniform(0.3, 1.5)
        noise = unit_power(fft.irfft(spectrum)) + rng.uniform(0.1, 0.7) * noise
    elif kind == "clatter":
        loudness = np.full(_LOOP, 0.1)
        for start in rng.integers(_LOOP, size=rng.integers(4, 24)):
            fading = np.exp(-np.arange(min(_LOOP - start, rate)) / rate / rng.uniform(0.005, 0.1))
            loudness[start : start + len(fading)] += rng.random() * fading
        noise *= loudness
    return unit_power(noise)


def _coloured(rate: int, rng: np.random.Generator) -> Array:
    octaves = np.log2(fft.rfftfreq(_LOOP, 1 / rate).clip(min=100) / 100)
    bumps = np.interp(octaves, np.arange(8), rng.normal(0, rng.uniform(0, 5), 8))
    decibels = rng.uniform(-7, 2) * octaves + bumps
    spectrum = rng.standard_normal(2 * len(octaves)).view(complex) * 10 ** (decibels / 20)
    return unit_power(fft.irfft(spectrum))


def simulate_music(rate: int, rng: np.random.Generator) -> Array:
    """Draw a tune of one to three voices, plucked or held."""
    music, beat = np.zeros(_LOOP, np.float32), round(rate * rng.uniform(0.12, 0.5))
    key = 65 * 2 ** rng.random()
    for octave in rng.choice(4, rng.integers(1, 4), replace=False):
        length = beat * rng.choice([1, 2, 4])
        times = np.arange(length, dtype=np.float32) / rate
        envelope = (
            np.exp(-rng.uniform(0, 8) * times)
            * np.minimum(1, 100 * times)
            * np.minimum(1, 100 * times[::-1])
        )
        partials = np.arange(1, 9)
        timbre = rng.random(len(partials)) / partials ** rng.uniform(0.5, 2)
        for start in range(0, _LOOP, length):
            hertz = partials * key * 2 ** (octave + rng.choice(_SCALE) / 12)
            phases = np.outer(2 * np.pi * hertz, times).astype(np.float32)
            note = np.einsum("p,pt->t", timbre * (hertz < rate / 2), np.sin(phases)) * envelope
            music[start : start + length] += note[: _LOOP - start]
    return unit_power(music)


def mix_babble(voices: Sequence[Array], talkers: int, rng: np.random.Generator) -> Array:
    """Mix some of these recordings of speech, at about equal levels."""
    chosen = rng.choice(len(voices), talkers, replace=talkers > len(voices))
    stretches = [unit_power(stretch_of(voices[k], 2 * _LOOP, rng)) for k in chosen]
    return unit_power(np.einsum("k,kt->t", rng.uniform(0.6, 1, talkers), stretches))
