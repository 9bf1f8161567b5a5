"""The memory that a process really takes, against its --max-memory."""

import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import fastfa
from fastfa.compute.machine import parse_size

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

MEASURED = """
import sys
from fastfa.cli import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""


def run(*arguments):
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def peak_of(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    return 1024 * int(result.stdout.split()[-1])


def least_cap(*arguments):
    """The amount that the refusal of a tiny cap names."""
    return re.search(r"needs about (\S+)", run(*arguments, "--max-memory", "1M").stderr)[1]


def repeated(voices, corpus, times):
    for speaker in (voices / "train").glob("v*"):
        (corpus / speaker.name).mkdir(parents=True)
        for copy in range(times):
            (corpus / speaker.name / f"copy{copy}").symlink_to(speaker)
    return corpus


def test_training_and_scoring_keep_to_the_least_cap_that_they_accept(voices, trained, tmp_path):
    corpus, model = repeated(voices, tmp_path / "copies", 44), tmp_path / "model.npz"
    train = "train", corpus, "-o", model, "--embedding", "ivector+lvm", "--iterations", 1
    train += "--components", 256, "--rank", 50, "--no-augment"
    cap = least_cap(*train)
    assert peak_of(*train) > parse_size(cap)  # so the cap has work to do
    assert peak_of(*train, "--max-memory", cap) < parse_size(cap)

    fastfa.draw_trials(fastfa.Corpus.read(corpus).labels).write(tmp_path / "trials")
    score = "score", model, corpus, tmp_path / "trials", "-o", tmp_path / "scores"
    cap = least_cap(*score)
    assert peak_of(*score, "--max-memory", cap) < parse_size(cap)


def test_copies_and_their_calibration_keep_to_the_cap(voices, trained, tmp_path):
    train = "train", repeated(voices, tmp_path / "copies", 6), "-o", tmp_path / "model.npz"
    cap = least_cap(*train)
    assert peak_of(*train, "--max-memory", cap) < parse_size(cap)


def test_one_trial_from_a_large_index_takes_little_memory(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = rng.normal(size=(400, 50)).astype(np.float32)
    fastfa.Verifier(calibration=False).fit(x, np.arange(400) % 40).save("model")
    fastfa.Vectors(x).write("small.scp")
    lines = (tmp_path / "small.scp").read_text().splitlines()
    many = (f"copy{k}-{line}\n" for k in range(1000) for line in lines)
    (tmp_path / "large.scp").write_text("\n".join(lines) + "\n" + "".join(many))
    (tmp_path / "list").write_text("1 2\n")
    _, small, large = (  # the first run may compile
        peak_of("score", "model", f"{index}.scp", "list", "-o", "scores")
        for index in ("small", "small", "large")
    )
    assert large < small + 2**24


def test_diarising_keeps_to_the_least_cap_that_it_accepts(voices, trained, tmp_path):
    speech = [fastfa.read_audio(path)[0] for path in sorted((voices / "test").rglob("*.wav"))]
    soundfile.write(tmp_path / "long.wav", np.tile(np.concatenate(speech), 15), 16000)
    diarise = "diarise", voices / "model.npz", tmp_path / "long.wav", "-o", tmp_path / "rttm"
    run(*diarise)  # compiles
    cap = least_cap(*diarise)
    assert peak_of(*diarise, "--max-memory", cap) < parse_size(cap)
