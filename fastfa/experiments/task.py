"""The data of an experiment, and the sizes that it carries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from fastfa import Corpus, FastfaError, FrontEnd, Trials, Vectors, match_trials
from fastfa.base import Array, as_targets

Key = TypeVar("Key")

PAPER_RANK = 400
# The papers have none of our defences against noise, so their experiments switch those off.
PLAIN_FRONT_END = FrontEnd(detector="off", spectral_floor=None, profile=False, delta_window=2)
_RECORDINGS_PER_RANK = 6


@dataclass(frozen=True, eq=False)
class Task:
    """What to train on and what to score. A size of None is the paper's, if the data carries it.

    Make one with ``of``, so that the trials' names are the ids of ``test``, in order.
    """

    train: Corpus | Vectors
    test: Corpus | Vectors
    trials: Trials
    components: int | None = None
    rank: int | None = None
    iterations: int = 5
    by_sex: bool = False
    random_state: int = 0

    @classmethod
    def of(
        cls, train: Corpus | Vectors, test: Corpus | Vectors, trials: Trials, **options: Any
    ) -> Self:
        """Check the data, and keep only the test recordings that the trials need."""
        as_targets(trials.is_target, len(trials), trials.source)
        recordings_per_speaker = np.bincount(train.labels.speaker_codes())
        if len(recordings_per_speaker) < 2 or recordings_per_speaker.max() < 2:
            raise FastfaError(
                f"{train.labels.source} needs at least two speakers, and one with two recordings"
            )
        if _kind(train) != _kind(test):
            raise FastfaError(f"TRAIN holds {_kind(train)} and EVAL {_kind(test)}: give one kind")
        return cls(train, *match_trials(test, trials), **options)

    @cached_property
    def speakers(self) -> Array:
        """The speaker of each training recording."""
        return self.train.labels.speaker_codes()

    @property
    def speaker_count(self) -> int:
        """The number of training speakers."""
        return int(self.speakers.max()) + 1

    @cached_property
    def sexes(self) -> tuple[Array, Array]:
        """The sex on each side of each trial."""
        sexes = np.array(self.test.labels.sexes)
        return sexes[self.trials.enrol], sexes[self.trials.test]

    def groups(self, speakers_needed: int) -> list[tuple[Self, Array]]:
        """The tasks to train systems for, and the mask of each one's trials.

        Both papers train on each sex apart. So does this if asked, or if each has enough speakers.
        """
        sexes, labels = np.array(self.train.labels.sexes), (self.train.labels, self.test.labels)
        if self.by_sex:
            for part in labels:
                part.require(part.sexes, "sex", "Add a spk2gender file, or leave out `by_sex`")
        known = all(all(part.sexes) for part in labels)
        fewest = min(len(np.unique(self.speakers[sexes == sex])) for sex in "fm")
        if not self.by_sex and not (known and fewest >= speakers_needed):
            return [(self, np.ones(len(self.trials), bool))]
        groups = []
        for sex in "fm":
            mask = (self.sexes[0] == sex) | (self.sexes[1] == sex)
            if mask.any():
                test, trials = match_trials(self.test, self.trials.subset(mask))
                train = self.train.subset(sexes == sex)
                groups.append((replace(self, train=train, test=test, trials=trials), mask))
        return groups

    def front_end(self, for_audio: FrontEnd) -> tuple[FrontEnd | None, int]:
        """The front end to train with, and its number of features. Stored features stay as is."""
        if isinstance(self.train, Vectors):
            raise FastfaError("this experiment trains its own extractors: give audio, not vectors")
        if self.train.has_audio:
            return for_audio, for_audio.dim
        first: Any = self.train.recordings[0]
        frames, _ = first.read()
        return None, frames.shape[-1]

    def sizes(self, paper_components: int, dim: int) -> tuple[int, int]:
        """The Gaussians and the rank: the paper's, lowered to what the data carries.

        A full-covariance Gaussian wants two frames for each of its parameters.
        """
        assert isinstance(self.train, Corpus)
        frames, components = self.train.duration() / FrontEnd.hop_seconds, paper_components
        while components > 2 and components * dim * (dim + 3) > frames:
            components //= 2
        components = self.components or components
        most = min(len(self.train) // _RECORDINGS_PER_RANK, components * dim)
        return components, self.rank or min(PAPER_RANK, max(8, most // 8 * 8))


def _kind(data: Corpus | Vectors) -> str:
    if isinstance(data, Vectors):
        return "vectors"
    return "audio" if data.has_audio else "stored features"


def common_sizes(tasks: Sequence[Task], paper_components: int, dim: int) -> tuple[int, int]:
    """The ``sizes`` that every task carries."""
    components, ranks = zip(*(task.sizes(paper_components, dim) for task in tasks), strict=True)
    return min(components), min(ranks)


def merged(scores: Sequence[Mapping[Key, Array]], masks: Sequence[Array]) -> dict[Key, Array]:
    """Join the groups' scores for each system. A trial in both groups gets their mean."""
    votes, joined = np.sum(masks, axis=0), {name: np.zeros(len(masks[0])) for name in scores[0]}
    for group, mask in zip(scores, masks, strict=True):
        for name, values in group.items():
            joined[name][mask] += values / votes[mask]
    return joined
