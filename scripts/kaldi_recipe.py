"""Kaldi's i-vector system, with the settings of its sid recipes, timed stage by stage.

Frames are aligned with the diagonal UBM, because conda-forge's build has no full-covariance
programs; the extractor still estimates full covariances. That only shortens Kaldi's times.
"""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastfa


class Recipe:
    """Runs in ``work``. Each corpus is dealt into one share for each job."""

    def __init__(self, programs: Path, work: Path, jobs: int) -> None:
        self.work, self.jobs, self.seconds = work, jobs, dict[str, float]()
        path = f"{programs.resolve()}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, "OPENBLAS_NUM_THREADS": "1"}
        work.mkdir(parents=True, exist_ok=True)

    def run(self, stage: str, script: str, *, shares: bool = False) -> None:
        """Run a script once or, with ``shares``, once for each share $k, side by side."""

        def one(k: int) -> None:
            with open(self.work / f"{stage}.{k}.log", "a") as log:
                command, variables = ["bash", "-eo", "pipefail", "-c", script], {"k": str(k)}
                options = {"cwd": self.work, "env": self.environment | variables, "stderr": log}
                subprocess.run(command, check=True, **options)  # type: ignore[call-overload]

        start = time.perf_counter()
        with ThreadPoolExecutor(self.jobs) as pool:
            list(pool.map(one, range(self.jobs if shares else 1)))
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start

    def write(self, name: str, lines: list[str]) -> None:
        (self.work / name).write_text("".join(f"{line}\n" for line in lines))

    def features(self, name: str, corpus: fastfa.Corpus) -> None:
        """Recording r gets the key r, padded so that keys sort as rows do."""
        lines = [f"{r:09} {x.path}" for r, x in enumerate(corpus.recordings)]
        for k in range(self.jobs):
            self.write(f"{name}{k}.scp", lines[k :: self.jobs])
        rate = fastfa.read_audio(corpus.recordings[0].path)[1]
        script = f"""
            compute-mfcc-feats --sample-frequency={rate} --high-freq={0.475 * rate} --dither=0 \
                --num-mel-bins=30 --num-ceps=19 --snip-edges=false scp:{name}$k.scp ark:raw$k
            compute-vad --vad-energy-threshold=5.5 ark:raw$k ark:voiced$k
            add-deltas --delta-window=3 ark:raw$k ark:- |
                apply-cmvn-sliding --center=true --cmn-window=300 ark:- ark:- |
                select-voiced-frames ark:- ark,s,cs:voiced$k ark:{name}$k.frames"""
        self.run("front end", script, shares=True)

    def ubm(self, components: int) -> None:
        start = f"""gmm-global-init-from-feats --num-threads={self.jobs} --num-iters=20 \
            --num-frames=500000 --num-gauss-init={components // 2} --num-gauss={components} \
            --min-gaussian-weight=0.0001 'ark:cat train*.frames |' ubm"""
        self.run("UBM", start)
        thin = "subsample-feats --n=5 ark:train$k.frames ark:- |"
        self.run("UBM", f"{thin} gmm-gselect --n=30 ubm ark:- ark:best$k", shares=True)
        for _ in range(4):
            sums = f"{thin} gmm-global-acc-stats --gselect=ark,s,cs:best$k ubm ark:- ubm$k.sums"
            self.run("UBM", sums, shares=True)
            update = """gmm-global-sum-accs - ubm*.sums | gmm-global-est \
                --min-gaussian-weight=0.0001 --remove-low-count-gaussians=false ubm - ubm"""
            self.run("UBM", update)

    def ivectors(self, rank: int, iterations: int) -> None:
        inputs = {x: f"ark:{x}$k.frames ark,s,cs:{x}$k.post" for x in ("train", "test")}
        for name in inputs:
            align = f"gmm-global-get-post --n=20 --min-post=0.025 ubm ark:{name}$k.frames"
            self.run("posteriors", f"{align} ark:{name}$k.post", shares=True)
        start = f"ivector-extractor-init --use-weights=false --ivector-dim={rank} - extractor"
        self.run("extractor", f"gmm-global-to-fgmm ubm - | {start}")
        for _ in range(iterations):
            sums = (
                f"ivector-extractor-acc-stats --num-threads=1 extractor {inputs['train']} t$k.sums"
            )
            self.run("extractor", sums, shares=True)
            update = f"""ivector-extractor-sum-accs t*.sums all; rm t*.sums
                ivector-extractor-est --num-threads={self.jobs} extractor all extractor; rm all"""
            self.run("extractor", update)
        for name, given in inputs.items():
            extract = f"ivector-extract --compute-objf-change=false extractor {given}"
            self.run("extraction", f"{extract} ark:{name}$k.vectors", shares=True)

    def scores(
        self, train: fastfa.Corpus, test: fastfa.Corpus, trials: fastfa.Trials, dim: int
    ) -> list[float]:
        speakers: dict[int, list[str]] = {}
        for row, speaker in enumerate(train.labels.speaker_codes().tolist()):
            speakers.setdefault(speaker, []).append(f"{row:09}")
        self.write("spk2utt", [f"s{s} {' '.join(keys)}" for s, keys in speakers.items()])
        self.write("utt2spk", [f"{key} s{s}" for s, keys in speakers.items() for key in keys])
        rows = test.labels.index.rows(trials.names, trials.source)
        pairs = zip(rows[trials.enrol], rows[trials.test], strict=True)
        self.write("pairs", [f"{a:09} {b:09}" for a, b in pairs])
        script = f"""
            centred() {{ cat $1*.vectors | ivector-subtract-global-mean mean ark:- ark:-; }}
            cat train*.vectors | ivector-mean ark:- mean
            centred train | ivector-compute-lda --dim={dim} ark:- ark:utt2spk lda
            for part in train test; do
                centred $part | transform-vec lda ark:- ark:- |
                    ivector-normalize-length ark:- ark:$part.ready
            done
            ivector-compute-plda ark:spk2utt ark:train.ready plda
            ivector-plda-scoring plda ark:test.ready ark:test.ready pairs scores"""
        self.run("back end", script)
        return [float(line.split()[2]) for line in (self.work / "scores").read_text().splitlines()]
