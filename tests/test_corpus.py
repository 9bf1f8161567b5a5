import numpy as np
import pytest

from fastfa import Corpus, FastfaError
from fastfa.io.audio import Audio
from fastfa.io.kaldi_archives import write_ark


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_a_folder_gives_speakers_sessions_and_sexes(tmp_path):
    audio = ["ann/mon/1.wav", "ann/tue/1.WAV", "bob/2.flac", "bob/3.m4a"]
    strays = ["ann/mon/1.txt", "ann/.DS_Store", "ann/mon/._1.wav", "bob/2.m4a", "__MACOSX/x.wav"]
    root = make(tmp_path / "train", dict.fromkeys(audio + strays, ""))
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
        Audio(str(tmp_path / "audio/my file.wav"), None, 0, 1.5),
        Audio("/x/b.sph", 2, 2, None),
        Audio("/x/c d.flac", None, 1, 2),
        Audio("/x/c d.flac", 2, 2, 3),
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
