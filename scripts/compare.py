"""Time fastfa beside Kaldi and scikit-learn on one corpus, and print a Markdown table.

Run it from the checkout, on a quiet machine:  python -m scripts.compare --help
Audio is first decoded to WAV in WORK. Kaldi's times are kept there too: delete WORK/kaldi.json
to run Kaldi again.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from sklearn.mixture import GaussianMixture

import fastfa
from asv_benchmarks.common import fastest, gemm_peak, ivector_operations, posterior_operations
from fastfa.chain.speech import Speech
from fastfa.compute.threads import thread_count
from fastfa.compute.workspace import Workspace
from fastfa.gmm.stats import BATCH, as_chunks
from fastfa.io.names import without_suffix
from scripts.kaldi_recipe import Recipe

Line = tuple[str, str, str]


def as_wav(source: Path, target: Path) -> fastfa.Corpus:
    """A copy of a folder of speech as 16-bit WAV."""
    corpus = fastfa.Corpus.read(source)
    for name, recording in zip(corpus.ids, corpus.recordings, strict=True):
        if not (path := target / f"{without_suffix(name)}.wav").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, *fastfa.read_audio(recording), subtype="PCM_16")
    sexes = dict(zip(corpus.labels.speakers, corpus.labels.sexes, strict=True))
    if lines := "".join(f"{speaker} {sex}\n" for speaker, sex in sexes.items() if sex):
        (target / "spk2gender").write_text(lines)
    return fastfa.Corpus.read(target)


def command(*words: object) -> float:
    """The seconds that a fastfa command takes in a new process."""
    line = [sys.executable, "-m", "fastfa", *map(str, words), "--quiet"]
    return fastest(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL), 1)


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work = options, options.work
        self.train = as_wav(options.train, self.work / "train")
        self.test = as_wav(options.test, self.work / "test")
        self.trials = fastfa.Trials.read(options.trials)
        command("demo")  # compiles the kernels

    def kaldi(self) -> dict:
        record, o = self.work / "kaldi.json", self.options
        if not record.exists():
            recipe = Recipe(o.kaldi, self.work / "kaldi", thread_count())
            recipe.features("train", self.train)
            recipe.features("test", self.test)
            recipe.ubm(o.components)
            recipe.ivectors(o.rank, o.iterations)
            scores = recipe.scores(self.train, self.test, self.trials, o.lda)
            eer = fastfa.eer(scores, self.trials.is_target)
            record.write_text(json.dumps({"seconds": recipe.seconds, "eer": eer}))
        return json.loads(record.read_text())

    def chain(self, *settings: object) -> tuple[float, float, np.ndarray]:
        """The seconds of training and of scoring, and the scores."""
        model, scores = self.work / "model.npz", self.work / "scores"
        training = command("train", self.work / "train", "-o", model, *settings)
        scoring = command("score", model, self.work / "test", self.options.trials, "-o", scores)
        return training, scoring, fastfa.read_scores(scores, self.trials)

    def whole(self) -> Iterator[Line]:
        kaldi, o = self.kaldi(), self.options
        total = sum(kaldi["seconds"].values())
        yield "Kaldi, audio to scores", f"{total:.0f} s, EER {kaldi['eer']:.2%}", ""
        same = "--components", o.components, "--rank", o.rank, "--iterations", o.iterations
        for name, settings in {"Kaldi's sizes": same, "the defaults": ()}.items():
            training, scoring, scores = self.chain(*settings)
            eer, seconds = fastfa.eer(scores, self.trials.is_target), training + scoring
            yield (
                f"Audio to scores at {name}",
                f"{seconds:.1f} s, EER {eer:.2%}",
                f"{total / seconds:.1f} × Kaldi",
            )
            alone, _, others = self.chain(*settings, "--threads", 1)
            moved = f"{alone:.1f} s; scores differ by {np.abs(others - scores).max():.0g}"
            yield (
                "Its training on one thread",
                moved,
                f"{thread_count()} threads: {alone / training:.2f} ×",
            )
        files = [x.path for x in self.test.recordings[:2]]
        yield (
            "A warm `fastfa verify`",
            f"{min(command('verify', self.work / 'model.npz', *files) for _ in range(3)):.2f} s",
            "",
        )
        seconds = fastest(partial(subprocess.run, [sys.executable, "-c", "import fastfa"]))
        yield "Starting Python and `import fastfa`", f"{seconds:.2f} s", ""

    def stages(self) -> Iterator[Line]:
        o, start = self.options, time.perf_counter()
        speech = [Speech(corpus, Workspace()) for corpus in (self.train, self.test)]
        chunks, _ = [list(x.chunks(x.front_end(None), BATCH).each()) for x in speech]
        seconds, kaldi = time.perf_counter() - start, self.kaldi()["seconds"]["front end"]
        yield "Front end", f"{seconds:.1f} s", f"{kaldi / seconds:.1f} × Kaldi"

        frames = np.concatenate([chunk.values for chunk in chunks])
        sample = frames[:: len(frames) // 200_000 + 1].copy()
        ubm, peak = fastfa.UBM(components=o.components).fit(sample), gemm_peak()
        yield "Float32 matrix product (the peak)", f"{peak / 1e9:.0f} GFLOP/s", ""
        ours = fastest(lambda: copy(ubm).update(ubm.moments(sample)))
        theirs = self.sklearn_iteration(ubm, sample)
        yield (
            f"One UBM iteration, {len(sample):,} frames",
            f"{ours:.2f} s",
            f"{theirs / ours:.1f} × scikit-learn",
        )

        edges = np.cumsum([0, *np.concatenate([np.diff(chunk.edges) for chunk in chunks])])
        seconds = fastest(lambda: ubm.stats_of_joined(frames, edges), 2)
        share = posterior_operations(len(frames), o.components) / seconds / max(peak, gemm_peak())
        yield "Posteriors and statistics", f"{seconds:.1f} s", f"{share:.0%} of the peak"

        stats = as_chunks(ubm.stats_of_joined(frames, edges), *ubm.means_.shape)
        total = fastfa.TotalVariability(rank=o.rank, iterations=0, start="random").fit(stats, ubm)
        local = fastfa.LocalVariability(iterations=0).fit(stats, ubm)
        seconds, lvm = (
            fastest(lambda m=m: m.update(stats.sum(m.accumulate)), 2) for m in (total, local)
        )
        share = (
            ivector_operations(len(self.train), o.components, o.rank)
            / seconds
            / max(peak, gemm_peak())
        )
        yield "One i-vector iteration", f"{seconds:.1f} s", f"{share:.0%} of the peak"
        yield "One LVM iteration, exact solve", f"{lvm:.2f} s", f"1/{seconds / lvm:.1f} of that"

    @staticmethod
    def sklearn_iteration(ubm: fastfa.UBM, frames: np.ndarray) -> float:
        """The difference between fits of three iterations and of one leaves out its set-up."""
        start = {
            "weights_init": ubm.weights_,
            "means_init": ubm.means_,
            "precisions_init": 1 / ubm.variances_,
        }
        models = (
            GaussianMixture(len(ubm.means_), covariance_type="diag", max_iter=n, tol=0, **start)
            for n in (1, 3)
        )
        with warnings.catch_warnings(action="ignore"):
            one, three = (fastest(partial(model.fit, frames), 1) for model in models)
        return (three - one) / 2

    def many_trials(self) -> Iterator[Line]:
        model, vectors, path = (self.work / x for x in ("model.npz", "vectors.npz", "many"))
        command("embed", model, self.work / "test", "-o", vectors)
        pairs = np.random.default_rng(0).integers(len(self.test), size=(2, 10**7), dtype=np.int32)
        trials = fastfa.Trials([Path(name).stem for name in self.test.ids], *pairs)
        seconds = fastest(partial(fastfa.load(model).score, vectors, trials), 2)
        yield "Ten million trials from vectors, in Python", f"{seconds:.1f} s", ""
        trials.write(path)
        seconds = min(
            command("score", model, vectors, path, "-o", f"{path}.scores") for _ in range(2)
        )
        yield "The same by `fastfa score`, text in and out", f"{seconds:.1f} s", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kaldi", type=Path, help="the folder of Kaldi's programs")
    for name in ("train", "test", "trials", "work"):
        parser.add_argument(name, type=Path)
    for name, value in {"components": 512, "rank": 400, "iterations": 5, "lda": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=value)
    comparison = Comparison(parser.parse_args())
    print("| Work | Measured | Ratio |\n| --- | --- | --- |")
    for part in (comparison.whole, comparison.stages, comparison.many_trials):
        for line in part():
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
