"""Who spoke when."""

import json

import numpy as np
import pytest
import soundfile

import fastfa
from fastfa import FastfaError, Gallery, Turn, Vectors, Verifier
from fastfa.synthetic import Voice

RATE = 16000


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
    """Two voices in turns of 5 s, after 2 s of digital silence; and more of the first.

    A synthetic voice has only five vowels, which can be taken for two people. The seed of the
    second file makes it clearly one, whatever a BLAS's rounding does to the trained system.
    """
    rng, folder = np.random.default_rng(5), tmp_path_factory.mktemp("talk")
    ann, bob = Voice.random(rng, "f"), Voice.random(rng, "m")
    parts = [voice.speak(5, rng) for voice in (ann, bob) * 3]
    soundfile.write(folder / "talk.wav", np.concatenate([np.zeros(2 * RATE), *parts]), RATE)
    soundfile.write(folder / "ann.wav", ann.speak(12, np.random.default_rng(9)), RATE)
    return folder


def test_audio_is_diarised_named_and_drawn(talk, trained, voices, tmp_path, cli):
    Gallery(trained).add(talk / "ann.wav").save(tmp_path / "gallery")
    outputs = "-o", tmp_path / "rttm", "--plot", tmp_path / "p.png"
    cli(
        "diarise",
        voices / "model.npz",
        talk,
        "--gallery",
        tmp_path / "gallery",
        "--prior",
        0.8,
        *outputs,
    )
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


def test_a_stranger_never_gets_a_name_that_the_gallery_has(talk, trained, voices):
    gallery = Gallery(trained).add(talk / "ann.wav").add(voices / "test/v1x000", "speaker1")
    turns = fastfa.diarise(trained, talk / "talk.wav", gallery=gallery, prior=0.8)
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


def speakers_in(turns):
    return len({turn.speaker for turn in turns})


def test_limits_are_kept_and_a_number_that_cannot_be_met_is_reported(talk, trained, caplog):
    assert speakers_in(fastfa.diarise(trained, talk / "talk.wav", max_speakers=1)) == 1
    assert speakers_in(fastfa.diarise(trained, talk / "talk.wav", min_speakers=2)) == 2
    assert not caplog.text
    assert speakers_in(fastfa.diarise(trained, talk / "talk.wav", speakers=30)) < 30
    assert "of the 30 speakers in talk could be told apart" in caplog.text
    for limits in ({"min_speakers": 3, "max_speakers": 2}, {"speakers": 2, "max_speakers": 2}):
        with pytest.raises(FastfaError, match="max_speakers"):
            fastfa.diarise(trained, talk / "talk.wav", **limits)


@pytest.fixture(scope="module")
def call():
    """Ann from 0 to 8 s on the left, and Bob from 6 to 14 s on the right, each with an echo."""
    rng = np.random.default_rng(5)
    ann, bob = (Voice.random(rng, sex) for sex in "fm")
    sides = rng.normal(0, 1e-4, (15 * RATE, 2))
    sides[: 8 * RATE, 0] += ann.speak(8, rng)
    sides[6 * RATE : 14 * RATE, 1] += bob.speak(8, rng)
    return sides + 0.03 * np.roll(sides[:, ::-1], RATE // 10, axis=0)


def test_the_sides_of_a_call_are_diarised_apart(call, trained, caplog):
    truth = [Turn("0", 0, 8, "ann"), Turn("0", 6, 14, "bob")]
    assert fastfa.der(fastfa.diarise(trained, (call, RATE)), truth)["der"] < 0.1
    assert speakers_in(fastfa.diarise(trained, (call, RATE), speakers=1)) == 2
    assert "a call with speech on both sides" in caplog.text


@pytest.mark.parametrize("right", [0.5, -1, 0])
def test_an_ordinary_stereo_recording_is_mixed_down(talk, trained, right):
    samples = fastfa.read_audio(talk / "talk.wav")[0]
    mono, stereo = (
        fastfa.diarise(trained, (x, RATE)) for x in (samples, np.outer(samples, [1, right]))
    )
    assert fastfa.der(stereo, mono)["der"] < 0.01


def test_the_users_own_speech_is_covered_exactly(talk, trained, tmp_path, cli):
    speech = [Turn("talk", 0.51, 9.33, "x"), Turn("talk", 9.55, 30.07, "x")]
    errors = fastfa.der(fastfa.diarise(trained, talk / "talk.wav", speech=speech), speech)
    assert errors["missed"] + errors["false_alarm"] == pytest.approx(0)
    with pytest.raises(FastfaError, match=r"ann\.wav: `speech` marks no speech"):
        fastfa.diarise(trained, talk, speech=speech)
    with pytest.raises(FastfaError, match="until 99 s in talk, which lasts 32"):
        fastfa.diarise(trained, talk, speech=[Turn("talk", 0, 99, "x")])


def test_linking_gives_a_person_one_name(talk, trained):
    later = fastfa.read_audio(talk / "talk.wav")[0][17 * RATE :]  # which starts with Bob
    turns = fastfa.diarise(trained, [talk / "ann.wav", (later, RATE)], link=True)
    assert [turn.speaker[-1] for turn in turns] == list("1212")


def test_people_are_enrolled_from_an_rttm(talk, call, trained, voices, tmp_path, cli):
    truth = [Turn("talk", 2 + 5 * k, 7 + 5 * k, ["Ann", "Bob"][k % 2]) for k in range(6)]
    fastfa.write_rttm(tmp_path / "rttm", truth)
    options = "--rttm", tmp_path / "rttm", "-o", tmp_path / "gallery"
    cli("enrol", voices / "model.npz", talk / "talk.wav", *options)
    gallery = Gallery.load(tmp_path / "gallery", trained)
    assert gallery.identify(talk / "ann.wav")[0].speaker == "Ann"
    assert speakers_in(fastfa.diarise(trained, talk / "ann.wav", gallery=gallery)) == 1
    assert fastfa.diarise(trained, talk / "ann.wav", gallery=gallery, prior=1e-9)[0][3] != "Ann"

    sides = [Turn("0", 0, 8, "speaker1"), Turn("0", 6, 14, "speaker2")]
    from_call = Gallery(trained).add((call, RATE), rttm=sides)
    assert from_call.identify(talk / "ann.wav")[0].speaker == "speaker1"
    assert Gallery(trained).add((call, RATE), "speaker2", rttm=sides).speakers == ["speaker2"]
    with pytest.raises(FastfaError, match="speaker1, speaker2 may be someone else"):
        from_call.add((call, RATE), rttm=sides)
    with pytest.raises(FastfaError, match="Cy in talk: too little speech"):
        Gallery(trained).add(talk / "talk.wav", rttm=[*truth, Turn("talk", 3, 4, "Cy")])


def test_json_has_each_turns_probability_and_a_transcript_gets_names(
    talk, voices, trained, tmp_path, cli
):
    command = "diarise", voices / "model.npz", talk / "talk.wav"
    cli(*command, "-o", tmp_path / "turns.json")
    turns = json.loads((tmp_path / "turns.json").read_text())
    assert [0.9 < turn["probability"] <= 1 for turn in turns] == [True] * 6
    (tmp_path / "in.srt").write_text("1\n00:00:08,000 --> 00:00:11,000\nHello\n")
    cli(*command, "--transcript", tmp_path / "in.srt", "-o", tmp_path / "out.vtt")
    assert "<v speaker2>Hello" in (tmp_path / "out.vtt").read_text()
    errors = cli(
        *command, "--transcript", tmp_path / "in.srt", "-o", tmp_path / "in.srt", fails=True
    )
    assert "is an input" in errors


@pytest.mark.parametrize(("name", "most"), [("meetings", 0.22), ("calls", 0.1)])
def test_real_conversations_are_diarised(shared, name, most):
    folder = shared / "corpora/conversations" / name
    turns = fastfa.diarise("starter", folder, skip_unusable=True)
    assert fastfa.der(turns, f"{folder}.rttm", collar=0.25, skip_overlap=True)["der"] < most


def test_a_real_call_is_diarised_by_its_sides(shared):
    folder = shared / "corpora/conversations"
    turns = fastfa.diarise("starter", folder / "stereo")
    assert fastfa.der(turns, folder / "calls.rttm", collar=0.25)["der"] < 0.1


def test_sides_that_talk_at_once_are_both_kept(shared):
    """Real readers, as all synthetic voices have one rhythm."""
    readers = (sorted((shared / "corpora/libri/eval" / x).rglob("*.ogg")) for x in ("1284", "1320"))
    sides = [
        np.concatenate([soundfile.read(x)[0] for x in own[:5]])[: 20 * RATE] for own in readers
    ]
    turns = fastfa.diarise("starter", (np.column_stack(sides), RATE))
    assert speakers_in(turns) == 2
    assert sum(turn.end - turn.start for turn in turns) > 33


def test_a_real_call_with_echo_gets_no_more_speech_or_speakers(shared):
    folder = shared / "corpora/conversations"
    sides, rate = soundfile.read(next((folder / "stereo").iterdir()))
    sides += 0.1 * np.roll(sides[:, ::-1], rate // 10, axis=0)
    turns = fastfa.diarise("starter", (sides, rate), min_speakers=4)
    truth = [turn._replace(recording="0") for turn in fastfa.read_rttm(folder / "calls.rttm")]
    assert fastfa.der(turns, truth, collar=0.25)["der"] < 0.1


def test_a_name_that_an_rttm_has_changed_is_the_same_person(talk, trained):
    gallery = Gallery(trained).add(talk / "ann.wav", "Mary Ann")
    gallery.add(talk / "talk.wav", rttm=[Turn("talk", 2, 7, "Mary_Ann")])
    assert gallery.sizes == {"Mary Ann": 2}


def test_the_channels_of_a_manifest_are_named_apart(call, trained, tmp_path):
    soundfile.write(tmp_path / "call.wav", call, RATE, "FLOAT")
    (tmp_path / "m.csv").write_text("path,channel\ncall.wav,a\ncall.wav,b\n")
    assert {x.recording for x in fastfa.diarise(trained, tmp_path / "m.csv")} == {
        "call-1",
        "call-2",
    }
