"""What the total and local variability models share: their EM loop."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, check_count
from fastfa.compute.blas import blas_threads
from fastfa.compute.checkpoint import Checkpoint
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedding
from fastfa.errors import FastfaError
from fastfa.estimator import learned
from fastfa.gmm.stats import BATCH, Stats, check_stats
from fastfa.gmm.ubm import UBM


@dataclass(eq=False, kw_only=True)
class FactorModel(Embedding):
    """A linear model of how a recording moves the UBM's means."""

    title: ClassVar[str]

    iterations: int = 3

    precisions_: Array = learned("C F F")
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations, least=0)

    def fit_chunks(
        self, stats: Chunks[Stats], ubm: UBM, speakers: Array | None, resume: Checkpoint
    ) -> Self:
        return self.iterate(stats, ubm, resume, self.iterations)

    @blas_threads(1)  # the kernels use the threads; what is left for NumPy is small
    def iterate(self, stats: Chunks[Stats], ubm: UBM, resume: Checkpoint, count: int) -> Self:
        """Start training as ``fit_chunks`` does, and stop after ``count`` iterations of EM."""
        if not resume.restore(self):
            self.precisions_, self.history_ = self._precisions_of(ubm), []
            self._start(stats, ubm)
            resume.save(self)
        for done in range(len(self.history_), count):
            self.update(stats.sum(self.accumulate, f"{self.title} {done + 1}/{self.iterations}"))
            resume.save(self)
        return self

    def transform(self, stats: Stats) -> Array:
        means = [self._means(batch) for batch in self._batches(stats)]
        return means[0] if len(means) == 1 else np.concatenate(means)

    def set_parameters(self, loadings: ArrayLike, ubm: UBM) -> Self:
        """Take ``loadings_`` from elsewhere, with the UBM that they belong to, and do not train."""
        raise NotImplementedError

    def accumulate(self, stats: Stats, total: Any = None) -> Any:
        """The E-step: add the sums of float32 statistics, which are not checked, to a total."""
        raise NotImplementedError

    def update(self, total: Any) -> Any:
        """The M-step, with minimum divergence. Returns the matrix (J, J) that changed the axes."""
        raise NotImplementedError

    def _batches(self, stats: Stats) -> list[Stats]:
        check_stats(stats, *self.precisions_.shape[:2])
        n, f = (np.ascontiguousarray(x, np.float32) for x in (stats.n, stats.f))
        if n.shape != f.shape[:2] or not (n >= 0).all():
            raise FastfaError(f"n must hold numbers of frames, in the shape {f.shape[:2]}")
        return [Stats(n, f)[start : start + BATCH] for start in range(0, max(len(n), 1), BATCH)]

    def _precisions_of(self, ubm: UBM) -> Array:
        """The inverse covariances (C, F, F) of the frames about a recording's means."""
        return ubm.precisions.astype(np.float32)

    def _means(self, stats: Stats) -> Array:
        """The posterior means of one batch's latent variables, in float32."""
        raise NotImplementedError

    def _start(self, stats: Chunks[Stats], ubm: UBM) -> None:
        raise NotImplementedError
