"""Score projected recordings in blocks, so that they need not fit in memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, Self

import numpy as np

from fastfa.backend.asnorm import best_scores, cohort_moments
from fastfa.base import Array, first_rows_of, repeat_groups
from fastfa.calibration.held_out_trials import SideInfo
from fastfa.compute.arrays import job_count
from fastfa.compute.disk_arrays import Spool
from fastfa.compute.progress import track
from fastfa.compute.threads import launch
from fastfa.compute.workspace import Workspace
from fastfa.embeddings.protocol import Embedded
from fastfa.inference.batches import Batch
from fastfa.inference.scorer import Scorer
from fastfa_kernels.scoring import keep_best

_BLOCK_VALUES = 2**22
SAME_RECORDING = 0.01  # the most distance between two rows of one, as a share of their length
_COPIES = 10  # of a block, while it is scored
_MATRIX_ROWS, _MATRIX_COLUMNS = 1024, 4096  # in one block of a matrix


def scoring_memory(values: int) -> int:
    """The bytes that blocks and their copies take, for embeddings with this many values."""
    return _COPIES * 8 * min(values, _BLOCK_VALUES)


@dataclass(frozen=True)
class Projected:
    """Projected recordings, or the models that were enrolled from them.

    Attributes
    ----------
    parts
        For each branch, an array or a ``DiskArray`` with a row for each recording or model.
    info
        What calibration knows of each.
    enrolled
        False if the rows are recordings, which are enrolled one by one where models are needed.
    """

    parts: list[Any]
    info: SideInfo
    enrolled: bool = False

    @classmethod
    def collect(cls, pieces: Iterable[Self], most_rows: int, workspace: Workspace) -> Self:
        """Join pieces, in files if memory cannot hold ``most_rows``."""
        pieces = iter(pieces)
        first = next(pieces)
        size = 8 * most_rows * first.width
        if size <= max(workspace.free_memory, 8 * _BLOCK_VALUES):
            workspace.free_memory -= size
            spools = [Spool(math.inf) for _ in first.parts]
        else:
            workspace.require_disk(size)
            spools = [Spool(0, workspace.temporary_folder()) for _ in first.parts]
        info = []
        for piece in chain([first], pieces):
            info.append(piece.info)
            for spool, part in zip(spools, piece.parts, strict=True):
                spool.append(part)
        return cls([spool.finish() for spool in spools], SideInfo.join(info), first.enrolled)

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def width(self) -> int:
        """The values in a row, for all the branches."""
        return sum(math.prod(part.shape[1:]) for part in self.parts)

    @property
    def block_rows(self) -> int:
        """The rows in a block."""
        return max(1, _BLOCK_VALUES // self.width)

    def blocks(self, most_rows: int) -> list[slice]:
        """Blocks of no more than ``most_rows``."""
        step = min(self.block_rows, most_rows)
        return [slice(start, start + step) for start in range(0, len(self), step)]


class BlockScorer:
    """Applies a scorer's back ends to sides."""

    def __init__(self, scorer: Scorer) -> None:
        self._branches, self._weights = scorer.branches, scorer.weights
        self._backends = [branch.backend for branch in scorer.branches]
        self._calibrator = scorer.calibration

    def project(self, batch: Batch) -> Projected:
        """Project one batch of recordings, and measure what the calibration needs of them."""
        parts = [branch.backend.project(batch[branch.array]) for branch in self._branches]
        data = batch[self._branches[0].array]
        if self._calibrator is None:
            return Projected(parts, SideInfo.of(data))
        info, quality = self._calibrator.side_info(data), self._calibrator.quality_
        if quality is not None and quality.cohort_ is not None:
            singles = Projected(parts, info._replace(sizes=np.ones(len(data))))
            cohort = Projected([quality.cohort_], SideInfo.of(Embedded(quality.cohort_)))
            moments = self.cohort_moments(singles, cohort, quality.top_)
            info = info._replace(cohort_moments=moments)
        return Projected(parts, info)

    def enrol(self, side: Projected, groups: Sequence[Array], workspace: Workspace) -> Projected:
        """Make a model of each group of rows. A recording that is there twice counts once."""

        def enrol_some(some: Sequence[Array]) -> Projected:
            rows = np.concatenate(some)
            models = np.repeat(np.arange(len(some)), [len(group) for group in some])
            if len(rows) > len(some):
                distinct = first_rows_of(models, repeat_groups(side.parts[0][rows], SAME_RECORDING))
                rows, models = rows[distinct], models[distinct]
            parts = self._enrolled(
                [part[rows] for part in side.parts], side.info.sizes[rows], models
            )
            return Projected(parts, side.info.rows(rows).pooled(models), enrolled=True)

        step = max(1, side.block_rows // max(map(len, groups)))
        pieces = (enrol_some(groups[k : k + step]) for k in range(0, len(groups), step))
        return Projected.collect(pieces, len(groups), workspace)

    def pairs(self, enrol: Projected, test: Projected, left: Array, right: Array) -> Array:
        """Each branch's score (N, branches) of ``enrol[left[i]]`` against ``test[right[i]]``."""
        step = enrol.block_rows
        if max(len(enrol), len(test)) <= step:
            return self._pairs(enrol, slice(None), test, slice(None), left, right)
        cells = (left // step).astype(np.int64) * (len(test) // step + 1) + right // step
        order, scores = np.argsort(cells), np.empty((len(left), len(self._backends)))
        for trials in track(np.split(order, np.flatnonzero(np.diff(cells[order])) + 1), "scores"):
            rows, row_places = _distinct_in_block(left[trials])
            columns, column_places = _distinct_in_block(right[trials])
            scores[trials] = self._pairs(enrol, rows, test, columns, row_places, column_places)
        return scores

    def matrices(
        self, enrol: Projected, test: Projected
    ) -> Iterator[tuple[slice, slice, list[Array]]]:
        """Each branch's scores of every row against every test: each block, after its place."""
        for rows in track(enrol.blocks(_MATRIX_ROWS), "scores"):
            models = self._models(enrol, rows)
            for columns in test.blocks(_MATRIX_COLUMNS):
                branches = zip(self._backends, models, test.parts, strict=True)
                yield rows, columns, [x.matrix(model, part[columns]) for x, model, part in branches]

    def best_rows(self, enrol: Projected, test: Projected, count: int) -> Array:
        """For each test, the ``count`` rows of ``enrol`` with the best raw scores, in no order."""
        best, found = np.full((len(test), count), -np.inf), np.zeros((len(test), count), np.int32)
        for rows, columns, matrices in self.matrices(enrol, test):
            scores = np.ascontiguousarray(self._fused(matrices), float)
            arguments = scores, rows.start, best[columns], found[columns]
            launch(keep_best, job_count(scores.size), *arguments)
        return found

    def _fused(self, matrices: list[Array]) -> Array:
        if len(matrices) == 1:
            return matrices[0]
        return reduce(np.add, map(np.multiply, self._weights, matrices))

    def cohort_moments(self, side: Projected, cohort: Projected, top: int) -> Array:
        """The mean and deviation of each row's ``top`` raw scores against a cohort, for AS-norm."""
        moments, best = np.empty((len(side), 2)), np.empty(0)
        for rows, columns, matrices in self.matrices(side, cohort):
            scores = self._fused(matrices)
            best = best_scores(np.hstack([best, scores]) if columns.start else scores, top)
            if columns.stop >= len(cohort):
                moments[rows] = cohort_moments(best, top)
        return moments

    def _models(self, side: Projected, rows: Array | slice) -> list[Array]:
        parts = [part[rows] for part in side.parts]
        if side.enrolled:
            return parts
        return self._enrolled(parts, side.info.sizes[rows], np.arange(len(parts[0])))

    def _enrolled(self, parts: list[Array], sizes: Array, models: Array) -> list[Array]:
        """Each branch's models, from rows in their order. A mean of n counts n times."""
        if (sizes == 1).all():
            return [x.enrol(part, models) for x, part in zip(self._backends, parts, strict=True)]
        repeated = np.arange(len(sizes)).repeat(sizes.astype(np.intp))
        firsts = np.searchsorted(models[repeated], np.arange(models[-1] + 1))
        cuts = firsts[np.flatnonzero(np.diff(firsts // _MATRIX_COLUMNS)) + 1]  # which bound memory
        pieces = [
            self._enrolled([x[rows] for x in parts], np.ones(1), models[rows] - models[rows[0]])
            for rows in np.split(repeated, cuts)
        ]
        return [np.concatenate(branch) for branch in zip(*pieces, strict=True)]

    def _pairs(
        self,
        enrol: Projected,
        rows: Array | slice,
        test: Projected,
        columns: Array | slice,
        left: Array,
        right: Array,
    ) -> Array:
        branches = zip(self._backends, self._models(enrol, rows), test.parts, strict=True)
        scores = [x.pairs(models, part[columns], left, right) for x, models, part in branches]
        return scores[0][:, None] if len(scores) == 1 else np.column_stack(scores)


def _distinct_in_block(rows: Array) -> tuple[Array, Array]:
    """The distinct rows of one block, and each row's place among them, with no sort."""
    first = rows.min()
    used = np.zeros(rows.max() - first + 1, bool)
    used[rows - first] = True
    return np.flatnonzero(used) + first, (np.cumsum(used) - 1)[rows - first]
