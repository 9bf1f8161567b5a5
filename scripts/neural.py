"""Compare the default back end with the cosine and a full PLDA on labelled embeddings.

python -m scripts.neural VECTORS [--test VECTORS] [--speakers N] [--draws N]

Each draw trains on N random speakers, and tests on the others or on --test. Means are printed.
"""

import argparse

import numpy as np

import fastfa
from fastfa import Vectors, Verifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Vectors.read)
    parser.add_argument("--test", type=Vectors.read)
    parser.add_argument("--speakers", type=int)
    parser.add_argument("--draws", type=int, default=1)
    options = parser.parse_args()
    speakers, rows = options.vectors.labels.speakers, []
    for draw in range(options.draws):
        names = np.random.default_rng(draw).permutation(sorted(set(speakers)))
        chosen = np.isin(speakers, names[: options.speakers])
        train = options.vectors.subset(chosen)
        test = options.vectors.subset(~chosen) if options.test is None else options.test
        trials = fastfa.draw_trials(test)
        models = Verifier.cosine(), Verifier(scoring="plda").fit(train), Verifier().fit(train)
        found = [fastfa.evaluate(model.score(test, trials), trials.is_target) for model in models]
        rows.append([*(100 * x["eer"] for x in found), found[-1]["cllr"], found[-1]["min_cllr"]])
    cosine, plda, default, cllr, least = np.mean(rows, axis=0)
    worst = max(row[2] / row[0] for row in rows)
    print("| Cosine | PLDA | Default | Worst draw | Cllr | minCllr |")
    print(f"| {cosine:.2f} | {plda:.2f} | {default:.2f} | {worst:.2f} | {cllr:.2f} | {least:.2f} |")


if __name__ == "__main__":
    main()
