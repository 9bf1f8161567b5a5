"""Kaldi's archives and models, and files of vectors."""

import io
import os
import pickle
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

from fastfa import UBM, FastfaError, Vectors, Verifier
from fastfa.compute.disk_arrays import DiskArray
from fastfa.files import check_writable, protecting_inputs
from fastfa.io.kaldi.archives import ArchiveEntry, read_ark, read_scp, read_scp_entries, write_ark
from fastfa.io.kaldi.models import read_kaldi_plda
from fastfa.io.vectors import arrays as vector_arrays
from fastfa.io.vectors import numpy_files

values = arrays.arrays(np.float32, arrays.array_shapes(max_dims=2), elements=st.floats(width=32))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("archives")


def assert_same(got, expected, **tolerance):
    got, expected = dict(got), dict(expected)
    assert list(got) == list(expected)
    for key, array in expected.items():
        assert_allclose(got[key], array, **tolerance)


@given(st.dictionaries(st.text("ab/é-1", min_size=1), values, max_size=4))
def test_archives_read_back(folder, entries):
    write_ark(folder / "a.ark", entries.items(), folder / "a.scp")
    assert_same(read_ark(folder / "a.ark"), entries, rtol=0)
    assert_same(read_scp(folder / "a.scp"), entries, rtol=0)
    shapes = {key: entry.shape() for key, entry in read_scp_entries(folder / "a.scp").items()}
    assert shapes == {key: array.shape for key, array in entries.items()}
    some = dict(list(entries.items())[1::2])
    assert_same(read_ark(folder / "a.ark", some), some, rtol=0)


def test_the_bytes_are_kaldis(tmp_path):
    write_ark(tmp_path / "a.ark", [("k", np.array([1.0, 2.0]))])
    assert (tmp_path / "a.ark").read_bytes() == b"k \0BFV \4" + struct.pack("<iff", 2, 1, 2)


def test_text_archives(tmp_path):
    (tmp_path / "a.ark").write_bytes(
        b"\xef\xbb\xbfv  [ 1 2 ]\r\n\r\nm [\n 1 2\n 3 4 ]\nr [\n 5 6 ]\n"
    )
    got = {key: array.tolist() for key, array in read_ark(tmp_path / "a.ark")}
    assert got == {"v": [1, 2], "m": [[1, 2], [3, 4]], "r": [[5, 6]]}


@pytest.mark.parametrize(
    "whole",
    [
        b"key \0BFV \4\2\0\0\0" + bytes(8),
        b"key \0BFM \4\1\0\0\0\4\2\0\0\0" + bytes(8),
        b"key [ 1 2.5 ]",
    ],
)
def test_every_truncation_is_named(tmp_path, whole):
    for length in range(1, len(whole)):
        (tmp_path / "a.ark").write_bytes(whole[:length])
        with pytest.raises(FastfaError, match=r"a\.ark is truncated"):
            list(read_ark(tmp_path / "a.ark"))


def test_absurd_sizes_are_refused_before_allocation(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"k \0BDM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1))
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("vectors.npy", header.getvalue())
    for name in ("a.ark", "a.npz"):
        with pytest.raises(FastfaError, match="claims"):
            Vectors.read(tmp_path / name)
    for shape in ((-1, 0), (2**20, 2**20)):
        (tmp_path / "a.ark").write_bytes(b"\0BFM " + struct.pack("<bibi", 4, shape[0], 4, shape[1]))
        with pytest.raises(FastfaError, match="claims"):
            ArchiveEntry(str(tmp_path / "a.ark")).shape()


def test_an_index_follows_its_moved_archive_and_takes_rows(tmp_path):
    write_ark(tmp_path / "a.ark", [("k", np.arange(8.0).reshape(4, 2))])
    (tmp_path / "a.scp").write_text("k /old/place/a.ark:2[1:2]\n")
    assert dict(read_scp(tmp_path / "a.scp"))["k"].tolist() == [[2, 3], [4, 5]]
    (tmp_path / "a.scp").write_text("other /old/place/a.ark:2\n")
    with pytest.raises(FastfaError, match="line 1: cannot find"):
        list(read_scp(tmp_path / "a.scp"))


@pytest.mark.parametrize("name", ["v.npz", "v.ark", "v.scp"])
def test_vectors_read_back(rng, tmp_path, name):
    x, seconds = rng.normal(size=(600, 3)).astype(np.float32), rng.uniform(1, 9, 600)
    Vectors(x, map("u{}".format, range(600)), extras={"seconds": seconds}).write(tmp_path / name)
    got = Vectors.read(tmp_path / name)
    assert got.ids[599] == "u599"
    assert_array_equal(got.vectors, x)
    assert_allclose(got.arrays["seconds"], seconds, rtol=1e-6)


@pytest.mark.parametrize("name", ["v.npz", "v.ark", "v.scp"])
def test_large_vectors_stay_on_disk(rng, tmp_path, monkeypatch, name):
    for module in (vector_arrays, numpy_files):
        monkeypatch.setattr(module, "LEAVE_ON_DISK", 100)
    x = rng.normal(size=(20, 3, 4)).astype(np.float32)
    Vectors(x).write(tmp_path / name)
    got = Vectors.read(tmp_path / name)
    assert_array_equal(got.vectors, x)
    many, few = got.subset([7, 2, 19, 2]), got.subset([7, 2])
    assert [type(y.vectors) for y in (got, many, few)] == [DiskArray, DiskArray, np.ndarray]
    del got
    assert_array_equal(many.vectors, x[[7, 2, 19, 2]])
    assert_array_equal(few.vectors, x[[7, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"ids": np.array(["a"], object), "vectors": [[1.0]]}, "pickled"),
        ({"z": [[1.0], [2.0]]}, "must hold the arrays ids and vectors.*but holds z"),
        ({"embeddings": [[1.0], [2.0]]}, "add an array named ids"),
        ({"ids": ["a", "b"], "vectors": [[1.0], [np.inf]]}, "1 recording.*: b"),
        ({"ids": ["a", "a"], "vectors": [[1.0], [2.0]]}, "repeats the id.* a"),
        ({"ids": ["a"], "vectors": [[1.0], [2.0]]}, "has 1 ids"),
    ],
)
def test_bad_vector_files(tmp_path, content, message):
    np.savez(tmp_path / "v.npz", **content)
    with pytest.raises(FastfaError, match=message):
        Vectors.read(tmp_path / "v.npz")


@settings(max_examples=300)
@given(
    st.sampled_from(["f.npz", "f.ark"]), st.integers(0, 10**6), st.binary(min_size=1, max_size=4)
)
def test_a_damaged_file_gives_data_or_our_error(folder, name, place, noise):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    Vectors(x, "ab").write(folder / name)
    data = bytearray((folder / name).read_bytes())
    data[place % len(data) : place % len(data) + len(noise)] = noise
    (folder / name).write_bytes(data)
    with suppress(FastfaError):
        got = Vectors.read(folder / name).vectors
        assert np.isfinite(got).all()
        assert name == "f.ark" or (got == x).all()  # only a zip has checksums


@pytest.mark.parametrize("kind", range(1, 8))
def test_compressed_archives_match_kaldis_own_decompression(shared, kind):
    folder = shared / "formats/hyperion/ark"
    expected = list(read_ark(folder / f"feat1_uc{kind}.ark"))
    assert_same(read_ark(folder / f"feat1_c{kind}.ark"), expected, atol=2e-5, rtol=1e-6)
    key, first = expected[0]
    assert ArchiveEntry(str(folder / f"feat1_c{kind}.ark"), len(key) + 1).shape() == first.shape
    assert_same(read_scp(folder / f"feat1_c{kind}.scp"), expected, atol=2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "binary"),
    [
        ("hyperion/ark/feat1_t.scp", "hyperion/ark/feat1_b.ark"),
        ("hyperion/ark/vec1_t.scp", "hyperion/ark/vec1_b.ark"),
        ("kaldi-io-for-python/conf.scp", "kaldi-io-for-python/conf_ascii.ark"),
    ],
)
def test_text_and_binary_twins_agree(shared, text, binary):
    folder = shared / "formats"
    assert_same(read_scp(folder / text), read_ark(folder / binary), rtol=1e-5, atol=1e-6)


def test_other_programs_models(shared):
    mean, transform, between = read_kaldi_plda(shared / "formats/vbx/ResNet101_16kHz/plda")
    assert (mean.shape, transform.shape) == ((128,), (128, 128))
    assert (np.diff(between) <= 0).all()
    path = shared / "formats/vosk/final.dubm"
    ubm = UBM.from_kaldi(path)
    # The file also stores each Gaussian's log density at zero, which the reader skips.
    stored = np.frombuffer(path.read_bytes().split(b"<GCONSTS> FV ")[1][5:2053], "<f4")
    logs = -(np.log(2 * np.pi * ubm.variances_) + ubm.means_**2 / ubm.variances_).sum(1) / 2
    assert_allclose(logs + np.log(ubm.weights_), stored, atol=1e-3)
    with pytest.raises(FastfaError, match="not the expected Kaldi object"):
        read_kaldi_plda(path)


def test_an_index_takes_columns(tmp_path):
    matrix = np.arange(12.0).reshape(4, 3)
    write_ark(tmp_path / "a.ark", [("k", matrix)])
    (tmp_path / "a.scp").write_text("a a.ark:2[1:2,0:1]\nb a.ark:2[:,2:2]\nc a.ark:2[,1:2]\n")
    expected = {"a": matrix[1:3, :2], "b": matrix[:, 2:], "c": matrix[:, 1:]}
    assert_same(read_scp(tmp_path / "a.scp"), expected)
    (tmp_path / "a.scp").write_text("a a.ark:2[:,1:3]\n")
    with pytest.raises(FastfaError, match="no columns 1 to 3"):
        list(read_scp(tmp_path / "a.scp"))


def test_no_index_gives_a_key_its_neighbours_vector(tmp_path):
    Vectors([[1, 1], [2, 2], [3, 3]], "abc").write(tmp_path / "x.scp")
    (tmp_path / "all.scp").write_text((tmp_path / "x.scp").read_text())
    Vectors([[1, 1], [3, 3], [2, 2]], "acb").write(tmp_path / "x.ark")
    assert_same(read_scp(tmp_path / "x.scp"), {"a": [1, 1], "c": [3, 3], "b": [2, 2]})
    with pytest.raises(FastfaError, match=r"all\.scp, line 2: .* written again"):
        Vectors.read(tmp_path / "all.scp")


def test_an_scp_that_is_no_index_of_the_archive_is_kept(tmp_path):
    (tmp_path / "x.scp").write_text("a a.wav\n")
    Vectors([[1, 1]], "a").write(tmp_path / "x.ark")
    assert (tmp_path / "x.scp").read_text() == "a a.wav\n"


def test_vectors_on_disk_never_give_other_rows(rng, tmp_path, monkeypatch):
    for module in (vector_arrays, numpy_files):
        monkeypatch.setattr(module, "LEAVE_ON_DISK", 100)
    monkeypatch.setattr("fastfa.compute.disk_arrays._WINDOW", 200)
    monkeypatch.chdir(tmp_path)
    x = rng.normal(size=(20, 3, 4)).astype(np.float32)
    Vectors(x).write("v.npz")
    first = Vectors.read("v.npz")
    Vectors(-x).write("v.npz")
    second = Vectors.read("v.npz")
    monkeypatch.chdir("/")
    for key in (3, [19, 0, 7, 0], x[:, 0, 0] > 0, np.s_[2:9:2, 1], np.s_[..., 0], ([1, 2], [0, 2])):
        assert_array_equal(first.vectors[key], x[key])
    assert_array_equal(pickle.loads(pickle.dumps(second)).vectors, -x)
    np.savez(tmp_path / "v.npz", vectors=x, ids=np.arange(20))  # in place
    if os.name == "nt":  # where it was copied
        assert_array_equal(second.vectors[0], -x[0])
        return
    with pytest.raises(FastfaError, match=r"v\.npz has changed"):
        second.vectors[0]


@pytest.mark.parametrize("name", ["v.npz", "v.ark", "v.scp"])
def test_only_the_vectors_that_a_list_names_are_kept(tmp_path, name):
    ids = ["a/x/1.wav", "a/x/2.wav", "b-y-1", "call-b", "other"]
    Vectors(np.arange(1, 11).reshape(5, 2), ids).write(tmp_path / name)
    got = Vectors.read(tmp_path / name, only=["2", "b/y/1.wav", "call.sph:b", "absent"])
    assert (got.ids, got.vectors[:, 0].tolist()) == (ids[1:4], [3, 5, 7])


def test_vectors_of_nothing_but_zeros_are_refused_or_skipped(caplog):
    x = [[0, 0], [0, 1], [np.nan, 1], [0, 0]]
    with pytest.raises(FastfaError, match=r"nothing but zeros .* 1 recording.*: a"):
        Vectors(x[:2], "ab")
    assert Vectors(x, "abcd", skip_unusable=True).ids == ["b"]
    assert all(f"skipped {name}" in caplog.text for name in "acd")


def test_an_index_whose_key_has_left_the_archive_is_refused(tmp_path):
    Vectors(np.eye(3) + 1, "abc").write(tmp_path / "x.scp")
    index = (tmp_path / "x.scp").read_text()
    Vectors(np.eye(3)[1:] + 1, "bc").write(tmp_path / "x.ark")
    (tmp_path / "old.scp").write_text(index)
    with pytest.raises(FastfaError, match="written again after this index"):
        Vectors.read(tmp_path / "old.scp", only=["a"])


def test_an_archive_is_an_input_even_if_none_of_it_is_needed(tmp_path):
    for name in "ab":
        Vectors([[1.0, 2.0]], name).write(tmp_path / f"{name}.scp")
    (tmp_path / "all.scp").write_text("".join((tmp_path / f"{x}.scp").read_text() for x in "ab"))
    with protecting_inputs():
        Vectors.read(tmp_path / "all.scp", only=["a"])
        with pytest.raises(FastfaError, match="is an input"):
            check_writable(tmp_path / "b.ark")


@pytest.mark.skipif(os.name != "posix", reason="pipes have no paths here")
def test_counts_come_through_a_pipe_as_from_a_file(tmp_path, rng, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    speakers = np.arange(200) // 5
    x = rng.normal(size=(40, 4))[speakers] + rng.normal(size=(200, 4))
    Verifier(scoring="plda", calibration=False).fit(x, speakers).save("model")
    Vectors(x[:2], ["a", "b"]).write("v.ark")
    (tmp_path / "trials").write_text("a b\n")
    (tmp_path / "counts").write_text("a 3\nb 1\n")
    reader, writer = os.pipe()
    os.write(writer, b"a 3\nb 1\n")
    os.close(writer)
    scores = []
    for options in (("--num-utts", f"/dev/fd/{reader}"), ("--num-utts", "counts"), ()):
        cli("score", "model", "v.ark", "trials", *options, "-o", "scores")
        scores.append((tmp_path / "scores").read_text())
    os.close(reader)
    assert scores[0] == scores[1] != scores[2]
