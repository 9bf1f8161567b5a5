"""What the total and local variability models share: their EM loop."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array, Estimator, check_count, learned
from fastfa.compute.blas import blas_threads
from fastfa.compute.chunks import Chunks
from fastfa.compute.workspace import NO_CHECKPOINT, Checkpoint
from fastfa.gmm.mixture import Mixture
from fastfa.gmm.stats import Stats, as_chunks


@dataclass(eq=False, kw_only=True)
class FactorModel(Estimator):
    """A linear model of how a recording moves the UBM's means."""

    title: ClassVar[str]

    iterations: int = 3

    precisions_: Array = learned("C F F")
    history_: list[float] = learned()

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations, least=0)

    @blas_threads(1)  # the kernels use the threads; what is left for NumPy is small
    def fit(
        self,
        stats: Stats | Chunks[Stats],
        ubm: Mixture,
        checkpoint: Checkpoint = NO_CHECKPOINT,
        stop: int | None = None,
    ) -> Self:
        """Train on the statistics that ``ubm`` gave. ``stop`` ends it after fewer iterations."""
        self.check_sizes(*ubm.means_.shape)
        chunks = as_chunks(stats, *ubm.means_.shape)
        if not checkpoint.restore(self):
            self.precisions_, self.history_ = self._precisions_of(ubm), []
            self._start(chunks, ubm)
            checkpoint.save(self)
        for done in range(len(self.history_), self.iterations if stop is None else stop):
            self.update(chunks.sum(self.accumulate, f"{self.title} {done + 1}/{self.iterations}"))
            checkpoint.save(self)
        return self

    def _precisions_of(self, ubm: Mixture) -> Array:
        """The inverse covariances (C, F, F) of the frames about a recording's means."""
        return ubm.precisions.astype(np.float32)

    def _batches(self, stats: Stats) -> list[Stats]:
        return stats.batches(*self.precisions_.shape[:2])

    def transform(self, stats: Stats) -> Array:
        """The posterior means of the latent variables, in float32."""
        return np.concatenate([self.means(batch) for batch in self._batches(stats)])

    def set_parameters(self, loadings: ArrayLike, ubm: Mixture) -> Self:
        """Use loadings from elsewhere instead of training."""
        raise NotImplementedError

    def check_sizes(self, components: int, dim: int) -> None:
        """Refuse a rank that a UBM of these sizes cannot carry."""
        raise NotImplementedError

    def means(self, stats: Stats) -> Array:
        """``transform`` for one batch that is known to be sound."""
        raise NotImplementedError

    def accumulate(self, stats: Stats, total: Any = None) -> Any:
        """The E-step: add one sound batch to ``total``, or start one."""
        raise NotImplementedError

    def update(self, total: Any) -> Any:
        """The M-step."""
        raise NotImplementedError

    def _start(self, chunks: Chunks[Stats], ubm: Mixture) -> None:
        raise NotImplementedError
