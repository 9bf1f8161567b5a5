import json
import os

import numpy as np
import pytest
import soundfile

from fastfa import Corpus, FastfaError, draw_trials, read_audio
from fastfa.io.audio import Audio
from fastfa.io.kaldi.archives import write_ark


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_a_folder_gives_speakers_sessions_and_sexes(tmp_path):
    audio = ["ann/mon/1.wav", "ann/tue/1.WAV", "bob/2.flac", "bob/3.m4a"]
    strays = ["ann/mon/1.txt", "ann/.DS_Store", "ann/mon/._1.wav", "bob/2.m4a", "__MACOSX/x.wav"]
    root = make(tmp_path / "train", dict.fromkeys(audio + strays, ""))
    if os.name == "posix":  # Windows lets few users make links
        (root / "ann/loop").symlink_to(root)
    (tmp_path / "train.spk2gender").write_text("ann F\nbob m\n")
    labels = Corpus.read(root).labels
    assert labels.ids == audio
    assert labels.speakers == ["ann", "ann", "bob", "bob"]
    assert labels.sessions == ["ann/mon", "ann/tue", "", ""]
    assert labels.sexes == ["f", "f", "m", "m"]

    names = ["2", "bob/2.wav", "ann\\tue\\1.WAV", "./ann/mon/1"]
    assert labels.index.rows(names, "the list").tolist() == [2, 2, 1, 0]
    with pytest.raises(FastfaError, match=r"'1' is ambiguous.*ann/mon/1\.wav"):
        labels.index.rows(["1"], "the list")
    with pytest.raises(FastfaError, match=r"2 unknown.*'x', 'ann/2\.flac'"):
        labels.index.rows(["x", "2", "ann/2.flac"], "the list")


def test_utt2spk_must_cover_every_recording(tmp_path):
    root = make(tmp_path, {"a.wav": "", "b.wav": "", "map": "a s1\n"})
    with pytest.raises(FastfaError, match=r"no speaker: b\.wav"):
        Corpus.read(root, root / "map").labels.speaker_codes()


def test_a_kaldi_folder(tmp_path):
    scp = (
        "r1 audio/my file.wav\n"
        "r2 /tools/sph2pipe -f wav -p -c 2 /x/b.sph |\n"
        "r3 flac -c -d -s '/x/c d.flac'|\n"
    )
    files = {
        "audio/my file.wav": "",
        "data/wav.scp": scp,
        "data/segments": "u1 r1 0 1.5\nu2 r2 2 -1\nu3 r3 1 2\nu4 r3 2 3 1\n",
        "data/utt2spk": "u1 s\nu2 s\nu3 t\nu4 t\n",
        "data/spk2gender": "s f\nt m\n",
    }
    corpus = Corpus.read(make(tmp_path, files) / "data")
    assert corpus.recordings == [
        Audio(str(tmp_path / "audio/my file.wav"), None, 0, 1.5, name="r1"),
        Audio("/x/b.sph", 2, 2, None, name="r2"),
        Audio("/x/c d.flac", None, 1, 2, name="r3"),
        Audio("/x/c d.flac", 2, 2, 3, name="r3"),
    ]
    assert corpus.labels.sessions == ["r1", "r2", "r3", "r3"]
    assert corpus.labels.sexes == ["f", "f", "m", "m"]


@pytest.mark.parametrize(
    "command",
    [
        "touch MARK |",
        "flac -c -d a.flac; touch MARK |",
        "sph2pipe -f wav $(touch MARK) |",
        "sph2pipe -f wav a.sph | sox - -t wav - speed 0.9 |",
        "sph2pipe -t 1:2 a.sph |",
        "flac -c a.wav |",
        "|",
        "sox a.wav -t wav - speed 0.9 |",
        "sox -t raw -r 8k a.raw -t wav - |",
        "sox -v 0.5 a.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "ffmpeg -ss 3 -i a.m4a -f wav - |",
        "ffmpeg -i a.m4a -af atempo=2 -f wav - |",
        "cat a.wav b.wav |",
    ],
)
def test_other_commands_are_refused_by_line_and_never_run(tmp_path, command):
    make(tmp_path, {"wav.scp": f"a a.wav\nb {command.replace('MARK', str(tmp_path / 'mark'))}\n"})
    with pytest.raises(FastfaError, match=r"wav\.scp, line 2: commands are never run"):
        Corpus.read(tmp_path)
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("line", ["u r 2 1", "u r 1", "u r nan 2", "u other 0 1", "u r 0 1 x"])
def test_bad_segments_are_refused_by_line(tmp_path, line):
    with pytest.raises(FastfaError, match="segments, line 2"):
        Corpus.read(make(tmp_path, {"wav.scp": "r r.wav", "segments": f"v r 0 1\n{line}"}))


def test_stored_features_come_with_their_voice_activity(tmp_path):
    write_ark(tmp_path / "f.ark", [("u", np.ones((3, 2)))], tmp_path / "feats.scp")
    write_ark(tmp_path / "v.ark", [("u", np.array([1, 0, 1]))], tmp_path / "vad.scp")
    frames, voiced = Corpus.read(tmp_path).recordings[0].read()
    assert frames.shape == (3, 2)
    assert voiced.tolist() == [True, False, True]
    make(tmp_path, {"wav.scp": "u u.wav"})
    assert Corpus.read(tmp_path).has_audio
    assert not Corpus.read(tmp_path / "feats.scp").has_audio


def test_missing_and_empty_corpora(tmp_path):
    with pytest.raises(FastfaError, match="cannot find the corpus"):
        Corpus.read(tmp_path / "nothing")
    with pytest.raises(FastfaError, match="holds no audio"):
        Corpus.read(tmp_path)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "sox -t flac /a.flac -t wav -r 16k -b 16 - channels 1",
            Audio("/a.flac", "mix", rate=16000),
        ),
        ("sox '/a b.wav' -t wav - remix 2 rate 8000", Audio("/a b.wav", 2, rate=8000)),
        ("ffmpeg -v 8 -i /a.m4a -f wav -acodec pcm_s16le -", Audio("/a.m4a")),
        (
            "ffmpeg -i /a.mp3 -f wav -ar 8000 -ac 1 - 2>/dev/null",
            Audio("/a.mp3", "mix", rate=8000, most_channels=2),
        ),
        ("/bin/cat /a.wav", Audio("/a.wav")),
    ],
)
def test_commands_that_only_decode(tmp_path, command, expected):
    assert Corpus.read(make(tmp_path, {"wav.scp": f"#1 {command} |"})).recordings == [expected]


def test_wavs_in_an_archive(tmp_path, rng):
    sounds, lines = rng.uniform(-1, 1, (2, 900)).astype(np.float32), ""
    with open(tmp_path / "wav.ark", "wb") as archive:
        for key, samples in zip("ab", sounds, strict=True):
            soundfile.write(tmp_path / "one.wav", samples, 8000, "FLOAT")
            archive.write(f"{key} ".encode())
            lines += f"{key} /moved/wav.ark:{archive.tell()}\n"
            archive.write((tmp_path / "one.wav").read_bytes())
    corpus = Corpus.read(make(tmp_path, {"wav.scp": lines}))
    assert [read_audio(x)[0].tolist() for x in corpus.recordings] == sounds.tolist()


@pytest.mark.parametrize("listing", ["wav.scp", "feats.scp"])
@pytest.mark.parametrize("sessions", ["segments", "utt2uniq", "both"])
def test_no_target_trial_lies_within_one_recording(tmp_path, listing, sessions):
    calls = {f"{who}{day}": who for who in "st" for day in "12"}
    cuts = {f"{call}-{k}{copy}": call for call in calls for k in "ab" for copy in ("", "-noisy")}
    sources = {
        key: call + "-noisy" * (sessions == "both" and "noisy" in key) for key, call in cuts.items()
    }
    files = {"utt2spk": "".join(f"{key} {calls[call]}\n" for key, call in cuts.items())}
    if sessions != "utt2uniq":
        files["segments"] = "".join(f"{key} {source} 0 1\n" for key, source in sources.items())
    if sessions != "segments":
        originals = cuts if sessions == "utt2uniq" else {x: x.removesuffix("-noisy") for x in cuts}
        files["utt2uniq"] = "".join(f"{key} {original}\n" for key, original in originals.items())
    keys = set(sources.values()) if "segments" in files else cuts
    files["wav.scp"] = "".join(f"{key} {key}.wav\n" for key in keys)
    write_ark(tmp_path / "f.ark", [(key, np.ones((3, 2))) for key in cuts], tmp_path / "feats.scp")
    trials = draw_trials(Corpus.read(make(tmp_path, files) / listing).labels)
    targets = zip(trials.enrol[trials.is_target], trials.test[trials.is_target], strict=True)
    assert [cuts[trials.names[a]] != cuts[trials.names[b]] for a, b in targets] == [True] * 32


def test_a_level_of_regions_is_noticed(tmp_path, caplog):
    make(tmp_path, {f"DR{k % 2}/F{k}/sa1.wav": "" for k in range(20)})
    Corpus.read(tmp_path)
    assert "2 top folder(s), DR0, DR1. If they are really the 20 folders" in caplog.text


def test_the_column_of_recordings_is_the_one_that_matches(tmp_path):
    root = make(tmp_path, {"a.wav": "", "map": "id,path,label,speaker\n7,a.wav,sad,ann\n"})
    assert Corpus.read(root, root / "map").labels.speakers == ["ann"]


def test_common_voices_manifest(tmp_path):
    text = (
        "client_id\tpath\tsentence_id\tsentence\tgender\tsegment\n"
        'c1\ta.mp3\t1\t"An open quote, he said\tfemale_feminine\t\n'
        'c2\tb.mp3\t2\tand so "it goes"\t\t\n'
    )
    make(tmp_path, {"train.tsv": text, "clips/a.mp3": "", "clips/b.mp3": ""})
    corpus = Corpus.read(tmp_path / "train.tsv")
    assert corpus.recordings == [Audio(str(tmp_path / f"clips/{x}.mp3")) for x in "ab"]
    assert (corpus.ids, corpus.labels.speakers) == (["a.mp3", "b.mp3"], ["c1", "c2"])
    assert corpus.labels.sexes == ["f", ""]


def test_speechbrains_and_nemos_manifests_cut_the_same_audio(tmp_path):
    (tmp_path / "ann/day").mkdir(parents=True)
    ramp = np.linspace(0, 1, 24000, dtype=np.float32)
    soundfile.write(path := tmp_path / "ann/day/a.wav", ramp, 8000, "FLOAT")
    rows = [f"u{k},3.0,$data_root/ann/day/a.wav,{8000 * k},{8000 * k + 4000},ann\n" for k in (1, 2)]
    nemo = [{"audio_filepath": str(path), "offset": k, "duration": 0.5, "label": 7} for k in (1, 2)]
    files = {
        "a.csv": "ID,duration,wav,start,stop,spk_id\n" + "".join(rows),
        "a.json": "\n".join(map(json.dumps, nemo)),
        "b.json": json.dumps(dict(zip("uv", nemo, strict=True)), indent=2),
    }
    for name, speaker in zip(files, ("ann", "7", "7"), strict=True):
        corpus = Corpus.read(make(tmp_path, files) / name)
        expected = [ramp[8000:12000].tolist(), ramp[16000:20000].tolist()]
        assert [read_audio(x)[0].tolist() for x in corpus.recordings] == expected
        assert corpus.labels.speakers == [speaker] * 2
        assert len({*corpus.labels.sessions} - {""}) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y,z\n1,2,3\n", "needs a header"),
        ("a.csv", "path,speaker\n,ann\n", "line 2 has no path"),
        ("a.csv", "path,start,end\na.wav,2,1\n", "line 2 ends at 1"),
        ("a.jsonl", '{"path": "a.wav"}\n[', "line 2 is not a JSON object"),
        ("a.jsonl", '{"path": "a.wav", "offset": "soon"}', "line 1: the offset 'soon'"),
    ],
)
def test_bad_manifests_name_the_line(tmp_path, name, text, message):
    with pytest.raises(FastfaError, match=message):
        Corpus.read(make(tmp_path, {name: text}) / name)


@pytest.mark.parametrize(
    "text",
    [
        "path,start_sec,end_sec\na.wav,0,1\na.wav,1,2.5",
        "path,start_ms,end_ms\na.wav,0,1000\na.wav,1000,2500",
        "path,offset_ms,duration_ms\na.wav,0,1000\na.wav,1000,1500",
        "path,start,stop\na.wav,0,1\na.wav,1,2.5",
    ],
)
def test_a_manifests_times_come_in_any_unit(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    cuts = [(x.start, x.end, x.in_samples) for x in Corpus.read(tmp_path / "m.csv").recordings]
    assert cuts == [(0, 1, False), (1, 2.5, False)]


def test_a_manifests_other_columns_are_never_mistaken(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return Corpus.read(tmp_path / name).labels

    assert read("m.csv", "path,segment\na.wav,\nb.wav,Benchmark").ids == ["a.wav", "b.wav"]
    assert read("m.csv", "path,utterance\na.wav,Good day\nb.wav,No").ids == ["a.wav", "b.wav"]
    assert read("m.csv", "path,utterance\na.wav,u1\nb.wav,u2").ids == ["u1", "u2"]
    assert read("m.jsonl", '{"path": "a.wav", "speaker": null, "label": "sad"}').speakers == [""]
    with pytest.raises(FastfaError, match=r"line 3 lists the same audio as .*line 2"):
        read("m.csv", "id,path,from,to\nu1,a.wav,0,1\nu2,a.wav,1,2")


@pytest.mark.parametrize("sides", ["AB", "12", "01"])
def test_a_manifest_picks_channels(tmp_path, sides):
    (tmp_path / "m.csv").write_text("path,channel\n" + "".join(f"a.wav,{x}\n" for x in sides))
    assert [x.channel for x in Corpus.read(tmp_path / "m.csv").recordings] == [1, 2]


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - rate 8k rate 16k",
        "sox a.wav -t wav -r 16k - rate 8k",
        "sox a.wav -t wav - remix 2 remix 1",
        "sox a.wav -t wav - channels 1 remix 2",
        "sox a.wav -t mp3 -",
        "sox a.wav -t ogg -",
        "ffmpeg -i a.wav -map_channel 0.0.0 -map_channel 0.0.1 -f wav -",
        "sph2pipe -f wav -u a.sph",
        "sph2pipe -c 1 -c 2 a.sph",
    ],
)
def test_a_command_that_is_not_reproduced_is_refused(tmp_path, command):
    with pytest.raises(FastfaError, match=r"line 1.*does more than decode"):
        Corpus.read(make(tmp_path, {"wav.scp": f"a {command} |"}))


def test_a_command_that_mixes_two_of_four_channels_is_refused(tmp_path, rng):
    soundfile.write(tmp_path / "a.wav", rng.uniform(-1, 1, (99, 4)), 8000)
    listed = "a sox a.wav -t wavpcm -c 1 - remix 2 |\nb sox a.wav -t wav - remix 1,2 |"
    second, mixed = Corpus.read(make(tmp_path, {"wav.scp": listed})).recordings
    assert np.array_equal(read_audio(second)[0], read_audio(tmp_path / "a.wav", 2)[0])
    with pytest.raises(FastfaError, match="has 4 channels"):
        read_audio(mixed)


def test_one_recording_in_two_formats_is_no_trial(tmp_path):
    names = ["a/x.m4a", "a/x.m4a.wav", "a/y.flac", "a/y.wav", "b/z.wav"]
    corpus = Corpus.read(make(tmp_path, dict.fromkeys(names, "")))
    assert corpus.ids == names[1:]
    trials = draw_trials(corpus)
    assert trials.describe(np.flatnonzero(trials.is_target)) == (
        "'a/x.m4a.wav a/y.flac', 'a/x.m4a.wav a/y.wav'"
    )


@pytest.mark.parametrize(
    ("entry", "samples"),
    [
        ({"audio_filepath": "a.wav", "duration": 1.5}, 12_000),
        ({"audio_filepath": "a.wav", "duration": 4}, 33_000),  # rounded
        ({"audio_filepath": "a.wav", "duration": 4125}, 33_000),
        ({"audio_filepath": "a.wav", "offset": 1, "duration": 3}, 24_000),
        ({"wav": {"file": "a.wav", "start": 100, "stop": 900}, "spk_id": "s"}, 800),
    ],
)
def test_a_manifests_ways_to_cut(tmp_path, entry, samples):
    soundfile.write(tmp_path / "a.wav", np.zeros(33_000), 8000)
    corpus = Corpus.read(make(tmp_path, {"m.json": json.dumps({"key": entry})}) / "m.json")
    assert len(read_audio(corpus.recordings[0])[0]) == samples


def test_an_absurd_time_is_named(tmp_path):
    with pytest.raises(FastfaError, match="line 2: the end '1e308'"):
        Corpus.read(make(tmp_path, {"m.csv": "path,start,end\na.wav,0,1e308"}) / "m.csv")
