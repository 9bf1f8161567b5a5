"""Frames to statistics."""

import numpy as np

import fastfa

from .common import (
    THREADS,
    Benchmark,
    fastest,
    gemm_peak,
    posterior_operations,
    random_frames,
    random_ubm,
    sizes,
)

FRAMES = 120_000


class Alignment(Benchmark):
    params = (sizes(64, 512, 2048), ["diag", "full"], THREADS)
    param_names = ("components", "covariance", "threads")

    def prepare(self, components: int, covariance: str) -> None:
        self.full = covariance == "full"
        self.ubm = random_ubm(self.rng, components, self.full)
        self.frames = random_frames(self.rng, self.ubm, FRAMES)
        self.edges = np.arange(0, FRAMES + 1, 600)
        self.ubm.stats(self.frames[:10])
        self.ubm.moments(self.frames[:10], full=self.full)

    def time_posteriors(self, *_: object) -> None:
        self.ubm.score(self.frames)

    def time_statistics(self, *_: object) -> None:
        self.ubm.stats_of_joined(self.frames, self.edges)

    def peakmem_statistics(self, *_: object) -> None:
        self.time_statistics()

    def time_em_sums(self, *_: object) -> None:
        self.ubm.moments(self.frames, full=self.full)

    def track_idle_share_of_peak(self, components: int, *_: object) -> float:
        """One minus the share of the peak, because asv takes a rise for a regression."""
        speed = posterior_operations(FRAMES, components) / fastest(self.time_statistics)
        return 1 - speed / gemm_peak()


class Training(Benchmark):
    params = (sizes(16, 256), THREADS)
    param_names = ("components", "threads")

    def prepare(self, components: int) -> None:
        self.frames = random_frames(self.rng, random_ubm(self.rng, components), 500 * components)
        fastfa.UBM(components=2).fit(self.frames[:100])

    def time_fit(self, components: int, *_: object) -> None:
        fastfa.UBM(components=components).fit(self.frames)

    def track_negative_loglik(self, components: int, *_: object) -> float:
        return -fastfa.UBM(components=components).fit(self.frames).score(self.frames)
