"""Who spoke when."""

import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import fastfa
from fastfa import FastfaError, Gallery, Turn, Vectors, Verifier
from fastfa.synthetic import Voice

RATE = 16000
turns = st.lists(
    st.tuples(st.integers(0, 60), st.integers(1, 30), st.sampled_from("abc")), max_size=8
)


def without_self_overlap(listed):
    annotation = Annotation()
    for track, (start, length, speaker) in enumerate(listed):
        annotation[Segment(start / 4, (start + length) / 4), track] = speaker
    annotation = annotation.support()
    return annotation, [Turn("x", *span, name) for span, _, name in annotation.itertracks(True)]


@given(turns, turns, st.sampled_from([0, 0.25]), st.booleans())
def test_der_matches_pyannote(found, truth, collar, skip_overlap):
    (hypothesis, found), (reference, truth) = map(
        without_self_overlap, (found, [*truth, (99, 9, "a")])
    )
    metric = DiarizationErrorRate(collar=2 * collar, skip_overlap=skip_overlap)
    theirs = metric(reference, hypothesis, detailed=True, uem=Timeline([Segment(0, 50)]))
    ours = fastfa.der(found, truth, collar=collar, skip_overlap=skip_overlap)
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


def test_the_meeting_is_diarised_as_well_as_by_vbx(shared, tmp_path, cli):
    folder, model, found = shared / "formats/vbx", tmp_path / "model", tmp_path / "rttm"
    meeting = folder / "exp/ES2005a"
    cli("import-pyannote", folder / "ResNet101_16kHz", "-o", model)

    def error(path):
        options = "--collar", 0.25, "--skip-overlap", "--json"
        return json.loads(cli("der", path, f"{meeting}.reference.rttm", *options))["der"]

    assert error(f"{meeting}.vbx.rttm") == pytest.approx(0.0706, abs=1e-4)
    cli("diarise", model, f"{meeting}.ark", "--segments", f"{meeting}.seg", "-o", found)
    assert error(found) < 0.0806


def test_windows_of_any_embeddings_are_diarised_by_cosine(rng, tmp_path):
    truth = np.tile([0, 1, 2, 1], 5).repeat(20)
    x = 3 + rng.normal(size=(3, 64))[truth] + rng.normal(size=(400, 64))
    lines = [f"{k} talk {k / 4} {k / 4 + 1.5}\n" for k in range(400)]
    (tmp_path / "segments").write_text("".join(reversed(lines)))
    found = fastfa.diarise(Verifier.cosine(), Vectors(x), segments=tmp_path / "segments")
    reference = [
        Turn("talk", 5 * k + 0.625, 5 * k + 5.625, str(x)) for k, x in enumerate(truth[::20])
    ]
    assert fastfa.der(found, reference)["der"] < 0.02
    (tmp_path / "segments").write_text("".join(lines[1:]))
    with pytest.raises(FastfaError, match="gives no times for 0"):
        fastfa.diarise(Verifier.cosine(), Vectors(x), segments=tmp_path / "segments")


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Two voices in turns of 5 s, after 2 s of digital silence; and more of the first."""
    rng, folder = np.random.default_rng(5), tmp_path_factory.mktemp("talk")
    ann, bob = Voice.random(rng, "f"), Voice.random(rng, "m")
    parts = [voice.speak(5, rng) for voice in (ann, bob) * 3]
    soundfile.write(folder / "talk.wav", np.concatenate([np.zeros(2 * RATE), *parts]), RATE)
    soundfile.write(folder / "ann.wav", ann.speak(12, rng), RATE)
    return folder


def test_audio_is_diarised_named_and_drawn(talk, trained, voices, tmp_path, cli):
    Gallery(trained).add(talk / "ann.wav").save(tmp_path / "gallery")
    outputs = "-o", tmp_path / "rttm", "--plot", tmp_path / "p.png"
    cli("diarise", voices / "model.npz", talk, "--gallery", tmp_path / "gallery", *outputs)
    found = fastfa.read_rttm(tmp_path / "rttm")
    assert [x.speaker for x in found] == ["ann", *["ann", "speaker1"] * 3]
    reference = [Turn("talk", 2 + 5 * k, 7 + 5 * k, "ab"[k % 2]) for k in range(6)]
    assert fastfa.der(found[1:], reference)["der"] < 0.1
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert len({x.speaker for x in fastfa.diarise(trained, talk / "talk.wav", speakers=1)}) == 1


def test_a_name_that_fits_two_speakers_goes_to_the_likelier(talk, trained, monkeypatch):
    def both_are_ann(self, voices, *_):
        return [fastfa.Identification("", "ann", p, 1 - p, {"ann": p}) for p in next(chances)]

    chances, gallery = iter([(0.6, 0.9), (0.9, 0.6)]), Gallery(trained).add(talk / "ann.wav")
    monkeypatch.setattr(Gallery, "_identify", both_are_ann)
    runs = [fastfa.diarise(trained, talk / "talk.wav", gallery=gallery) for _ in range(2)]
    names = sorted([turn.speaker for turn in turns] for turns in runs)
    assert names == [["ann", "speaker1"] * 3, ["speaker1", "ann"] * 3]


def test_a_recording_with_no_speech_is_refused_or_skipped(talk, trained, rng):
    sounds = [(rng.normal(size=3 * RATE), RATE), talk / "ann.wav"]
    with pytest.raises(FastfaError, match="no speech"):
        fastfa.diarise(trained, sounds)
    assert [x.recording for x in fastfa.diarise(trained, sounds, skip_unusable=True)] == ["ann"]


def test_verify_notices_two_people(talk, trained, caplog):
    verdict = trained.verify(talk / "ann.wav", talk / "talk.wav")
    assert (verdict.enrol.two_voices, verdict.test.two_voices) == (False, True)
    assert "talk.wav seems to hold two people" in caplog.text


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


def test_a_stranger_never_gets_a_name_that_the_gallery_has(talk, trained, voices):
    gallery = Gallery(trained).add(talk / "ann.wav").add(voices / "test/v1x000", "speaker1")
    turns = fastfa.diarise(trained, talk / "talk.wav", gallery=gallery)
    assert {turn.speaker for turn in turns} == {"ann", "speaker2"}


@pytest.mark.parametrize("kind", ["manifest", "segments"])
def test_cuts_keep_their_times_in_the_file(talk, trained, tmp_path, kind):
    path, spans = talk / "talk.wav", [(7, 17), (22, 32)]
    if kind == "manifest":
        rows = [{"audio_filepath": str(path), "offset": a, "duration": b - a} for a, b in spans]
        (corpus := tmp_path / "m.json").write_text("\n".join(map(json.dumps, rows)))
    else:
        (corpus := tmp_path / "wav.scp").write_text(f"talk {path}")
        (tmp_path / "segments").write_text("".join(f"u{a} talk {a} {b}\n" for a, b in spans))
    truth = [Turn("talk", 2 + 5 * k, 7 + 5 * k, "ab"[k % 2]) for k in (1, 2, 4, 5)]
    assert fastfa.der(fastfa.diarise(trained, corpus), truth)["der"] < 0.1
