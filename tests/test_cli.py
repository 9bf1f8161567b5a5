import json
import shutil

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import fastfa
from fastfa import read_scores


@pytest.fixture
def here(voices, trained, tmp_path, monkeypatch):
    shutil.copytree(voices, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_demo_tells_unseen_voices_apart(cli):
    line = next(line for line in cli("demo").splitlines() if line.startswith("EER"))
    assert float(line.split()[1].rstrip("%")) < 10


def test_train_embed_score_and_eval(here, cli, trained, trials):
    expected = trained.score("test", trials)
    assert "calibrated" in cli("train", "train", "-o", "m.npz", "--threads", 1)
    for vectors in ("v.npz", "v.ark", "v.scp"):
        cli("embed", "m.npz", "test", "-o", vectors)
        cli("score", "m.npz", vectors, "trials", "-o", "scores")
        assert_allclose(read_scores("scores", trials), expected, atol=1e-4)
    names = [line.split()[:2] for line in (here / "scores").read_text().splitlines()]
    assert names == [line.split()[:2] for line in (here / "trials").read_text().splitlines()]

    got = json.loads(cli("eval", "scores", "trials", "--json", "--prior", 0.1, "--plot", "p.png"))
    assert got == pytest.approx(
        fastfa.evaluate(expected, trials.is_target, fastfa.Cost(0.1)), abs=1e-4
    )
    assert (here / "p.png").read_bytes().startswith(b"\x89PNG")

    (here / "v.utt2speech").unlink()
    (here / "v.extras").unlink()
    assert "lacks 'seconds'" in cli("score", "m.npz", "v.ark", "trials", "-o", "s", fails=True)
    cli("score", "m.npz", "v.ark", "trials", "-o", "raw", "--raw")
    got = json.loads(cli("eval", "scores", "trials", "--baseline", "raw", "--json"))
    assert got["intervals"]["eer"]["low"] < got["eer"] < got["intervals"]["eer"]["high"]
    raw = fastfa.cllr(read_scores("raw", trials), trials.is_target)
    assert got["difference"]["cllr"]["value"] == pytest.approx(got["cllr"] - raw)


def test_verify_equals_scoring_with_an_enrolment_map(here, cli):
    *enrol, test = sorted((here / "test/v1x000").rglob("*.wav"))[:4]
    (here / "map").write_text(f"ann {' '.join(path.stem for path in enrol)}\n")
    (here / "list").write_text(f"ann {test.stem}\n")
    cli("score", "model.npz", "test", "list", "--enrol", "map", "-o", "scores")
    got = json.loads(cli("verify", "model.npz", *enrol, test, "--json", "--prior", 1e-9))
    assert got["score"] == pytest.approx(float((here / "scores").read_text().split()[2]), abs=1e-3)
    assert got["decision"] == "different speakers"
    assert "decision  same speaker" in cli("verify", "model.npz", *enrol, test)
    assert "uncalibrated" in cli("verify", "model.npz", *enrol, test, "--raw")


def test_score_files_are_fused_by_name(here, cli, trials, rng):
    a, b = (rng.normal(size=len(trials)) + k * trials.is_target for k in (2, 1))
    order = rng.permutation(len(trials))
    fastfa.write_scores("a", trials, a)
    fastfa.write_scores("b", trials.subset(order), b[order])
    cli("calibrate", "a", "b", "--dev-scores", "a", "b", "--dev-trials", "trials", "-o", "fused")
    both = np.column_stack([a, b])
    expected = fastfa.Calibration().fit(both, trials.is_target).transform(both)
    assert_allclose(read_scores("fused", trials), expected, atol=1e-4)


def test_a_model_is_adapted_and_then_calibrated_again(here, cli):
    assert cli("adapt", "model.npz", "test", "-o", "a.npz").endswith(" uncalibrated\n")
    assert " calibrated on 12 new speakers\n" in cli("recalibrate", "a.npz", "test", "-o", "b.npz")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere -o m", "cannot find the corpus nowhere"),
        ("train train -o no/m", "make the folder no"),
        ("train train -o m --components 0", "components must be"),
        ("train train -o m -q --dim 5", "--dim would have no effect: it needs a --reduction"),
        ("train train -o m --threads 0", "threads must be"),
        ("train train -o m --max-memory much", "like 3G"),
        ("score model.npz train trials -o s", "unknown recording"),
        ("score model.npz test trials -o trials", "would be lost"),
        ("score trials test trials -o s", "not a fastfa model"),
        ("embed model.npz test -o v.txt", "must end in .npz"),
        ("verify model.npz trials absent.wav", "trials is unreadable"),
        ("verify model.npz a b --prior 2", "prior must lie"),
        ("eval trials targets", "targets has no non-target trials"),
        ("import-kaldi trials -o m", "not the expected Kaldi object"),
    ],
)
def test_a_mistake_gets_one_message(here, cli, command, message):
    (here / "targets").write_text("a b target\n")
    (line,) = cli(*command.split(), fails=True).splitlines()
    assert line.startswith("fastfa: error: ")
    assert message in line
    assert not {"m", "s"} & {path.name for path in here.iterdir()}


@pytest.mark.parametrize("extra", [(), ("--by-sex",)])
def test_the_lvm_experiment(here, cli, extra):
    text = cli(
        "experiment", "lvm", "train", "test", "trials", "-o", "out", "--components", 8, *extra
    )
    rows = json.loads((here / "out/results.json").read_text())
    assert {(x["system"], x["sex"]) for x in rows} >= {
        (system, sex)
        for system in ("map", "jfa", "ivector", "lvm", "lvm+", "lvm-tied")
        for sex in ("all", "f", "m")
    }
    assert max(x["eer"] for x in rows if x["sex"] == "all") < 0.35
    assert "Gaussians: lowered from the paper's 512 to 8" in text
    row = next(x for x in rows if (x["system"], x["sex"]) == ("lvm+", "all"))
    assert f"| LVM+ | {100 * row['eer']:.2f} |" in (here / "out/results.md").read_text()
    assert (here / "out/det.png").exists()


def test_the_hlda_experiment_agrees_with_training_one_system(here, cli, trials):
    for part in ("train", "test"):
        cli("embed", "model.npz", part, "-o", f"{part}.npz")
    without_spectra = fastfa.Vectors.read("train.npz")
    del without_spectra.arrays["profile"]
    cli("experiment", "hlda", "train.npz", "test.npz", "trials", "-o", "out")
    rows = json.loads((here / "out/results.json").read_text())
    for name in ("lda", "shlda", "uhlda"):
        (row,) = [x for x in rows if (x["system"], x["sex"], x["q"]) == (name, "all", 18)]
        scores = (
            fastfa.Verifier(reduction=name, dim=18, speaker_rank=13)
            .fit(without_spectra)
            .score("test.npz", trials, raw=True)
        )
        assert row["cllr"] == pytest.approx(fastfa.cllr(scores, trials.is_target), rel=1e-3)


def test_the_hlda_experiment_on_audio(here, cli):
    cli("experiment", "hlda", "train", "test", "trials", "-o", "out", "--rank", 16)
    rows = json.loads((here / "out/results.json").read_text())
    assert len({(x["p"], x["q"]) for x in rows if x["system"] == "hlda"}) == 48
    by_length = json.loads((here / "out/duration.json").read_text())
    short, whole = ([x["eer"] for x in by_length if x["test_seconds"] == cut] for cut in (1, None))
    assert np.mean(short) > np.mean(whole)
    assert {f"figure{k}.png" for k in (1, 2, 3)} < {path.name for path in (here / "out").iterdir()}


@pytest.fixture
def data(here, cli):
    """A Kaldi folder of the test voices, their vectors, and scores of them."""
    (here / "data").mkdir()
    shutil.copytree("test", "audio")
    corpus = fastfa.Corpus.read("audio")
    lists = {"wav.scp": [x.path for x in corpus.recordings], "utt2spk": corpus.labels.speakers}
    for name, values in lists.items():
        lines = (f"{key} {value}\n" for key, value in zip(corpus.ids, values, strict=True))
        (here / "data" / name).write_text("".join(lines))
    cli("embed", "model.npz", "data", "-o", "x.scp")
    cli("score", "model.npz", "x.scp", "trials", "-o", "scores.png")
    shutil.copy("model.npz", "m.npz")
    return here


@pytest.mark.parametrize(
    "command",
    [
        "embed m.npz data -o data/wav.scp",
        "embed m.npz data -o m.npz",
        "trials data -o data/utt2spk",
        "trials audio -o audio/spk2gender",
        "train audio -o audio/v1x000/day0/v1x000-0-0.wav",
        "score m.npz x.scp trials -o x.ark",
        "score m.npz x.ark trials -o data/../x.utt2speech",
        "score m.npz audio trials --cohort x.scp -o x.ark",
        "recalibrate m.npz data -o m.npz",
        "eval scores.png trials --plot scores.png",
        "calibrate scores.png --dev-scores scores.png --dev-trials trials -o scores.png",
    ],
)
def test_no_output_replaces_a_file_that_the_run_reads(data, cli, command):
    before = (data / command.split()[-1]).read_bytes()
    assert "is an input, and would be lost" in cli(*command.split(), fails=True)
    assert (data / command.split()[-1]).read_bytes() == before


def test_python_protects_a_corpus_from_its_vectors(data, trained):
    with pytest.raises(fastfa.FastfaError, match="would be lost"):
        trained.embed_to("data/wav.scp", fastfa.Corpus.read("data"))


def test_train_and_trials_say_what_they_found(here, cli, caplog):
    cli("trials", "test", "-o", "t")
    assert (
        "12 speakers (v1x000, v1x001, v1x002, v1x003 and 8 more), 36 sessions, 72 rec"
        in caplog.text
    )
    assert "0.04 hours" in caplog.text
    x = np.random.default_rng(0).normal(size=(60, 5))
    fastfa.Vectors(np.hstack([x, x[:, :2]]), speakers=np.arange(60) % 6).write("v.npz")
    assert "2 of 7 dimensions dropped" in cli("train", "v.npz", "-o", "m")
    assert "6 speakers" in caplog.text


def test_a_side_picks_the_channel(here, cli, trained):
    ann, bob = (sorted((here / "test" / x).rglob("*.wav")) for x in ("v1x000", "v1x002"))
    (here / "calls").mkdir()
    for name, pair in {"one": (ann[0], bob[0]), "two": (ann[3], bob[3])}.items():
        sides = [np.pad(x := soundfile.read(path)[0], (0, 60000 - len(x))) for path in pair]
        soundfile.write(f"calls/{name}.sph", np.column_stack(sides), 16000, format="NIST")
    (here / "map").write_text("modelid\tsegmentid\tside\nbob\tone.sph\tb\n")
    (here / "key").write_text("modelid segmentid side targettype\nbob two a imp\nbob two b tgt\n")
    cli("score", "model.npz", "calls", "key", "--enrol", "map", "--channel", 1, "-o", "scores")
    expected = [trained.verify(bob[0], test).score for test in (ann[3], bob[3])]
    assert_allclose(read_scores("scores", fastfa.Trials.read("key")), expected, atol=1e-3)

    cli("embed", "model.npz", "calls", "--channel", 1, "-o", "v.npz")
    error = cli("score", "model.npz", "v.npz", "key", "--enrol", "map", "-o", "s", fails=True)
    assert "side b of one.sph, two.sph is wanted" in error


@pytest.mark.parametrize("source", ["audio", "v.npz", "v.scp"])
def test_unusable_recordings_cost_only_their_own_trials(data, cli, trained, trials, caplog, source):
    expected, bad = trained.score("test", trials), "v1x003/day1/v1x003-1-0.wav"
    soundfile.write(f"audio/{bad}", np.sin(np.arange(800)), 16000)
    assert "--skip-unusable" in cli("embed", "m.npz", "audio", "-o", "v.npz", fails=True)
    if source != "audio":
        cli("embed", "m.npz", "audio", "-o", source, "--skip-unusable")
        assert len(fastfa.Vectors.read(source)) == 71
    cli("score", "m.npz", source, "trials", "-o", "s", "--skip-unusable")
    lost = (np.array(trials.names)[[trials.enrol, trials.test]] == bad).any(axis=0)
    assert f"skipped {bad}: too short" in caplog.text
    assert f"{lost.sum()} of {len(trials)} trials get no score" in caplog.text
    got = read_scores("s", trials, skip_missing=True)
    assert_allclose(got, np.where(lost, np.nan, expected), atol=1e-3)
    assert "--skip-missing" in cli("eval", "s", "trials", fails=True)
    results = json.loads(cli("eval", "s", "trials", "--skip-missing", "--json"))
    assert results["targets"] == trials.is_target[~lost].sum()

    good, test = "v1x003-0-0", "v1x003-2-0"
    pairs = fastfa.Trials.from_pairs([("some", test), ("none", test), (good, test)])
    models = {"some": [bad, good], "none": [bad]}
    some, none, alone = trained.score(source, pairs, enrolment=models, skip_unusable=True)
    assert some == pytest.approx(alone)
    assert np.isnan(none)


def test_enrolment_from_another_corpus(here, cli, trained):
    files = sorted((here / "test").rglob("*.wav"))
    for folder, file in (("left", files[0]), ("right", files[3])):
        (here / folder).mkdir()
        shutil.copy(file, f"{folder}/same-name.wav")
    (here / "list").write_text("same-name same-name\n")
    cli("embed", "model.npz", "left", "-o", "left.npz")
    for left in ("left", "left.npz"):
        cli("score", "model.npz", "right", "list", "--enrol-from", left, "-o", "s")
        score = float((here / "s").read_text().split()[2])
        assert score == pytest.approx(trained.verify(files[0], files[3]).score, abs=1e-3)


def test_eval_takes_labelled_infinite_and_reversed_scores(here, cli, caplog):
    lines = [
        "a b inf tgt",
        "a c 2.0 imp",
        "a d 1.0 tgt",
        "a e -inf imp",
        "b c 3.5 tgt",
        "b d 0.5 imp",
    ]
    (here / "s").write_text("\n".join(lines))
    got = json.loads(cli("eval", "s", "--json", "--plot", "p.png"))
    assert (got["eer"], got["usual_eer"]) == pytest.approx((1 / 6, 1 / 3))
    assert "convex hull" in cli("eval", "s")
    assert "sign reversed" not in caplog.text
    (here / "s").write_text("a b -inf tgt\na c 1.5 imp\n")
    assert json.loads(cli("eval", "s", "--json"))["cllr"] is None
    assert "with the sign reversed, the EER would be 0.00%" in caplog.text


@pytest.mark.parametrize("text", ["a b 1\na c 0\n", "1 a b\n0 a c\n"])
def test_a_trial_list_alone_is_not_taken_for_scores(here, cli, text):
    (here / "list").write_text(text)
    assert "lacks scores or labels" in cli("eval", "list", fails=True)
