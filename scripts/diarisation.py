"""Measure diarisation on real conversations, or on turns that are joined from a corpus.

    python -m scripts.diarisation MODEL FOLDER...
    python -m scripts.diarisation MODEL CORPUS... --people 2 3 [--turns 1 4] [--seconds 40]

A folder's true turns are in FOLDER.rttm. DER has a collar of 0.25 s, and leaves out overlap.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fastfa
from fastfa import Corpus, Turn
from fastfa.features.augment.noises import simulate_noise, stretch_of, unit_power
from scripts.dialogues import RATE, speech_of

Example = tuple[object, list[Turn]]  # what diarise takes, and the true turns


def real(folder: Path) -> Iterator[Example]:
    truth = fastfa.read_rttm(f"{folder}.rttm")
    for path in sorted(folder.iterdir()):
        yield path, [turn for turn in truth if turn.recording == path.stem]


def joined(corpus: Corpus, options: argparse.Namespace) -> Iterator[Example]:
    """One session of each of some speakers, at one level, in turns with no pause between them."""
    rng, speakers = np.random.default_rng(0), np.array(corpus.labels.speakers)
    for people in np.resize(options.people, options.draws):
        names = rng.choice(np.unique(speakers), people, replace=False)
        voices = {name: speech_of(corpus, np.flatnonzero(speakers == name), rng) for name in names}
        parts, turns = [], [Turn("0", 0, 0, "")]
        while turns[-1].end < options.seconds:
            others = [name for name in names if name != turns[-1].speaker] or names
            name = names[len(parts)] if len(parts) < people else rng.choice(others)
            part, voices[name] = np.split(voices[name], [round(RATE * rng.uniform(*options.turns))])
            if not len(part):
                break
            parts.append(part)
            turns.append(Turn("0", turns[-1].end, turns[-1].end + len(part) / RATE, name))
        samples, noise = np.concatenate(parts), simulate_noise(RATE, rng)
        noise = unit_power(stretch_of(noise, len(samples) // 3, rng))
        samples[len(noise) : 2 * len(noise)] += noise * 10 ** (-options.snr / 20)
        yield (samples, RATE), turns[1:]


def report(name: object, model: fastfa.Verifier, examples: Iterator[Example], told: bool) -> None:
    found, truth, is_right = [], [], []
    for number, (audio, turns) in enumerate(examples):
        people = len({turn.speaker for turn in turns})
        try:
            own = fastfa.diarise(model, audio, speakers=people if told else None)
        except fastfa.UnusableRecordingsError:
            own = []
        is_right.append(len({turn.speaker for turn in own}) == people)
        found += [turn._replace(recording=str(number)) for turn in own]
        truth += [turn._replace(recording=str(number)) for turn in turns]
    errors = fastfa.der(found, truth, collar=0.25, skip_overlap=True)
    text = "DER {der:.1%} (missed {missed:.1%}, false {false_alarm:.1%}, confused {confusion:.1%})"
    print(f"{name}: {text.format(**errors)}, counted rightly {np.mean(is_right):.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=fastfa.load)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--people", type=int, nargs="+")
    parser.add_argument("--turns", type=float, nargs=2, default=(1, 4), help="their seconds")
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--snr", type=float, default=np.inf, help="of noise under the middle third")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--told", action="store_true", help="give the number of speakers")
    options = parser.parse_args()
    for path in options.sets:
        examples = joined(Corpus.read(path), options) if options.people else real(path)
        report(path.stem, options.model, examples, options.told)


if __name__ == "__main__":
    main()
