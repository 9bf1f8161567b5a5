"""Long trial lists: reading, scoring, writing, calibrating and measuring."""

import tempfile
from pathlib import Path

import numpy as np

import fastfa

from .common import THREADS, Benchmark, random_vectors, sizes


class Trials(Benchmark):
    params = (sizes(100_000, 10_000_000), THREADS)
    param_names = ("trials", "threads")
    repeat = (3, 20, 4.0)

    def prepare(self, count: int) -> None:
        vectors, labels = random_vectors(self.rng, 500, 200)
        self.vectors = fastfa.Vectors(vectors, map("recording-{:06}".format, range(len(labels))))
        self.labels = fastfa.Vectors(vectors, speakers=labels).labels
        self.verifier = fastfa.Verifier(calibration=False).fit(vectors, labels)
        left, right = self.rng.integers(len(labels), size=(2, count), dtype=np.int32)
        self.trials = fastfa.Trials(self.vectors.ids, left, right, labels[left] == labels[right])
        self.scores = self.verifier.score(self.vectors, self.trials)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name)
        self.trials.write(self.path / "trials")
        self.few = self.trials.subset(np.arange(50_000))
        fastfa.write_scores(self.path / "few", self.few, self.scores[:50_000])
        fastfa.read_scores(self.path / "few", self.few)

    def teardown(self, *_: object) -> None:
        self.folder.cleanup()
        super().teardown()

    def time_draw(self, count: int, *_: object) -> None:
        fastfa.draw_trials(self.labels, count // 10, count - count // 10)

    def time_read(self, *_: object) -> None:
        fastfa.Trials.read(self.path / "trials")

    def time_score(self, *_: object) -> None:
        self.verifier.score(self.vectors, self.trials)

    def time_write(self, *_: object) -> None:
        fastfa.write_scores(self.path / "scores", self.trials, self.scores)

    def time_metrics(self, *_: object) -> None:
        fastfa.evaluate(self.scores, self.trials.is_target)

    def peakmem_metrics(self, *_: object) -> None:
        self.time_metrics()

    def time_calibration(self, *_: object) -> None:
        fastfa.Calibration().fit(self.scores[:100_000], self.trials.is_target[:100_000])


class Archives(Benchmark):
    params = (sizes(10_000, 100_000), ["ark", "scp"], [1])
    param_names = ("vectors", "file", "threads")

    def prepare(self, count: int, suffix: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, f"vectors.{suffix}")
        fastfa.Vectors(self.rng.standard_normal((count, 256), np.float32)).write(self.path)

    def teardown(self, *_: object) -> None:
        self.folder.cleanup()
        super().teardown()

    def time_all(self, *_: object) -> None:
        fastfa.Vectors.read(self.path)

    def time_one_trial(self, *_: object) -> None:
        fastfa.Vectors.read(self.path, only=["1", "2"])
