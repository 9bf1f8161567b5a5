import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastfa
from fastfa import FastfaError

KEPT = Path(__file__).parent / "models"


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_every_released_model_gives_its_scores(path):
    """These files are never made again: a change that breaks one needs a migration."""
    model, (trials, expected) = (
        fastfa.load(path),
        fastfa.io.scores.read_score_file(path.with_suffix(".scores")),
    )
    data = KEPT / ("vectors.ark" if path.stem.startswith("backend") else "audio")
    assert_allclose(model.score(data, trials), expected, rtol=5e-3, atol=5e-3)


def test_a_model_of_the_present_version_is_kept():
    assert list((KEPT / f"v{fastfa.io.model_file.VERSION}").glob("*.npz"))


def rewritten(source, target, change):
    arrays = dict(np.load(source, allow_pickle=False))
    header = json.loads(str(arrays["header"]))
    change(header, arrays)
    np.savez(target, **arrays | {"header": json.dumps(header)})
    return target


MEANS = "model/extractor_/ubm/means_"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=99), "newer fastfa.*99"),
        (lambda header, _: header.update(format="other"), "not a fastfa model"),
        (lambda header, _: header["model"].update({"class": "os.system"}), "damaged.*os.system"),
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
