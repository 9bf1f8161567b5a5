"""Measure the system in each condition, and what each part adds, and print Markdown tables.

python -m scripts.conditions TRAIN SPEECH LIST...

The first list is the clean one. SPEECH has the recordings of them all.
"""

import argparse
from pathlib import Path

import numpy as np

import fastfa
from fastfa import Branch, FrontEnd, VectorBackend, Verifier
from scripts.accuracy import print_table


def systems() -> dict[str, Verifier]:
    ivectors = fastfa.TotalVariability()
    return {
        "The default": Verifier(),
        "`--no-augment`": Verifier(augment=False),
        "No spectral floor": Verifier(front_end=FrontEnd(spectral_floor=None)),
        "No profile, so no conditions": Verifier(front_end=FrontEnd(profile=False)),
        "No second PLDA for clean speech": Verifier(
            branches=[Branch("ivector", ivectors, VectorBackend())]
        ),
        "`--copies 2`": Verifier(copies=2),
        "LDA to 150": Verifier(reduction="lda"),
        "HLDA to 150": Verifier(reduction="hlda"),
        "`ivector+lvm`": Verifier(embedding="ivector+lvm"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("speech")
    parser.add_argument("lists", nargs="+", type=Path)
    options = parser.parse_args()
    lists = {path.stem: fastfa.Trials.read(path) for path in options.lists}
    by_list, by_system = [], []
    for name, model in systems().items():
        vectors = model.fit(options.train).embed(options.speech)
        found = [fastfa.evaluate(model.score(vectors, x), x.is_target) for x in lists.values()]
        eers, costs, least = (np.array([x[k] for x in found]) for k in ("eer", "cllr", "min_cllr"))
        if not by_list:
            columns = zip(lists, 100 * eers, costs, least, strict=True)
            by_list = [[x, f"{a:.1f}", f"{b:.2f}", f"{c:.2f}"] for x, a, b, c in columns]
        clean = f"{100 * eers[0]:.2f}", f"{costs[0]:.3f}"
        rest = f"{100 * eers[1:].mean():.1f}", f"{costs[1:].mean():.2f}", f"{costs[1:].max():.2f}"
        by_system.append([name, *clean, *rest])
    print_table(["List", "EER %", "Cllr", "minCllr"], by_list)
    print_table(["System", "Clean EER %", "Cllr", "Degraded EER %", "Cllr", "Worst"], by_system)


if __name__ == "__main__":
    main()
