"""Measure identification and clustering on a corpus of unseen speakers.

python -m scripts.tasks MODEL CORPUS [--draws N]

The speakers need several sessions each. Means over the draws are printed.
"""

import argparse

import numpy as np
from sklearn.metrics import adjusted_rand_score

import fastfa
from fastfa import Corpus, Vectors
from fastfa.io.corpus.recordings import probe

GALLERY, ENROLLED, LEAST_SECONDS = 20, 5, 5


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=fastfa.load)
    parser.add_argument("corpus", type=Corpus.read)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    model, corpus, rng = options.model, options.corpus, np.random.default_rng(0)
    vectors, seconds = model.embed(corpus), np.array([probe(x).seconds for x in corpus.recordings])
    draws = [identification(model, vectors, seconds, rng) for _ in range(options.draws)]
    print(
        "Named rightly {:.1%}, strangers named {:.1%}, ARI {:.2f}".format(*np.mean(draws, axis=0))
    )


if __name__ == "__main__":
    main()
