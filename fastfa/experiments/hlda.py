"""The tables and figures of Shon et al., and the duration mismatch that they leave open."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, Unpack

import numpy as np

from fastfa.backend.heteroscedasticity import heteroscedasticity
from fastfa.backend.hlda import HLDA, SHLDA, unify
from fastfa.backend.linear import LDA, Reduction, Whitener, length_normalise
from fastfa.backend.plda import PLDA
from fastfa.backend.scatter import Scatter
from fastfa.backend.scoring import Comparison
from fastfa.base import Array
from fastfa.chain.run import RunOptions, running
from fastfa.compute.progress import show_progress, track
from fastfa.errors import FastfaError
from fastfa.experiments import hlda_figures as figures
from fastfa.experiments.hlda_vectors import CUTS, IVectors, extract_ivectors
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, Task, merged
from fastfa.io.files import PathLike
from fastfa.io.vectors import Vectors

SYSTEMS = ("plda", "lda", "hlda", "shlda", "uhlda")
_EIGENVOICES = 150
_TRAINING = {
    "whole": "as recorded",
    "equal": "cut to one length",
    "mixed": "cut to a length for each speaker",
}


@dataclass(frozen=True)
class _Plan:
    """The paper's sizes are eighths of its 400 dimensions."""

    dim: int
    most_lda: int

    def eighths(self, first: int, last: int = 8) -> list[int]:
        return sorted({max(1, self.dim * k // 8) for k in range(first, last + 1)})

    @property
    def half(self) -> int:
        return self.eighths(4, 4)[0]

    @property
    def eigenvoices(self) -> int:
        return min(_EIGENVOICES, self.eighths(3)[0], self.most_lda)

    def q(self, system: str, wanted: int) -> int:
        return min(
            wanted, {"lda": self.most_lda, "uhlda": 2 * self.most_lda + 1}.get(system, wanted)
        )


class _Systems:
    """The five systems on one training set. Each map is estimated once for each p."""

    def __init__(self, vectors: Array, speakers: Array, plan: _Plan, shrink: bool = True) -> None:
        self.whitener, self.speakers = Whitener(shrink=shrink).fit(vectors), speakers
        self.plan, self.shrink = plan, shrink
        self.vectors = self.normalise(vectors)
        if self.vectors.shape[1] < plan.dim:
            raise FastfaError(
                f"the vectors span only {self.vectors.shape[1]} of their {plan.dim} dimensions: "
                "remove the constant and repeated ones, or lower --rank"
            )
        self.mean, self.rows = self.vectors.mean(axis=0), cache(self._rows)

    def normalise(self, vectors: Array) -> Array:
        return length_normalise(self.whitener.transform(vectors))

    def _rows(self, system: str, p: int = 0) -> Array:
        model: Reduction = LDA(dim=self.plan.most_lda)
        if system != "lda":
            model = {"hlda": HLDA, "shlda": SHLDA}[system](dim=self.plan.dim, useful=p)
        with show_progress(False):
            return model.fit(self.vectors, self.speakers).projection_

    def scores(
        self, system: str, p: int, q: int, task: Task, *sides: tuple[Array, Array]
    ) -> Iterator[Array]:
        """Train one system, and score the trials on each pair of enrolment and test vectors."""
        if system == "plda":
            rows = np.eye(q, self.plan.dim)
        elif system == "uhlda":
            rows = unify(self.rows("hlda", p), self.rows("lda"), q)
        else:
            rows = (self.rows("lda") if system == "lda" else self.rows(system, p))[:q]

        def reduce(normalised: Array) -> Array:
            return (normalised - self.mean) @ rows.T

        plda = PLDA(rank=min(self.plan.eigenvoices, q), shrinkage="auto" if self.shrink else 0)
        plda.fit(reduce(self.vectors), self.speakers)
        for pair in sides:
            enrol, test = (plda.transform(reduce(self.normalise(x))) for x in pair)
            yield Comparison(plda.between_).pairs(enrol, test, task.sides.left, task.sides.right)


def run_hlda_experiment(task: Task, folder: PathLike, **run: Unpack[RunOptions]) -> Report:
    """Compare the reductions, sweep p and q, test duration mismatch, and write the results."""
    report = Report(task, folder, "Heteroscedastic dimension reduction (Shon et al., 2015)")
    tasks, masks = zip(*task.groups(PAPER_RANK + 1), strict=True)
    report.grouping(len(tasks))
    with running(**run) as space:
        if isinstance(task.train, Vectors):
            report.note("The vectors were given, so there is no test of duration mismatch.")
            groups = [IVectors.given(part) for part in tasks]
        else:
            groups = extract_ivectors(tasks, space, report)
        dim = groups[0].train["whole"].shape[1]
        plan = _Plan(dim, min(dim, *(int(part.speakers.max()) for part in tasks)))
        report.size("PLDA eigenvoices", _EIGENVOICES, plan.eigenvoices, "to suit the sizes above")
        for system in ("lda", "uhlda"):
            few = f"the most that {plan.most_lda + 1} speakers allow"
            for q in (plan.half, dim):
                report.size(f"{system.upper()}'s q", q, plan.q(system, q), few)
        results = [_run(*group, plan) for group in zip(tasks, groups, strict=True)]
        scores: dict[Any, Array] = merged([x for x, _ in results], list(masks))

    tables = {}
    for key, values in scores.items():
        if len(key) == 3:
            system, p, q = key
            tables[key] = report.measure(system, values, p=p, q=q, by_sex=len(tasks) > 1)
            report.rows += tables[key]
    for number, size in ((1, plan.half), (2, dim)):
        keys = {_title(x): (x, size, plan.q(x, size)) for x in SYSTEMS}
        plain = {f"{name}, no shrinkage": (f"{x}-ml", p, q) for name, (x, p, q) in keys.items()}
        rows = {name: tables[key] for name, key in (keys | plain).items()}
        report.table(f"Table {number}: p = q = {size}", rows)
        report.det(f"det-table{number}.png", {name: scores[key] for name, key in keys.items()})
    grid = [tables["hlda", p, q][0] for p in plan.eighths(1) for q in plan.eighths(3)]
    vectors = results[-1][1]["whole"]  # like the paper's figures, the men's if the sexes are apart
    analysis = heteroscedasticity(vectors, tasks[-1].speakers)
    figures.variance_matrix(analysis, report.folder / "figure1.png")
    figures.eigenvalues(analysis, report.folder / "figure2.png")
    figures.grid(grid, report.folder / "figure3.png")
    if groups[-1].seconds:
        _blame_durations(results[-1][1], groups[-1].seconds, tasks[-1], report)
        _durations(scores, plan, report)
    return report


def _title(system: str) -> str:
    return "PLDA" if system == "plda" else f"{system.upper()}-PLDA"


def _run(task: Task, vectors: IVectors, plan: _Plan) -> tuple[dict[Any, Array], dict[str, Array]]:
    """Scores by (system, p, q) or (system, training, cut), and each training set's vectors."""
    systems = {name: _Systems(x, task.speakers, plan) for name, x in vectors.train.items()}
    whole = vectors.test[None]
    wanted = {(x, size, plan.q(x, size)) for size in (plan.half, plan.dim) for x in SYSTEMS}
    wanted |= {("hlda", p, q) for p in plan.eighths(1) for q in plan.eighths(3)}
    mismatched = [(whole, cut) for cut in vectors.test.values()]
    scores: dict[Any, Array] = {}
    jobs = [("whole", *key) for key in sorted(wanted, key=lambda x: (SYSTEMS.index(x[0]), x[1:]))]
    jobs += [("mixed", x, plan.half, plan.q(x, plan.half)) for x in SYSTEMS if "mixed" in systems]
    plain = _Systems(vectors.train["whole"], task.speakers, plan, shrink=False)
    for system, size in track(list(product(SYSTEMS, (plan.half, plan.dim))), "no shrinkage"):
        q = plan.q(system, size)
        (scores[f"{system}-ml", size, q],) = plain.scores(system, size, q, task, (whole, whole))
    for name, system, p, q in track(jobs, "systems"):
        in_table_1 = (p, q) == (plan.half, plan.q(system, plan.half))
        found = list(
            systems[name].scores(system, p, q, task, *mismatched[: None if in_table_1 else 1])
        )
        if name == "whole":
            scores[system, p, q] = found[0]
        if in_table_1:
            scores |= {
                (system, q, name, cut): x for cut, x in zip(vectors.test, found, strict=True)
            }
    return scores, {name: trained.vectors for name, trained in systems.items()}


def _blame_durations(
    sets: dict[str, Array], seconds: dict[str, Array], task: Task, report: Report
) -> None:
    """How much speakers' total variances differ, and how far their durations explain that.

    Few recordings make equal variances look unequal, so the spread for shuffled ones is given too.
    """
    lines, rng = [], np.random.default_rng(task.random_state)
    counts = np.bincount(task.speakers)
    several = counts[task.speakers] > 1
    owners = np.unique(task.speakers[several], return_inverse=True)[1]

    def by_speaker(values: Array) -> Array:
        return np.bincount(owners, values) / np.bincount(owners)

    for name, vectors in sets.items():
        scatter = Scatter.of(vectors, task.speakers)
        residuals = (vectors - scatter.mean - scatter.offsets[scatter.codes])[several]
        squares = (residuals**2).sum(axis=1) / (1 - 1 / counts[task.speakers[several]])
        variances, shuffled = by_speaker(squares), by_speaker(rng.permutation(squares))
        lengths = by_speaker(np.log(seconds[name][several]))
        link = f"{np.corrcoef(variances, lengths)[0, 1]:+.2f}" if np.ptp(lengths) > 1e-6 else ""
        spreads = [f"{x.std() / x.mean():.1%}" for x in (variances, shuffled)]
        useful = heteroscedasticity(vectors, task.speakers).useful_dim()
        lines.append([_TRAINING[name], *spreads, link, str(useful)])
    header = ["Training recordings", "Spread of speakers' variances", "If shuffled"]
    header += ["Correlation with log duration", "p for 90 % above chance"]
    report.section("Heteroscedasticity and duration", header, lines)


def _durations(scores: dict[Any, Array], plan: _Plan, report: Report) -> None:
    rows, lines, cuts = [], [], [*CUTS, None]
    for training in ("whole", "mixed"):
        for system in SYSTEMS:
            q, line = plan.q(system, plan.half), [f"{_title(system)}, {_TRAINING[training]}"]
            for cut in cuts:
                settings = {"p": plan.half, "q": q, "training": training, "test_seconds": cut}
                measured = report.measure(system, scores[system, q, training, cut], **settings)
                rows += measured
                line.append(f"{100 * measured[0]['eer']:.2f}")
            lines.append(line)
    header = ["System, and its training recordings", *(f"{x:g} s" if x else "Whole" for x in cuts)]
    report.section("Duration mismatch: EER % by the test's seconds of speech", header, lines)
    report.write_json("duration.json", rows)
    figures.durations(rows, _TRAINING, report.folder / "duration.png")
