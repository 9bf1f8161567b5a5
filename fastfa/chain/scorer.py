"""From vectors to scores: a back end for each embedding, their fusion, and calibration."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastfa.backend.calibration import DurationCalibration, logistic_regression
from fastfa.backend.cohort import TOP, normalise_scores
from fastfa.backend.pipeline import Backend
from fastfa.backend.scoring import Comparison
from fastfa.backend.tied_plda import TiedPLDA
from fastfa.base import Array, Estimator, learned
from fastfa.chain.folds import MIN_SPEAKERS, Fold
from fastfa.chain.projected import BlockScorer, Projected
from fastfa.chain.training import Batch, Training, chunks_of
from fastfa.compute.progress import track
from fastfa.compute.threads import thread_map
from fastfa.compute.workspace import Workspace
from fastfa.errors import FastfaError
from fastfa.io.vectors import Vectors

log = logging.getLogger(__name__)

_INPUTS = ("vectors", "lvm")  # the array that each back end reads
_SMALL = 2**21  # values in all the training vectors
_SLICE = 2**16  # trials adjusted at a time
_MEANINGS = {
    "seconds": "the seconds of speech, for calibration (or ask for raw scores)",
    "counts": "the frames in each Gaussian, for the LVM's back end",
    "lvm": "the LVM's vectors beside the i-vectors",
}


@dataclass(eq=False, kw_only=True)
class Scorer(Estimator):
    """A raw score is the sum of each back end's score times its weight in ``weights_``.

    ``calibration_`` turns that into a log-likelihood ratio, and is None if none could be learned.
    """

    backends: list[Backend]

    weights_: Array = learned("M")
    calibration_: DurationCalibration | None = learned()

    def fit(self, data: Training) -> Self:
        """Train the back ends, and calibrate on the data's folds, each held out in turn."""
        everyone = np.ones(len(data.rows), bool)
        self.backends = [_train(x, name, data, everyone) for name, x in self._named()]
        self.uncalibrate()
        if data.folds is not None:
            self._learn(data, data.folds, retrain=True)
        return self

    def calibrate(self, vectors: Vectors, fold: Fold) -> Self:
        """Learn the fusion and the calibration on the vectors of a fold of unseen speakers."""
        self.check(vectors.arrays, vectors.labels.source)
        data = Training(vectors.labels, np.arange(len(vectors)), chunks=chunks_of(vectors))
        self._learn(data, [replace(fold, rows=data.rows)], retrain=False)
        return self

    def uncalibrate(self) -> Self:
        """Average the back ends' scores, and leave them raw."""
        self.weights_ = np.full(len(self.backends), 1 / len(self.backends))
        self.calibration_ = None
        return self

    @property
    def size(self) -> int:
        """The values in one recording's embeddings."""
        return sum(math.prod(backend.shapes[0]) for backend in self.backends)

    def _named(self) -> Iterable[tuple[str, Backend]]:
        return zip(_INPUTS, self.backends, strict=False)

    def _learn(self, data: Training, folds: list[Fold], *, retrain: bool) -> None:
        self.uncalibrate()
        if not folds:
            log.warning(
                f"the model is uncalibrated: calibration needs {MIN_SPEAKERS} speakers with two "
                "or more recordings each"
            )
            return

        def trials_of(k: int) -> tuple[Array, Array | None]:
            """Each back end's scores for a fold's trials, and their seconds of speech."""
            fold, held = folds[k], data.take(folds[k].rows, [*_INPUTS, "counts", "seconds"])
            if data.held_out:
                held["vectors"] = data.held_out[k]
            rest, scores = ~np.isin(data.speakers, fold.speakers), []
            for name, backend in self._named():
                if retrain:
                    sizes = len(np.unique(data.speakers[rest])), int(rest.sum())
                    backend = _train(backend.untrained(*sizes), name, data, rest)
                x = backend.transform(held[name], held.get("counts"))
                x = backend.finish(x, np.ones(len(x)))
                scores.append(backend.comparison.pairs(x, x, fold.left, fold.right))
            sides = np.column_stack([fold.left, fold.right])
            return np.column_stack(scores), held["seconds"][sides] if "seconds" in held else None

        # Small matrices gain nothing from threads, so small folds run side by side instead.
        plain = all(getattr(backend, "reduction", True) is None for backend in self.backends)
        if plain and len(data.rows) * self.size < _SMALL:
            results = thread_map(trials_of, range(len(folds)))
        else:
            results = [trials_of(k) for k in track(range(len(folds)), "calibration")]
        raw = np.concatenate([scores for scores, _ in results])
        labels = np.concatenate([fold.is_target for fold in folds])
        seconds = [sides for _, sides in results if sides is not None]
        weights = logistic_regression(raw, labels)[:-1].clip(min=0)
        if not weights.any():
            log.warning("the model is uncalibrated: it cannot tell held-out speakers apart")
            return
        self.weights_ = weights / weights.sum()
        durations = np.concatenate(seconds) if seconds else None
        self.calibration_ = DurationCalibration().fit(raw @ self.weights_, labels, durations)

    def check(self, arrays: Mapping[str, Any], source: str, *, calibrated: bool = False) -> None:
        """Refuse vectors that lack something that this model scores with."""
        needed = [name for name, _ in self._named()]
        needed += ["counts"] * any(backend.needs_counts for backend in self.backends)
        if calibrated and self.calibration_ is not None and self.calibration_.uses_duration:
            needed.append("seconds")
        for name, backend in self._named():
            if name in arrays and (shape := arrays[name].shape[1:]) not in backend.shapes:
                raise FastfaError(
                    f"{source} holds {name} of shape {shape}, but this model takes "
                    f"{backend.shapes[0]}: use the model that they were made for"
                )
        require_arrays(needed, arrays, source)

    def project(self, batches: Iterable[Batch], total: int, space: Workspace) -> Projected:
        """Project ``total`` recordings, with all the back ends side by side."""

        def part(batch: Batch) -> Projected:
            rows = [x.transform(batch[name], batch.get("counts")) for name, x in self._named()]
            ones = np.ones(len(rows[0]))
            return Projected(np.hstack(rows), ones, batch.get("seconds", ones * np.nan))

        return Projected.collect(map(part, batches), total, space)

    def score(
        self,
        enrol: Projected,
        test: Projected,
        pairs: Sequence[Array],
        *,
        raw: bool = False,
        cohort: Projected | None = None,
        top: int = TOP,
    ) -> Array:
        """Score pairs of rows. Scores that a cohort normalises are not calibrated."""
        (left, right), blocks = pairs, self._blocks()
        scores = blocks.pairs(enrol, test, left, right)
        if cohort is not None:
            moments = [blocks.moments(test, cohort, top)]
            moments.insert(0, moments[0] if enrol is test else blocks.moments(enrol, cohort, top))

        def adjust(start: int) -> None:
            part = slice(start, start + _SLICE)
            i, j = left[part], right[part]
            if cohort is not None:
                scores[part] = normalise_scores(scores[part], moments[0][i], moments[1][j])
            elif self.calibration_ is not None and not raw:
                seconds = np.column_stack([enrol.seconds.take(i), test.seconds.take(j)])
                scores[part] = self.calibration_.transform(scores[part], seconds)

        thread_map(adjust, range(0, len(scores), _SLICE))
        if not np.isfinite(scores).all():
            raise FastfaError("some vectors are too large to score: check their scale")
        return scores

    def _blocks(self) -> BlockScorer:
        first, *others = self.backends
        if not others:
            return BlockScorer(first.comparison, first.finish)
        parts = [backend.comparison for backend in self.backends]
        weights = [
            w * x.weights * np.ones_like(x.between)
            for w, x in zip(self.weights_, parts, strict=True)
        ]
        joined = Comparison(
            np.concatenate([np.asarray(x.between) for x in parts]), np.concatenate(weights)
        )
        return BlockScorer(joined, first.finish)


def require_arrays(needed: Iterable[str], arrays: Mapping[str, Any], source: str) -> None:
    """Refuse vectors that lack one of the named arrays."""
    for name in needed:
        if name not in arrays:
            raise FastfaError(
                f"{source} lacks {name!r}, and this model needs {_MEANINGS[name]}: make the "
                "vectors with 'fastfa embed', as an .npz"
            )


def _train(backend: Any, name: str, data: Training, used: Array) -> Backend:
    if isinstance(backend, TiedPLDA):  # the one back end that streams
        return backend.fit_chunks(
            data.labelled(name, used), np.unique(data.speakers[used], return_counts=True)[1]
        )
    vectors = data.whole(name)
    return backend.fit(vectors if used.all() else vectors[used], data.speakers[used])
