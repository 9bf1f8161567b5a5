"""Measure what each part of the system adds, with intervals, and print Markdown tables.

python -m scripts.accuracy TRAIN EVAL TRIALS [--kaldi-scores FILE]
"""

import argparse
import tempfile

import numpy as np

import fastfa
from fastfa import Verifier


def systems(train: str, test: str, trials: fastfa.Trials, work: str) -> tuple[dict, np.ndarray]:
    """Each system's scores and the name of its baseline, and each trial's shorter side."""

    def trained(**options: object) -> tuple:
        verifier = Verifier(**options).fit(train, work_dir=work)
        return verifier, verifier.embed(test)

    def back_end(data: tuple, **options: object) -> np.ndarray:
        return Verifier(calibration=False, **options).fit(data[0]).score(data[1], trials)

    (default, vectors), (lvm, local) = trained(), trained(embedding="lvm")
    plain, streams = (default.embed(train), vectors), (lvm.embed(train), local)
    fused, both = trained(embedding="ivector+lvm")
    diagonal, theirs = trained(covariance="diag")
    raw = "PLDA with shrinkage, raw"
    table = {
        "i-vectors, cosine": (back_end(plain, scoring="cosine"), None),
        "PLDA without shrinkage": (back_end(plain, shrinkage=0), "i-vectors, cosine"),
        raw: (default.score(vectors, trials, raw=True), "PLDA without shrinkage"),
        "with diagonal covariances": (diagonal.score(theirs, trials, raw=True), raw),
        "with LDA to 100": (back_end(plain, reduction="lda", dim=100), raw),
        "with AS-norm": (default.score(vectors, trials, cohort=plain[0]), raw),
        "Calibrated (the default)": (default.score(vectors, trials), raw),
        "LVM, bank of PLDAs": (back_end(streams, lvm_backend="bank"), None),
        "LVM, tied PLDA, calibrated": (lvm.score(local, trials), "LVM, bank of PLDAs"),
        "ivector+lvm, calibrated": (fused.score(both, trials), "Calibrated (the default)"),
    }
    seconds = vectors.arrays["seconds"][vectors.labels.index.rows(trials.names, trials.source)]
    return table, np.minimum(seconds[trials.enrol], seconds[trials.test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "trials", "--kaldi-scores"):
        parser.add_argument(name)
    options = parser.parse_args()
    trials = fastfa.Trials.read(options.trials)
    with tempfile.TemporaryDirectory() as work:
        table, seconds = systems(options.train, options.test, trials, work)
    if options.kaldi_scores:
        table["Kaldi"] = (
            fastfa.read_scores(options.kaldi_scores, trials),
            "Calibrated (the default)",
        )

    print(
        "| # | System | EER % | Against | Change in EER | minDCF08 | Cllr | minCllr |\n"
        + "| --- " * 8
        + "|"
    )
    for number, (name, (scores, baseline)) in enumerate(table.items(), 1):
        found = fastfa.confidence_intervals(scores, trials)
        cells = [
            str(number),
            name,
            "{:.2f} [{:.1f}, {:.1f}]".format(*100 * np.array(found["eer"])),
            "",
            "",
        ]
        if baseline:
            change = fastfa.confidence_intervals(scores, trials, baseline=table[baseline][0])["eer"]
            cells[3:] = (
                str(list(table).index(baseline) + 1),
                "{:+.2f} [{:+.2f}, {:+.2f}]".format(*100 * np.array(change)),
            )
        cllr = f"{found['cllr'].value:.3f}" if "alibrated" in name else ""
        cells += [f"{found['min_dcf08'].value:.3f}", cllr, f"{found['min_cllr'].value:.3f}"]
        print(f"| {' | '.join(cells)} |")

    # The best that one slope and offset could do, as they are fitted on these very trials.
    raw, labels = table["PLDA with shrinkage, raw"][0], trials.is_target
    blind, aware = (
        fastfa.Calibration().fit(raw, labels).transform(raw),
        table["Calibrated (the default)"][0],
    )
    print(
        "\n| Shorter side | Trials | EER % | Cllr, best line | Cllr, default | minCllr |\n"
        + "| --- " * 6
        + "|"
    )
    for low, high in ((0, 2), (2, 4), (4, 8), (8, np.inf)):
        rows = (low <= seconds) & (seconds < high)
        if len(set(labels[rows])) == 2:
            got = fastfa.evaluate(aware[rows], labels[rows])
            costs = fastfa.cllr(blind[rows], labels[rows]), got["cllr"], got["min_cllr"]
            print(
                f"| {low} to {high} s | {rows.sum()} | {100 * got['eer']:.2f} | "
                + " | ".join(f"{x:.3f}" for x in costs)
                + " |"
            )


if __name__ == "__main__":
    main()
