"""Tables I and II of Chen et al., with our own back end beside theirs."""

import logging
from dataclasses import dataclass
from typing import Any, Unpack

from fastfa.backend.lvm_paper import PAPER_RANK as SUPERVECTOR_RANK
from fastfa.backend.lvm_paper import PLDABank, SupervectorPLDA
from fastfa.backend.pipeline import Backend, VectorBackend
from fastfa.backend.plda import PLDA
from fastfa.backend.subspace_plda import SubspacePLDA
from fastfa.backend.tied_plda import TiedPLDA
from fastfa.base import Array
from fastfa.chain.budget import backend_memory
from fastfa.chain.extractor import Extractor
from fastfa.chain.features import sample_size
from fastfa.chain.run import RunOptions, running
from fastfa.chain.scorer import Scorer
from fastfa.chain.training import Batch, Training
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import fingerprint
from fastfa.embeddings.ivector import TotalVariability
from fastfa.embeddings.lvm import LocalVariability
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, Audio, Task, merged
from fastfa.gmm.ubm import UBM
from fastfa.io.files import PathLike

log = logging.getLogger(__name__)

_COMPONENTS, _EIGENVOICES = 512, 200
_TITLES = {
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


def run_lvm_experiment(task: Task, folder: PathLike, **run: Unpack[RunOptions]) -> Report:
    """Train and score the paper's systems and ours, and write the results."""
    report = Report(task, folder, "Local variability modelling (Chen et al., 2014)")
    tasks, masks = zip(*task.groups(_EIGENVOICES + 1), strict=True)
    report.grouping(len(tasks))
    with running(**run) as space:
        groups = [Audio(part, space, None) for part in tasks]
        sizes = _sizes(groups, report)
        scores = merged([_run(audio, sizes) for audio in groups], list(masks))
    by_title = {_TITLES[str(system)]: values for system, values in scores.items()}
    tables = {
        title: report.measure(system, by_title[title], by_sex=len(tasks) > 1, **vars(sizes))
        for system, title in _TITLES.items()
    }
    report.rows = [row for rows in tables.values() for row in rows]
    report.table("Tables I and II: the paper's three systems, then ours", tables)
    report.det("det.png", by_title)
    return report


def _sizes(groups: list[Audio], report: Report) -> _Sizes:
    task = groups[0].task
    components, rank = map(min, zip(*(audio.carried(_COMPONENTS) for audio in groups), strict=True))
    speakers = min(int(audio.task.speakers.max()) + 1 for audio in groups)
    repeats = min(len(audio.task.train) - int(audio.task.speakers.max()) - 1 for audio in groups)
    most = min(SUPERVECTOR_RANK, components * groups[0].front_end.dim)
    eigenvoices = min(_EIGENVOICES, speakers - 1, rank, components)
    sizes = _Sizes(components, rank, eigenvoices, min(most, speakers - 1), min(most, repeats // 2))
    TotalVariability(rank=rank).check_sizes(components, groups[0].front_end.dim)
    report.size("Gaussians", _COMPONENTS, components, "for lack of speech", bool(task.components))
    report.size("i-vector rank", PAPER_RANK, rank, "for lack of recordings", bool(task.rank))
    few = f"the most that {speakers} speakers and these sizes allow"
    report.size("PLDA eigenvoices", _EIGENVOICES, sizes.eigenvoices, few)
    report.size("LVM+ rank of F", SUPERVECTOR_RANK, sizes.speaker_rank, few)
    report.size("LVM+ rank of G", SUPERVECTOR_RANK, sizes.channel_rank, "for lack of recordings")
    return sizes


def _run(audio: Audio, sizes: _Sizes) -> dict[object, Array]:
    """One front end and one diagonal UBM serve all six systems."""
    task, space = audio.task, audio.space
    counts = int(task.speakers.max()) + 1, len(task.train)
    memory = backend_memory(SupervectorPLDA(), (audio.front_end.dim, sizes.components), *counts)
    features = list(audio.features(sizes.components, sizes.rank, memory))
    sample, _ = features[0].sample(sample_size(sizes.components))
    diagonal = UBM(components=sizes.components, covariance="diag", random_state=task.random_state)
    full = diagonal.fit(sample, space).with_covariance("full", sample, space)

    def embed(extractor: Extractor, fold_seed: int | None) -> tuple[Training, Chunks[Batch]]:
        train, name = Training.of(task.train.labels, None, fold_seed), features[0].name
        stats = features[0].stats(extractor.ubm)
        extractor.fit_embeddings(stats, train, space, fingerprint(name, extractor.ubm))
        return train, extractor.vectors(features[1].stats(extractor.ubm), space)

    def score(scorer: Scorer, test: Chunks[Batch]) -> Array:
        side = scorer.project(test.each(), len(task.sides.test), space)
        return scorer.score(side, side, (task.sides.left, task.sides.right), raw=True)

    def alone(backend: Backend, train: Training, test: Chunks[Batch]) -> Array:
        log.info(f"training {type(backend).__name__}")
        return score(Scorer(backends=[backend]).fit(train), test)

    def plda(shrinkage: Any = "auto") -> VectorBackend:
        return VectorBackend(plda=PLDA(rank=sizes.eigenvoices, shrinkage=shrinkage))

    scores: dict[object, Array] = {}
    rows = LocalVariability(solver="rows", iterations=task.iterations)
    train, test = embed(Extractor(front_end=audio.front_end, ubm=diagonal, lvm=rows), None)
    supervector = SubspacePLDA(speaker_rank=sizes.speaker_rank, channel_rank=sizes.channel_rank)
    scores["lvm"] = alone(PLDABank(stream=plda()), train, test)
    scores["lvm-ml"] = alone(PLDABank(stream=plda(0)), train, test)
    scores["lvm+"] = alone(SupervectorPLDA(plda=supervector), train, test)
    train.chunks.release()
    test.release()

    exact = LocalVariability(iterations=task.iterations)
    total = TotalVariability(
        rank=sizes.rank, iterations=task.iterations, random_state=task.random_state
    )
    both = Extractor(front_end=audio.front_end, ubm=full, ivector=total, lvm=exact)
    train, test = embed(both, task.random_state)
    fused = Scorer(backends=[plda(), TiedPLDA()]).fit(train)
    local = test.map(_lvm_only)
    scores["ivector+lvm"] = score(fused, test)
    scores["ivector"] = score(Scorer(backends=fused.backends[:1]).uncalibrate(), test)
    scores["lvm-tied"] = score(Scorer(backends=fused.backends[1:]).uncalibrate(), local)
    scores["ivector-ml"] = alone(
        plda(0), Training(train.labels, train.rows, None, train.chunks), test
    )
    train = Training(train.labels, train.rows, chunks=train.chunks.map(_lvm_only))
    scores["lvm-exact"] = alone(PLDABank(stream=plda()), train, local)
    return {system: scores[system] for system in _TITLES}


def _lvm_only(batch: Batch) -> Batch:
    return batch | {"vectors": batch["lvm"]}
