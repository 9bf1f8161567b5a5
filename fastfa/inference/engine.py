"""Embed and score with one trained system. The facade and the tasks are built on this."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastfa.backend.asnorm import TOP, normalise_scores
from fastfa.base import Array, first_rows_of, repeat_groups
from fastfa.calibration.calibrator import fused
from fastfa.calibration.held_out_trials import SideInfo, TrialSides
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError, some
from fastfa.inference.batches import as_arrays, batches_of, collect_vectors, shapes_in
from fastfa.inference.blocks import SAME_RECORDING, BlockScorer, Projected, scoring_memory
from fastfa.inference.extractor import Extractor, extract, require_extractor
from fastfa.inference.matching import MatchedTrials
from fastfa.inference.memory import EACH_ID, PROGRAM
from fastfa.inference.scorer import Scorer
from fastfa.inference.vector_checks import check_vectors
from fastfa.inference.verdict import Heard
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.vectors import LEAVE_ON_DISK, TWO_VOICES, Vectors

log = logging.getLogger(__name__)

_TRIALS_PER_JOB = 2**15
_NOVEL, _NOVEL_BY_CHANCE = 1.0, 0.35  # a given vector's novelty, and a share of vectors
Recordings = Corpus | Vectors
Groups = Sequence[Array] | None  # the rows of each enrolment; None enrols each row by itself
# Takes the branches' scores (N, branches) and each trial's two rows, and gives the final scores.
Finisher = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Request:
    """What kind of scores are wanted. ``Verifier.score`` describes the fields."""

    raw: bool = False
    cohort: Recordings | None = None
    top: int = TOP
    skip_unusable: bool = False
    by_branch: bool = False
    warns: bool = True  # of unfamiliar recordings
    bounded: bool = True  # False is for a task that calibrates the ratios further

    @property
    def calibrated(self) -> bool:
        """Whether calibration applies, if the system has any."""
        return not (self.raw or self.by_branch) and self.cohort is None


USUAL, QUIET, UNBOUNDED = Request(), Request(warns=False), Request(warns=False, bounded=False)


class Engine:
    """A system's two halves, either of which may be missing, and the workspace that they run in."""

    def __init__(
        self, extractor: Extractor | None, scorer: Scorer | None, workspace: Workspace
    ) -> None:
        self._extractor, self._scorer, self.workspace = extractor, scorer, workspace
        self.takes_audio = extractor is not None
        self.calibrated = scorer is not None and scorer.calibration is not None

    @property
    def extractor(self) -> Extractor:
        """The half that embeds."""
        return require_extractor(self._extractor)

    @property
    def scorer(self) -> Scorer:
        """The half that scores."""
        if self._scorer is None:
            raise FastfaError(
                "this model is only an extractor, so it cannot score: train a back end on "
                "labelled speakers, with this model as the `extractor`"
            )
        return self._scorer

    @property
    def first(self) -> "Engine":
        """This engine. A router gives the first of its two."""
        return self

    @property
    def provenance(self) -> dict[str, Array]:
        """What the vectors carry with them."""
        return self.extractor.provenance

    def batches(self, corpus: Corpus, skip_unusable: bool) -> Iterator[Mapping[str, Array]]:
        """The arrays of a corpus's ``Vectors``, in batches with their ``rows``."""
        return map(as_arrays, extract(self.extractor, corpus, self.workspace, skip_unusable))

    def embed(self, data: Recordings, skip_unusable: bool = False) -> Vectors:
        """Vectors as they are, or those of a corpus, which stay on disk if they are many."""
        if isinstance(data, Vectors):
            return data
        batches = self.batches(data, skip_unusable)
        return collect_vectors(batches, data.labels, self.provenance, LEAVE_ON_DISK)

    def with_sexes(self, vectors: Vectors, audio: Corpus | None) -> Vectors:
        """The vectors as they are. Only a router needs their sexes."""
        return vectors

    def heard(self, side: Vectors) -> Heard:
        """The speech and the condition of one side of a trial."""
        calibration, novelty = self.scorer.calibration, None
        if calibration and calibration.familiarity_:
            vectors = np.asarray(side.arrays[self.scorer.branches[0].array])
            novelty = float(calibration.familiarity_.novelty(vectors).mean().clip(0, 4))
        if (seconds := side.arrays.get("seconds")) is None:
            return Heard(None, novelty=novelty)
        is_mixed = bool(np.any(side.arrays.get(TWO_VOICES, False)))
        distinct = first_rows_of(repeat_groups(np.asarray(side.arrays["vectors"]), SAME_RECORDING))
        heard = Heard(float(seconds[distinct].sum()), novelty=novelty, two_voices=is_mixed)
        by_condition = self.scorer.by_condition
        if by_condition is None or "profile" not in side.arrays:
            return heard
        shares = by_condition.assess(side.arrays["profile"], seconds)
        conditions, groups = (values.mean(axis=0) for values in shares)
        novelty = max(float(by_condition.novelty(groups)), novelty or 0)
        return heard._replace(condition=by_condition.name(conditions, groups), novelty=novelty)

    def pairs(self, matched: MatchedTrials, request: Request = USUAL) -> Array:
        """Score a list: (N, 1), or (N, branches). A trial that must be skipped gets NaN."""
        test, test_rows = self._project(matched.test, request)
        enrol, enrol_rows = test, test_rows
        if matched.enrol is not matched.test:
            enrol, enrol_rows = self._project(matched.enrol, request)
        if not request.skip_unusable:
            return self._score_pairs(enrol, test, matched, request)
        usable, remaining = matched.among(enrol_rows, test_rows)
        scores = np.full((len(usable), len(enrol.parts) if request.by_branch else 1), np.nan)
        if usable.any():
            scores[usable] = self._score_pairs(enrol, test, remaining, request)
        return scores

    def matrix(
        self, enrol: Recordings, groups: Groups, test: Recordings, request: Request = USUAL
    ) -> Array:
        """Score every enrolment against every test."""
        models, tests = self._sides(enrol, groups, test, request)
        finish, scores = self._finisher(models, tests, request), np.empty((len(models), len(tests)))
        for rows, columns, matrices in self._blocks.matrices(models, tests):
            _finish_block(finish, matrices, rows.start, columns.start, scores[rows, columns])
        return scores

    def quiet_matrix(self, vectors: Vectors) -> Array:
        """Score some parts of a recording against each other, with no warnings about them."""
        return self.matrix(vectors, None, vectors, QUIET)

    def best(
        self, enrol: Vectors, groups: Groups, test: Vectors, count: int, request: Request = USUAL
    ) -> tuple[Array, Array]:
        """For each test, the ``count`` enrolments with the best raw scores, and their scores."""
        models, tests = self._sides(enrol, groups, test, request)
        rows = self._blocks.best_rows(models, tests, count)
        left, right = rows.ravel(), np.arange(len(tests), dtype=np.int32).repeat(count)
        scores = self._blocks.pairs(models, tests, left, right)
        finish = self._finisher(models, tests, request)
        return rows, _finish_list(finish, scores, left, right).reshape(rows.shape)

    @property
    def _blocks(self) -> BlockScorer:
        return BlockScorer(self.scorer)

    def _sides(
        self, enrol: Recordings, groups: Groups, test: Recordings, request: Request
    ) -> tuple[Projected, Projected]:
        models = tests = self._project(test, request)[0]
        if enrol is not test:
            models, _ = self._project(enrol, request)
        if groups is not None:
            models = self._blocks.enrol(models, groups, self.workspace)
        return models, tests

    def _score_pairs(
        self, enrol: Projected, test: Projected, matched: MatchedTrials, request: Request
    ) -> Array:
        if matched.groups is not None:
            enrol = self._blocks.enrol(enrol, matched.groups, self.workspace)
        scores = self._blocks.pairs(enrol, test, matched.left, matched.right)
        if request.by_branch:
            return scores
        finish = self._finisher(enrol, test, request)
        return _finish_list(finish, scores, matched.left, matched.right)[:, None]

    def _finisher(self, enrol: Projected, test: Projected, request: Request) -> Finisher:
        """Choose among AS-norm, plain fusion and calibration."""
        weights = self.scorer.weights
        if request.cohort is not None:
            cohort, _ = self._project(request.cohort, request)
            of_enrol = of_test = self._blocks.cohort_moments(test, cohort, request.top)
            if enrol is not test:
                of_enrol = self._blocks.cohort_moments(enrol, cohort, request.top)
            return lambda scores, left, right: normalise_scores(
                fused(scores, weights), of_enrol[left], of_test[right]
            )
        if request.raw:
            return lambda scores, left, right: fused(scores, weights)
        return lambda scores, left, right: self.scorer.finish(
            scores, TrialSides(enrol.info, test.info, left, right), request.bounded
        )

    def _project(self, data: Recordings, request: Request) -> tuple[Projected, Array]:
        """Project the usable recordings, and give their rows too."""
        arrays = [branch.array for branch in self.scorer.branches]
        if isinstance(data, Vectors):
            check_vectors(self.scorer, data, calibrated=request.calibrated)
        shapes = shapes_in(data) if isinstance(data, Vectors) else self.extractor.shapes
        memory = scoring_memory(len(data) * sum(math.prod(shapes[name]) for name in arrays))
        if isinstance(data, Vectors):
            self.workspace.reserve(PROGRAM + EACH_ID * len(data) + memory, "scoring")
            batches = batches_of(data, arrays).each()
        else:
            batches = extract(self.extractor, data, self.workspace, request.skip_unusable, memory)
        rows: list[Any] = []

        def pieces() -> Iterator[Projected]:
            for batch in batches:
                rows.append(batch[arrays[0]].rows)
                yield self._blocks.project(batch)

        side = Projected.collect(pieces(), len(data), self.workspace)
        if request.calibrated and request.warns:
            self._warn_of_conditions(data, side.info, np.concatenate(rows))
        return side, np.concatenate(rows)

    def _warn_of_conditions(self, data: Recordings, info: SideInfo, rows: Array) -> None:
        source = data.labels.source
        if info.novelty.size and (share := _share_of_novel(info.novelty[:, 0])):
            log.warning(
                f"{source}: {share:.0%} are unlike training's vectors, so their ratios are "
                "weakened. Recalibrate on similar ones"
            )
        if (by_condition := self.scorer.by_condition) is None:
            return
        if not info.conditions.size:
            log.warning(
                f"{source} has no profiles, so its conditions are unknown and ratios are weaker"
            )
        elif len(strange := rows[by_condition.is_unfamiliar(info.groups)]):
            log.warning(
                f"{len(strange)} recording(s) of {source} are unlike any in training, so their "
                f"ratios are weakened: {some(data.ids[row] for row in strange)}"
            )


def _share_of_novel(novelties: Array) -> float:
    """The share of novel vectors, or 0 if new speakers alone might give as many."""
    count = int(np.count_nonzero(novelties > _NOVEL))
    return count / len(novelties) if count > _NOVEL_BY_CHANCE * len(novelties) + 1 else 0


def _finish_list(finish: Finisher, scores: Array, left: Array, right: Array) -> Array:
    """Finish the branches' scores (N, branches) on all threads. Their first column is reused."""

    def work(start: int) -> None:
        part = slice(start, start + _TRIALS_PER_JOB)
        scores[part, 0] = finish(_finite(scores[part]), left[part], right[part])

    thread_map(work, range(0, len(scores), _TRIALS_PER_JOB))
    return np.ascontiguousarray(scores[:, 0])


def _finish_block(
    finish: Finisher, matrices: list[Array], first_row: int, first_column: int, out: Array
) -> None:
    """Finish the branches' scores of one block of a matrix, on all threads."""
    width = out.shape[1]
    step = max(1, _TRIALS_PER_JOB // width)

    def work(start: int) -> None:
        rows = first_row + np.arange(start, min(start + step, len(out)))
        scores = np.column_stack([matrix[start : start + step].ravel() for matrix in matrices])
        left, right = rows.repeat(width), np.tile(first_column + np.arange(width), len(rows))
        out[start : start + step] = finish(_finite(scores), left, right).reshape(-1, width)

    thread_map(work, range(0, len(out), step))


def _finite(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise FastfaError("some vectors are too large to score: check their scale")
    return scores
