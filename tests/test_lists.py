"""Trial lists, score files and label files."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastfa.io.tables.text
from fastfa import FastfaError, Trials, Vectors, read_scores, write_scores
from fastfa.io.lists.label_files import read_enrolment, read_pairs
from fastfa.io.lists.scores import read_score_file

EXPECTED = [("a", "b", True), ("a", "c", False), ("é", "b", False)]


def rows(trials):
    pairs = zip(trials.enrol, trials.test, trials.is_target, strict=True)
    return [(trials.names[a], trials.names[b], label) for a, b, label in pairs]


read_spk2gender = partial(read_pairs, key="speaker", value="sex")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "a b target\na c nontarget\né b nontarget",
        "\ufeffa b Target\r\n\r\n  a  c\tNONTARGET \r\né b non-target\r\n\r\n",
        "a b target\ra c nontarget\ré b nontarget\r",
        "# made on Monday\n1 a b\n0 a c\n0 é b\n",
        "a b\ttgt\na c\timp\né b\timp\n",
        "a,b,1\na,c,0\né,b,0\n",
        "enrol,test,label\na,b,target\n,,\na, c ,nontarget\né,b,nontarget,\n",
        'My trials\n\n"Label";"Enrollment";"Test"\nTRUE;"a";"b"\nFALSE;"a";"c"\nFALSE;é;b\n',
        "modelid\tsegmentid\tside\ttargettype\na\tb\ta\ttarget\na\tc\ta\tnontarget\né\tb\t\tnontarget\n",
        ",enroll_id,test_id,target\n0,a,b,1\n1,a,c,0\n2,é,b,0\n",
        "enrol test target\na b 1\na c 0\né b 0\n",
    ],
)
def test_lists_as_people_save_them(saved, text):
    assert rows(Trials.read(saved(text))) == EXPECTED


def test_recordings_called_enrol_and_test_are_not_a_header(saved):
    assert len(Trials.read(saved("enrol test target\nenrol other nontarget\n"))) == 2
    assert len(Trials.read(saved("a.wav b.wav\nref.wav test.wav\nc.wav d.wav\n"))) == 3


def test_a_list_without_labels(saved):
    trials = Trials.read(saved("a b\nc d\n"))
    assert [trials.names[k] for k in trials.test] == ["b", "d"]
    with pytest.raises(FastfaError, match="has no labels"):
        _ = trials.is_target


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("enrol,test\n", "no rows"),
        ("a b target\n\na c\na d target\n", "line 3: 'a c' has 2 field"),
        ("Results of my big run\na b target\na c target\n", "line 1.*title"),
        ("a b target\na c maybe\n", "line 2.*'maybe'"),
        ("a,b,1\na,,0\n", "line 2.*empty field"),
        ("a b target\nc d target\na b nontarget\n", "1 trial.*both.*'a b'"),
        ("1 0 1\n0 1 1\n", "two fields that could be its label"),
        ("a b target\n".encode("utf-16"), "UTF-8"),
        (b"a b target\n\xe9 b target\n", "line 2 is not UTF-8"),
    ],
)
def test_bad_lists_name_the_cause(saved, content, message):
    with pytest.raises(FastfaError, match=message):
        Trials.read(saved(content))


def test_scores_are_joined_by_name(saved, caplog):
    key = Trials.from_pairs([("a", "b"), ("a", "c"), ("a", "b")])
    for text in (
        "a c -2.5\nx y 9\na b 1e1\na b 10\n",
        "-2.5 a c\n10.0 a b\n",
        "enrol;test;label;score\na;c;0;-2,5\na;b;1;10\n",
    ):
        assert read_scores(saved(text), key).tolist() == [10, -2.5, 10]
    assert "1 score(s)" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b 1\nc a 2\n", "missing 1 of the 2.*'a c'"),
        ("a b 1\na c 2\na c 3\n", "conflicting scores to 1.*'a c'"),
        ("a b 1\na c nan\n", "line 2.*a number as its score"),
        ("a b target\na c nontarget\n", "line 1.*a number as its score"),
    ],
)
def test_bad_score_files_name_the_trials(saved, text, message):
    with pytest.raises(FastfaError, match=message):
        read_scores(saved(text), Trials.from_pairs([("a", "b"), ("a", "c")]))


names = st.text("ab1é/.-_ ,;", min_size=1, max_size=8).map(lambda text: f"x{text}x")


@settings(max_examples=150)
@given(st.lists(st.tuples(names, names, st.floats(-9e8, 9e8)), min_size=1, max_size=20))
def test_written_scores_read_back(saved, lines):
    path, scores = saved(""), [score for *_, score in lines]
    write_scores(path, Trials.from_pairs(line[:2] for line in lines), scores)
    trials, got = read_score_file(path)
    pairs = [
        (trials.names[a], trials.names[b]) for a, b in zip(trials.enrol, trials.test, strict=True)
    ]
    assert pairs == [line[:2] for line in lines]
    assert_allclose(got, scores, rtol=0, atol=1e-6)


def test_a_list_of_many_blocks(saved, monkeypatch, rng):
    monkeypatch.setattr(fastfa.io.tables.text, "BLOCK", 500)
    expected = [(f"e{a}", f"t{b}", a == b) for a, b in rng.integers(40, size=(3000, 2)).tolist()]
    text = "".join(f"{int(label)} {a} {b}\n" for a, b, label in expected)
    assert rows(Trials.read(saved(text))) == expected
    with pytest.raises(FastfaError, match="line 3001"):
        Trials.read(saved(text + "2 a b\n"))


pieces = [
    *'ab10 \t,;"#\r\n\n\n\0\x0b',
    "target",
    "enrol",
    "test",
    "score",
    "speaker",
    "sex",
    "f",
    "é",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join))
def test_any_text_gives_data_or_our_error(saved, text):
    for read in (Trials.read, read_score_file, read_spk2gender, read_enrolment):
        with suppress(FastfaError):
            assert len(read(saved(text))) > 0


def test_label_files(saved):
    assert read_spk2gender(saved("Speaker,Gender\r\n19,Female\r\n20,M\r\n")) == {
        "19": "f",
        "20": "m",
    }
    assert read_pairs(saved("speaker\tfile\ns\ta b\n"), "recording", "speaker") == {"a b": "s"}
    assert read_enrolment(saved("m a b\n\nn,c,\nm d\n")) == {"m": ["a", "b", "d"], "n": ["c"]}
    with pytest.raises(FastfaError, match=r"line 2.*f or m"):
        read_spk2gender(saved("19 f\n20 x\n"))
    with pytest.raises(FastfaError, match=r"line 2.*second speaker"):
        read_pairs(saved("a s\na t\n"), "recording", "speaker")


def test_the_voxceleb_list(shared):
    path = shared / "formats/voxceleb1-trials/voxceleb1_veri_test_fixed.txt"
    lines = [line.split() for line in path.read_text().splitlines()]
    assert rows(Trials.read(path)) == [(a, b, label == "1") for label, a, b in lines]
    assert len(lines) == 37611


def test_an_enrolment_table_with_a_header(saved, caplog):
    text = "My map\nRecording;Model;Remarks\na;ann;new\nb;ann;\nc;ANN;\n"
    assert read_enrolment(saved(text)) == {"ann": ["a", "b"], "ANN": ["c"]}
    assert "ANN and ann" in caplog.text


def test_names_may_start_with_a_hash(saved):
    text = "# a comment\n#another one\n#1 #2 target\n#made on Monday\n#1 b nontarget\n"
    assert rows(Trials.read(saved(text))) == [("#1", "#2", True), ("#1", "b", False)]
    assert read_pairs(saved("# who\n#1 ann\n"), "recording", "speaker") == {"#1": "ann"}
    assert read_enrolment(saved("#map\n#ann #1 #2\n")) == {"#ann": ["#1", "#2"]}


PIECES = [*"ab10#\"' \t,;|.:é\n\r\0\xa0\ufeff\u2028=", "enrol", "test", "target", "0.5", "sep=;"]
ids = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
plain_ids = st.text("ab#\"',;|:é ", max_size=5).map(lambda text: f"{text}x".strip())


def read_back(kind, pairs, folder):
    """The pairs of ids, after a round trip through one kind of file."""
    labels = [len(a) % 2 for a, _ in pairs] if kind == "labelled" else None
    trials, path = Trials.from_pairs(pairs, labels), folder / f"file.{kind}"
    if kind in ("labelled", "unlabelled"):
        trials.write(path)
        got = Trials.read(path)
        assert labels is None or got.is_target.tolist() == labels
    elif kind == "scores":
        write_scores(path, trials, np.arange(len(trials)))
        got, scores = read_score_file(path)
        assert scores.tolist() == list(range(len(trials)))
    else:
        ones = np.ones((len(trials.names), 2))
        Vectors(ones, trials.names, extras={"seconds": ones[:, 0]}).write(path)
        got = Trials(Vectors.read(path).ids, trials.enrol, trials.test)
    return [(got.names[a], got.names[b]) for a, b in zip(got.enrol, got.test, strict=True)]


@settings(max_examples=300)
@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "scores", "npz", "ark", "scp"])
@given(st.lists(st.tuples(ids, ids), min_size=1, max_size=3))
def test_any_id_reads_back_or_is_refused_on_writing(tmp_path_factory, kind, pairs):
    folder = tmp_path_factory.mktemp("ids")
    try:
        assert read_back(kind, pairs, folder) == pairs
    except FastfaError:
        assert not list(folder.iterdir())


@settings(max_examples=150)
@pytest.mark.parametrize("kind", ["labelled", "scores", "npz"])
@given(st.lists(st.tuples(plain_ids, plain_ids), min_size=1, max_size=3))
def test_ids_with_quotes_hashes_and_separators_are_never_refused(tmp_path_factory, kind, pairs):
    assert read_back(kind, pairs, tmp_path_factory.mktemp("ids")) == pairs


@pytest.mark.parametrize(
    "text",
    [
        "a b 1 10.5\na c 0 -2.5\n",
        "a b 10.5 target\na c -2.5 nontarget\n",
        "1 a b 10.5\n0 a c -2.5\n",
        "a b 10.5 1\na c -2.5 0\n",
        "a b 10,5 target\na c −2,5 nontarget\n",
        "a b 10.5 target 21.2 20.1 0.3 0.2\na c -2.5 nontarget 21.2 19.9 0.3 0.1\n",
    ],
)
def test_score_files_with_labels(saved, text):
    trials, scores = read_score_file(saved(text))
    assert rows(trials) == rows(Trials.read(saved(text))) == EXPECTED[:2]
    assert scores.tolist() == [10.5, -2.5]
    with pytest.raises(FastfaError, match=r"label 1 trial.* differently: 'a c'"):
        read_scores(saved(text), Trials.from_pairs([("a", "b"), ("a", "c")], [1, 1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b 1 0\na c 0 1\n", "two fields that could be its label"),
        ("enrol,test,score,llr\na,b,1,2\n", "columns score and llr"),
        ('enrol,test,score,note\na,b,1,"x\na,c,2,y\n', "line 2.*unclosed quote"),
    ],
)
def test_ambiguous_score_files_are_refused(saved, text, message):
    with pytest.raises(FastfaError, match=message):
        read_score_file(saved(text))


def test_a_quoted_field_may_span_lines_and_blocks(saved, monkeypatch):
    monkeypatch.setattr(fastfa.io.tables.text, "BLOCK", 60)
    text = "enrol,test,label,note\n" + 'a,b,1,"one\ntwo, three"\n' * 50
    assert rows(Trials.read(saved(text))) == EXPECTED[:1] * 50
    with pytest.raises(FastfaError, match="line 102"):
        Trials.read(saved(text + "a,b,maybe,\n"))


@pytest.mark.parametrize(
    "header", ["path,label,speaker", "file,model,speaker_id", "Path,Class,Client ID"]
)
def test_a_column_named_speaker_wins(saved, header):
    assert read_pairs(saved(f"{header}\na,angry,ann\n"), "recording", "speaker") == {"a": "ann"}


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("m a1,b1,c1\nn d1\n", "m"),
        ("m a1, b1, c1\nn d1\n", "m"),
        ("m\ta1,b1,c1\nn\td1\n", "m"),
        ("m a1;b1;c1\nn d1;\n", "m"),
        ("Ann Lee,a1,b1,c1\nn,d1\n", "Ann Lee"),
        ("Ann Lee,a1,b1,c1\nn d1\n", "Ann Lee"),
    ],
)
def test_enrolment_lines_with_a_list_of_recordings(saved, text, first):
    assert read_enrolment(saved(text)) == {first: ["a1", "b1", "c1"], "n": ["d1"]}


def test_sides_stay_apart_in_score_files(saved, tmp_path):
    text = "modelid\tsegmentid\tside\nm\tcall\ta\nm\tcall\tB\nm\tother\tb\n"
    trials = Trials.read(saved(text))
    write_scores(tmp_path / "scores", trials, [1, 2, 3])
    assert (tmp_path / "scores").read_text().split()[1::3] == ["call:a", "call:b", "other"]
    assert read_scores(tmp_path / "scores", trials).tolist() == [1, 2, 3]
    nist = "modelid,segmentid,side,LLR\nm,other,b,3\nm,call,b,2\nm,call,a,1\n"
    assert read_scores(saved(nist), trials).tolist() == [1, 2, 3]
    with pytest.raises(FastfaError, match="missing 1"):
        read_scores(saved(nist.replace("other,b", "other,a")), trials)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("enrol test channel\nm x 2", ["m", "x:b"]),
        ("enrol,test,side1,side2\nm,x,b,a", ["m:b", "x:a"]),
        ("enrol test channel\nm x phone", ["m", "x"]),
    ],
)
def test_no_column_of_sides_is_dropped(saved, text, names):
    assert Trials.read(saved(text)).full_names == names


def test_channels_from_zero_are_refused(saved):
    with pytest.raises(FastfaError, match="has the side '0': use a or b, or 1 or 2"):
        Trials.read(saved("enrol test channel\nm x 0\nm y 1"))


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("m\tLee,Ann/1.wav", {"m": ["Lee,Ann/1.wav"]}),
        ("Speaker 1,101,102", {"Speaker 1": ["101", "102"]}),
        ("spk1 enrol.wav,x1.wav", {"spk1": ["enrol.wav", "x1.wav"]}),
        ("model recordings\nm a,b,c", {"m": ["a", "b", "c"]}),
    ],
)
def test_commas_in_an_enrolment_map(saved, text, models):
    assert read_enrolment(saved(text)) == models
