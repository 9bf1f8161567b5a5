"""Audio to scores, and the time to start."""

import os
from pathlib import Path

import fastfa
from fastfa.synthetic import write_corpus

from .common import THREADS, Benchmark, sizes

SPEAKERS = sizes(16, 128)


class Chain(Benchmark):
    params = (SPEAKERS, ["ivector", "lvm", "ivector+lvm"], THREADS)
    param_names = ("speakers", "embedding", "threads")
    repeat, rounds = (3, 5, 10.0), 1

    def setup_cache(self) -> str:
        for count in {4, *SPEAKERS}:
            write_corpus(f"train{count}", count, seconds=5)
        write_corpus("test", 24, random_state=1)
        return os.getcwd()

    def prepare(self, folder: str, speakers: int, embedding: str) -> None:
        self.train = fastfa.Corpus.read(Path(folder, f"train{speakers}"))
        self.test = fastfa.Corpus.read(Path(folder, "test"))
        self.trials, self.verifier = (
            fastfa.draw_trials(self.test.labels),
            fastfa.Verifier(embedding=embedding),
        )
        warm = fastfa.Verifier(embedding=embedding, calibration=False).fit(Path(folder, "train4"))
        warm.score(self.test, self.trials.subset([0]))

    def scores(self):
        return self.verifier.fit(self.train).score(self.test, self.trials)

    def time_audio_to_scores(self, *_: object) -> None:
        self.scores()

    def peakmem_audio_to_scores(self, *_: object) -> None:
        self.scores()

    def track_eer(self, *_: object) -> float:
        return fastfa.eer(self.scores(), self.trials.is_target)

    def track_cllr(self, *_: object) -> float:
        return fastfa.cllr(self.scores(), self.trials.is_target)


class Start:
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

    def setup_cache(self) -> list[str]:
        corpus = fastfa.Corpus.read(write_corpus("voices", 16))
        files = [recording.path for recording in corpus.recordings[:2]]
        verifier = fastfa.Verifier().fit(corpus)
        verifier.verify(*files)
        verifier.save("model.npz")
        return [os.path.abspath("model.npz"), *files]

    def timeraw_import(self, _: object) -> str:
        return "import fastfa"

    def timeraw_warm_verify(self, files: list[str]) -> str:
        return f"""
        import contextlib, io
        from fastfa.cli import main
        with contextlib.redirect_stdout(io.StringIO()):  # asv reads its result from there
            assert not main({["verify", *files]!r})
        """

    def timeraw_cold_verify(self, files: list[str]) -> tuple[str, str]:
        """With an empty compile cache."""
        empty = "import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir='.')"
        return self.timeraw_warm_verify(files), empty
