"""Turns: their files, their arithmetic, their errors, and transcripts."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import fastfa
from fastfa import FastfaError, Turn, spans

turns = st.lists(
    st.tuples(st.integers(0, 60), st.integers(1, 30), st.sampled_from("abc")), max_size=8
)


def without_self_overlap(listed):
    annotation = Annotation()
    for track, (start, length, speaker) in enumerate(listed):
        annotation[Segment(start / 4, (start + length) / 4), track] = speaker
    annotation = annotation.support()
    return annotation, [Turn("x", *span, name) for span, _, name in annotation.itertracks(True)]


@given(turns, turns, st.sampled_from([0, 0.25]), st.booleans(), st.integers(0, 60))
def test_der_matches_pyannote(tmp_path_factory, found, truth, collar, skip_overlap, start):
    (hypothesis, found), (reference, truth) = map(
        without_self_overlap, (found, [*truth, (99, 9, "a")])
    )
    metric = DiarizationErrorRate(collar=2 * collar, skip_overlap=skip_overlap)
    regions = [Segment(start / 4, start / 4 + 3), Segment(20, 50)] if start else [Segment(0, 50)]
    uem = tmp_path_factory.mktemp("uem") / "x.uem"
    uem.write_text("".join(f"x 1 {x.start} {x.end}\n" for x in regions))
    theirs = metric(reference, hypothesis, detailed=True, uem=Timeline(regions))
    options = {"collar": collar, "skip_overlap": skip_overlap, "uem": uem if start else None}
    ours = fastfa.der(found, truth, **options)
    expected = [theirs[name] for name in ("missed detection", "false alarm", "confusion")]
    got = [ours[name] * ours["seconds"] for name in ("missed", "false_alarm", "confusion")]
    assert [*got, ours["der"]] == pytest.approx([*expected, theirs["diarization error rate"]])


def test_an_rttm_reads_back_and_a_faulty_one_is_named(tmp_path):
    path = tmp_path / "x.rttm"
    fastfa.write_rttm(path, [Turn("my call", 0.5, 2, "Ann Lee")])
    line = path.read_text()
    assert line == "SPEAKER my_call 1 0.500 1.500 <NA> <NA> Ann_Lee <NA> <NA>\n"
    for text in (
        line.replace(" ", "\t"),
        f";; title\n\nSPKR-INFO x\n{line}",
        line.replace(" ", ","),
    ):
        path.write_text(text)
        assert fastfa.read_rttm(path) == [Turn("my_call", 0.5, 2, "Ann_Lee")]
    for text in (line.replace("1.500", "-1"), line.replace("_", " "), "a 0 1 ann"):
        path.write_text(f"\n{text}")
        with pytest.raises(FastfaError, match=r"x\.rttm, line 2"):
            fastfa.read_rttm(path)
    with pytest.raises(FastfaError, match="reference lacks the recording"):
        fastfa.der([Turn("a", 0, 1, "x")], [Turn("b", 0, 1, "x")])


@pytest.mark.parametrize(
    "line",
    [
        "SPEAKER call 2 1 0.000 5.000 <NA> <NA> ann <NA>",
        "SPEAKER call 2 1 0.000 5.000 <NA> <NA> ann",
        "SPEAKER call 1 0.000 5.000 <NA> <NA> Ann Lee <NA>",
        "SPEAKER call 1 0.000 5.000 <NA> <NA> Speaker 1",
    ],
)
def test_a_blank_in_a_name_is_not_misread(tmp_path, line):
    (tmp_path / "x.rttm").write_text(line)
    with pytest.raises(FastfaError, match="no blank in a name"):
        fastfa.read_rttm(tmp_path / "x.rttm")


def test_a_speaker_who_overlaps_themself_counts_once():
    twice, once = [Turn("x", 0, 6, "a"), Turn("x", 4, 10, "a")], [Turn("x", 0, 10, "b")]
    for found, truth in ((twice, once), (once, twice)):
        result = fastfa.der(found, truth, skip_overlap=True)
        assert (result["der"], result["seconds"]) == (0, 10)


def test_a_uem_chooses_the_recordings_too(tmp_path, cli, caplog):
    truth = [Turn("a", 0, 10, "x"), Turn("b", 0, 10, "x")]
    fastfa.write_rttm(tmp_path / "true", truth)
    fastfa.write_rttm(tmp_path / "found", [Turn(name, 0, 4, "y") for name in "acd"])
    files, uem = (tmp_path / "found", tmp_path / "true"), tmp_path / "uem"
    uem.write_text(";; title\na\t1\t2\t10\n\nc,1,0,1\n")
    result = json.loads(cli("der", *files, "--uem", uem, "--json"))
    assert (result["seconds"], result["missed"], result["false_alarm"]) == (8, 6 / 8, 1 / 8)
    for text, message in {"a 1 5 2": "line 1", "a 0 2": "line 1", "z 1 0 2": "same names"}.items():
        uem.write_text(text)
        assert message in cli("der", *files, "--uem", uem, fails=True)


stretches = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 8)), max_size=8).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)


def covered(listed):
    return {k for k in range(-5, 50) for start, end in listed if start <= k < end}


@given(stretches, stretches)
def test_stretches_behave_as_sets(first, second):
    left, right = spans.union(first), spans.union(second)
    assert covered(left) == covered(first)
    assert np.all(np.diff(left.ravel()) > 0)
    both, rows = spans.intersection(left, right)
    assert covered(both) == covered(first) & covered(second)
    assert all(
        covered([part]) <= covered([left[row]]) for part, row in zip(both, rows, strict=True)
    )
    assert covered(spans.complement(left)) == set(range(-5, 50)) - covered(first)


TALK = [Turn("x", 0, 2, "Ann"), Turn("x", 2, 5, "B<b>&"), Turn("x", 8, 9, "Ann")]
SRT = """1
00:00:00,500 --> 00:00:02,400
<i>Hello</i> there,
you.

2
00:00:03,000 --> 00:00:04,000
42
"""
VTT = """WEBVTT

NOTE no speech

first
00:00.500 --> 00:02.400 align:left
<v Old><i>Hello</i> there,
you.</v>

NOTE nor this

00:00:03.000 --> 00:00:04.000
42
"""


def written(folder, transcript, suffix):
    (folder / "in").write_bytes(transcript.encode())
    fastfa.write_turns(folder / f"out.{suffix}", TALK, folder / "in")
    return (folder / f"out.{suffix}").read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        "\ufeff" + SRT.replace("\n", "\r\n"),
        "My talk\n\n" + SRT.replace("\n\n", "\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace(",500", ".5").replace("00:00:", "0:00:"),
    ],
)
def test_subtitles_are_read_as_people_save_them(tmp_path, text):
    assert json.loads(written(tmp_path, text, "json"))["segments"] == [
        {"start": 0.5, "end": 2.4, "text": "Hello there,\nyou.", "speaker": "Ann"},
        {"start": 3, "end": 4, "text": "42", "speaker": "B<b>&"},
    ]


def test_subtitles_keep_all_that_they_had(tmp_path):
    named = SRT.replace("<i>", "Ann: <i>").replace("42", "B<\u2060b>&: 42")
    assert written(tmp_path, SRT, "SRT") == named
    assert written(tmp_path, SRT.replace("<i>", "speaker3: <i>"), "srt") == named
    named = VTT.replace("Old", "Ann").replace("</v>", "").replace("42", "<v B&lt;b&gt;&amp;>42")
    assert written(tmp_path, VTT, "vtt") == named
    assert written(tmp_path, VTT, "rttm").split()[3:8:4] == ["0.500", "Ann"]


def test_whispers_json_comes_back_with_a_speaker_on_each_segment_and_word(tmp_path):
    words = [{"word": "é", "start": 1, "end": 1.5, "probability": 0.9}, {"word": "2"}]
    words += [{"word": "b", "start": 2.1, "end": 2.1}, {"word": "c", "start": 7, "end": 7.5}]
    document = {
        "language": "en",
        "segments": [{"start": 1, "end": 7.5, "text": "", "words": words}],
    }
    result = json.loads(written(tmp_path, json.dumps(document), "json"))
    (segment,) = result["segments"]
    speakers = [item.pop("speaker")[0] for item in (segment, *segment["words"])]
    assert (speakers, result) == (list("BABBA"), document)


@given(st.text(st.sampled_from("ab <>&/{}\\-1:\ni"), max_size=12), st.sampled_from(["srt", "vtt"]))
def test_any_text_stays_text_in_subtitles(tmp_path_factory, text, suffix):
    folder, text = tmp_path_factory.mktemp("text"), f"a{text} 00:01.0 --> 00:02.0 <i>{{\\b}}"
    document = json.dumps({"segments": [{"start": 0, "end": 1, "text": text}]})
    (segment,) = json.loads(written(folder, written(folder, document, suffix), "json"))["segments"]
    assert segment["text"].replace("\u2060", "").removeprefix("Ann: ").split() == text.split()


def test_turns_alone_are_written_in_each_format(tmp_path):
    fastfa.write_turns(tmp_path / "x.srt", [Turn("x", 59.9996, 3661.5, "Ann")])
    assert (tmp_path / "x.srt").read_text() == "1\n00:01:00,000 --> 01:01:01,500\nAnn\n"
    with pytest.raises(FastfaError, match="of one recording, not of x, y"):
        fastfa.write_turns(tmp_path / "x.vtt", [*TALK, Turn("y", 0, 1, "Ann")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Hello", "has no cues"),
        (SRT.replace("04,000", "01,000"), "line 7 ends before"),
        (SRT.replace("3,000 -->", "3,000 ->"), "line 7 should be"),
        ('{"segments": [', "not valid JSON"),
        ('{"text": ""}', "no list of 'segments'"),
        ('{"segments": [{"start": NaN, "end": 1, "text": ""}]}', "segment 1 should"),
    ],
)
def test_a_faulty_transcript_is_named(tmp_path, text, message):
    with pytest.raises(FastfaError, match=message):
        written(tmp_path, text, "json")


def test_a_transcript_of_another_recording_is_noticed(tmp_path, caplog):
    written(tmp_path, SRT.replace("00:00:0", "00:10:0"), "srt")
    assert "no speech near the transcript's segment(s) at 600.5 s" in caplog.text
