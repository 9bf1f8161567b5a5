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
Held = TypeVar("Held", covariant=True)
Mapped = TypeVar("Mapped")


class Sums:
    """Base of the dataclasses that hold a pass's statistics. They add field by field."""

    def __add__(self, other: Self) -> Self:
        total = deepcopy(self)
        total += other
        return total

    def __iadd__(self, other: Self) -> Self:
        for name, mine in vars(self).items():
            theirs = getattr(other, name)
            if np.shape(mine) != np.shape(theirs):
                shapes = f"{np.shape(mine)} and {np.shape(theirs)}"
                raise FastfaError(f"cannot add statistics whose {name} have shapes {shapes}")
        for name, mine in vars(self).items():
            mine += getattr(other, name)
            setattr(self, name, mine)
        return self


class Chunks(Generic[Held]):
    """Data in pieces that are made when they are needed, in memory, on disk or on a cluster.

    A stage trains by ``sum``, and so works at any scale without knowing where its data is.

    Parameters
    ----------
    count
        The number of chunks.
    make
        Gives the chunk with an index.
    """

    def __init__(self, count: int, make: Callable[[int], Held]) -> None:
        self.count, self.make = count, make

    def __repr__(self) -> str:
        return f"<{self.count} chunk(s)>"

    @staticmethod
    def of(chunks: Sequence[Mapped]) -> "Chunks[Mapped]":
        """Wrap chunks that are already in memory."""
        return Chunks(len(chunks), chunks.__getitem__)

    def map(self, step: Callable[[Held], Mapped]) -> "Chunks[Mapped]":
        """Apply a step to each chunk, anew whenever it is used. A cluster pickles the step."""
        return Chunks(self.count, lambda index: step(self.make(index)))

    def only(self, indices: Sequence[int]) -> "Chunks[Held]":
        """Choose some of the chunks by their places."""
        return Chunks(len(indices), lambda index: self.make(indices[index]))

    def merged(
        self, groups: Sequence[Sequence[int]], join: Callable[[list[Any]], Any]
    ) -> "Chunks[Held]":
        """Choose groups of chunks, and join each into one, unless they lie on a cluster."""
        return Chunks(len(groups), lambda index: join([self.make(k) for k in groups[index]]))

    def for_last_pass(self) -> "Chunks[Held]":
        """The chunks, for a pass after which none is needed. Each leaves memory as it is used."""
        return self

    def each(self, label: str | None = None) -> Iterator[Held]:
        """Bring the chunks into this process in order. With a ``label`` there is a progress bar."""
        for index in track(range(self.count), label):
            yield self.make(index)

    def sum(self, accumulate: Callable[[Held, Any], Any], label: str | None = None) -> Any:
        """Add up statistics over all the chunks, wherever those are.

        ``accumulate(chunk, total)`` returns the total with that chunk added, and the first total is
        None. Totals must add with ``+``, as arrays and ``Sums`` do. ``label`` is as in ``each``.
        """
        total = None
        with blas_threads(1):
            for index in track(range(self.count), label):
                total = accumulate(self.make(index), total)
                if isinstance(total, tuple | list | dict):  # + would join two workers' totals
                    raise FastfaError("a total must add with +: use an array, or a fastfa.Sums")
        return total

    def sum_later(
        self, accumulate: Callable[[Held, Any], Any], label: str | None = None
    ) -> Callable[[], Any]:
        """Start a ``sum``, and give a function that waits for it. A cluster works meanwhile."""
        return partial(self.sum, accumulate, label)

    def release(self) -> None:
        """Free whatever holds the chunks."""


def make_all(chunks: Chunks[Any], label: str | None = None) -> None:
    """Make every chunk now, so that kept ones no longer need what they are made from."""
    for _ in chunks.map(id).each(label):
        pass
