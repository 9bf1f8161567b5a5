"""Trial lists, score files and label files."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastfa import FastfaError, Trials, read_scores, write_scores
from fastfa.io import table
from fastfa.io.labels import read_enrolment, read_pairs, read_spk2gender
from fastfa.io.trials import read_score_file

EXPECTED = [("a", "b", True), ("a", "c", False), ("é", "b", False)]


def rows(trials):
    pairs = zip(trials.enrol, trials.test, trials.is_target, strict=True)
    return [(trials.names[a], trials.names[b], label) for a, b, label in pairs]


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
        ("1 0 1\n0 1 1\n", "start or end"),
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
        ("a b 1\na c nan\n", "line 2.*finite"),
        ("a b target\na c nontarget\n", "line 1.*finite"),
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
    monkeypatch.setattr(table, "_BLOCK", 500)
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
