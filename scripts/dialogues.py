"""Simulate conversations from corpora of single speakers, and write them with an RTTM.

    python -m scripts.dialogues CORPUS... -o FOLDER [--count N] [--seed N]

The speakers of one conversation come from one corpus, mostly with one sex, and share a room or a
line. There are short turns, one-word replies, changes of effort, overlap, pauses and noise.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

import fastfa
from fastfa import Corpus, Turn
from fastfa.features.augment.damage import CONDITIONS, Damage, condition_of
from fastfa.features.augment.noises import simulate_noise, stretch_of, unit_power
from fastfa.io.audio.resampling import resample

RATE, STEP = 16000, 160
_PEOPLE = {1: 0.27, 2: 0.4, 3: 0.14, 4: 0.09, 6: 0.06, 12: 0.04}  # and how often there are so many
_USUAL_TURNS = (1.5, 1.5, 2.5, 2.5, 5, 5, 15)  # seconds
_SPEEDS = np.arange(29, 36) / 32  # at which a voice is played, to make more people
_SHARED = ("room", "noise", "telephone")  # the conditions that a whole conversation may be in
Generator = np.random.Generator


def trimmed(samples: np.ndarray) -> np.ndarray:
    """Speech at unit power, with its ends cut and its long pauses shortened."""
    frames = np.pad(samples, (0, 21 * STEP - len(samples) % STEP)).reshape(-1, STEP)
    loud = fastfa.energy_vad(np.log(frames.var(axis=1) + 1e-10), 0.4)
    return unit_power(frames[np.convolve(loud, np.ones(21), "same") > 2].ravel())


def speech_of(corpus: Corpus, rows: np.ndarray, rng: Generator) -> np.ndarray:
    """Up to two minutes of one speaker, from one session."""
    sessions = np.array(corpus.labels.sessions)[rows]
    parts = [np.zeros(0, np.float32)]
    for row in rng.permutation(rows[sessions == rng.choice(sessions)]):
        if sum(map(len, parts)) < 120 * RATE:
            parts.append(trimmed(resample(*fastfa.read_audio(corpus.recordings[row], "mix"), RATE)))
    return np.concatenate(parts)


def with_effort(samples: np.ndarray, effort: float, rng: Generator) -> np.ndarray:
    """Make a turn louder, brighter and higher, or the reverse, as in lively talk."""
    samples = resample(samples, RATE + RATE // 50 * round(effort), RATE)
    tilt = np.tanh(0.2 * effort + rng.normal(0, 0.1))
    decibels = 2 * effort + rng.normal(0, 2)
    return unit_power(np.convolve(samples, [1, -tilt], "same")) * np.float32(10 ** (decibels / 20))


def turns_of(voices: list[np.ndarray], seconds: float, rng: Generator) -> Iterator[tuple]:
    """Each turn's speaker, start and samples, until the time or somebody's speech runs out."""
    usual, shares = rng.choice(_USUAL_TURNS), rng.dirichlet(np.full(len(voices), 2))
    liveliness = rng.uniform(0, 1.5)
    used, time, last = [0] * len(voices), 0.5, -1
    while time < seconds:
        chances = shares * ((np.arange(len(voices)) != last) + 0.1)
        last = rng.choice(len(voices), p=chances / chances.sum())
        length = rng.uniform(0.3, 0.7) if rng.random() < 0.2 else usual * rng.lognormal(0, 0.5)
        samples = voices[last][used[last] :][: round(length * RATE)]
        if len(samples) < RATE // 4:
            return
        used[last] += len(samples)
        samples = with_effort(samples, liveliness * rng.normal(), rng)
        yield last, time, samples
        gap = rng.choice([-min(0.3, length / 2), 0.05, 0.3, rng.exponential(1)])
        time += len(samples) / RATE + (gap if len(voices) > 1 else abs(gap))


def conversation(corpus: Corpus, rng: Generator, name: str) -> tuple[np.ndarray, list[Turn]]:
    """Samples at ``RATE``, and their turns."""
    speakers, sexes = np.array(corpus.labels.speakers), np.array(corpus.labels.sexes)
    pool = np.unique(speakers[(sexes == rng.choice(sexes)) | (rng.random() < 0.35)])
    count = min(rng.choice(list(_PEOPLE), p=list(_PEOPLE.values())), len(pool))
    people = rng.choice(pool, count, replace=False)
    voices = [speech_of(corpus, np.flatnonzero(speakers == x), rng) for x in people]
    voices = [resample(voice, int(rng.choice(_SPEEDS) * RATE), RATE) for voice in voices]
    levels = 10 ** (rng.normal(0, 3, count) / 20)
    turns = list(turns_of(voices, rng.choice([20, 40, 40, 90, 200]) * (1 + count / 2) / 2, rng))
    sound = np.zeros(max(round(x * RATE) + len(y) for _, x, y in turns) + RATE, np.float32)
    for speaker, start, samples in turns:
        sound[round(start * RATE) :][: len(samples)] += levels[speaker] * samples
    sound += rng.normal(0, 0.01, len(sound))
    if rng.random() < 0.3:
        start, length = rng.integers(len(sound) * 2 // 3), len(sound) // 3
        noise = stretch_of(simulate_noise(RATE, rng), length, rng)
        sound[start : start + length] += unit_power(noise) * 10 ** (-rng.uniform(8, 20) / 20)
    if rng.random() < 0.6:
        channels = np.arange(1000, 1500)
        shared = np.isin(np.array(list(CONDITIONS))[condition_of(channels)], _SHARED)
        sound = Damage(RATE, 7, voices).apply(sound, int(rng.choice(channels[shared])), rng)
    return sound, [Turn(name, x, x + len(y) / RATE, people[k]) for k, x, y in turns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--count", type=int, default=60, help="from each corpus")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    rng, reference = np.random.default_rng(options.seed), []
    for path in options.corpora:
        corpus = Corpus.read(path)
        for k in range(options.count):
            sound, turns = conversation(corpus, rng, f"{path.stem}-{k}")
            file = options.output / f"{path.stem}-{k}.flac"
            soundfile.write(file, 0.9 * sound / np.abs(sound).max(), RATE)
            reference += turns
    fastfa.write_rttm(f"{options.output}.rttm", reference)


if __name__ == "__main__":
    main()
