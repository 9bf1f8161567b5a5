"""Score trials, or a matrix, with a trained system."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastfa.backend.cohort import TOP, normalise_scores
from fastfa.backend.scored import Sides
from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, some
from fastfa.io.corpus import Corpus
from fastfa.io.vectors import Vectors
from fastfa.system.batches import batches_of, shapes_in
from fastfa.system.blocks import BlockScorer, Side, scoring_memory
from fastfa.system.budget import EACH_ID, PROGRAM
from fastfa.system.extractor import Extractor, extract, require_extractor
from fastfa.system.matching import MatchedTrials
from fastfa.system.scorer import Scorer, check_vectors, fused, likelihood_ratios

log = logging.getLogger(__name__)

_TRIALS_PER_JOB = 2**15

Adjuster = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Request:
    """What kind of scores are wanted. ``Verifier.score`` describes the fields."""

    raw: bool = False
    cohort: Corpus | Vectors | None = None
    top: int = TOP
    skip_unusable: bool = False
    by_branch: bool = False
    warns: bool = True  # of unfamiliar recordings

    @property
    def calibrated(self) -> bool:
        """Whether calibration applies, if the system has any."""
        return not (self.raw or self.by_branch) and self.cohort is None


class Scoring:
    """One run of scoring."""

    def __init__(
        self, extractor: Extractor | None, scorer: Scorer, request: Request, workspace: Workspace
    ) -> None:
        self._extractor, self._scorer, self._request = extractor, scorer, request
        self._workspace, self._blocks = workspace, BlockScorer(scorer)

    def trials(self, matched: MatchedTrials) -> Array:
        """The scores (N, 1), or (N, branches). A trial that must be skipped gets NaN."""
        test, test_rows = self._project(matched.test)
        enrol, enrol_rows = test, test_rows
        if matched.enrol is not matched.test:
            enrol, enrol_rows = self._project(matched.enrol)
        if not self._request.skip_unusable:
            return self._score_pairs(enrol, test, matched)
        usable, remaining = matched.among(enrol_rows, test_rows)
        columns = len(self._scorer.branches) if self._request.by_branch else 1
        scores = np.full((len(usable), columns), np.nan)
        if usable.any():
            scores[usable] = self._score_pairs(enrol, test, remaining)
        return scores

    def matrix(
        self,
        enrol_data: Corpus | Vectors,
        groups: Sequence[Array] | None,
        test_data: Corpus | Vectors,
    ) -> Array:
        """The score of each recording, or each group of them, against each test."""
        enrol, test = self._sides(enrol_data, groups, test_data)
        adjust, scores = self._adjuster(enrol, test), np.empty((len(enrol), len(test)))
        for rows, columns, matrices in self._blocks.matrices(enrol, test):
            _adjust_block(adjust, matrices, rows.start, columns.start, scores[rows, columns])
        return scores

    def best(
        self,
        enrol_data: Corpus | Vectors,
        groups: Sequence[Array] | None,
        test_data: Corpus | Vectors,
        count: int,
    ) -> tuple[Array, Array]:
        """For each test, the ``count`` enrolments with the best raw scores, and their scores."""
        enrol, test = self._sides(enrol_data, groups, test_data)
        rows = self._blocks.best_rows(enrol, test, count)
        left, right = rows.ravel(), np.arange(len(test), dtype=np.int32).repeat(count)
        columns = self._blocks.pairs(enrol, test, left, right)
        return rows, _in_jobs(self._adjuster(enrol, test), columns, left, right).reshape(rows.shape)

    def _sides(
        self,
        enrol_data: Corpus | Vectors,
        groups: Sequence[Array] | None,
        test_data: Corpus | Vectors,
    ) -> tuple[Side, Side]:
        enrol = test = self._project(test_data)[0]
        if enrol_data is not test_data:
            enrol, _ = self._project(enrol_data)
        if groups is not None:
            enrol = self._blocks.enrol(enrol, groups, self._workspace)
        return enrol, test

    def _score_pairs(self, enrol: Side, test: Side, matched: MatchedTrials) -> Array:
        if matched.groups is not None:
            enrol = self._blocks.enrol(enrol, matched.groups, self._workspace)
        columns = self._blocks.pairs(enrol, test, matched.left, matched.right)
        if self._request.by_branch:
            return columns
        return _in_jobs(self._adjuster(enrol, test), columns, matched.left, matched.right)[:, None]

    def _adjuster(self, enrol: Side, test: Side) -> Adjuster:
        """What turns the branches' scores of some rows of two sides into those that are wanted."""
        request, scorer = self._request, self._scorer
        if request.cohort is not None:
            cohort, _ = self._project(request.cohort)
            of_enrol = of_test = self._blocks.cohort_moments(test, cohort, request.top)
            if enrol is not test:
                of_enrol = self._blocks.cohort_moments(enrol, cohort, request.top)
            return lambda raw, left, right: normalise_scores(
                fused(scorer, raw), of_enrol[left], of_test[right]
            )
        if scorer.calibration is None or request.raw:
            return lambda raw, left, right: fused(scorer, raw)
        return lambda raw, left, right: likelihood_ratios(
            scorer, raw, Sides(enrol.facts, test.facts, left, right)
        )

    def _report_conditions(self, data: Corpus | Vectors, side: Side, rows: Array) -> None:
        if not (self._scorer.by_condition and self._request.calibrated and self._request.warns):
            return
        source, assessed = data.labels.source, side.facts.conditions
        if not assessed.size:
            log.warning(
                f"{source} has no profiles, so its conditions are unknown and ratios are weaker"
            )
        elif len(strange := rows[self._scorer.by_condition.is_unfamiliar(assessed)]):
            log.warning(
                f"{len(strange)} recording(s) of {source} are unlike any in training, so their "
                f"ratios are moved towards 1: {some(data.ids[row] for row in strange)}"
            )

    def _project(self, data: Corpus | Vectors) -> tuple[Side, Array]:
        """The usable recordings, projected, and their rows."""
        arrays = {branch.array for branch in self._scorer.branches}
        if isinstance(data, Corpus):
            extractor = require_extractor(self._extractor)
            memory = self._memory(data, extractor.shapes)
            batches = extract(extractor, data, self._workspace, self._request.skip_unusable, memory)
        else:
            check_vectors(self._scorer, data, calibrated=self._request.calibrated)
            memory = self._memory(data, shapes_in(data))
            self._workspace.reserve(PROGRAM + EACH_ID * len(data) + memory, "scoring")
            batches = batches_of(data, arrays).each()
        rows: list[Any] = []

        def pieces() -> Iterator[Side]:
            for batch in batches:
                rows.append(next(iter(batch.values())).rows)
                yield self._blocks.project(batch)

        side = Side.collect(pieces(), len(data), self._workspace)
        self._report_conditions(data, side, np.concatenate(rows))
        return side, np.concatenate(rows)

    def _memory(self, data: Corpus | Vectors, shapes: Mapping[str, tuple[int, ...]]) -> int:
        width = sum(math.prod(shapes[branch.array]) for branch in self._scorer.branches)
        return scoring_memory(len(data) * width)


def _in_jobs(adjust: Adjuster, raw: Array, left: Array, right: Array) -> Array:
    """Adjust the branches' scores (N, branches) on all threads. Their first column is reused."""

    def work(start: int) -> None:
        part = slice(start, start + _TRIALS_PER_JOB)
        raw[part, 0] = adjust(_finite(raw[part]), left[part], right[part])

    thread_map(work, range(0, len(raw), _TRIALS_PER_JOB))
    return np.ascontiguousarray(raw[:, 0])


def _adjust_block(
    adjust: Adjuster, matrices: list[Array], first_row: int, first_column: int, out: Array
) -> None:
    """Adjust the branches' scores of one block of a matrix, on all threads."""
    width = out.shape[1]
    step = max(1, _TRIALS_PER_JOB // width)

    def work(start: int) -> None:
        rows = first_row + np.arange(start, min(start + step, len(out)))
        raw = np.column_stack([matrix[start : start + step].ravel() for matrix in matrices])
        left, right = rows.repeat(width), np.tile(first_column + np.arange(width), len(rows))
        out[start : start + step] = adjust(_finite(raw), left, right).reshape(-1, width)

    thread_map(work, range(0, len(out), step))


def _finite(raw: Array) -> Array:
    if not np.isfinite(raw).all():
        raise FastfaError("some vectors are too large to score: check their scale")
    return raw
