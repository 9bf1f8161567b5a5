"""Tables I and II of Chen et al., with our own back end beside theirs."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastfa import (
    JFA,
    MAP,
    PLDA,
    Branch,
    LinearScoring,
    LocalVariability,
    PLDABank,
    SubspacePLDA,
    SupervectorPLDA,
    TiedPLDA,
    TotalVariability,
    VectorBackend,
    Verifier,
)
from fastfa.base import Array
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, PLAIN_FRONT_END, Task, common_sizes, merged
from fastfa.files import PathLike

log = logging.getLogger(__name__)

_COMPONENTS, _EIGENVOICES, _SUPERVECTOR_RANK = 512, 200, 600
_TITLES = {
    "map": "GMM-UBM (MAP)",
    "jfa": "JFA",
    "ivector": "i-vector",
    "lvm": "LVM",
    "lvm+": "LVM+",
    "ivector-ml": "i-vector, no shrinkage",
    "lvm-ml": "LVM, no shrinkage",
    "lvm-exact": "Exact LVM, bank",
    "lvm-tied": "Exact LVM, tied PLDA",
    "ivector+lvm": "i-vector + tied LVM",
}


@dataclass(frozen=True)
class _Sizes:
    components: int
    rank: int
    eigenvoices: int
    speaker_rank: int
    channel_rank: int


def run_lvm_experiment(task: Task, folder: PathLike, **run: Any) -> Report:
    """Train and score the paper's systems and ours, and write the results."""
    report = Report(task, folder, "Local variability modelling (Chen et al., 2014)")
    tasks, masks = zip(*task.groups(_EIGENVOICES + 1), strict=True)
    report.grouping(len(tasks))
    sizes = _sizes(tasks, report)
    scores = merged([_score_systems(part, sizes, run) for part in tasks], masks)
    tables = {
        title: report.measure(system, scores[system], by_sex=len(tasks) > 1, **vars(sizes))
        for system, title in _TITLES.items()
    }
    report.rows = [row for rows in tables.values() for row in rows]
    report.table("Tables I and II: two older systems, the paper's three, then ours", tables)
    report.det("det.png", {title: scores[system] for system, title in _TITLES.items()})
    return report


def _score_systems(task: Task, sizes: _Sizes, run: dict[str, Any]) -> dict[str, Array]:
    """The raw scores of every system in ``_TITLES``."""
    verifier = partial(Verifier, augment=False, random_state=task.random_state)
    front_end, _ = task.front_end(PLAIN_FRONT_END)
    plda = VectorBackend(plda=PLDA(rank=sizes.eigenvoices))
    plain_plda = VectorBackend(plda=PLDA(rank=sizes.eigenvoices, shrinkage=0))
    subspaces = SubspacePLDA(speaker_rank=sizes.speaker_rank, channel_rank=sizes.channel_rank)
    ivector = TotalVariability(
        rank=sizes.rank, iterations=task.iterations, random_state=task.random_state
    )

    log.info("training i-vectors and the exact LVM, with full covariances")
    branches = [
        Branch("ivector", ivector, plda),
        Branch("lvm-tied", LocalVariability(iterations=task.iterations), TiedPLDA()),
    ]
    fused = verifier(
        branches=branches, front_end=front_end, components=sizes.components, covariance="full"
    )
    fused.fit(task.train, **run)
    scores = fused.score_branches(task.test, task.trials, **run)
    scores["ivector+lvm"] = fused.score(task.test, task.trials, raw=True, **run)

    log.info("training other back ends on those")
    branches = [
        Branch("ivector-ml", "vectors", plain_plda),
        Branch("lvm-exact", "lvm-tied", PLDABank(stream=plda)),
    ]
    others = verifier(branches=branches, calibration=False).fit(task.train, extractor=fused, **run)
    scores |= others.score_branches(task.test, task.trials, **run)

    log.info("training the paper's LVM, MAP and JFA, with diagonal covariances")
    jfa_ranks: dict[str, Any] = {
        "speaker_rank": max(1, min(JFA.speaker_rank, sizes.eigenvoices, task.speaker_count // 2)),
        "channel_rank": max(1, min(JFA.channel_rank, sizes.rank // 2)),
    }
    by_rows = LocalVariability(solver="rows", iterations=task.iterations)
    branches = [
        Branch("lvm", by_rows, PLDABank(stream=plda)),
        Branch("lvm-ml", by_rows, PLDABank(stream=plain_plda)),
        Branch("lvm+", by_rows, SupervectorPLDA(plda=subspaces)),
        Branch("map", MAP(), LinearScoring()),
        Branch("jfa", JFA(**jfa_ranks, iterations=task.iterations), LinearScoring()),
    ]
    papers = verifier(
        branches=branches,
        front_end=front_end,
        components=sizes.components,
        covariance="diag",
        calibration=False,
    )
    return scores | papers.fit(task.train, **run).score_branches(task.test, task.trials, **run)


def _sizes(tasks: tuple[Task, ...], report: Report) -> _Sizes:
    """The paper's sizes, lowered to what every task carries. The report notes each change."""
    first = tasks[0]
    _, dim = first.front_end(PLAIN_FRONT_END)
    components, rank = common_sizes(tasks, _COMPONENTS, dim)
    speakers = min(task.speaker_count for task in tasks)
    repeats = min(len(task.train) - task.speaker_count for task in tasks)
    most = min(_SUPERVECTOR_RANK, components * dim)
    eigenvoices = min(_EIGENVOICES, speakers - 1, rank, components)
    sizes = _Sizes(components, rank, eigenvoices, min(most, speakers - 1), min(most, repeats // 2))

    report.size("Gaussians", _COMPONENTS, components, "for lack of speech", bool(first.components))
    report.size("i-vector rank", PAPER_RANK, rank, "for lack of recordings", bool(first.rank))
    few = f"the most that {speakers} speakers and these sizes allow"
    report.size("PLDA eigenvoices", _EIGENVOICES, sizes.eigenvoices, few)
    report.size("LVM+ rank of F", _SUPERVECTOR_RANK, sizes.speaker_rank, few)
    report.size("LVM+ rank of G", _SUPERVECTOR_RANK, sizes.channel_rank, "for lack of recordings")
    return sizes
