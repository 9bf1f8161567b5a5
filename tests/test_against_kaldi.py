"""Kaldi's own programs as the reference. They are skipped unless those are on the PATH."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import fastfa
import sampling
from fastfa.io.kaldi_archives import read_ark, write_ark
from fastfa.synthetic import Voice

pytestmark = pytest.mark.skipif(not shutil.which("ivector-plda-scoring"), reason="needs Kaldi")


@pytest.fixture
def kaldi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda script: subprocess.run(["bash", "-eo", "pipefail", "-c", script], check=True)


def test_mfcc_and_deltas(kaldi, rng):
    samples = (Voice.random(rng).speak(2, rng) * 32767).astype(np.int16)
    soundfile.write("a.wav", samples, 16000)
    kaldi(
        "echo a a.wav | compute-mfcc-feats --dither=0 --num-ceps=19 --num-mel-bins=30 "
        "--high-freq=7600 scp:- ark:- | add-deltas ark:- ark:a.ark"
    )
    assert_allclose(
        fastfa.add_deltas(fastfa.mfcc(samples, 16000)), dict(read_ark("a.ark"))["a"], atol=5e-3
    )


def test_a_diagonal_ubm(kaldi, rng):
    x = sampling.frames(rng, 3000, *sampling.mixture(rng, 6, 5))
    write_ark("x.ark", [("x", x)], "x.scp")
    kaldi(
        "gmm-global-init-from-feats --num-gauss=6 --num-iters=3 scp:x.scp ubm\n"
        "gmm-global-copy --binary=false ubm ubm.txt\n"
        "gmm-global-get-frame-likes ubm ark:x.ark ark:l.ark"
    )
    for name in ("ubm", "ubm.txt"):
        ubm = fastfa.UBM.from_kaldi(name)
        ubm.prune = 0
        assert_allclose(ubm.posteriors(x).logliks, dict(read_ark("l.ark"))["x"], atol=2e-3)


@pytest.mark.parametrize("adapt", [False, True])
def test_an_imported_and_adapted_plda(kaldi, rng, cli, tmp_path, adapt):
    model = sampling.covariance(rng, 12), sampling.covariance(rng, 12)
    x, labels = sampling.speakers(rng, [6] * 100, *model, mean=2)
    ids = [f"u{k:03}" for k in range(len(x))]
    fastfa.Vectors(x, ids).write("x.ark")
    fastfa.Vectors(x @ sampling.covariance(rng, 12), ids).write("y.ark")
    (tmp_path / "utt2spk").write_text(
        "".join(f"{u} s{s:02}\n" for u, s in zip(ids, labels, strict=True))
    )
    (tmp_path / "spk2utt").write_text(
        "".join(f"s{s:02} {' '.join(ids[6 * s : 6 * s + 2 + s % 5])}\n" for s in range(100))
    )
    (tmp_path / "trials").write_text("".join(f"s{s:02} {u}\n" for s in range(9) for u in ids[:50]))
    kaldi(f"""
        centred() {{ ivector-subtract-global-mean mean ark:$1 ark:-; }}
        ready() {{ centred $1 | transform-vec lda ark:- ark:- |
                  ivector-normalize-length ark:- ark:$1.ready; }}
        ivector-mean ark:x.ark mean; ivector-mean ark:spk2utt ark:y.ark ark:models ark,t:counts
        centred x.ark | ivector-compute-lda --dim=8 ark:- ark:utt2spk lda
        ready x.ark; ready y.ark; ready models
        ivector-compute-plda ark:spk2utt ark:x.ark.ready plda
        {"ivector-adapt-plda plda ark:y.ark.ready" if adapt else "cp plda"} final
        ivector-plda-scoring --num-utts=ark:counts final ark:models.ready ark:y.ark.ready \
            trials theirs
    """)
    cli("import-kaldi", "plda", "--mean", "mean", "--transform", "lda", "-o", "model")
    if adapt:
        cli("adapt", "model", "y.ark", "-o", "adapted", "--within", 0.3)
    cli(
        "score",
        "adapted" if adapt else "model",
        "y.ark",
        "trials",
        "--enrol",
        "spk2utt",
        "-o",
        "ours",
    )
    trials = fastfa.Trials.read("trials")
    assert_allclose(*(fastfa.read_scores(name, trials) for name in ("ours", "theirs")), atol=1e-3)
