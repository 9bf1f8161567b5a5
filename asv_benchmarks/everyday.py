"""What users call. This is the default set of ``scripts/compare-with-main``.

It uses documented names alone, so that it runs on any commit. What a commit lacks is skipped.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

import fastfa
from fastfa.synthetic import Voice, write_corpus

SPEAKERS = 16 if os.environ.get("FASTFA_BENCH_SMALLEST") else 48
TRIALS, SAMPLES_PER_SECOND = 2_000_000, 100


def setup_cache() -> str:
    """Make the data and a model, which also compiles the kernels."""
    write_corpus("train", SPEAKERS, seconds=5)
    files = sorted(Path("train").rglob("*.wav"))
    for path in files[:100]:
        copy = Path("ogg", *path.parts[1:]).with_suffix(".ogg")
        copy.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(copy, *soundfile.read(path))
    rng = np.random.default_rng(0)
    voices = [Voice.random(rng, sex) for sex in "fmfm"]
    turns = [voice.speak(5, rng) for voice in voices * 15]
    soundfile.write("talk.wav", np.concatenate(turns), 16000)
    for name, voice in zip("ab", voices, strict=False):
        soundfile.write(f"{name}.wav", voice.speak(8, rng), 16000)
    model = fastfa.Verifier().fit("train")
    model.save("model.npz")
    model.embed("train").write("vectors.npz")
    return os.getcwd()


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "fastfa", *map(str, words), "--quiet"]


class Everyday:
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

    def setup(self, folder: str) -> None:
        os.chdir(folder)
        self.model, self.vectors = fastfa.load("model.npz"), fastfa.Vectors.read("vectors.npz")
        self.model.verify("a.wav", "b.wav")


class Train(Everyday):
    def time_defaults(self, _: str) -> None:
        fastfa.Verifier().fit("train")

    def time_spilling_to_disk(self, _: str) -> None:
        """With a folder to work in, every chunk is written there and read back."""
        shutil.rmtree("work", ignore_errors=True)
        fastfa.Verifier(augment=False).fit("train", work_dir="work")

    def peakmem_defaults(self, _: str) -> None:
        fastfa.Verifier().fit("train")

    def track_time_on_all_threads_over_one(self, _: str) -> float:
        """The inverse of the speed-up, as asv takes a rise for a regression."""
        seconds = []
        for threads in (None, None, 1):  # the first run loads the kernels
            start = time.perf_counter()
            fastfa.Verifier().fit("train", threads=threads)
            seconds.append(time.perf_counter() - start)
        return seconds[1] / seconds[2]


class Lock(Everyday):
    def setup(self, folder: str) -> None:
        os.chdir(folder)
        self.spy = shutil.which("py-spy", path=os.path.dirname(sys.executable))
        if not self.spy:
            raise NotImplementedError

    def track_share_of_training(self, _: str) -> float:
        """The share of a command on one thread, start-up included, that holds Python's lock."""
        spy = self.spy, "record", "--gil", "--nonblocking", "-f", "raw", "-o", "stacks"
        train = command("train", "train", "-o", "other.npz", "--threads", 1)
        start = time.perf_counter()
        subprocess.run([*spy, "-r", str(SAMPLES_PER_SECOND), "--", *train], capture_output=True)
        seconds = time.perf_counter() - start
        samples = sum(int(line.split()[-1]) for line in Path("stacks").read_text().splitlines())
        return samples / SAMPLES_PER_SECOND / seconds


class Use(Everyday):
    def setup(self, folder: str) -> None:
        super().setup(folder)
        pairs = np.random.default_rng(0).integers(len(self.vectors), size=(2, TRIALS))
        self.trials = fastfa.Trials(self.vectors.ids, *pairs.astype(np.int32))

    def time_embed_compressed_audio(self, _: str) -> None:
        self.model.embed("ogg")

    def time_score_a_long_list(self, _: str) -> None:
        self.model.score(self.vectors, self.trials)

    def time_verify_twenty_times(self, _: str) -> None:
        for _pair in range(20):
            self.model.verify("a.wav", "b.wav")

    def time_verify_command(self, _: str) -> None:
        subprocess.run(
            command("verify", "model.npz", "a.wav", "b.wav"), check=True, capture_output=True
        )


class Tasks(Everyday):
    def setup(self, folder: str) -> None:
        if not hasattr(fastfa, "diarise"):
            raise NotImplementedError
        super().setup(folder)
        fastfa.diarise(self.model, "a.wav")

    def time_diarise_five_minutes(self, _: str) -> None:
        fastfa.diarise(self.model, "talk.wav")

    def time_identify_and_cluster(self, _: str) -> None:
        fastfa.Gallery(self.model).add(self.vectors).identify(self.vectors)
        fastfa.cluster(self.model, self.vectors)
