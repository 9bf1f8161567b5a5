import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastfa
from fastfa import read_scores


@pytest.fixture
def here(voices, trained, tmp_path, monkeypatch):
    for name in ("train", "test", "trials", "model.npz"):
        (tmp_path / name).symlink_to(voices / name)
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
    assert cli("recalibrate", "a.npz", "test", "-o", "b.npz").endswith(" calibrated\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere -o m", "cannot find the corpus nowhere"),
        ("train train -o no/m", "make the folder no"),
        ("train train -o m --components 0", "components must be"),
        ("train train -o m --dim 5", "--dim needs a --reduction"),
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
        for system in ("ivector", "lvm", "lvm+", "lvm-tied")
        for sex in ("all", "f", "m")
    }
    assert max(x["eer"] for x in rows if x["sex"] == "all") < 0.35
    assert "Gaussians: lowered from the paper's 512 to 8" in text
    assert f"| LVM+ | {100 * rows[6]['eer']:.2f} |" in (here / "out/results.md").read_text()
    assert (here / "out/det.png").exists()


def test_the_hlda_experiment_agrees_with_training_one_system(here, cli, trials):
    for part in ("train", "test"):
        cli("embed", "model.npz", part, "-o", f"{part}.npz")
    cli("experiment", "hlda", "train.npz", "test.npz", "trials", "-o", "out")
    rows = json.loads((here / "out/results.json").read_text())
    for name in ("lda", "shlda", "uhlda"):
        (row,) = [x for x in rows if (x["system"], x["sex"], x["q"]) == (name, "all", 18)]
        scores = (
            fastfa.Verifier(reduction=name, dim=18, speaker_rank=13)
            .fit("train.npz")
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
