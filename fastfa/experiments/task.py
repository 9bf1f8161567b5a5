"""The data of an experiment, and the work that its systems share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastfa.backend.scatter import check_speakers
from fastfa.base import Array, as_targets
from fastfa.chain.budget import Sizes
from fastfa.chain.features import Features, sample_size
from fastfa.chain.sides import Sides
from fastfa.chain.speech import AnyFrontEnd, Speech
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.io.corpus import Corpus
from fastfa.io.trials import Trials
from fastfa.io.vectors import Vectors

PAPER_RANK = 400
_RECORDINGS_PER_RANK = 6


@dataclass(frozen=True, eq=False)
class Task:
    """What to train on and what to score. A size of None is the paper's, if the data carries it."""

    train: Corpus | Vectors
    test: Corpus | Vectors
    trials: Trials
    components: int | None = None
    rank: int | None = None
    iterations: int = 5
    by_sex: bool = False
    random_state: int = 0

    def __post_init__(self) -> None:
        as_targets(self.trials.is_target, len(self.trials), self.trials.source)
        check_speakers(np.bincount(self.speakers))
        if isinstance(self.train, Vectors) != isinstance(self.test, Vectors):
            raise FastfaError("TRAIN and EVAL must both be audio, or both be vectors")
        _ = self.sides  # refuses unknown recordings

    @cached_property
    def speakers(self) -> Array:
        """The speaker of each training recording."""
        return self.train.labels.speaker_codes()

    @cached_property
    def sides(self) -> Sides:
        """The test recordings that the trials need, and their pairs."""
        return Sides.of(self.trials, self.test)

    @cached_property
    def sexes(self) -> tuple[Array, Array]:
        """The sex on each side of each trial."""
        sexes = np.array(self.sides.test.labels.sexes)
        return sexes[self.sides.left], sexes[self.sides.right]

    def groups(self, speakers_needed: int) -> list[tuple[Self, Array]]:
        """The tasks to train systems for, and the mask of each one's trials.

        Both papers train on each sex apart. So does this if asked, or if each has enough speakers.
        """
        labels, sexes = self.train.labels, np.array(self.train.labels.sexes)
        if self.by_sex:
            for part in (labels, self.sides.test.labels):
                part.require(part.sexes, "sex", "Add a spk2gender file, or leave out --by-sex")
        known = all(labels.sexes) and all(side.all() for side in (x != "" for x in self.sexes))
        fewest = min(len(np.unique(self.speakers[sexes == sex])) for sex in "fm")
        if not self.by_sex and not (known and fewest >= speakers_needed):
            return [(self, np.ones(len(self.trials), bool))]
        groups = []
        for sex in "fm":
            if (mask := (self.sexes[0] == sex) | (self.sexes[1] == sex)).any():
                train = self.train.subset(np.flatnonzero(sexes == sex))
                groups.append((replace(self, train=train, trials=self.trials.subset(mask)), mask))
        return groups


def merged(scores: list[Mapping[object, Array]], masks: list[Array]) -> dict[object, Array]:
    """Join the groups' scores for each system. A trial in both groups gets their mean."""
    votes, joined = np.sum(masks, axis=0), {name: np.zeros(len(masks[0])) for name in scores[0]}
    for group, mask in zip(scores, masks, strict=True):
        for name, values in group.items():
            joined[name][mask] += values / votes[mask]
    return joined


class Audio:
    """The features of a task's two corpora, computed once for all its systems."""

    def __init__(self, task: Task, space: Workspace, wanted: AnyFrontEnd | None) -> None:
        if not isinstance(task.train, Corpus) or not isinstance(task.sides.test, Corpus):
            raise FastfaError("this experiment trains its own extractors: give audio, not vectors")
        self.task, self.space = task, space
        self.speech = Speech(task.train, space), Speech(task.sides.test, space)
        self.front_end = self.speech[0].front_end(wanted if task.train.has_audio else None)
        self.speech[1].check_kind(self.front_end)

    def carried(self, paper_components: int) -> tuple[int, int]:
        """The Gaussians and the rank: the paper's, lowered to what the data carries.

        A full-covariance Gaussian wants two frames for each of its parameters.
        """
        dim, frames = self.front_end.dim, int(self.speech[0].frames.sum())
        components = paper_components
        while components > 2 and components * dim * (dim + 3) > frames:
            components //= 2
        components = self.task.components or components
        most = min(len(self.task.train) // _RECORDINGS_PER_RANK, components * dim)
        return components, self.task.rank or min(PAPER_RANK, max(8, most // 8 * 8))

    def features(self, components: int, rank: int, backend: float = 0) -> Iterator[Features]:
        """The training features, then the test features."""
        streams = self.front_end.dim * bool(backend)
        sizes = Sizes(
            components, self.front_end.dim, rank, streams, sample_size(components), backend
        )
        batch = min(sizes.reserve(speech) for speech in reversed(self.speech))
        for speech in self.speech:
            features = Features(speech, self.front_end, batch)
            features.check()
            yield features
