"""A gallery loses nobody, and no change to it touches another person's data."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastfa
from fastfa import FastfaError, Gallery, Vectors

COSINE = fastfa.Verifier.cosine()
ENROLLER = """
import sys, numpy as np, fastfa
path, me = sys.argv[1], int(sys.argv[2])
rng = np.random.default_rng(me)
for k in range(15):
    gallery = fastfa.Gallery.load(path, "cosine", missing_ok=True)
    gallery.add(rng.normal(size=(1, 8)), f"{me}-{k}").save(path)
"""


@pytest.fixture
def here(voices, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(voices / "model.npz", "model.npz")
    shutil.copytree(voices / "test", "test")
    return tmp_path


def test_processes_that_enrol_at_once_lose_nobody(tmp_path):
    commands = [[sys.executable, "-c", ENROLLER, str(tmp_path / "g"), str(k)] for k in range(3)]
    assert [x.wait() for x in [subprocess.Popen(command) for command in commands]] == [0] * 3
    assert len(Gallery.load(tmp_path / "g", COSINE)) == 45


def test_threads_that_enrol_at_once_lose_nobody(rng):
    gallery, vectors = Gallery(COSINE), rng.normal(size=(80, 1, 8))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda k: gallery.add(vectors[k], f"p{k}"), range(80)))
    assert gallery.sizes == {f"p{k}": 1 for k in range(80)}


def test_a_removal_outlasts_an_enrolment_that_began_before_it(rng, tmp_path):
    path, (ann, bob, cy) = tmp_path / "g", rng.normal(size=(3, 1, 8))
    Gallery(COSINE).add(ann, "Ann").add(bob, "Bob").save(path)
    slow, also_removing = Gallery.load(path, COSINE), Gallery.load(path, COSINE)
    Gallery.load(path, COSINE).remove("Ann").save(path)
    slow.add(cy, "Cy").save(path)
    also_removing.remove("Ann").save(path)
    assert Gallery.load(path, COSINE).speakers == slow.speakers == ["Bob", "Cy"]


def test_what_a_killed_write_left_goes_with_the_next_change(rng, tmp_path):
    path = tmp_path / "g[1].npz"
    Gallery(COSINE).add(rng.normal(size=(1, 8)), "Ann").save(path)
    shutil.copy(path, tmp_path / ".g[1].npz.0123abcd.partial")
    Gallery.load(path, COSINE).remove("Ann").save(path)
    name = np.array("Ann").tobytes()
    assert [x for x in tmp_path.iterdir() if name in x.read_bytes()] == []


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
def test_a_rewrite_keeps_the_owner(rng, tmp_path):
    Gallery(COSINE).add(rng.normal(size=(1, 8)), "Ann").save(path := tmp_path / "g")
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    Gallery.load(path, COSINE).add(rng.normal(size=(1, 8)), "Bob").save(path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)


@pytest.mark.parametrize("offset", [0, 20_000])
def test_only_true_repeats_are_dropped(rng, offset):
    vectors = offset + rng.normal(size=(30, 64))
    vectors[:, :32] = vectors[0, :32]
    gallery = Gallery(COSINE).add(vectors, "Ann").add(vectors[:5].astype(np.float32), "Ann")
    assert_array_equal(gallery["Ann"].vectors, vectors)


def test_a_plain_vector_strips_nobody(here, cli, trained):
    cli("enrol", "model.npz", "test", "-o", "g")
    before, vectors = (here / "g").read_bytes(), trained.embed("test/v1x000").subset([0])
    np.save("plain.npy", vectors.vectors[0])
    assert "lacks 'seconds'" in cli("enrol", "model.npz", "plain.npy", "-o", "g", fails=True)
    assert (here / "g").read_bytes() == before
    no_profile = Vectors(vectors.vectors, extras={"seconds": vectors.arrays["seconds"]})
    with pytest.raises(FastfaError, match="lacks 'profile', which the gallery keeps"):
        Gallery.load("g", trained).add(no_profile, "Zoe")


def test_means_keep_their_counts_beside_single_recordings(rng):
    mean = Vectors(rng.normal(size=(1, 8)), extras={"recordings": [7]})
    gallery = Gallery(COSINE).add(mean, "Ann").add(rng.normal(size=(1, 8)), "Bob")
    assert [gallery[name].arrays["recordings"].item() for name in ("Ann", "Bob")] == [7, 1]


def test_two_peoples_session_folders_do_not_merge_them(here, cli):
    cli("enrol", "model.npz", "test/v1x000", "-o", "g")
    message = cli("enrol", "model.npz", "test/v1x001", "-o", "g", fails=True)
    assert all(words in message for words in ("already has day0", "--name", "--append"))


def test_a_speakers_folder_may_grow(here, cli, trained):
    shutil.move("test/v1x000/day1", "later")
    cli("enrol", "model.npz", "test", "-o", "g")
    shutil.copytree("later", "more/v1x000")
    shutil.copy("g", "h")
    assert "changed: v1x000" in cli("enrol", "model.npz", "more", "-o", "h", "--append")
    shutil.move("later", "test/v1x000/day1")  # beside recordings that are known to be theirs
    assert "changed: v1x000" in cli("enrol", "model.npz", "test", "-o", "g")
    assert Gallery.load("g", trained).sizes == Gallery.load("h", trained).sizes


@pytest.mark.parametrize("name", ["山田\u3000太郎", "علی\u200cرضا", "Jean\xa0Luc"])
def test_a_name_may_have_its_scripts_own_space(rng, tmp_path, name):
    Gallery(COSINE).add(rng.normal(size=(1, 8)), name).save(tmp_path / "g")
    assert Gallery.load(tmp_path / "g", COSINE).speakers == [name]


def test_warnings_name_the_people_and_not_their_rows(here, caplog):
    Gallery("starter").add("test/v1x000", "Ann").identify("test/v1x001")
    assert "of the gallery are unlike any in training" in caplog.text
    assert "Ann #1" in caplog.text


def test_enrolling_everyone_again_does_not_bring_back_someone_who_is_removed(rng, tmp_path):
    everyone = Vectors(rng.normal(size=(3, 8)), speakers=["Ann", "Bob", "Cy"])
    Gallery(COSINE).add(everyone.subset([0, 1])).save(path := tmp_path / "g")
    slow = Gallery.load(path, COSINE).add(everyone)
    slow.save(tmp_path / "backup")
    Gallery.load(path, COSINE).remove("Ann").save(path)
    slow.save(path)
    assert Gallery.load(path, COSINE).speakers == ["Bob", "Cy"]
