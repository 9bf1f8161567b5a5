"""Train the speech detector's weights. It needs PyTorch, which fastfa itself does not.

    python -m scripts.train_detector --speech DIR... --other DIR... -o detector.npz

Each folder is searched for audio. docs/conditions.md lists those behind the weights in the package.
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import binary_closing, binary_dilation

import fastfa
from fastfa.compute.threads import thread_map
from fastfa.features.augment.damage import CONDITIONS, Damage, condition_of
from fastfa.features.augment.noises import simulate_music, simulate_noise, stretch_of, unit_power
from fastfa.features.detector import BLOCK_FRAMES, LAYERS, inputs_of
from fastfa.features.voicing import HOP_SECONDS, analyse_voicing
from fastfa.io.audio.resampling import resample
from fastfa.synthetic import Voice

RATE, SCENE = 16000, 8 * 16000
BLOCK = round(BLOCK_FRAMES * HOP_SECONDS * RATE)
WIDTH = 32
_GRAIN = 320  # samples, in overlap-add
Generator = np.random.Generator


def read_folder(folder: Path, rng: Generator, most_files: int) -> list[np.ndarray]:
    """Up to 40 s from the middle of some of a folder's files."""

    def read(recording: object) -> np.ndarray | None:
        with suppress(fastfa.FastfaError):
            samples, rate = fastfa.read_audio(recording, "mix")
            start = max(0, len(samples) // 2 - 20 * rate)
            samples = resample(samples[start : start + 40 * rate], rate, RATE)
            return unit_power(samples) if len(samples) > RATE // 4 and samples.any() else None
        return None

    recordings = list(fastfa.Corpus.read(folder).recordings)
    chosen = [recordings[k] for k in rng.permutation(len(recordings))[:most_files]]
    return [samples for samples in thread_map(read, chosen) if samples is not None]


def tones(rng: Generator) -> np.ndarray:
    """Dial and ring tones, beeps, sirens, sweeps and simple tunes."""
    times, note = np.arange(SCENE) / RATE, rng.choice([0.08, 0.15, 0.25, 0.4, 1, 8])
    steps = rng.integers(-12, 13, 101)[(times / note).astype(int)] * rng.integers(2) / 12
    bend = rng.choice([0, 0, 0.01, 0.03, 0.3]) * np.sin(2 * np.pi * rng.uniform(0.2, 7) * times)
    hertz = np.exp(rng.uniform(np.log(50), np.log(1800))) * 2 ** (steps + bend)
    phase = (2 * np.pi * np.cumsum(hertz) / RATE % (2000 * np.pi)).astype(np.float32)
    ratios = [[1], [1, rng.uniform(1.05, 2)], [1, 2, 3], [1, 3, 5, 7], range(1, 13)][
        rng.integers(5)
    ]
    fading = rng.uniform(0, 2)
    wave = sum(np.sin(np.float32(k) * phase) / k**fading * (k * hertz < 7500) for k in ratios)
    within = times / note % 1
    shapes = [
        1,
        within < rng.uniform(0.3, 0.9),
        np.exp(-rng.uniform(1, 6) * within),
        np.sin(np.pi * within),
    ]
    warble = 1 + rng.choice([0, 0, 0.9]) * np.sin(2 * np.pi * rng.uniform(2, 25) * times)
    return unit_power(wave * shapes[rng.integers(4)] * warble)


def pulsing_noise(rng: Generator) -> np.ndarray:
    """Noise that comes and goes about as often as syllables."""
    noise, times = stretch_of(simulate_noise(RATE, rng), SCENE, rng), np.arange(SCENE) / RATE
    pulses = np.sin(2 * np.pi * rng.uniform(0.5, 8) * times)
    return unit_power(noise * (1 + rng.uniform(0.5, 1) * rng.choice([pulses, np.sign(pulses)])))


def raised(samples: np.ndarray, factor: float) -> np.ndarray:
    """Speech at a higher pitch and the same pace: it is sped up, then stretched by overlap-add."""
    fast = np.pad(resample(samples, 500 * round(factor * RATE / 500), RATE), 2 * _GRAIN)
    out, follows = np.zeros(len(samples) + _GRAIN, np.float32), _GRAIN
    for start in range(0, len(samples), _GRAIN // 2):
        first = min(_GRAIN + int(start / factor), len(fast) - 3 * _GRAIN)
        likeness = np.correlate(fast[first : first + 3 * _GRAIN // 2], fast[follows:][:_GRAIN])
        place = first + int(likeness.argmax())
        out[start : start + _GRAIN] += fast[place : place + _GRAIN] * np.hanning(_GRAIN)
        follows = place + _GRAIN // 2
    return out[: len(samples)]


def where_spoken(samples: np.ndarray) -> np.ndarray:
    """Mark the blocks of clean speech, with its short pauses."""
    power = (samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK) ** 2).mean(axis=1)
    loud = np.pad(fastfa.energy_vad(np.log(power + 1e-9), 0.4), 4)
    return binary_closing(loud, np.ones(4))[4:-4]


class Scenes:
    """Makes 8 s of sound, and a label for each block: 1 for speech, 0 for none, -1 for unsure."""

    def __init__(self, speech: list[list[np.ndarray]], other: list[list[np.ndarray]]) -> None:
        self.speech, self.other = speech, other
        self.damage = Damage(RATE, 1, speech[0][:64])

    def spoken(self, rng: Generator) -> np.ndarray:
        if rng.random() < 0.08:
            voice = Voice.random(rng, rng.choice(["f", "m"]))
            return unit_power(voice.speak(rng.uniform(1, 8), rng))
        folder = self.speech[0 if rng.random() < 0.3 else rng.integers(len(self.speech))]
        samples = folder[rng.integers(len(folder))][:SCENE]
        if len(samples) > 2 * RATE and rng.random() < 0.2:  # a word or two, between silences
            start, pause = rng.integers(len(samples)), np.zeros(rng.integers(RATE), np.float32)
            words = np.resize(np.roll(samples, -start), rng.integers(RATE // 3, 3 * RATE // 2))
            samples = np.concatenate(
                [pause, words * np.hanning(len(words)) ** 0.25, pause], dtype=np.float32
            )
            samples += rng.normal(0, 10 ** rng.uniform(-3.5, -1.5), len(samples))
        if rng.random() < 0.2:  # as children speak, and people who shout or are afraid
            return raised(samples, rng.uniform(1.2, 2))
        return resample(samples, RATE + 1000 * int(rng.integers(-3, 5)), RATE)

    def unspoken(self, rng: Generator) -> np.ndarray:
        makers: list[Callable[[Generator], np.ndarray]] = [
            tones,
            tones,
            pulsing_noise,
            lambda rng: simulate_noise(RATE, rng),
            lambda rng: simulate_music(RATE, rng),
        ]
        if rng.random() < 0.4:
            return stretch_of(makers[rng.integers(len(makers))](rng), SCENE, rng)
        folder = self.other[rng.integers(len(self.other))]
        loop = folder[rng.integers(len(folder))]
        loop = resample(stretch_of(loop, SCENE, rng), RATE + 1000 * int(rng.integers(-4, 5)), RATE)
        return unit_power(np.resize(loop, SCENE))

    def make(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        sound, labels, place = np.zeros(SCENE, np.float32), np.zeros(SCENE // BLOCK), 0
        while place < len(labels):
            is_speech = rng.random() < 0.5
            part = (
                self.spoken(rng)
                if is_speech
                else self.unspoken(rng)[: BLOCK * rng.integers(8, 120)]
            )
            part = part[: min(len(part) // BLOCK, len(labels) - place) * BLOCK]
            level = (
                rng.normal(0, 3) if is_speech else rng.choice([rng.normal(0, 5), -40], p=[0.8, 0.2])
            )
            sound[place * BLOCK :][: len(part)] = part * 10 ** (level / 20)
            if is_speech and len(part):
                labels[place : place + len(part) // BLOCK] = where_spoken(part)
            place += len(part) // BLOCK + rng.choice([0, 0, rng.integers(15)])
        sound += rng.normal(0, 10 ** rng.uniform(-4, -1.5), SCENE)
        if rng.random() < 0.45:
            sound += self.unspoken(rng) * np.float32(10 ** (-rng.uniform(-1, 35) / 20))
        spoken = labels > 0
        labels[binary_dilation(spoken, iterations=2) & ~spoken] = -1
        if rng.random() < 0.6:
            number = int(rng.integers(2000))
            sound = np.resize(self.damage.apply(sound, number, rng), SCENE)
            condition = list(CONDITIONS)[condition_of(np.array(number))]
            if condition == "babble":  # which is speech too, of a kind
                labels[labels == 0] = -1
        rate = RATE if rng.random() < 0.8 else 8000
        sound = unit_power(resample(sound, RATE, rate))
        return inputs_of(analyse_voicing(sound, rate, 1.0)).astype(np.float16), labels


def network(inputs: int) -> torch.nn.Sequential:
    """The same layers as ``fastfa_kernels.detector.convolve`` computes."""
    steps: list[torch.nn.Module] = []
    for k, (taps, spacing, stride) in enumerate(LAYERS):
        last = k == len(LAYERS) - 1
        steps.append(
            torch.nn.Conv1d(
                WIDTH if k else inputs,
                1 if last else WIDTH,
                taps,
                stride,
                padding=((taps - 1) * spacing + 1 - stride) // 2,
                dilation=spacing,
                padding_mode="replicate",
            )
        )
        steps += [] if last else [torch.nn.ReLU()]
    return torch.nn.Sequential(*steps)


def train(inputs: torch.Tensor, labels: torch.Tensor, epochs: int) -> torch.nn.Sequential:
    torch.manual_seed(0)
    model, batch = network(inputs.shape[1]), 64
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, epochs * (len(inputs) // batch + 1)
    )
    for epoch in range(epochs):
        losses = []
        for rows in torch.randperm(len(inputs)).split(batch):
            length = int(torch.randint(8, 30, ())) if torch.rand(()) < 0.3 else labels.shape[1]
            start = int(torch.randint(labels.shape[1] - length + 1, ()))
            wanted = labels[rows, start : start + length]
            odds = model(
                inputs[rows, :, start * BLOCK_FRAMES : (start + length) * BLOCK_FRAMES].float()
            )[:, 0]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                odds[wanted >= 0], wanted[wanted >= 0]
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: {np.mean(losses):.4f}", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, nargs="+", help="clean; the first is used most")
    parser.add_argument("--other", type=Path, nargs="+", help="music and sounds with no speech")
    parser.add_argument("--scenes", type=int, default=40_000)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    scenes = Scenes(
        [read_folder(folder, rng, 3000) for folder in options.speech],
        [read_folder(folder, rng, 150) for folder in options.other],
    )
    inputs, labels = map(
        np.array, zip(*thread_map(scenes.make, range(options.scenes)), strict=True)
    )
    model = train(torch.from_numpy(inputs), torch.from_numpy(labels).float(), options.epochs)
    arrays = {}
    for k, layer in enumerate(model[::2]):
        arrays[f"weights{k}"] = layer.weight.detach().numpy().transpose(2, 1, 0).astype(np.float16)
        arrays[f"biases{k}"] = layer.bias.detach().numpy().astype(np.float16)
    np.savez(options.output, **arrays)


if __name__ == "__main__":
    main()
