"""Data in chunks, and the two things that training does with it: map and sum."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastfa.compute.blas import blas_threads
from fastfa.compute.progress import track
from fastfa.errors import FastfaError

Chunk = TypeVar("Chunk")
Mapped = TypeVar("Mapped")
Total = TypeVar("Total", bound="Sums")


class Sums:
    """Base of the dataclasses that hold a pass's statistics. They add field by field."""

    def __add__(self, other: Self) -> Self:
        return deepcopy(self).add(other)

    def add(self, other: Self) -> Self:
        """Add in place."""
        for name, mine in vars(self).items():
            theirs = getattr(other, name)
            if np.shape(mine) != np.shape(theirs):
                shapes = f"{np.shape(mine)} and {np.shape(theirs)}"
                raise FastfaError(f"cannot add statistics whose {name} have shapes {shapes}")
        for name, mine in vars(self).items():
            mine += getattr(other, name)
            setattr(self, name, mine)
        return self


class Chunks(Generic[Chunk]):
    """A sequence of chunks that are made when they are needed.

    Subclasses keep them on disk or on a cluster; the maths sees only this interface.
    """

    def __init__(self, count: int, make: Callable[[int], Chunk]) -> None:
        self.count, self.make = count, make

    @staticmethod
    def of(chunks: Sequence[Mapped]) -> "Chunks[Mapped]":
        """Chunks that are already in memory."""
        return Chunks(len(chunks), chunks.__getitem__)

    def map(self, step: Callable[[Chunk], Mapped]) -> "Chunks[Mapped]":
        """Apply a step to each chunk, anew whenever it is used."""
        return Chunks(self.count, lambda index: step(self.make(index)))

    def only(self, indices: Sequence[int]) -> "Chunks[Chunk]":
        """Some of the chunks."""
        return Chunks(len(indices), lambda index: self.make(indices[index]))

    def each(self, label: str | None = None) -> Iterator[Chunk]:
        """Bring the chunks here one at a time, in order."""
        for index in track(range(self.count), label):
            yield self.make(index)

    def compute(self, label: str | None = None) -> None:
        """Make every chunk now, so that kept ones no longer need what they are made from."""
        for _ in self.map(len).each(label):  # type: ignore[arg-type]
            pass

    def sum(self, accumulate: Callable[[Chunk, Any], Total], label: str | None = None) -> Total:
        """Add up statistics. ``accumulate(chunk, total)`` adds to a total, or starts one."""
        total: Any = None
        with blas_threads(1):
            for index in track(range(self.count), label):
                total = accumulate(self.make(index), total)
        return total

    def sum_later(
        self, accumulate: Callable[[Chunk, Any], Total], label: str | None = None
    ) -> Callable[[], Total]:
        """A function that gives the ``sum``. A cluster starts on it now."""
        return partial(self.sum, accumulate, label)

    def release(self) -> None:
        """Free whatever holds the chunks. They can still be made again."""
