"""Score trials among projected vectors, in blocks, so that they need not fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from fastfa.backend.cohort import best_scores, cohort_moments
from fastfa.backend.scoring import Comparison
from fastfa.base import Array
from fastfa.compute.progress import track
from fastfa.compute.workspace import Workspace
from fastfa.io.disk_arrays import Spool

_BLOCK_VALUES = 2**22


def scoring_memory(values: int) -> int:
    """The bytes that blocks and their copies take, for projected vectors with this many values."""
    return 10 * 8 * min(values, _BLOCK_VALUES)


@dataclass(frozen=True)
class Projected:
    """One side of some trials: row r is the mean of ``counts[r]`` recordings."""

    rows: Any  # (R, K), an array or a DiskArray
    counts: Array
    seconds: Array  # of speech in all of them; NaN if unknown

    @classmethod
    def collect(cls, parts: Iterable[Self], most_rows: int, space: Workspace) -> Self:
        """Join parts, in a file if memory has no room for ``most_rows``."""
        parts = iter(parts)
        first = next(parts)
        size = 8 * most_rows * first.rows.shape[1]
        if size <= max(space.room, 8 * _BLOCK_VALUES):
            space.room -= size
            spool = Spool(math.inf)
        else:
            space.require_disk(size)
            spool = Spool(0, space.temporary_folder())
        counts, seconds = [], []
        for part in chain([first], parts):
            spool.append(np.asarray(part.rows, float))
            counts.append(part.counts)
            seconds.append(part.seconds)
        return cls(spool.finish(), np.concatenate(counts), np.concatenate(seconds))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def step(self) -> int:
        """The rows in a block."""
        return max(1, _BLOCK_VALUES // self.rows.shape[1])

    def blocks(self, most: int) -> Iterator[slice]:
        """Blocks of no more than ``most`` rows."""
        step = min(self.step, most)
        return (slice(start, start + step) for start in range(0, len(self), step))

    def pooled(self, groups: Sequence[Array], space: Workspace) -> "Projected":
        """The mean of each group of rows."""

        def pool(group: Array) -> "Projected":
            parts = np.array_split(group, -(-len(group) // self.step))
            mean = sum(self.rows[part].sum(axis=0, keepdims=True) for part in parts) / len(group)
            return Projected(mean, np.array([len(group)]), self.seconds[group].sum(keepdims=True))

        return Projected.collect(map(pool, groups), len(groups), space)


@dataclass(frozen=True)
class BlockScorer:
    """A comparison, and the back end's last step before it."""

    comparison: Comparison
    finish: Callable[[Array, Array], Array]

    def _load(self, side: Projected, rows: Array | slice) -> Array:
        return self.finish(side.rows[rows], side.counts[rows])

    def pairs(self, enrol: Projected, test: Projected, left: Array, right: Array) -> Array:
        """Score row ``left[i]`` of one side against row ``right[i]`` of the other."""
        step = enrol.step
        if max(len(enrol), len(test)) <= step:
            a, b = self._load(enrol, slice(None)), self._load(test, slice(None))
            return self.comparison.pairs(a, b, left, right, enrol.counts)
        cells = (left // step).astype(np.int64) * (len(test) // step + 1) + right // step
        order, scores = np.argsort(cells), np.empty(len(left))
        for chosen in track(np.split(order, np.flatnonzero(np.diff(cells[order])) + 1), "scores"):
            (rows, i), (columns, j) = (_compact(x[chosen]) for x in (left, right))
            a, b = self._load(enrol, rows), self._load(test, columns)
            scores[chosen] = self.comparison.pairs(a, b, i, j, enrol.counts[rows])
        return scores

    def moments(self, side: Projected, cohort: Projected, top: int) -> Array:
        """Each row's ``cohort_moments``."""
        moments = []
        for rows in track(list(side.blocks(1024)), "cohort"):
            a = self._load(side, rows)
            best = np.empty((len(a), 0))
            for columns in cohort.blocks(4096):
                scores = self.comparison.matrix(a, self._load(cohort, columns), side.counts[rows])
                best = best_scores(np.hstack([best, scores]), top)
            moments.append(cohort_moments(best, top))
        return np.concatenate(moments)


def _compact(rows: Array) -> tuple[Array, Array]:
    """The distinct rows of one block, and each row's place among them, with no sort."""
    local = rows - rows.min()
    used = np.zeros(local.max() + 1, bool)
    used[local] = True
    return np.flatnonzero(used) + rows.min(), (np.cumsum(used) - 1)[local]
