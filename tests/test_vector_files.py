"""The files in which people keep embeddings."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastfa import Corpus, FastfaError, Vectors
from fastfa.io.vectors import numpy_files

X = np.random.default_rng(0).normal(size=(6, 10)).round(4)
IDS = [f"{speaker}/day{k // 2}/{k}" for speaker in ("ann", "bob") for k in range(3)]
SPEAKERS = [name[:3] for name in IDS]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def check(path, speakers=SPEAKERS, **options):
    vectors = Corpus.read(path, **options)
    assert (vectors.ids, vectors.labels.speakers) == (IDS, speakers or [""] * 6)
    assert_allclose(vectors.vectors, X, atol=1e-6)
    assert Corpus.read(path, only=[f"{IDS[4]}.wav"], **options).ids == [IDS[4]]
    return vectors


def lines(*columns):
    return "".join(" ".join(row) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize("most", [2**26, 0])
def test_a_matrix_with_a_list(here, monkeypatch, most):
    monkeypatch.setattr(numpy_files, "LEAVE_ON_DISK", most)
    np.save("x.npy", X)
    with pytest.raises(FastfaError, match=r"nothing names the rows.*x\.ids"):
        Corpus.read("x.npy")
    (here / "x.ids").write_text(lines(IDS))
    check("x.npy", None)
    (here / "list").write_text(lines(IDS, SPEAKERS, "aabbcc"))
    assert check("x.npy", ids="list").labels.sessions == list("aabbcc")
    np.save("ids.npy", IDS)
    np.save("speakers.npy", SPEAKERS)
    check("x.npy", ids="ids.npy", utt2spk="speakers.npy")
    (here / "x.ids").write_text(lines(IDS[1:]))
    with pytest.raises(FastfaError, match=r"x\.ids has 5 ids, but x\.npy has shape \(6, 10\)"):
        Corpus.read("x.npy")


def test_a_folder_with_a_file_for_each_recording(here):
    for name, row in zip(IDS, X, strict=True):
        (here / "emb" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"emb/{name}.npy", row[None, None])
    assert check("emb").labels.sessions[2] == "ann/day1"
    np.save("emb/all.npy", X)
    with pytest.raises(FastfaError, match=r"all\.npy has shape \(6, 10\)"):
        Corpus.read("emb")


def test_an_npz_keyed_by_id_or_with_other_names(here):
    np.savez("keyed.npz", **dict(zip(IDS, X, strict=True)))
    (here / "sessions").write_text(lines(IDS, "uvwxyz"))
    assert check("keyed.npz", None, utt2session="sessions").labels.sessions == list("uvwxyz")
    np.savez("named.npz", embeddings=X, keys=IDS, labels=SPEAKERS)
    check("named.npz")


def test_a_kaldi_folder_of_xvectors(here):
    (here / "data").mkdir()
    Vectors(X, IDS).write("data/xvector.scp")
    (here / "data/utt2spk").write_text(lines(IDS, SPEAKERS))
    (here / "data/utt2session").write_text(lines(IDS, "uvwxyz"))
    (here / "data/spk2gender").write_text("ann f\nbob m\n")
    for path in ("data", "data/xvector.scp"):
        labels = check(path).labels
        assert (labels.sessions, labels.sexes) == (list("uvwxyz"), list("fffmmm"))


def table(separator, header=None, number=str):
    rows = [[*names, *map(number, x.tolist())] for *names, x in zip(IDS, SPEAKERS, X, strict=True)]
    return "".join(separator.join(row) + "\n" for row in [*([header] if header else []), *rows])


HEADER = ["ID", "Speaker", *map(str, range(10))]
TABLES = {
    "plain": table(","),
    "header": table(",", HEADER),
    "tabs": table("\t", [*HEADER[:2], *(f"dim_{k}" for k in range(10))]),
    "excel": "\ufeffMy vectors\r\n\r\n"
    + table(";", HEADER, lambda x: str(x).replace(".", ","))
    + ";;;\n",
    "pandas": "".join(
        f"{k - 1 if k else ''},{line}" for k, line in enumerate(table(",", HEADER).splitlines(True))
    ),
    "lists": "file,speaker,embedding\n"
    + "".join(f'{a},{b},"{x.tolist()}"\n' for a, b, x in zip(IDS, SPEAKERS, X, strict=True)),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table(here, form):
    (here / "x.csv").write_text(TABLES[form], "utf-8")
    check("x.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(",") + "carl/1,carl,0.5,0.25\n", "line 7 has 4 field"),
        (table(",").replace(str(X[2, 3]), "oops"), "line 3 has 'oops'"),
        ("\n".join(",".join(map(str, row)) for row in X.tolist()), "has no ids"),
    ],
)
def test_a_faulty_table_is_named(here, text, message):
    (here / "x.csv").write_text(text)
    with pytest.raises(FastfaError, match=message):
        Corpus.read("x.csv")


def test_a_pickle_is_never_opened_and_the_message_converts_it(here):
    (here / "x.pkl").write_bytes(pickle.dumps(dict(zip(IDS, X, strict=True))))
    with pytest.raises(FastfaError, match="never opened") as caught:
        Corpus.read("x.pkl")
    exec(str(caught.value).split("in Python: ")[1])
    check("x.npz", None)
    np.save("objects.npy", {"a": X[0]})
    (here / "emb").mkdir()
    (here / "emb/a.pt").touch()
    for path, message in {"objects.npy": "allow_pickle=True", "emb": r"torch\.load"}.items():
        with pytest.raises(FastfaError, match=message):
            Corpus.read(path)


@given(st.integers(0, 140), st.binary(max_size=4), st.integers(0, 700))
def test_a_damaged_npy_is_read_or_named(tmp_path_factory, place, noise, length):
    path = tmp_path_factory.getbasetemp() / "damaged.npy"
    np.save(path, X)
    path.with_suffix(".ids").write_text(lines(IDS))
    data = bytearray(path.read_bytes())
    data[place : place + len(noise)] = noise
    path.write_bytes(data[:length])
    try:
        assert len(Vectors.read(path)) == 6
    except FastfaError as error:
        assert "damaged" in str(error)  # the file's name


def test_sets_are_joined(cli):
    whole = Vectors(X, IDS, speakers=SPEAKERS)
    whole.subset(range(4)).write("a.npz")
    whole.subset([4, 5]).write("b.npz")
    cli("join", "a.npz", "b.npz", "-o", "both.npz")
    check("both.npz")
    assert "repeats the id" in cli("join", "a.npz", "both.npz", "-o", "c.npz", fails=True)
    assert "is an input" in cli("join", "a.npz", "b.npz", "-o", "a.npz", fails=True)
    with pytest.raises(FastfaError, match=r"shapes \(3,\) and \(10,\)"):
        Vectors.join([whole, Vectors(X[:, :3])])


def table(header, rows):
    return "\n".join(",".join(map(str, row)) for row in [header, *rows])


@pytest.mark.parametrize("stem", ["", "dim_"])
def test_other_numbered_headings_are_no_dimensions(here, stem, caplog):
    header = ["Unnamed: 0.1", "Unnamed: 0", "id", "speaker", "fold1", "fold2", "f0"]
    header += [f"{stem}{k}" for k in range(10)]
    rows = [[k, k, IDS[k], SPEAKERS[k], k % 2, 1, 99.5 + k, *X[k]] for k in range(6)]
    (here / "x.csv").write_text(table(header, rows))
    check("x.csv")
    assert "fold1, fold2, f0 are no part of the vectors" in caplog.text


def test_two_series_of_numbers_are_not_guessed_at(here):
    header = ["id", *(f"{stem}{k}" for stem in ("x", "pca") for k in range(5))]
    (here / "x.csv").write_text(table(header, [[IDS[k], *X[k]] for k in range(6)]))
    with pytest.raises(FastfaError, match="x0 to x4 and pca0 to pca4"):
        Vectors.read("x.csv")


FIELDS = st.sampled_from(["id", "a", "b", "x1", "x2", "speaker", "0", "1", "0.5", "-1.5", "", "[]"])


@settings(max_examples=500)
@given(st.lists(st.lists(FIELDS, max_size=5), min_size=1, max_size=5))
def test_a_ragged_table_is_read_or_named(tmp_path_factory, rows):
    (path := tmp_path_factory.getbasetemp() / "ragged.csv").write_text(table(rows[0], rows[1:]))
    try:
        assert np.isfinite(Vectors.read(path).vectors).all()
    except FastfaError as error:
        assert "ragged.csv" in str(error)


@pytest.mark.parametrize("stray", ["0", "2024"])
def test_a_stray_number_is_no_dimension(here, stray):
    rows = [[IDS[k], *X[k], 0.5] for k in range(6)]
    (here / "x.csv").write_text(table(["id", *range(10), stray], rows))
    with pytest.raises(FastfaError, match=f"the column {stray} next after"):
        Vectors.read("x.csv")


@pytest.mark.parametrize(
    "text",
    [
        'id,embedding,snr\na,"[0.5, 0.25]",25.5\nb,"[1.5, -0.25]",3.5\n',
        "a [0.5 0.25]\nb [ 1.5 -0.25]\n",
        '"Best" embeddings\nid,x0,x1\na,0.5,0.25\nb,1.5,-0.25\n',
    ],
    ids=["a list beside a number", "NumPy's padding", "a quoted title"],
)
def test_only_the_vector_of_a_row_is_read(tmp_path, text):
    (tmp_path / "v.csv").write_text(text)
    assert Vectors.read(tmp_path / "v.csv").vectors.tolist() == [[0.5, 0.25], [1.5, -0.25]]
