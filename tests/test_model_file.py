import json
import subprocess
import sys
from dataclasses import fields
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastfa
from fastfa import FastfaError
from fastfa.io.lists.scores import read_score_file
from fastfa.model_file.table import TABLE
from fastfa.model_file.upgrades import VERSION

KEPT = Path(__file__).parent / "models"


def data_for(model):
    """What a kept model scores: its file's name starts with the kind of input."""
    kind = model.stem.partition("-")[0]
    return KEPT / {"backend": "vectors.ark", "features": "features"}.get(kind, "audio")


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_every_released_model_gives_its_scores(path):
    """These files are never made again: a change that breaks one needs a migration."""
    model, (trials, expected) = (
        fastfa.load(path),
        read_score_file(path.with_suffix(".scores")),
    )
    data = data_for(path)
    assert_allclose(model.score(data, trials), expected, rtol=5e-3, atol=5e-3)


def test_every_stored_class_is_in_a_kept_model():
    headers = "".join(str(np.load(path)["header"]) for path in KEPT.glob("v*/*.npz"))
    assert [tag for tag in TABLE if f'"class": "{tag}"' not in headers] == []


def test_the_starter_gives_its_kept_scores():
    trials, expected = read_score_file(KEPT / "starter/audio.scores")
    assert_allclose(fastfa.load("starter").score(KEPT / "audio", trials), expected, atol=5e-3)


def test_the_starter_gives_its_kept_scores_on_real_speech(shared):
    trials, expected = read_score_file(KEPT / "starter/libri.scores")
    scores = fastfa.load("starter").score(shared / "corpora/libri/eval", trials)
    assert_allclose(scores, expected, atol=2e-2)


def test_the_starter_gives_the_vectors_in_a_gallery_of_its_first_release():
    gallery = fastfa.Gallery.load(KEPT / "starter/gallery.npz", "starter")
    assert gallery.sizes == {"Ann": 1, "Bob": 1}
    for name in gallery.speakers:
        again = gallery.model.embed(sorted((KEPT / "audio" / name.lower()).iterdir())[:1])
        assert again.extractor == gallery[name].extractor
        for array, values in gallery[name].arrays.items():
            assert_allclose(again.arrays[array], values, atol=2e-3)


def test_a_model_of_the_present_version_is_kept():
    assert list((KEPT / f"v{VERSION}").glob("*.npz"))


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_an_upgraded_model_is_saved_whole(path, tmp_path):
    model, (trials, _) = fastfa.load(path), read_score_file(path.with_suffix(".scores"))
    model.save(tmp_path / "again")
    data = data_for(path)
    assert (fastfa.load(tmp_path / "again").score(data, trials) == model.score(data, trials)).all()


@pytest.mark.parametrize("tag", TABLE)
def test_the_table_lists_every_field_of_its_classes(tag):
    """A new field needs its value for older files, under ``added``."""
    kind = TABLE[tag].kind or getattr(fastfa, tag)
    assert sorted(TABLE[tag].all_keys) == sorted(field.name for field in fields(kind))


def test_constants_are_stored_and_older_files_get_those_of_their_time(voices, trials, tmp_path):
    front_end = fastfa.FrontEnd(preemphasis=0.5, hop_seconds=0.02, vad_decibels=(5, 20))
    model = fastfa.Verifier(components=4, front_end=front_end).fit(voices / "train")
    model.save(tmp_path / "model")
    scores = model.score(voices / "test", trials)
    assert (fastfa.load(tmp_path / "model").score(voices / "test", trials) == scores).all()

    def as_before_that_option(header, _):
        del header["model"]["extractor_"]["front_end"]["preemphasis"]

    older = fastfa.load(rewritten(tmp_path / "model", tmp_path / "m.npz", as_before_that_option))
    assert older.extractor_.front_end.preemphasis == 0.97


@pytest.mark.parametrize(
    ("path", "key", "value"),
    [
        ("extractor_ front_end", "speech_band", [0.3, 0.5]),
        ("extractor_ front_end speech_detectors 0", "least_odds", 4.0),
        ("scorer_ calibration", "bend", 6.0),
        ("scorer_ calibration by_condition_", "unusual", 3.5),
        ("scorer_ calibration by_condition_ conditions_", "temperature", 50.0),
    ],
)
def test_a_model_scores_with_the_constants_in_its_file(trained, voices, tmp_path, path, key, value):
    def retuned(header, _):
        stage = reduce(
            getitem, [int(x) if x.isdigit() else x for x in path.split()], header["model"]
        )
        assert key in stage
        stage[key] = value

    other = fastfa.load(rewritten(voices / "model.npz", tmp_path / "m.npz", retuned))
    before, after = (model.score_matrix(voices / "test") for model in (trained, other))
    assert np.abs(before - after).max() > 1e-3


def test_a_subclass_is_not_saved_as_one_of_ours(rng, tmp_path):
    class PLDA(fastfa.PLDA):
        pass

    branches = [fastfa.Branch("a", None, fastfa.VectorBackend(plda=PLDA()))]
    model = fastfa.Verifier(branches=branches).fit(rng.normal(size=(60, 4)), np.arange(60) % 6)
    with pytest.raises(FastfaError, match=r"only fastfa's own stages.*<locals>\.PLDA"):
        model.save(tmp_path / "model")


def rewritten(source, target, change):
    arrays = dict(np.load(source, allow_pickle=False))
    header = json.loads(str(arrays["header"]))
    change(header, arrays)
    np.savez(target, **arrays | {"header": json.dumps(header)})
    return target


MEANS, COVARIANCES = "model/extractor_/ubm/means_", "model/extractor_/ubm/covariances_"


def edited(stage, key, value):
    return lambda header, _: header["model"]["extractor_"][stage].update({key: value})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=99), "newer fastfa.*99"),
        (lambda header, _: header.update(format="other"), "not a fastfa model"),
        (lambda header, _: header["model"].update({"class": "os.system"}), "os.system.*not know"),
        (lambda header, _: header["model"].update(colour=1), "Verifier with 'colour'.*upgrade"),
        (lambda header, _: header["model"].pop("rank"), "damaged.*lacks 'rank'"),
        (lambda header, _: header.update(model=header["model"]["scorer_"]), "holds a Scorer"),
        (edited("front_end", "cepstra", 5), "damaged.*UBM has shape"),
        (edited("front_end", "filters", 10**9), "damaged.*filters"),
        (edited("front_end", "delta_window", 10**9), "damaged.*delta_window"),
        (edited("front_end", "window", None), "damaged.*window cannot be None"),
        (edited("ubm", "components", 3), "damaged.*UBM has shape"),
        (lambda _, arrays: arrays[COVARIANCES].fill(1), "damaged.*positive definite"),
        (lambda _, arrays: arrays.pop(MEANS), "damaged.*lacks.*means_"),
        (lambda _, arrays: arrays.update({MEANS: arrays[MEANS][1:]}), "damaged.*means_ has shape"),
        (lambda _, arrays: arrays.update({MEANS: arrays[MEANS] * np.nan}), "damaged.*finite"),
        (lambda _, arrays: arrays.update({MEANS: np.array([print])}), "pickled"),
    ],
)
def test_altered_models_are_named(trained, voices, tmp_path, change, message):
    with pytest.raises(FastfaError, match=message):
        fastfa.load(rewritten(voices / "model.npz", tmp_path / "m.npz", change))


def test_foreign_and_truncated_files_are_named(trained, voices, tmp_path):
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    (tmp_path / "half.npz").write_bytes((voices / "model.npz").read_bytes()[:50_000])
    for path, message in {
        tmp_path / "other.npz": "not a fastfa model",
        voices / "trials": "not a fastfa model",
        tmp_path / "half.npz": "truncated",
        tmp_path / "absent.npz": "No such file",
    }.items():
        with pytest.raises(FastfaError, match=f"{path.name}.*{message}"):
            fastfa.load(path)


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_a_damaged_model_is_refused_or_unchanged(tmp_path_factory, place, noise):
    source, path = KEPT / "v1/backend-kaldi.npz", tmp_path_factory.getbasetemp() / "damaged.npz"
    data = bytearray(source.read_bytes())
    data[place % len(data) : place % len(data) + len(noise)] = noise
    path.write_bytes(data)
    try:
        got = fastfa.load(path)
    except FastfaError:
        return
    x, trials = fastfa.Vectors.read(KEPT / "vectors.ark"), fastfa.Trials.from_pairs([("0", "1")])
    assert got.score(x, trials) == fastfa.load(source).score(x, trials)


def test_a_full_disk_leaves_the_previous_model_intact(trained, voices, tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "model.npz").write_text("the previous model")
    code = f"import fastfa; fastfa.load({str(voices / 'model.npz')!r}).save({str(path)!r})"
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert f"FastfaError: cannot write {path}" in result.stderr
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "the previous model"
