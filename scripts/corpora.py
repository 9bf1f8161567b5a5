"""Write a manifest for each public corpus that the starter model is trained or measured on.

    python -m scripts.corpora CLONES -o MANIFESTS

CLONES holds a clone of each repository that docs/starter.md lists, under the repository's name.
"""

import argparse
import csv
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile

Row = tuple[Path, str, str]  # a recording, its speaker, and the speaker's sex or ""

_MOST_PHRASES = 30  # of one speaker
_EMODB_WOMEN = {"08", "09", "13", "14", "16"}
_RAVDESS_CALM = ("01", "02")  # the emotions "neutral" and "calm"


def speechocean(root: Path, part: str, ages: range = range(200)) -> Iterator[Row]:
    def table(name: str) -> dict[str, str]:
        return dict(line.split() for line in (root / part / name).read_text().splitlines())

    speakers, age, sex = table("utt2spk"), table("spk2age"), table("spk2gender")
    for name, path in table("wav.scp").items():
        if int(age[speakers[name]]) in ages:
            yield root / path, speakers[name], sex[speakers[name]]


def an4(root: Path) -> Iterator[Row]:
    for path in root.glob("wav/*/*/*"):
        yield path, path.parent.name, path.parent.name[0]


def words(root: Path) -> Iterator[Row]:
    """A folder for each word, with files whose names start with their speaker."""
    for path in root.glob("*/*.wav"):
        if not path.parent.name.startswith(("_", "background")):
            yield path, path.name.partition("_")[0], ""


def phrases(rows: Iterator[Row], folder: Path) -> Iterator[Row]:
    """Join each speaker's words, in a random order, into recordings of two to eight words."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for speaker, own in groupby(sorted(rows, key=lambda row: (row[1], row[0])), lambda row: row[1]):
        paths = rng.permutation([row[0] for row in own])
        cuts = np.cumsum(rng.integers(2, 9, _MOST_PHRASES))
        for k, part in enumerate(np.split(paths, cuts)[:-1]):
            if len(part) > 1:
                path = folder / f"{speaker}-{k}.wav"
                soundfile.write(path, np.concatenate([soundfile.read(x)[0] for x in part]), 16000)
                yield path, speaker, ""


def emodb(root: Path) -> Iterator[Row]:
    for path in root.glob("wav/*.wav"):
        yield path, path.name[:2], "f" if path.name[:2] in _EMODB_WOMEN else "m"


def hyke(root: Path) -> Iterator[Row]:
    for path in root.glob("audio_data/*_audio/*/*.wav"):
        yield path, path.parent.name, path.parent.parent.name[0]


def ravdess(root: Path, only_calm: bool) -> Iterator[Row]:
    for path in root.glob("Audio_Speech_Actors_01-24/*/*.wav"):
        _, _, emotion, *_, actor = path.stem.split("-")
        if emotion in _RAVDESS_CALM or not only_calm:
            yield path, actor, "fm"[int(actor) % 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    root, output = options.clones.absolute(), options.output.absolute()
    commands = root / "PICO-tinyML-benchmark/MLTK_keyworkSpotting/dataset"
    arabic = root / "arabic-speech-commands-dataset/dataset"
    ocean, actors = root / "speechocean762", root / "RAVDESS-emotions-speech-audio-only"
    corpora = {
        "train/speechocean": speechocean(ocean, "train"),
        "train/an4": an4(root / "an4"),
        "test/commands": phrases(words(commands), output / "commands"),
        "train/arabic": phrases(words(arabic), output / "arabic"),
        "train/emodb": emodb(root / "voice-emotion-analysis"),
        "test/hyke": hyke(root / "SpeakerRecognition"),
        "test/children": speechocean(ocean, "test", range(13)),
        "test/learners": speechocean(ocean, "test", range(18, 200)),
        "test/actors": ravdess(actors, only_calm=True),
        "test/emotions": ravdess(actors, only_calm=False),
    }
    for name, rows in corpora.items():
        manifest = output / f"{name}.csv"
        manifest.parent.mkdir(parents=True, exist_ok=True)
        with manifest.open("w", newline="") as file:
            csv.writer(file).writerows([("path", "speaker", "sex"), *sorted(rows)])


if __name__ == "__main__":
    main()
