"""The tables and figures of Shon et al., and the duration mismatch that they leave open."""

from typing import Any, NamedTuple

import numpy as np

from fastfa import Vectors, heteroscedasticity
from fastfa.base import Array
from fastfa.experiments import hlda_figures as figures
from fastfa.experiments.hlda_systems import EIGENVOICES, Sizes, System, normalised, verifier_of
from fastfa.experiments.hlda_vectors import CUTS, IVectors, ivectors_of
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, Task, merged
from fastfa.files import PathLike

_TRAINING = {
    "whole": "as recorded",
    "equal": "cut to one length",
    "mixed": "cut to a length for each speaker",
}


class _Run(NamedTuple):
    """A system, how its training recordings were cut, and the tests' most seconds of speech."""

    system: System
    training: str = "whole"
    cut: float | None = None


def run_hlda_experiment(task: Task, folder: PathLike, **run: Any) -> Report:
    """Compare the reductions, sweep p and q, test duration mismatch, and write the results."""
    report = Report(task, folder, "Heteroscedastic dimension reduction (Shon et al., 2015)")
    tasks, masks = zip(*task.groups(PAPER_RANK + 1), strict=True)
    report.grouping(len(tasks))
    groups = ivectors_of(tasks, report, run)
    sizes = _sizes(tasks, groups[0].train["whole"].vectors.shape[-1], report)
    pairs = zip(tasks, groups, strict=True)
    scores = merged([_score_systems(part, vectors, sizes, run) for part, vectors in pairs], masks)

    measured = {}
    for (system, training, cut), values in scores.items():
        if training == "whole" and cut is None:
            settings = {"p": system.p, "q": system.q, "by_sex": len(tasks) > 1}
            measured[system] = report.measure(system.label, values, **settings)
            report.rows += measured[system]
    for number, size in ((1, sizes.half), (2, sizes.dim)):
        systems = sizes.table(size) + sizes.table(size, shrinks=False)
        report.table(f"Table {number}: p = q = {size}", {x.title: measured[x] for x in systems})
        report.det(f"det-table{number}.png", {x.title: scores[_Run(x)] for x in sizes.table(size)})

    training_sets = groups[-1].train  # like the paper's figures, the men's if the sexes are apart
    analysis = heteroscedasticity(normalised(training_sets["whole"]), tasks[-1].speakers)
    figures.variance_matrix(analysis, report.folder / "figure1.png")
    figures.eigenvalues(analysis, report.folder / "figure2.png")
    figures.grid([measured[system][0] for system in sizes.grid()], report.folder / "figure3.png")
    if "mixed" in training_sets:
        _blame_durations(training_sets, tasks[-1], report)
        _report_mismatch(scores, sizes, report)
    return report


def _sizes(tasks: tuple[Task, ...], dim: int, report: Report) -> Sizes:
    sizes = Sizes(dim, min(dim, *(task.speaker_count - 1 for task in tasks)))
    report.size("PLDA eigenvoices", EIGENVOICES, sizes.eigenvoices, "to suit the sizes above")
    few = f"the most that {sizes.most_lda + 1} speakers allow"
    for name in ("lda", "uhlda"):
        for q in (sizes.half, dim):
            report.size(f"{name.upper()}'s q", q, sizes.q(name, q), few)
    return sizes


def _score_systems(
    task: Task, vectors: IVectors, sizes: Sizes, run: dict[str, Any]
) -> dict[_Run, Array]:
    """Score every system on whole recordings, and those of Table 1 on every cut too."""
    table_1, whole = sizes.table(sizes.half), vectors.test[None]
    others = sizes.table(sizes.dim) + sizes.grid()
    others += sizes.table(sizes.half, shrinks=False) + sizes.table(sizes.dim, shrinks=False)
    others = [system for system in dict.fromkeys(others) if system not in table_1]
    jobs = [("whole", table_1, list(vectors.test))]
    jobs.append(("whole", others, [None]))
    if "mixed" in vectors.train:
        jobs.append(("mixed", table_1, list(vectors.test)))

    scores = {}
    for training, systems, cuts in jobs:
        train = vectors.train[training]
        verifier = verifier_of(systems, sizes, train).fit(train, **run)
        for cut in cuts:
            found = verifier.score_branches(vectors.test[cut], task.trials, enrol_from=whole, **run)
            for system, values in zip(systems, found.values(), strict=True):
                scores[_Run(system, training, cut)] = values
    return scores


def _blame_durations(training_sets: dict[str, Vectors], task: Task, report: Report) -> None:
    """How much speakers' total variances differ, and how far their durations explain that.

    Few recordings make equal variances look unequal, so the spread for shuffled ones is given too.
    """
    lines, rng = [], np.random.default_rng(task.random_state)
    several = np.bincount(task.speakers)[task.speakers] > 1
    speakers = np.unique(task.speakers[several], return_inverse=True)[1]
    counts = np.bincount(speakers)

    def by_speaker(values: Array) -> Array:
        return np.bincount(speakers, values) / counts

    for name, training_set in training_sets.items():
        vectors = normalised(training_set)
        means = np.column_stack([by_speaker(column) for column in vectors[several].T])
        squares = ((vectors[several] - means[speakers]) ** 2).sum(axis=1) / (
            1 - 1 / counts[speakers]
        )
        variances, shuffled = by_speaker(squares), by_speaker(rng.permutation(squares))
        lengths = by_speaker(np.log(training_set.arrays["seconds"][several]))
        link = f"{np.corrcoef(variances, lengths)[0, 1]:+.2f}" if np.ptp(lengths) > 1e-6 else ""
        spreads = [f"{x.std() / x.mean():.1%}" for x in (variances, shuffled)]
        useful = heteroscedasticity(vectors, task.speakers).useful_dim()
        lines.append([_TRAINING[name], *spreads, link, str(useful)])
    header = ["Training recordings", "Spread of speakers' variances", "If shuffled"]
    header += ["Correlation with log duration", "p for 90 % above chance"]
    report.section("Heteroscedasticity and duration", header, lines)


def _report_mismatch(scores: dict[_Run, Array], sizes: Sizes, report: Report) -> None:
    rows, lines, cuts = [], [], [*CUTS, None]
    for training in ("whole", "mixed"):
        for system in sizes.table(sizes.half):
            line = [f"{system.title}, {_TRAINING[training]}"]
            for cut in cuts:
                settings = {"p": system.p, "q": system.q, "training": training, "test_seconds": cut}
                measured = report.measure(
                    system.label, scores[_Run(system, training, cut)], **settings
                )
                rows += measured
                line.append(f"{100 * measured[0]['eer']:.2f}")
            lines.append(line)
    header = ["System, and its training recordings", *(f"{x:g} s" if x else "Whole" for x in cuts)]
    report.section("Duration mismatch: EER % by the test's seconds of speech", header, lines)
    report.write_json("duration.json", rows)
    figures.durations(rows, _TRAINING, report.folder / "duration.png")
