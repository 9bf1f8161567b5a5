"""Identifying, clustering and auditing."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import fastfa
from fastfa import Corpus, FastfaError, Gallery, Vectors, Verifier
from fastfa.tasks import clustering, gallery


def people(rng, count, each, spread=1.0):
    speakers = np.arange(count).repeat(each)
    x = spread * rng.normal(size=(count, 48))[speakers] + rng.normal(size=(count * each, 48))
    return Vectors(x, speakers=[f"p{k}" for k in speakers])


@pytest.fixture(scope="module")
def model():
    return Verifier().fit(people(np.random.default_rng(1), 300, 6))


@pytest.fixture
def here(voices, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(voices / "model.npz", "model.npz")
    shutil.copytree(voices / "test", "test")
    return tmp_path


@pytest.mark.parametrize("shortlist", [100, 5])
def test_probabilities_follow_bayes_rule(rng, model, monkeypatch, shortlist):
    monkeypatch.setattr(gallery, "_SHORTLIST", shortlist)
    monkeypatch.setattr(gallery.Line, "fit", lambda *_: gallery.Line())
    everyone = people(rng, 30, 3)
    known, tests = (
        everyone.subset([k for k in range(60) if k % 3]),
        everyone.subset(range(0, 90, 3)),
    )
    saved = Gallery(model).add(known)
    enrolment = {x: [k for k in known.ids if f"p{int(k) // 3}" == x] for x in saved.speakers}
    joint = 0.8 / 20 * np.exp(model.score_matrix(known, tests, enrolment=enrolment).T)
    expected = np.column_stack([joint, np.full(30, 0.2)])
    for answer, row in zip(saved.identify(tests, prior=0.8), expected, strict=True):
        shares = dict(zip([*saved.speakers, None], row / row.sum(), strict=True))
        assert answer.speaker == max(shares, key=shares.get)
        assert (answer.probability, answer.nobody) == pytest.approx(
            (shares[answer.speaker], shares[None])
        )
        assert answer.speakers == pytest.approx({name: shares[name] for name in answer.speakers})
        assert len(answer.speakers) == min(shortlist, 20)


def test_a_gallery_is_made_changed_and_used_from_the_shell(here, cli):
    first, *_, last = sorted((here / "test/v1x000").rglob("*.wav"))
    probe = shutil.move(last, "my call.wav")
    assert "12 speaker(s); new: v1x000" in cli("enrol", "model.npz", "test", "-o", "g")
    assert os.name == "nt" or (here / "g").stat().st_mode & 0o077 == 0
    assert b"v1x000-0-0" not in (here / "g").read_bytes().replace(b"\0", b"")
    cli("identify", "model.npz", "g", probe, first, "-o", "table")
    name, speaker, probability = (here / "table").read_text().splitlines()[0].split("\t")
    assert (name, speaker) == (probe, "v1x000")

    cli("enrol", "model.npz", "test", "-o", "g")  # adds nothing
    (again,) = json.loads(cli("identify", "model.npz", "g", probe, "--json"))
    assert again["probability"] == pytest.approx(float(probability), abs=1e-5)
    assert again["nobody"] + sum(again["speakers"].values()) == pytest.approx(1)
    assert "same speaker" in cli("verify", "model.npz", "v1x000", probe, "--gallery", "g")

    assert "removed: v1x000" in cli("enrol", "model.npz", "-o", "g", "--remove", "v1x000")
    assert "unknown" in cli("identify", "model.npz", "g", probe)
    assert "new: Ann Lee" in cli("enrol", "model.npz", first, "--name", "Ann Lee", "-o", "g")
    assert "new: my call" in cli("enrol", "model.npz", probe, "-o", "g")


def test_a_failed_change_leaves_every_file_as_it_was(here, cli, plain):
    cli("enrol", "model.npz", "test", "-o", "g")
    plain.save("other.npz")
    (here / "empty.wav").touch()
    before = [(here / name).read_bytes() for name in ("g", "other.npz")]
    for arguments, message in {
        ("other.npz", "test", "-o", "g"): "belongs to another model",
        ("model.npz", "test", "-o", "other.npz"): "holds a model",
        ("model.npz", "empty.wav", "-o", "g", "--remove", "v1x001"): "empty.wav",
        ("model.npz", "-o", "g", "--remove", "v1x001", "zoe"): "has no 'zoe'",
        ("model.npz", "test/v1x000", "--name", "Unknown", "-o", "g"): "cannot be named",
    }.items():
        assert message in cli("enrol", *arguments, fails=True)
    assert "is an input" in cli("identify", "model.npz", "g", "test", "-o", "g", fails=True)
    assert [(here / name).read_bytes() for name in ("g", "other.npz")] == before


def test_a_gallery_of_vectors_knows_its_back_end(rng, model, tmp_path):
    Gallery(model).add(known := people(rng, 15, 3)).save(tmp_path / "g")
    with pytest.raises(FastfaError, match="belongs to another model"):
        Gallery.load(tmp_path / "g", Verifier.cosine())
    Gallery.load(tmp_path / "g", model).remove(*set(known.labels.speakers)).save(tmp_path / "g")
    assert len(Gallery.load(tmp_path / "g", model)) == 0

    assert Gallery(Verifier.cosine()).add(known).identify(known)[4].speaker == "p1"
    with pytest.raises(FastfaError, match="recalibrate"):
        Gallery(Verifier.cosine()).add(known.subset(range(9))).identify(known)


@pytest.mark.parametrize(("count", "each"), [(1, 1), (1, 12), (12, 1), (3, 30), (40, 5)])
def test_clustering_finds_how_many_there_are(rng, model, count, each, monkeypatch):
    monkeypatch.setattr(clustering, "_ROWS", 64)
    vectors = people(rng, count, each, spread=1.2)
    groups = fastfa.cluster(model, vectors)
    assert adjusted_rand_score(list(groups.values()), vectors.labels.speakers) > 0.95


def test_the_cosine_clusters_only_when_told_how_many_there_are(rng):
    vectors = people(rng, 25, 8, spread=1.8)
    groups = fastfa.cluster(Verifier.cosine(), vectors, speakers=25)
    assert adjusted_rand_score(list(groups.values()), vectors.labels.speakers) > 0.9
    with pytest.raises(FastfaError, match=r"without `speakers`.*recalibrate"):
        fastfa.cluster(Verifier.cosine(), vectors)


def test_identical_vectors_are_one_speaker(rng, model):
    assert set(fastfa.cluster(model, np.tile(rng.normal(size=48), (50, 1))).values()) == {
        "speaker1"
    }


def test_clusters_of_a_flat_folder_are_speakers_to_train_on(here, cli):
    (here / "flat").mkdir()
    for path in (here / "test").rglob("*.wav"):
        shutil.copy(path, "flat")
    cli("cluster", "model.npz", "flat", "-o", "utt2spk")
    labels = Corpus.read("flat", "utt2spk").labels
    assert adjusted_rand_score(labels.speakers, [name[:6] for name in labels.ids]) > 0.8
    assert "needs about" in cli(
        "cluster", "model.npz", "flat", "-o", "x", "--max-memory", "9M", fails=True
    )


def test_wrong_labels_and_twins_are_listed(rng, model, tmp_path, cli):
    vectors = people(rng, 20, 10, spread=1.3)
    assert fastfa.audit(model, vectors) == ([], [])
    speakers = list(vectors.labels.speakers)
    speakers[3], speakers[50:55] = "p9", ["alias"] * 5
    vectors.labels = replace(vectors.labels, speakers=speakers)
    found = fastfa.audit(model, vectors)
    assert [x[:3] for x in found.mislabelled] == [("3", "p9", "p0")]
    assert [x[:2] for x in found.twins] == [("alias", "p5")]
    assert_allclose([found.mislabelled[0].probability, found.twins[0].probability], 1, atol=0.1)

    model.save(tmp_path / "model")
    vectors.write(tmp_path / "v.npz")
    assert "3 is probably not p9 but p0" in cli("audit", tmp_path / "model", tmp_path / "v.npz")


def test_files_of_one_name_do_not_make_two_people_one(here, cli):
    for person, source in {"ann": "v1x000", "bob": "v1x001"}.items():
        (here / person).mkdir()
        shutil.copy(next((here / "test" / source).rglob("*.wav")), f"{person}/take.wav")
    cli("enrol", "model.npz", "ann", "-o", "g")
    assert "give the --name" in cli("enrol", "model.npz", "bob", "-o", "g", fails=True)
    cli("enrol", "model.npz", "ann", "--name", "Jos\u00e9", "-o", "h")
    assert "changed: Jos" in cli("enrol", "model.npz", "bob", "--name", "Jose\u0301", "-o", "h")


def test_an_output_never_replaces_another_kind_of_work(here, cli):
    cli("enrol", "model.npz", "test", "-o", "g")
    cli("embed", "model.npz", "test", "-o", "v.npz")
    first, *others = sorted((here / "test").rglob("*.wav"))[:3]
    for output, kind in {first: "audio", "g": "a gallery", "v.npz": "vectors"}.items():
        assert f"holds {kind}" in cli("cluster", "model.npz", "-o", output, *others, fails=True)
    assert "holds vectors" in cli("recalibrate", "model.npz", "test", "-o", "v.npz", fails=True)


def test_the_starter_model_serves_wherever_a_model_does(here, cli):
    assert fastfa.load("starter").calibrated
    assert len(Gallery("starter").add("test")) == 12
    cli("train", "test", "--extractor", "starter", "--no-augment", "-o", "mine")
    assert (Path(fastfa.__file__).parent / "starter.npz").stat().st_size < 10**7
