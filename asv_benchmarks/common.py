"""Sizes, data and the matrix-product peak that the benchmarks share."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

import fastfa
from fastfa.base import Array
from fastfa.compute.machine import available_cores

Size = TypeVar("Size")

SMALLEST = bool(os.environ.get("FASTFA_BENCH_SMALLEST"))  # to check that each benchmark runs
THREADS = [1] if SMALLEST else [1, "all"]
DIM = 57


def sizes(*values: Size) -> list[Size]:
    """The sizes to run, smallest first."""
    return list(values[:1] if SMALLEST else values)


class Benchmark:
    """Takes a size and a thread count. ``prepare`` makes the data and compiles the kernels."""

    param_names = ("size", "threads")
    number, repeat, rounds, warmup_time = 1, (5, 20, 4.0), 2, 0

    def setup(self, *parameters: object) -> None:
        *size, threads = parameters
        self.limit = fastfa.use_threads(available_cores() if threads == "all" else threads)
        self.limit.__enter__()
        self.rng = np.random.default_rng(0)
        self.prepare(*size)

    def teardown(self, *_: object) -> None:
        self.limit.__exit__(None, None, None)

    def prepare(self, *size: object) -> None:
        raise NotImplementedError


def fastest(work: Callable[[], object], repeats: int = 3) -> float:
    """The least seconds of a few calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def matrix_product() -> float:
    """Run the float32 product whose speed is the machine's peak, and count its operations."""
    square = np.ones((3072, 3072), np.float32)
    return 2.0 * len(square @ square) ** 3


def gemm_peak() -> float:
    """The operations a second of that product, on the present threads."""
    return matrix_product() / fastest(matrix_product)


def posterior_operations(frames: int, components: int, dim: int = DIM) -> float:
    """Those of the matrix product that scores frames against a diagonal UBM."""
    return 2.0 * frames * components * (2 * dim + 1)


def ivector_operations(recordings: int, components: int, rank: int, dim: int = DIM) -> float:
    """Those of one EM iteration."""
    each = 2 * components * rank * (rank + 1) + 4 * components * dim * rank + rank**3
    return float(recordings * each)


def extraction_operations(recordings: int, components: int, rank: int, dim: int = DIM) -> float:
    """Those of computing i-vectors from statistics."""
    return recordings * (components * rank * (rank + 1) + 2 * components * dim * rank + rank**3 / 3)


def random_ubm(rng: np.random.Generator, components: int, full: bool = False) -> fastfa.UBM:
    """Gaussians that overlap about as those of speech do, with a few sharing each frame."""
    means, variances = (
        rng.normal(0, 0.4, (components, DIM)),
        rng.uniform(0.8, 1.2, (components, DIM)),
    )
    if full:
        mixing = rng.normal(0, 0.1, (components, DIM, 8))
        variances = np.eye(DIM) * variances[:, None] + mixing @ mixing.transpose(0, 2, 1)
    return fastfa.UBM.from_parameters(np.ones(components), means, variances)


def random_frames(rng: np.random.Generator, ubm: fastfa.UBM, count: int) -> Array:
    """Frames near the UBM's means."""
    means = ubm.means_.astype(np.float32)[rng.integers(len(ubm.means_), size=count)]
    return means + rng.standard_normal(means.shape, np.float32)


def random_stats(rng: np.random.Generator, components: int, recordings: int) -> fastfa.Stats:
    """The statistics of 6-second recordings, which leave a quarter of the Gaussians untouched."""
    n = rng.exponential(800 / components, (recordings, components)).astype(np.float32)
    n *= rng.random(n.shape) < 0.75
    loadings = 0.05 * rng.standard_normal((50, components * DIM), np.float32)
    f = (rng.standard_normal((recordings, 50), np.float32) @ loadings).reshape(*n.shape, DIM)
    f *= n[..., None]
    f += np.sqrt(n)[..., None] * rng.standard_normal(f.shape, np.float32)
    return fastfa.Stats(n, f)


def random_vectors(rng: np.random.Generator, speakers: int, *shape: int) -> tuple[Array, Array]:
    """Ten vectors for each speaker, and their speakers."""
    labels = np.repeat(np.arange(speakers), 10)
    voices = rng.standard_normal((speakers, *shape), np.float32)
    voices *= np.geomspace(1, 0.05, shape[-1], dtype=np.float32)
    return voices[labels] + rng.standard_normal((len(labels), *shape), np.float32), labels
