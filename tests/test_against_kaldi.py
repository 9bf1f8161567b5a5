"""Kaldi's own programs as the reference. They are skipped unless those are on the PATH."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastfa
import sampling
from fastfa.features.kaldi import KaldiFrontEnd
from fastfa.io.audio import Audio
from fastfa.io.kaldi.archives import read_ark, write_ark
from fastfa.synthetic import Voice
from fastfa.training.kaldi_extractor import import_ubm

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


RECIPE = """
    for part in train test; do
        compute-mfcc-feats --config=conf/mfcc.conf scp:$part/wav.scp \\
            ark,scp:$PWD/$part/raw.ark,$part/feats.scp
        compute-vad --config=conf/vad.conf scp:$part/feats.scp \\
            ark,scp:$PWD/$part/vad.ark,$part/vad.scp
        add-deltas --delta-window=3 scp:$part/feats.scp ark:- | apply-cmvn-sliding --center=true \\
            --cmn-window=300 ark:- ark:- |
            select-voiced-frames ark:- scp:$part/vad.scp ark:$part/ready
    done
    gmm-global-init-from-feats --num-gauss=32 --num-iters=5 ark:train/ready final.dubm
    gmm-global-to-fgmm final.dubm final.ubm
    ivector-extractor-init --ivector-dim=20 --use-weights=false final.ubm final.ie
    for part in train test; do
        gmm-global-get-post --n=20 --min-post=0.025 final.dubm ark:$part/ready ark:$part/post
    done
    for iteration in 1 2; do
        ivector-extractor-acc-stats final.ie ark:train/ready ark:train/post sums
        ivector-extractor-est final.ie sums final.ie
    done
    for part in train test; do
        ivector-extract final.ie ark:$part/ready ark:$part/post ark:$part.ark
    done
    ivector-extractor-copy --binary=false final.ie text.ie
    gmm-global-to-fgmm --binary=false final.dubm text.ubm

    ivector-mean ark:train.ark mean.vec
    centred() { ivector-subtract-global-mean mean.vec ark:$1.ark ark:-; }
    centred train | ivector-compute-lda --dim=12 ark:- ark:train/utt2spk lda.mat
    for part in train test; do
        centred $part | transform-vec lda.mat ark:- ark:- |
            ivector-normalize-length ark:- ark:$part.lda
    done
    ivector-compute-plda ark:train/spk2utt ark:train.lda plda
    ivector-plda-scoring plda ark:test.lda ark:test.lda pairs theirs
"""


@pytest.fixture(scope="module")
def recipe(voices, tmp_path_factory):
    """A folder in which Kaldi has gone from the synthetic voices to scores."""
    root = tmp_path_factory.mktemp("recipe")
    for part in ("train", "test"):
        files, speakers = sorted((voices / part).rglob("*.wav")), {}
        (root / part).mkdir()
        for path in files:
            speakers.setdefault(path.parts[-3], []).append(path.stem)
        lists = {
            "wav.scp": [f"{path.stem} {path}" for path in files],
            "utt2spk": [f"{path.stem} {path.parts[-3]}" for path in files],
            "spk2utt": [" ".join([name, *own]) for name, own in speakers.items()],
        }
        for name, lines in lists.items():
            (root / part / name).write_text("\n".join(lines) + "\n")
    (root / "pairs").write_text("".join(f"{a.stem} {b.stem}\n" for a in files[::5] for b in files))
    (root / "conf").mkdir()
    (root / "conf/mfcc.conf").write_text(
        "--num-ceps=15 # a comment\n--high-freq=-400\n--snip-edges=false\n--dither=0\n"
    )
    (root / "conf/vad.conf").write_text("--vad-energy-threshold=8.5\n--vad-frames-context=2\n")
    subprocess.run(["bash", "-eo", "pipefail", "-c", RECIPE], check=True, cwd=root)
    return root


def difference(first, second, listed="pairs"):
    ours, theirs = (
        fastfa.read_scores(name, fastfa.Trials.read(listed)) for name in (first, second)
    )
    return np.abs(ours - theirs)


@pytest.mark.parametrize(
    "files", [("final.dubm", "final.ie"), ("final.ubm", "final.ie"), ("text.ubm", "text.ie")]
)
def test_an_imported_system_gives_kaldis_scores(recipe, kaldi, cli, monkeypatch, files):
    monkeypatch.chdir(recipe)
    parts = "--ubm", files[0], "--extractor", files[1]
    cli(
        "import-kaldi",
        "plda",
        "--mean",
        "mean.vec",
        "--transform",
        "lda.mat",
        *parts,
        "--conf",
        "conf",
        "-o",
        "m",
    )
    for corpus in ("test", "test/feats.scp"):
        cli("score", "m", corpus, "pairs", "-o", "ours")
        assert difference("ours", "theirs").mean() < 0.02
    cli("import-kaldi", *parts, "-o", "extractor")
    ours = fastfa.load("extractor").embed("test/feats.scp").vectors
    assert np.abs(ours - fastfa.Vectors.read("test.ark").vectors).mean() < 1e-3


def test_an_imported_diagonal_ubm_gives_kaldis_posteriors(kaldi, rng):
    centres = 2 * rng.normal(size=(32, 4))  # near enough for posteriors of every size
    frames = (centres.repeat(100, axis=0) + rng.normal(size=(3200, 4))).astype(np.float32)
    write_ark("x.ark", [("x", frames)])
    kaldi("""
        gmm-global-init-from-feats --num-gauss=32 --num-iters=5 ark:x.ark final.dubm
        gmm-global-get-post --n=20 --min-post=0.025 final.dubm ark:x.ark ark:- |
            post-to-feats --post-dim=32 ark:- ark:posteriors
    """)
    ((_, theirs),) = read_ark("posteriors")
    ours = import_ubm("final.dubm").posteriors(frames).dense(32)
    assert np.abs(ours - theirs).sum(axis=1).mean() < 1e-3


def test_an_imported_system_is_recalibrated_adapted_and_retrained(
    recipe, voices, trials, monkeypatch
):
    monkeypatch.chdir(recipe)
    files = {"ubm": "final.dubm", "extractor": "final.ie", "conf": "conf"}
    model = fastfa.Verifier.from_kaldi("plda", "mean.vec", "lda.mat", **files)
    for changed in (
        model.adapted("test").calibrate("test"),
        fastfa.Verifier().fit("train", extractor=model),
    ):
        assert fastfa.eer(changed.score(voices / "test", trials), trials.is_target) < 0.25
        assert changed.verify(*sorted((voices / "test").rglob("*.wav"))[:2]).calibrated


def test_the_order_of_sre10_with_speakers_means(recipe, kaldi, cli, monkeypatch):
    monkeypatch.chdir(recipe)
    kaldi("""
        unit() { ivector-normalize-length ark:$1 ark:-; }
        ready() { ivector-subtract-global-mean unit.vec ark:- ark:- | unit -; }
        unit train.ark | ivector-mean ark:- unit.vec
        unit train.ark | ivector-compute-plda ark:train/spk2utt ark:- plda10
        unit test.ark | ivector-mean ark:test/spk2utt ark:- ark:- ark,t:num_utts.ark |
            unit - >spk_ivector.ark
        ivector-mean ark:test/spk2utt ark:test.ark ark:unused ark:binary; head -1 num_utts.ark >one
        cp spk_ivector.ark means.ark; ready <means.ark >models; unit test.ark | ready >tests
        awk '{print substr($1, 1, 6), $2}' pairs | sort -u >by-speaker
        ivector-plda-scoring --num-utts=ark:num_utts.ark plda10 ark:models ark:tests \
            by-speaker theirs10
    """)
    cli("import-kaldi", "plda10", "--mean", "unit.vec", "--normalise-first", "-o", "m10")
    for options in (
        ("--enrol", "test/spk2utt"),
        ("--enrol-from", "spk_ivector.ark"),
        ("--enrol-from", "means.ark", "--num-utts", "num_utts.ark"),
        ("--enrol-from", "means.ark", "--num-utts", "binary"),
    ):
        cli("score", "m10", "test.ark", "by-speaker", *options, "-o", "ours")
        assert difference("ours", "theirs10", "by-speaker").max() < 2e-3
    score = "score", "m10", "test.ark", "by-speaker", "--enrol-from", "means.ark", "-o", "ours"
    assert "one has no count for" in cli(*score, "--num-utts", "one", fails=True)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_audio_at_other_rates_is_resampled_as_the_options_allow(kaldi, rng, tmp_path, rate):
    soundfile.write("a.wav", Voice.random(rng).speak(2, rng, rate), rate)
    (tmp_path / "vad.conf").write_text("--vad-energy-threshold=-99")
    (tmp_path / "mfcc.conf").write_text(
        "--dither=0\n--allow-upsample=true\n--allow-downsample=true\n"
    )
    kaldi("""echo a a.wav | compute-mfcc-feats --config=mfcc.conf scp:- ark:- |
        add-deltas --delta-window=3 ark:- ark:- |
        apply-cmvn-sliding --center=true --cmn-window=300 ark:- ark:a.ark""")
    frames, *_ = KaldiFrontEnd.read(".", "final.ie", 39).features_of(Audio("a.wav"), None, False)
    assert np.abs(frames - dict(read_ark("a.ark"))["a"]).mean() < 0.01
    (tmp_path / "mfcc.conf").write_text("--sample-frequency=48000")
    with pytest.raises(fastfa.FastfaError, match="below the model's 48000 Hz"):
        KaldiFrontEnd.read(".", "final.ie", 39).features_of(Audio("a.wav"), None, False)


@pytest.mark.parametrize("kind", ["default", "lda", "imported", "with profiles"])
def test_kaldi_gives_an_exported_back_ends_scores(recipe, kaldi, cli, monkeypatch, plain, kind):
    monkeypatch.chdir(recipe)
    vectors = fastfa.Vectors.read("test.ark")
    if kind == "imported":
        model = fastfa.Verifier.from_kaldi("plda", "mean.vec", "lda.mat")
    elif kind == "with profiles":
        model, vectors = plain, fastfa.Vectors(plain.embed("test").vectors, vectors.ids)
    else:
        options = {"reduction": "lda", "dim": 9} if kind == "lda" else {}
        model = fastfa.Verifier(**options).fit(fastfa.Vectors.read("train.ark", "train/utt2spk"))
    model.save("model")
    vectors.write("given.ark")
    line = cli("export", "model", "--to", "kaldi", "-o", "exported")
    kaldi(
        line.replace("VECTORS", "given.ark").replace("TRIALS", "pairs").replace("SCORES", "kaldis")
    )
    cli("score", "model", "given.ark", "pairs", "--raw", "-o", "ours")
    assert difference("ours", "kaldis").max() < 0.01


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--use-energy=false", "line 1: fastfa implements --use-energy only as true"),
        ("--vtln-map=x", "does not implement --vtln-map"),
        ("--num-ceps=13", "gives 13 cepstra with 2 deltas, but .* takes 45"),
        ("--num-mel-bins=10", "--num-mel-bins must be at least 13, not 10"),
        ("--num-ceps=many", "'many' is no value for --num-ceps"),
    ],
)
def test_an_option_that_is_not_implemented_is_named(recipe, tmp_path, line, message):
    (tmp_path / "mfcc.conf").write_text(line)
    (tmp_path / "vad.conf").touch()
    with pytest.raises(fastfa.FastfaError, match=message):
        fastfa.Verifier.from_kaldi(
            ubm=recipe / "final.ubm", extractor=recipe / "final.ie", conf=tmp_path
        )


@given(
    st.sampled_from(["final.ie", "text.ubm", "final.ubm"]),
    st.integers(0, 900),
    st.binary(max_size=3),
    st.booleans(),
)
def test_a_damaged_model_is_read_or_named(recipe, name, place, noise, is_cut):
    data, path = bytearray((recipe / name).read_bytes()), recipe / f"damaged-{name}"
    data[place : place + len(noise)] = noise
    path.write_bytes(data[: 40 * place] if is_cut else data)
    files = {"ubm": recipe / "final.dubm", "extractor": recipe / "final.ie"}
    try:
        model = fastfa.Verifier.from_kaldi(
            **files | {"extractor" if ".ie" in name else "ubm": path}
        )
    except fastfa.FastfaError as error:
        assert "damaged-" in str(error)
    else:
        assert not is_cut
        assert "rank 20" in model.describe()


def test_the_simple_length_normalisation_of_sre08(recipe, kaldi, cli, monkeypatch):
    monkeypatch.chdir(recipe)
    kaldi("""
        unit() { ivector-normalize-length ark:$1 ark:-; }
        centred() { ivector-subtract-global-mean mean08 ark:- ark:-; }
        unit train.ark | ivector-compute-plda ark:train/spk2utt ark:- plda08
        unit test.ark | ivector-mean ark:- mean08
        unit test.ark | ivector-mean ark:test/spk2utt ark:- ark:- ark,t:counts08 | unit - |
            centred >models08
        unit test.ark | centred >tests08
        awk '{print substr($1, 1, 6), $2}' pairs | sort -u >trials08
        ivector-plda-scoring --simple-length-normalization=true --num-utts=ark:counts08 plda08 \
            ark:models08 ark:tests08 trials08 theirs08
    """)
    options = "--normalise-first", "--no-length-norm", "--simple-length-normalization=true"
    cli("import-kaldi", "plda08", "--mean", "mean08", *options, "-o", "m08")
    cli("score", "m08", "test.ark", "trials08", "--enrol", "test/spk2utt", "-o", "ours")
    assert difference("ours", "theirs08", "trials08").max() < 2e-3


def test_an_extractor_with_no_mean_normalisation_and_no_named_window(recipe, kaldi, cli, tmp_path):
    shutil.copy(recipe / "final.ie", tmp_path)
    (tmp_path / "delta_opts").write_text("--delta-order=2")
    kaldi(f"""
        mkdir data; apply-cmvn-sliding scp:{recipe}/test/feats.scp ark,scp:raw,data/feats.scp
        add-deltas $(cat delta_opts) ark:raw ark:ready
        gmm-global-get-post --n=20 --min-post=0.025 {recipe}/final.dubm ark:ready ark:post
        ivector-extract final.ie ark:ready ark:post ark:theirs.ark
    """)
    parts = "--ubm", recipe / "final.dubm", "--extractor", "final.ie"
    cli("import-kaldi", *parts, "--apply-cmn", "false", "-o", "model")
    ours = fastfa.load("model").embed("data").vectors
    assert np.abs(ours - fastfa.Vectors.read("theirs.ark").vectors).mean() < 1e-4
