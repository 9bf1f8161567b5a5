"""Measure identification, clustering and diarisation on a corpus of unseen speakers.

python -m scripts.tasks MODEL CORPUS [--draws N] [--plot FILE]

The speakers need several sessions each. Means over the draws are printed.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import adjusted_rand_score

import fastfa
from fastfa import Corpus, Turn, Vectors
from fastfa.evaluation import plots
from fastfa.io.audio.resampling import resample
from fastfa.io.corpus.recordings import probe

RATE, GALLERY, ENROLLED, LEAST_SECONDS, TURNS = 16000, 20, 5, 5, 24


def identification(model, vectors: Vectors, seconds: np.ndarray, rng) -> list[float]:
    """The shares of the known who are named rightly and of strangers who are named, and the ARI."""
    speakers, sessions = np.array(vectors.labels.speakers), np.array(vectors.labels.sessions)
    several = [x for x in np.unique(speakers) if len(set(sessions[speakers == x])) > 1]
    enrolled, tests = [], seconds >= LEAST_SECONDS
    for speaker in rng.permutation(several)[: min(GALLERY, len(set(speakers)) // 2)]:
        sitting = sessions == rng.choice(sessions[speakers == speaker])
        enrolled += rng.permutation(np.flatnonzero(sitting))[:ENROLLED].tolist()
        tests &= ~sitting
    gallery, truth = fastfa.Gallery(model).add(vectors.subset(enrolled)), speakers[tests]
    names = np.array([x.speaker or "" for x in gallery.identify(vectors.subset(tests))])
    known = np.isin(truth, gallery.speakers)
    groups = list(fastfa.cluster(model, vectors.subset(tests)).values())
    rates = np.mean(names[known] == truth[known]), np.mean(names[~known] != "")
    return [*rates, adjusted_rand_score(truth, groups)]


def conversation(corpus: Corpus, people: int, rng) -> tuple[np.ndarray, list[Turn]]:
    """One session of each of some speakers, cut into turns of 3 to 8 s."""
    speakers, sessions = np.array(corpus.labels.speakers), np.array(corpus.labels.sessions)

    def speech(speaker: str) -> Iterator[np.ndarray]:
        rows = np.flatnonzero(sessions == rng.choice(sessions[speakers == speaker]))
        parts = (resample(*fastfa.read_audio(corpus.recordings[row]), RATE) for row in rows[:20])
        samples = np.concatenate(list(parts))
        while True:
            length = round(RATE * rng.uniform(3, 8))
            yield np.resize(samples, length)
            samples = np.roll(samples, -length)

    voices = {x: speech(x) for x in rng.choice(np.unique(speakers), people, replace=False)}
    parts, turns = [], [Turn("0", 0, 0, "")]
    for _ in range(TURNS):
        speaker = rng.choice([x for x in voices if x != turns[-1].speaker])
        parts.append(next(voices[speaker]))
        turns.append(Turn("0", turns[-1].end, turns[-1].end + len(parts[-1]) / RATE, speaker))
    return np.concatenate(parts), turns[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=fastfa.load)
    parser.add_argument("corpus", type=Corpus.read)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--plot", help="draw a conversation of three")
    options = parser.parse_args()
    model, corpus, rng = options.model, options.corpus, np.random.default_rng(0)
    vectors, seconds = model.embed(corpus), np.array([probe(x).seconds for x in corpus.recordings])
    draws = [identification(model, vectors, seconds, rng) for _ in range(options.draws)]
    print(
        "Named rightly {:.1%}, strangers named {:.1%}, ARI {:.2f}".format(*np.mean(draws, axis=0))
    )
    for people in (2, 3, 4):
        results = []
        for _ in range(options.draws):
            samples, truth = conversation(corpus, people, rng)
            turns = fastfa.diarise(model, (samples, RATE))
            errors = [fastfa.der(turns, truth, collar=collar)["der"] for collar in (0, 0.25)]
            results.append([*errors, len({turn.speaker for turn in turns}) == people])
        text = "{} speakers: DER {:.1%}, with a collar {:.1%}, counted rightly {:.0%}"
        print(text.format(people, *np.mean(results, axis=0)))
        if options.plot and people == 3:
            named = [turn._replace(recording="meeting") for turn in turns]
            plots.save_figure(plots.plot_timeline(named), options.plot)


if __name__ == "__main__":
    main()
