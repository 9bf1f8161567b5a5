"""Synthetic voices for the demo, the tests and the benchmarks: a pulse train through formants."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
from scipy import fft

from fastfa.base import Array
from fastfa.files import PathLike

# The first four formants of five vowels, in Hz, for a typical man.
_VOWELS = np.array(
    [
        [280, 2250, 2950, 3600],
        [540, 1800, 2480, 3500],
        [720, 1100, 2450, 3400],
        [500, 860, 2420, 3300],
        [310, 880, 2240, 3300],
    ]
)


@dataclass(frozen=True)
class Voice:
    """A speaker: a pitch, a vocal tract, and a way of saying each vowel."""

    sex: str
    pitch: float
    formants: Array  # (vowels, 4)
    breath: float

    @classmethod
    def random(cls, rng: np.random.Generator, sex: str = "m") -> Self:
        """Draw a voice."""
        pitch, size = (200, 1.15) if sex == "f" else (115, 1.0)
        accent = rng.lognormal(0, 0.05) * rng.lognormal(0, 0.09, _VOWELS.shape)
        return cls(
            sex, pitch * rng.lognormal(0, 0.1), size * accent * _VOWELS, rng.uniform(0.1, 0.3)
        )

    def in_session(self, rng: np.random.Generator) -> Self:
        """The same speaker on another day."""
        formants = self.formants * rng.lognormal(0, 0.028, self.formants.shape)
        return type(self)(self.sex, self.pitch * rng.lognormal(0, 0.03), formants, self.breath)

    def speak(self, seconds: float, rng: np.random.Generator, rate: int = 16000) -> Array:
        """Random syllables with pauses, through a random channel with some noise."""
        length = round(0.16 * rate)
        count = int(np.ceil(seconds * rate / length))
        pitch = self.pitch * rng.lognormal(0, 0.04, (count, 1))
        cycles = np.floor(pitch * np.arange(length + 1) / rate)
        source = np.diff(cycles) * np.sqrt(rate / pitch)
        source += self.breath * rng.normal(size=source.shape)

        hertz = np.fft.rfftfreq(length, 1 / rate)
        formants = self.formants[rng.permutation(count) % len(_VOWELS)]
        formants = (formants * rng.lognormal(0, 0.02, formants.shape))[..., None]
        peaks = 1 / np.abs(1 + 1j * (hertz - formants) / (40 + 0.02 * formants))
        channel = np.exp(np.interp(hertz, np.linspace(0, rate / 2, 6), rng.normal(0, 0.4, 6)))
        response = (peaks / np.arange(1, 5)[:, None]).sum(axis=1) * channel
        syllables = fft.irfft(fft.rfft(source) * response, length) * np.hanning(length) ** 0.5
        syllables[5::6] = 0
        samples = syllables.ravel()[: round(seconds * rate)]
        samples = samples / np.abs(samples).max() + 0.002 * rng.normal(size=len(samples))
        return (0.5 * samples).astype(np.float32)


def write_corpus(
    folder: PathLike,
    speakers: int,
    *,
    sessions: int = 3,
    recordings: int = 3,
    seconds: float = 3.0,
    rate: int = 16000,
    random_state: int = 0,
) -> Path:
    """Write ``speaker/session/recording.wav`` and a spk2gender. Seeds give different speakers."""
    root, rng = Path(folder), np.random.default_rng(random_state)
    voices = {f"v{random_state}x{k:03}": Voice.random(rng, "fm"[k % 2]) for k in range(speakers)}
    for name, voice in voices.items():
        for session in range(sessions):
            today, place = voice.in_session(rng), root / name / f"day{session}"
            place.mkdir(parents=True, exist_ok=True)
            for take in range(recordings):
                samples = today.speak(seconds * rng.uniform(0.6, 1.4), rng, rate)
                soundfile.write(place / f"{name}-{session}-{take}.wav", samples, rate)
    (root / "spk2gender").write_text("".join(f"{k} {v.sex}\n" for k, v in voices.items()))
    return root
