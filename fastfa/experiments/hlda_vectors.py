"""The i-vectors of the HLDA experiment: of whole recordings, and of recordings cut short."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Self

import numpy as np

from fastfa.base import Array, as_array
from fastfa.chain.features import Features, corpus_stats, sample_size
from fastfa.chain.speech import Frames
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.ivector import TotalVariability
from fastfa.experiments.report import Report
from fastfa.experiments.task import PAPER_RANK, Audio, Task
from fastfa.features.front_end import FrontEnd
from fastfa.features.mfcc import HOP_SECONDS
from fastfa.gmm.ubm import UBM
from fastfa.io.vectors import Vectors

CUTS = (1.0, 2.0, 4.0)  # seconds of speech
_COMPONENTS = 2048


@dataclass(frozen=True)
class IVectors:
    """Training vectors by how they were cut, and test vectors by their most seconds."""

    train: dict[str, Array]
    test: dict[float | None, Array]
    seconds: dict[str, Array] = field(default_factory=dict)  # of each training recording

    @classmethod
    def given(cls, task: Task) -> Self:
        """From files of vectors."""
        assert isinstance(task.train, Vectors)
        assert isinstance(task.sides.test, Vectors)
        train = as_array(task.train.vectors, task.train.labels.source, "R", "D")
        test = as_array(task.sides.test.vectors, task.test.labels.source, "R", train.shape[1])
        return cls({"whole": train}, {None: test})


def extract_ivectors(tasks: Sequence[Task], space: Workspace, report: Report) -> list[IVectors]:
    """Train the paper's extractor for each task: warped MFCC and a full-covariance UBM."""
    groups = [Audio(task, space, FrontEnd(cepstra=20, normalisation="warp")) for task in tasks]
    components, rank = map(min, zip(*(audio.carried(_COMPONENTS) for audio in groups), strict=True))
    TotalVariability(rank=rank).check_sizes(components, groups[0].front_end.dim)
    report.size(
        "Gaussians", _COMPONENTS, components, "for lack of speech", bool(tasks[0].components)
    )
    report.size("i-vector rank", PAPER_RANK, rank, "for lack of recordings", bool(tasks[0].rank))
    return [_extract(audio, components, rank) for audio in groups]


def _extract(audio: Audio, components: int, rank: int) -> IVectors:
    task = audio.task
    train, test = audio.features(components, rank)
    ubm = UBM(components=components, covariance="full", random_state=task.random_state)
    ubm.fit(train.sample(sample_size(components))[0], audio.space)
    stats = train.stats(ubm)
    model = TotalVariability(rank=rank, iterations=task.iterations, random_state=task.random_state)
    model.fit(stats, ubm)

    def cut_to(features: Features, seconds: Array) -> Array:
        frames = features.frames.map(partial(_first_seconds, seconds))
        means = frames.map(partial(corpus_stats, ubm)).map(model.means)
        return np.concatenate(list(means.each("i-vectors")))

    rng, count = np.random.default_rng(task.random_state), len(task.sides.test)
    lengths = rng.choice([*CUTS, np.inf], task.speakers.max() + 1)[task.speakers]
    limits = {"whole": np.inf, "equal": CUTS[1], "mixed": lengths}
    spoken = HOP_SECONDS * np.concatenate(
        [np.diff(x) for x in train.frames.map(attrgetter("edges")).each()]
    )
    seconds = {name: np.minimum(spoken, limit) for name, limit in limits.items()}
    training = {"whole": np.concatenate(list(stats.map(model.means).each("i-vectors")))}
    stats.release()
    training |= {name: cut_to(train, seconds[name]) for name in ("equal", "mixed")}
    tests = {x: cut_to(test, np.full(count, x or np.inf)) for x in (None, *CUTS)}
    return IVectors(training, tests, seconds)


def _first_seconds(seconds: Array, frames: Frames) -> Frames:
    lengths = np.diff(frames.edges)
    kept = np.minimum(lengths, np.round(seconds[frames.rows] / HOP_SECONDS)).astype(np.intp)
    mask = np.arange(len(frames.values)) < np.repeat(frames.edges[:-1] + kept, lengths)
    return replace(frames, values=frames.values[mask], edges=np.append(0, np.cumsum(kept)))
