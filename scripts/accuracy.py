"""Measure what each part adds on clean speech, with intervals, and print Markdown tables.

python -m scripts.accuracy TRAIN EVAL TRIALS [--kaldi-scores FILE]
"""

import argparse
import tempfile

import numpy as np

import fastfa
from fastfa import Verifier

RAW, DEFAULT = "PLDA with shrinkage, raw", "Calibrated"


def systems(train: str, test: str, trials: fastfa.Trials, work: str) -> tuple[dict, np.ndarray]:
    """Each system's scores and the name of its baseline, and each trial's shorter side."""

    def trained(**options: object) -> tuple:
        verifier = Verifier(augment=False, **options).fit(train, work_dir=work)
        return verifier, verifier.embed(test)

    def back_end(data: tuple, **options: object) -> np.ndarray:
        return Verifier(calibration=False, **options).fit(data[0]).score(data[1], trials)

    (default, vectors), (lvm, local) = trained(), trained(embedding="lvm")
    plain, streams = (default.embed(train), vectors), (lvm.embed(train), local)
    fused, both = trained(embedding="ivector+lvm")
    diagonal, theirs = trained(covariance="diag")
    whitened_cosine = [fastfa.Branch("cosine", None, fastfa.VectorBackend(plda=None))]
    table = {
        "i-vectors, cosine": (back_end(plain, branches=whitened_cosine), None),
        "PLDA without shrinkage": (back_end(plain, shrinkage=0), "i-vectors, cosine"),
        RAW: (default.score(vectors, trials, raw=True), "PLDA without shrinkage"),
        "with diagonal covariances": (diagonal.score(theirs, trials, raw=True), RAW),
        "with LDA to 100": (back_end(plain, reduction="lda", dim=100), RAW),
        "with AS-norm": (default.score(vectors, trials, cohort=plain[0]), RAW),
        DEFAULT: (default.score(vectors, trials), RAW),
        "LVM, bank of PLDAs": (back_end(streams, lvm_backend="bank"), None),
        "LVM, tied PLDA, calibrated": (lvm.score(local, trials), "LVM, bank of PLDAs"),
        "ivector+lvm, calibrated": (fused.score(both, trials), DEFAULT),
    }
    for embedding in ("map", "jfa", "ivector+jfa"):
        model = Verifier(embedding=embedding, augment=False).fit(train, work_dir=work)
        table[f"{embedding}, calibrated"] = model.score(test, trials), DEFAULT
    seconds = vectors.arrays["seconds"][vectors.labels.index.rows(trials.names, trials.source)]
    return table, np.minimum(seconds[trials.enrol], seconds[trials.test])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def print_systems(table: dict, trials: fastfa.Trials) -> None:
    rows = []
    for number, (name, (scores, baseline)) in enumerate(table.items(), 1):
        found = fastfa.confidence_intervals(scores, trials)
        eer, low, high = 100 * np.array(found["eer"])
        row = [str(number), name, f"{eer:.2f} [{low:.1f}, {high:.1f}]"]
        if baseline:
            changes = fastfa.confidence_intervals(scores, trials, baseline=table[baseline][0])
            change, low, high = 100 * np.array(changes["eer"])
            row += [
                str(list(table).index(baseline) + 1),
                f"{change:+.2f} [{low:+.2f}, {high:+.2f}]",
            ]
        else:
            row += ["", ""]
        cllr = f"{found['cllr'].value:.3f}" if "calibrated" in name.lower() else ""
        rows.append(
            [*row, f"{found['min_dcf08'].value:.3f}", cllr, f"{found['min_cllr'].value:.3f}"]
        )
    print_table(
        ["#", "System", "EER %", "Against", "Change in EER", "minDCF08", "Cllr", "minCllr"], rows
    )


def print_durations(
    raw: np.ndarray, default: np.ndarray, labels: np.ndarray, seconds: np.ndarray
) -> None:
    """The best line is the most that one slope and offset can do: it is fitted on these trials."""
    best_line, rows = fastfa.Calibration().fit(raw, labels).transform(raw), []
    for low, high in ((0, 2), (2, 4), (4, 8), (8, np.inf)):
        chosen = (low <= seconds) & (seconds < high)
        if len(set(labels[chosen])) == 2:
            found = fastfa.evaluate(default[chosen], labels[chosen])
            costs = fastfa.cllr(best_line[chosen], labels[chosen]), found["cllr"], found["min_cllr"]
            row = [f"{low} to {high} s", str(chosen.sum()), f"{100 * found['eer']:.2f}"]
            rows.append(row + [f"{cost:.3f}" for cost in costs])
    print_table(
        ["Shorter side", "Trials", "EER %", "Cllr, best line", "Cllr, ours", "minCllr"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "trials", "--kaldi-scores"):
        parser.add_argument(name)
    options = parser.parse_args()
    trials = fastfa.Trials.read(options.trials)
    with tempfile.TemporaryDirectory() as work:
        table, seconds = systems(options.train, options.test, trials, work)
    if options.kaldi_scores:
        table["Kaldi"] = fastfa.read_scores(options.kaldi_scores, trials), DEFAULT
    print_systems(table, trials)
    print_durations(table[RAW][0], table[DEFAULT][0], trials.is_target, seconds)


if __name__ == "__main__":
    main()
