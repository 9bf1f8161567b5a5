"""Time fastfa beside Kaldi and scikit-learn on one corpus, and print a Markdown table.

Run it from the checkout, on a quiet machine:  python -m scripts.compare --help
Audio is first decoded to WAV in WORK. Kaldi's times are kept there too: delete WORK/kaldi.json
to run Kaldi again.
"""

import argparse
import json
import subprocess
import sys
import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from sklearn.mixture import GaussianMixture

import fastfa
from asv_benchmarks.common import (
    extraction_operations,
    ivector_operations,
    matrix_product,
    posterior_operations,
)
from fastfa.compute.chunks import Chunks
from fastfa.compute.threads import thread_count
from fastfa.compute.workspace import Workspace
from fastfa.gmm.stats import BATCH, in_batches
from fastfa.inference.frames import Analyser, Frames, ProbedCorpus
from fastfa.io.kaldi.archives import read_ark, write_ark
from fastfa.io.lists.names import without_suffix
from scripts.kaldi_recipe import Recipe
from scripts.timing import Timing, command, in_turn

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


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work = options, options.work
        self.train = as_wav(options.train, self.work / "train")
        self.test = as_wav(options.test, self.work / "test")
        self.model, self.other = self.work / "model.npz", self.work / "one-thread.npz"
        self.trials = fastfa.Trials.read(options.trials)
        command("demo")()  # compiles the kernels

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

    def whole(self) -> Iterator[Line]:
        kaldi, o = self.kaldi(), self.options
        total = sum(kaldi["seconds"].values())
        yield "Kaldi, audio to scores", f"{total:.0f} s, EER {kaldi['eer']:.2%}", ""
        same = "--components", o.components, "--rank", o.rank, "--iterations", o.iterations
        small = "--components", 128, "--rank", 150, "--iterations", 2
        least = "--components", 64, "--rank", 100, "--iterations", 1
        systems = {
            "Kaldi's sizes": ("--no-augment", *same),
            "small sizes": ("--no-augment", *small),
            "the least sizes": ("--no-augment", *least, "--covariance", "diag"),
            "the default sizes": ("--no-augment",),
            "the defaults": (),
        }
        for name, settings in systems.items():
            train = "train", self.work / "train", *settings
            training, scoring, alone = in_turn(
                command(*train, "-o", self.model),
                command("score", self.model, self.work / "test", o.trials, "-o", self.work / "out"),
                command(*train, "-o", self.other, "--threads", 1),
                repeats=o.repeats,
            )
            scores = fastfa.read_scores(self.work / "out", self.trials)
            others = fastfa.load(self.other).score(self.test, self.trials)
            eer = fastfa.eer(scores, self.trials.is_target)
            seconds = training.seconds + scoring.seconds
            ratio = f"{total / seconds:.1f} × Kaldi"
            yield f"Audio to scores at {name}", f"{seconds:.1f} s, EER {eer:.2%}", ratio
            ratio = f"{alone.seconds / training.seconds:.2f} × one thread"
            moved = np.abs(others - scores).max()
            yield "Its training", str(training), f"{ratio}, whose scores differ by {moved:.0g}"
        verify = command("verify", self.model, *(x.path for x in self.test.recordings[:2]))
        load = partial(subprocess.run, [sys.executable, "-c", "import fastfa"])
        verifying, loading = in_turn(verify, load, repeats=5)
        yield "A warm `fastfa verify`", f"{verifying.seconds:.2f} s", ""
        yield "Starting Python and `import fastfa`", f"{loading.seconds:.2f} s", ""

    def stages(self) -> Iterator[Line]:
        o, product_operations = self.options, matrix_product()

        def product(threads: int | None = None) -> None:
            with fastfa.use_threads(threads):
                matrix_product()

        def features(corpus: fastfa.Corpus) -> list[Frames]:
            probed = ProbedCorpus(corpus, Workspace())
            front_end = fastfa.FrontEnd().completed(probed.usual_resolution())
            return list(probed.chunks(Analyser(front_end), BATCH).each())

        def share(operations: float, work: Timing, peak: Timing) -> str:
            speed = product_operations / peak.seconds
            return f"{operations / work.seconds / speed:.0%} of {speed / 1e9:.0f} GFLOP/s"

        peak, alone = in_turn(product, partial(product, 1), repeats=5)
        ratio = f"{alone.seconds / peak.seconds:.2f} × one thread"
        yield "A float32 matrix product (the peak)", f"{peak.seconds:.2f} s", ratio

        (front,) = in_turn(lambda: [*map(features, (self.train, self.test))], repeats=o.repeats)
        kaldi = self.kaldi()["seconds"]["front end"]
        yield "Front end", str(front), f"{kaldi / front.seconds:.1f} × Kaldi"

        chunks = features(self.train)
        frames = np.concatenate([chunk.values for chunk in chunks])
        sample = frames[:: len(frames) // 200_000 + 1].copy()
        ubm = fastfa.UBM(components=o.components).fit(sample)
        # The difference between fits of three iterations and of one leaves out their set-up.
        fits = (partial(self.sklearn_fit, ubm, sample, iterations) for iterations in (1, 3))
        ours, peak, one, three = in_turn(
            lambda: copy(ubm).update(ubm.moments(sample)), product, *fits, repeats=3
        )
        ratio = f"{(three.seconds - one.seconds) / 2 / ours.seconds:.1f} × scikit-learn"
        ratio += "; " + share(posterior_operations(len(sample), o.components), ours, peak)
        yield f"One UBM iteration, {len(sample):,} frames", str(ours), ratio

        edges = np.cumsum([0, *np.concatenate([np.diff(chunk.edges) for chunk in chunks])])
        ours, peak = in_turn(lambda: ubm.stats_of_joined(frames, edges), product, repeats=5)
        operations = posterior_operations(len(frames), o.components)
        yield "Posteriors and statistics", str(ours), share(operations, ours, peak)

        stats = ubm.stats_of_joined(frames, edges)
        batches = Chunks.of(in_batches(stats))
        models = (
            fastfa.TotalVariability(rank=o.rank, iterations=0, start="random").fit(stats, ubm),
            fastfa.LocalVariability(iterations=0).fit(stats, ubm),
        )
        iterations = (lambda m=m: m.update(batches.sum(m.accumulate)) for m in models)
        total, local, peak = in_turn(*iterations, product, repeats=5)
        operations = ivector_operations(len(self.train), o.components, o.rank)
        yield "One i-vector iteration", str(total), share(operations, total, peak)
        ratio = f"1/{total.seconds / local.seconds:.1f} of that"
        yield "One LVM iteration, exact solve", str(local), ratio

        ours, peak = in_turn(partial(models[0].transform, stats), product, repeats=3)
        operations = extraction_operations(len(self.train), o.components, o.rank)
        yield "Extracting i-vectors", str(ours), share(operations, ours, peak)

    @staticmethod
    def sklearn_fit(ubm: fastfa.UBM, frames: np.ndarray, iterations: int) -> None:
        model = GaussianMixture(
            len(ubm.means_),
            covariance_type="diag",
            max_iter=iterations,
            tol=0,
            init_params="random_from_data",  # the cheapest, as the next three replace it
            weights_init=ubm.weights_,
            means_init=ubm.means_,
            precisions_init=1 / ubm.variances_,
        )
        with warnings.catch_warnings(action="ignore"):
            model.fit(frames)

    def imported(self) -> Iterator[Line]:
        """Kaldi's own model on Kaldi's own frames, of both corpora."""
        folder, seconds = self.work / "kaldi", self.kaldi()["seconds"]
        archives = sorted(folder.glob("*.frames"))
        frames = [x for path in archives for _, x in read_ark(path)]
        theirs = np.array([x for p in archives for _, x in read_ark(p.with_suffix(".vectors"))])
        data = self.work / "features"
        data.mkdir(exist_ok=True)
        keyed = ((f"{k:09}", x) for k, x in enumerate(frames))
        write_ark(data / "feats.ark", keyed, data / "feats.scp")
        parts = "--ubm", folder / "ubm", "--extractor", folder / "extractor"
        command("import-kaldi", *parts, "-o", self.other)()
        embed = command("embed", self.other, data, "-o", self.work / "vectors.npz")
        (ours,) = in_turn(embed, repeats=3)
        error = np.abs(fastfa.Vectors.read(self.work / "vectors.npz").vectors - theirs).mean()
        ratio = (seconds["posteriors"] + seconds["extraction"]) / ours.seconds
        yield (
            "Posteriors and i-vectors with Kaldi's model",
            str(ours),
            f"{ratio:.1f} × Kaldi, whose values differ by {error:.0g}",
        )

    def many_trials(self) -> Iterator[Line]:
        vectors, path = self.work / "vectors.npz", self.work / "many"
        command("embed", self.model, self.work / "test", "-o", vectors)()
        pairs = np.random.default_rng(0).integers(len(self.test), size=(2, 10**7), dtype=np.int32)
        trials = fastfa.Trials([Path(name).stem for name in self.test.ids], *pairs)
        trials.write(path)
        python, shell = in_turn(
            partial(fastfa.load(self.model).score, vectors, trials),
            command("score", self.model, vectors, path, "-o", self.work / "out"),
            repeats=5,
        )
        yield "Ten million trials from vectors, in Python", f"{python.seconds:.1f} s", ""
        yield "The same by `fastfa score`, text in and out", f"{shell.seconds:.1f} s", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kaldi", type=Path, help="the folder of Kaldi's programs")
    for name in ("train", "test", "trials", "work"):
        parser.add_argument(name, type=Path)
    sizes = {"components": 512, "rank": 400, "iterations": 5, "lda": 100, "repeats": 2}
    for name, value in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=value)
    comparison = Comparison(parser.parse_args())
    print("| Work | Measured | Ratio |\n| --- | --- | --- |")
    for part in (comparison.whole, comparison.stages, comparison.imported, comparison.many_trials):
        for line in part():
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
