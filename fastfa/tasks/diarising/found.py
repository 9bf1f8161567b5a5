"""The speech of one recording, divided among speakers who have no names yet."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array
from fastfa.io.lists.rttm import Turn
from fastfa.io.vectors import Vectors


class Found(NamedTuple):
    """Stretches of speech, and their K speakers.

    Attributes
    ----------
    spans : (N, 2)
        In seconds. Those of one speaker are in order.
    labels, probabilities : (N,)
        Each stretch's speaker, from 0, and how probable that is.
    voices
        Each speaker's vector, or None if it is not needed or they said too little.
    """

    spans: Array
    labels: Array
    probabilities: Array
    voices: Sequence[Vectors | None]

    @classmethod
    def join(cls, sides: Sequence[Self]) -> Self:
        """Put together the sides of a call, which have different speakers."""
        firsts = np.cumsum([0, *(len(side.voices) for side in sides[:-1])])
        return cls(
            np.concatenate([side.spans for side in sides]),
            np.concatenate([x.labels + first for x, first in zip(sides, firsts, strict=True)]),
            np.concatenate([side.probabilities for side in sides]),
            [voice for side in sides for voice in side.voices],
        )

    def seconds(self) -> Array:
        """How long each speaker talks."""
        return np.bincount(self.labels, np.diff(self.spans).ravel(), len(self.voices))

    def in_order(self) -> list[int]:
        """The speakers, as they first speak."""
        return list(dict.fromkeys(self.labels[self.spans[:, 0].argsort(kind="stable")].tolist()))

    def turns(self, recording: str, names: Sequence[str]) -> list[Turn]:
        """Join the stretches of a speaker that meet. A turn gets their mean probability."""
        order = np.argsort(self.labels, kind="stable")
        starts, ends = self.spans[order].round(3).T
        labels, lengths = self.labels[order], ends - starts
        firsts = np.flatnonzero(np.append(True, (np.diff(labels) != 0) | (starts[1:] > ends[:-1])))
        sums = np.add.reduceat(lengths * self.probabilities[order], firsts)
        turns = []
        for first, end, total in zip(firsts, np.maximum.reduceat(ends, firsts), sums, strict=True):
            if end > starts[first]:
                turn = Turn(recording, float(starts[first]), float(end), names[labels[first]])
                turn.probability = round(float(total / (end - starts[first])), 4)
                turns.append(turn)
        return sorted(turns)
