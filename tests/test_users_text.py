"""Names stay text wherever they are shown or written, and no model holds any."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import fastfa
from fastfa import FastfaError, Turn, Vectors
from fastfa.evaluation import plots

HOSTILE = "a\x1b[2J\nb\u202e"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def gallery(rng):
    speakers = np.arange(15).repeat(3)
    x = 3 * rng.normal(size=(15, 16))[speakers] + rng.normal(size=(45, 16))
    fastfa.Gallery("cosine").add(Vectors(x, speakers=speakers)).save("g.npz")
    return x


def test_a_name_cannot_act_on_the_screen(gallery, cli):
    Vectors(gallery[:1], [HOSTILE]).write("v.npz")
    assert cli("identify", "cosine", "g.npz", "v.npz").startswith(r"a\x1b[2J\nb\u202e 0 ")
    message = cli("embed", "cosine", HOSTILE, "-o", "x.npz", fails=True)
    assert message.count("\n") == 1
    assert "\x1b" not in message


def test_a_name_outside_the_consoles_encoding_is_escaped(gallery):
    Vectors(gallery[:1], ["山田"]).write("v.npz")
    command = [sys.executable, "-m", "fastfa", "identify", "cosine", "g.npz", "v.npz"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.stdout.startswith(rb"\u5c71\u7530 0 "), done.stderr


def test_a_name_cannot_break_an_rttm_or_an_svg(here):
    turns = [Turn(HOSTILE, 0, 1, HOSTILE + "--><x")]
    fastfa.write_rttm("x.rttm", turns)
    assert fastfa.read_rttm("x.rttm") == [Turn("a_[2J_b_", 0, 1, "a_[2J_b_--><x")]
    plots.save_figure(plots.plot_timeline(turns), "x.svg")
    assert ElementTree.parse("x.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "+1", "-1+x", "a,=1+1"])
def test_a_name_does_not_become_a_formula(name):
    with pytest.raises(FastfaError, match="for a formula"):
        fastfa.write_scores("x.CSV", [("a", name)], [0.5])
    fastfa.write_scores("x.txt", [("a", name)], [0.5])
    assert fastfa.read_scores("x.txt", [("a", name)]) == [0.5]


def test_a_kaldi_key_may_have_a_japanese_space(rng):
    Vectors(rng.normal(size=(2, 3)), ids := ["山田\u3000太郎", "b"]).write("x.scp")
    assert Vectors.read("x.scp").ids == ids


def test_a_model_holds_no_path_and_nothing_of_a_name(voices, here):
    shutil.copytree(voices / "train", "train")
    shutil.copytree(voices / "test/v1x000", "secret-noise")
    (here / "train/v0x000/secret.wav").touch()
    options = {"components": 4, "rank": 10, "noise": here / "secret-noise"}
    model = fastfa.Verifier(**options).fit("train", skip_unusable=True)
    assert model.skipped_ == ["v0x000/secret.wav"]
    model.save("model.npz")
    with np.load("model.npz") as arrays:
        assert "secret" not in str(arrays["header"])

    vectors = model.embed(voices / "test")
    for prefix in ("ann", "bob"):  # the same model, whatever the speakers are called
        names = [prefix + name for name in vectors.labels.speakers]
        fastfa.Verifier().fit(vectors.relabelled(speakers=names)).save(prefix)
    with np.load("ann") as first, np.load("bob") as second:
        assert all(np.array_equal(first[name], second[name]) for name in first)


def test_the_starter_has_no_hashes_of_names():
    with np.load(os.path.join(os.path.dirname(fastfa.__file__), "starter.npz")) as arrays:
        roster = json.loads(str(arrays["header"]))["model"]["extractor_"]["roster"]
    assert roster.keys() == {"class", "centre", "signs", "of_recordings"}
