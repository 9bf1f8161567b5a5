"""Vectors to scores."""

import numpy as np

import fastfa

from .common import DIM, THREADS, Benchmark, random_vectors, sizes


def _error_rate(backend, vectors, labels, occupancy=None) -> float:
    both = (occupancy, occupancy) if backend.needs_occupancy else None
    scores = backend.score_matrix(vectors, vectors, both)
    left, right = np.triu_indices(len(labels), 1)
    return fastfa.eer(scores[left, right], labels[left] == labels[right])


class Plain(Benchmark):
    params = (sizes((100, 40), (1000, 400)), THREADS)
    param_names = ("speakers and dimensions", "threads")
    repeat = (3, 20, 4.0)

    def prepare(self, size: tuple[int, int]) -> None:
        self.data, self.half = random_vectors(self.rng, *size), size[1] // 2
        fastfa.HLDA(dim=1).fit(*random_vectors(self.rng, 3, 2))

    def time_whitening(self, *_: object) -> None:
        fastfa.Whitener(shrink=True).fit(self.data[0])

    def time_lda(self, *_: object) -> None:
        fastfa.LDA(dim=self.half).fit(*self.data)

    def time_hlda_sweep(self, *_: object) -> None:
        fastfa.HLDA(dim=self.half, iterations=1).fit(*self.data)

    def peakmem_hlda_sweep(self, *_: object) -> None:
        self.time_hlda_sweep()

    def time_calibrated_lda(self, *_: object) -> None:
        fastfa.Verifier(reduction="lda", dim=self.half).fit(*self.data)

    def time_calibrated_hlda(self, *_: object) -> None:
        fastfa.Verifier(reduction="hlda", dim=self.half).fit(*self.data)

    def time_plda(self, *_: object) -> None:
        fastfa.PLDA().fit(*self.data)

    def track_eer(self, size: tuple[int, int], *_: object) -> float:
        backend = fastfa.VectorBackend().fit(*self.data)
        return _error_rate(backend, *random_vectors(self.rng, 100, size[1]))


class Local(Benchmark):
    params = (sizes(16, 128), ["tied", "bank", "supervector"], THREADS)
    param_names = ("components", "back end", "threads")
    repeat = (3, 20, 4.0)

    def sample(self, speakers: int, components: int) -> tuple:
        vectors, labels = random_vectors(self.rng, speakers, DIM, components)
        vectors += 3 * self.rng.standard_normal(vectors.shape, np.float32)
        return vectors, labels, np.full((len(labels), components), 4, np.float32)

    def prepare(self, components: int, kind: str) -> None:
        self.kind, self.data = kind, self.sample(100, components)
        self.fit(*self.sample(3, 2))

    def fit(self, vectors, labels, occupancy):
        if self.kind == "tied":
            return fastfa.TiedPLDA().fit(vectors, labels, occupancy)
        kind = fastfa.PLDABank if self.kind == "bank" else fastfa.SupervectorPLDA
        return kind().fit(vectors, labels)

    def time_fit(self, *_: object) -> None:
        self.fit(*self.data)

    def peakmem_fit(self, *_: object) -> None:
        self.fit(*self.data)

    def track_eer(self, components: int, *_: object) -> float:
        return _error_rate(self.fit(*self.data), *self.sample(50, components))


class Supervectors(Benchmark):
    """LVM+ at the paper's size: 29,184 dimensions, with F and G of rank 600."""

    params = (sizes((912, 20), (29184, 600)), ["all"])
    param_names = ("dimensions and rank", "threads")

    def prepare(self, size: tuple[int, int]) -> None:
        self.data = random_vectors(self.rng, size[1] + 50, size[0])

    def peakmem_fit(self, size: tuple[int, int], *_: object) -> None:
        fastfa.SubspacePLDA(speaker_rank=size[1], channel_rank=size[1], iterations=2).fit(
            *self.data
        )


class Neural(Benchmark):
    """The default back end for given vectors, with its choice and its calibration."""

    params = (sizes((40, 64), (6000, 256)), THREADS)
    param_names = ("speakers and dimensions", "threads")
    repeat = (2, 5, 10.0)

    def prepare(self, size: tuple[int, int]) -> None:
        self.data = random_vectors(self.rng, *size)
        self.model = fastfa.Verifier().fit(*random_vectors(self.rng, 40, size[1]))

    def time_training(self, *_: object) -> None:
        fastfa.Verifier().fit(*self.data)

    def peakmem_training(self, *_: object) -> None:
        self.time_training()

    def time_adapting(self, *_: object) -> None:
        self.model.adapted(self.data[0])
