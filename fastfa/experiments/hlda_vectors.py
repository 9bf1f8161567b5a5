"""The i-vectors of the HLDA experiment: of whole recordings, and of recordings cut short."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from fastfa import Corpus, Extractor, Vectors, Verifier, clone
from fastfa.base import Array
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, PLAIN_FRONT_END, Task, common_sizes

CUTS = (1.0, 2.0, 4.0)  # seconds of speech
_COMPONENTS = 2048
_BATCH = 256  # recordings

Key = TypeVar("Key")


@dataclass(frozen=True)
class IVectors:
    """Training vectors by how they were cut, and test vectors by their most seconds, or None."""

    train: dict[str, Vectors]
    test: dict[float | None, Vectors]


def ivectors_of(tasks: Sequence[Task], report: Report, run: dict[str, Any]) -> list[IVectors]:
    """Each task's given vectors, or those of the paper's extractor: warped MFCC, a full UBM."""
    first = tasks[0]
    if isinstance(first.train, Vectors):
        report.note("The vectors were given, so there is no test of duration mismatch.")
        return [_given(task.train, task.test) for task in tasks]
    front_end, dim = first.front_end(clone(PLAIN_FRONT_END, cepstra=20, normalisation="warp"))
    components, rank = common_sizes(tasks, _COMPONENTS, dim)
    report.size("Gaussians", _COMPONENTS, components, "for lack of speech", bool(first.components))
    report.size("i-vector rank", PAPER_RANK, rank, "for lack of recordings", bool(first.rank))
    verifier = Verifier(
        extractor_only=True,
        augment=False,
        front_end=front_end,
        components=components,
        covariance="full",
        rank=rank,
        iterations=first.iterations,
        random_state=first.random_state,
    )
    return [_extract(task, verifier.fit(task.train, **run).extractor_, run) for task in tasks]


def _given(train: Any, test: Any) -> IVectors:
    return IVectors({"whole": train}, {None: test})


def _extract(task: Task, extractor: Any, run: dict[str, Any]) -> IVectors:
    rng = np.random.default_rng(task.random_state)
    by_speaker = rng.choice([*CUTS, np.inf], task.speaker_count)[task.speakers]
    training_cuts = {"whole": np.inf, "equal": CUTS[1], "mixed": by_speaker}
    test_cuts = {cut: cut or np.inf for cut in (None, *CUTS)}
    assert isinstance(task.train, Corpus) and isinstance(task.test, Corpus)
    train = _cut_and_embed(extractor, task.train, training_cuts, run)
    return IVectors(train, _cut_and_embed(extractor, task.test, test_cuts, run))


def _cut_and_embed(
    extractor: Extractor, corpus: Corpus, cuts: Mapping[Key, Any], run: dict[str, Any]
) -> dict[Key, Vectors]:
    """For each limit in seconds, one for all or one for each recording, the corpus's i-vectors."""
    hop, model = extractor.front_end.hop_seconds, extractor.embeddings["vectors"]
    limits = {key: np.broadcast_to(np.round(cut / hop), len(corpus)) for key, cut in cuts.items()}
    values: dict[Key, list[Array]] = {key: [] for key in cuts}
    lengths: list[int] = []
    assert extractor.ubm is not None
    recordings = extractor.frames(corpus, **run)
    while batch := list(islice(recordings, _BATCH)):
        rows = slice(len(lengths), len(lengths) + len(batch))
        lengths += map(len, batch)
        for key in cuts:
            kept = np.minimum(lengths[rows], limits[key][rows]).astype(int)
            stats = extractor.ubm.stats([x[:count] for x, count in zip(batch, kept, strict=True)])
            values[key].append(model.transform(stats))
    return {
        key: Vectors(
            np.concatenate(values[key]),
            corpus.ids,
            speakers=corpus.labels.speakers,
            extras={"seconds": hop * np.minimum(lengths, limits[key])},
        )
        for key in cuts
    }
