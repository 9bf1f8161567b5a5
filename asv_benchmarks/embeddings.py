"""Statistics to vectors."""

from copy import copy

import numpy as np
from scipy.linalg import lapack

import fastfa
from fastfa_kernels.ivector import solve_posteriors
from fastfa_kernels.jit import job_queue

from .common import (
    DIM,
    THREADS,
    Benchmark,
    fastest,
    gemm_peak,
    ivector_operations,
    random_stats,
    random_ubm,
    sizes,
)

RECORDINGS = 512


class _Embedding(Benchmark):
    def warm_up(self, model: fastfa.TotalVariability | fastfa.LocalVariability) -> None:
        self.model = model
        self.sums = model.accumulate(self.stats)
        copy(model).update(self.sums)
        model.transform(self.stats[:2])

    def time_e_step(self, *_: object) -> None:
        self.model.accumulate(self.stats)

    def time_m_step(self, *_: object) -> None:
        copy(self.model).update(self.sums)

    def time_extract(self, *_: object) -> None:
        self.model.transform(self.stats)

    def time_extract_one(self, *_: object) -> None:
        self.model.transform(self.stats[:1])

    def peakmem_e_step(self, *_: object) -> None:
        self.time_e_step()

    def track_negative_loglik(self, *_: object) -> float:
        """Below the UBM's, after training. The offset keeps it positive for asv's ratios."""
        return 10 - copy(self.model).fit(self.stats, self.ubm).history_[-1]


class IVector(_Embedding):
    params = (sizes((64, 50), (256, 200), (512, 400)), THREADS)
    param_names = ("components and rank", "threads")

    def prepare(self, size: tuple[int, int]) -> None:
        components, rank = size
        self.ubm = random_ubm(self.rng, components)
        self.stats = random_stats(self.rng, components, RECORDINGS)
        loadings = self.rng.normal(0, 0.3 / np.sqrt(rank), (components, DIM, rank))
        self.warm_up(fastfa.TotalVariability(rank=rank).set_parameters(loadings, self.ubm))
        fastfa.TotalVariability(rank=2, iterations=0).fit(self.stats[:4], self.ubm)

    def time_svd_start(self, size: tuple[int, int], *_: object) -> None:
        fastfa.TotalVariability(rank=size[1], iterations=0).fit(self.stats, self.ubm)

    def track_idle_share_of_peak(self, size: tuple[int, int], *_: object) -> float:
        """One minus the share of the peak, because asv takes a rise for a regression."""
        return 1 - ivector_operations(RECORDINGS, *size) / fastest(self.time_e_step) / gemm_peak()


class LVM(_Embedding):
    params = (sizes(64, 512), ["rows", "exact"], THREADS)
    param_names = ("components", "solver", "threads")

    def prepare(self, components: int, solver: str) -> None:
        self.ubm = random_ubm(self.rng, components, full=solver == "exact")
        self.stats = random_stats(self.rng, components, RECORDINGS)
        model = fastfa.LocalVariability(solver=solver)
        self.warm_up(model.set_parameters(0.3 * np.eye(DIM), self.ubm))


class Inverses(Benchmark):
    """A pair: the E-step's own Cholesky kernel, and LAPACK's on the same matrices."""

    params = (sizes(50, 200, 400), [1])
    param_names = ("rank", "threads")

    def prepare(self, rank: int) -> None:
        rows = self.rng.standard_normal((rank, rank), np.float32)
        gram = rows @ rows.T
        self.matrix, self.packed = gram + np.eye(rank, dtype="f4"), gram[np.tril_indices(rank)]
        self.time_kernel(rank)

    def time_kernel(self, rank: int, *_: object) -> None:
        packed, means = np.tile(self.packed, (100, 1)), np.ones((100, rank), np.float32)
        solve_posteriors(job_queue(100), packed, means, True, 1.0, np.empty(100))

    def time_lapack(self, *_: object) -> None:
        for _ in range(100):
            lapack.spotri(lapack.spotrf(self.matrix.T, clean=False)[0], overwrite_c=True)


class Supervectors(Benchmark):
    params = (sizes(16, 256), ["MAP", "JFA"], THREADS)
    param_names = ("components", "embedding", "threads")

    def prepare(self, components: int, kind: str) -> None:
        self.ubm = random_ubm(self.rng, components)
        self.stats = random_stats(self.rng, components, RECORDINGS)
        self.model, self.speakers = getattr(fastfa, kind)(), np.arange(RECORDINGS) // 2
        self.time_fit()
        self.vectors = self.model.transform(self.stats)
        self.backend = fastfa.LinearScoring().fit(self.vectors, self.speakers)

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.stats, self.ubm, self.speakers)

    def time_extract(self, *_: object) -> None:
        self.model.transform(self.stats)

    def time_score(self, *_: object) -> None:
        self.backend.score_matrix(self.vectors, self.vectors)
