"""Verifying, identifying, clustering and diarising."""

import numpy as np

import fastfa
from fastfa.synthetic import Voice

from .common import THREADS, Benchmark, random_vectors, sizes

DIM = 256


class Identify(Benchmark):
    params = (sizes((100, 500), (10_000, 100_000)), THREADS)
    param_names = ("recordings and speakers", "threads")
    repeat, rounds = (1, 3, 20.0), 1

    def prepare(self, size: tuple[int, int]) -> None:
        model = fastfa.Verifier().fit(*random_vectors(self.rng, 60, DIM))
        self.tests, known = (self.rng.standard_normal((count, DIM), np.float32) for count in size)
        self.gallery = fastfa.Gallery(model).add(known)
        self.gallery.identify(self.tests[:1])

    def time_identify(self, *_: object) -> None:
        self.gallery.identify(self.tests)


class Cluster(Benchmark):
    params = (sizes(500, 20_000), THREADS)
    param_names = ("recordings", "threads")
    repeat, rounds = (1, 3, 20.0), 1

    def prepare(self, count: int) -> None:
        self.model = fastfa.Verifier().fit(*random_vectors(self.rng, 60, DIM))
        self.vectors = random_vectors(self.rng, count // 10, DIM)[0]
        fastfa.cluster(self.model, self.vectors[:20])

    def time_cluster(self, *_: object) -> None:
        fastfa.cluster(self.model, self.vectors)

    def peakmem_cluster(self, *_: object) -> None:
        self.time_cluster()


class Diarise(Benchmark):
    params = (sizes(1, 60), THREADS)
    param_names = ("minutes", "threads")
    repeat, rounds = (1, 3, 20.0), 1

    def prepare(self, minutes: int) -> None:
        voices = [Voice.random(self.rng, sex) for sex in "fmfm"]
        turns = [voices[k % 4].speak(6, self.rng) for k in range(10 * minutes)]
        self.model, self.samples = fastfa.load("starter"), np.concatenate(turns)
        fastfa.diarise(self.model, (turns[0], 16000))

    def time_diarise(self, *_: object) -> None:
        fastfa.diarise(self.model, (self.samples, 16000))

    def peakmem_diarise(self, *_: object) -> None:
        self.time_diarise()


class Verify(Benchmark):
    params = (sizes(8, 80), THREADS)
    param_names = ("seconds", "threads")

    def prepare(self, seconds: int) -> None:
        self.model = fastfa.load("starter")
        self.sides = [(Voice.random(self.rng).speak(seconds, self.rng), 16000) for _ in range(2)]
        self.time_verify()

    def time_verify(self, *_: object) -> None:
        self.model.verify(*self.sides)
