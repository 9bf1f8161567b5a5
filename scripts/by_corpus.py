"""Measure a model on whole corpora, with no recalibration, and print Markdown tables.

python -m scripts.by_corpus MODEL CORPUS...
"""

import argparse
import logging
from pathlib import Path

import numpy as np

import fastfa
from fastfa.system import System
from scripts.accuracy import print_table

_PEOPLE, _EACH, _DRAWS = 20, 3, 10  # in a gallery


def verification(model: System, vectors: fastfa.Vectors) -> list[str]:
    trials = fastfa.draw_trials(vectors)
    ratios, is_target = model.score(vectors, trials), trials.is_target
    raw = min(fastfa.eer(x, is_target) for x in model.score_branches(vectors, trials).values())
    return [
        f"{100 * raw:.1f}",
        f"{100 * fastfa.eer(ratios, is_target):.1f}",
        f"{fastfa.cllr(ratios, is_target):.2f}",
        *(f"{100 * np.mean(ratios[~is_target] > np.log(x)):.1f}" for x in (10, 100)),
    ]


def identification(model: System, vectors: fastfa.Vectors, each: int = _EACH) -> list[str]:
    """The shares of the known who are named rightly, and of strangers who get a name.

    Where there are sessions, a person is enrolled from one and tested on the others.
    """
    speakers, sessions = np.array(vectors.labels.speakers), np.array(vectors.labels.sessions)
    rng, people, shares = np.random.default_rng(0), np.unique(speakers), []
    for _ in range(_DRAWS):
        enrolled, is_test = [], np.ones(len(vectors), bool)
        known = rng.permutation(people)[: min(_PEOPLE, 2 * len(people) // 3)]
        for name in known:
            own = rng.permutation(np.flatnonzero(speakers == name))
            sitting = own[sessions[own] == sessions[own[0]]]
            enrolled += sitting[:each].tolist()
            is_test[sitting if len(sitting) < len(own) else sitting[:each]] = False
        answers = (
            fastfa.Gallery(model).add(vectors.subset(enrolled)).identify(vectors.subset(is_test))
        )
        names, truth = np.array([x.speaker or "" for x in answers]), speakers[is_test]
        is_known = np.isin(truth, known)
        shares.append([np.mean((names == truth)[is_known]), np.mean(names[~is_known] != "")])
    return [f"{100 * share:.0f}" for share in np.mean(shares, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpora", nargs="+", type=Path)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    model, by_pair, by_task = fastfa.load(options.model), [], []
    for path in options.corpora:
        corpus = fastfa.Corpus.read(path, channel="mix")
        is_audio = isinstance(corpus, fastfa.Corpus)
        vectors = model.embed(corpus, skip_unusable=True) if is_audio else corpus
        refused = f"{100 * (1 - len(vectors) / len(corpus)):.1f}"
        by_pair.append([path.stem, refused, *verification(model, vectors)])
        counts = (
            len(set(x)) for x in (vectors.labels.speakers, fastfa.cluster(model, vectors).values())
        )
        by_task.append([path.stem, *identification(model, vectors), *map(str, counts)])
    strangers = "Strangers over 10 to 1, %", "Over 100 to 1, %"
    print_table(["Corpus", "Refused %", "Raw EER %", "EER %", "Cllr", *strangers], by_pair)
    print_table(["Corpus", "Known named %", "Strangers named %", "People", "Clusters"], by_task)


if __name__ == "__main__":
    main()
