import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from fastfa import FastfaError, read_audio
from fastfa.io.audio import Audio, resample

TONE = (0.5 * np.sin(np.arange(16000) * 0.1) * np.hanning(16000)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.wav", {"subtype": "PCM_16"}, 1e-4),
        ("a.wav", {"subtype": "FLOAT"}, 0),
        ("a.wav", {"subtype": "ULAW"}, 0.02),
        ("a.flac", {}, 1e-4),
        ("a.ogg", {}, 0.03),
        ("a.mp3", {}, 0.03),
        ("a.sph", {"format": "NIST"}, 1e-4),
    ],
)
def test_formats_decode(tmp_path, name, options, error):
    soundfile.write(tmp_path / name, np.column_stack([TONE, TONE]), 16000, **options)
    samples, rate = read_audio(tmp_path / name)
    assert rate == 16000
    assert_allclose(samples, TONE, atol=error)


def test_channels_that_differ_need_a_choice(tmp_path):
    path = tmp_path / "call.wav"
    soundfile.write(path, np.column_stack([TONE, TONE[::-1]]), 8000, "FLOAT")
    with pytest.raises(FastfaError, match=r"call.wav has 2 channels that differ.*--channel"):
        read_audio(path)
    with pytest.raises(FastfaError, match="no channel 3"):
        read_audio(path, 3)
    assert_array_equal(read_audio(path, 2)[0], TONE[::-1])
    assert_allclose(read_audio(path, "mix")[0], (TONE + TONE[::-1]) / 2)


def test_segments(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE, 8000, "FLOAT")
    assert_array_equal(read_audio(Audio(str(tmp_path / "a.wav"), None, 0.5, 1))[0], TONE[4000:8000])
    with pytest.raises(FastfaError, match=r"lasts 2\.00 s"):
        read_audio(Audio(str(tmp_path / "a.wav"), None, 1, 9))


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    soundfile.write(path, np.tile(TONE, 4), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FastfaError, match=f"{name} is (truncated|unreadable)"):
        read_audio(path)


def test_a_wav_from_a_pipe_has_no_length_and_is_read_whole(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, TONE, 16000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read_audio(path)[0]) == len(TONE)


SHORTEN = (
    b"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i 900\nsample_rate -i 8000\n"
    b"sample_n_bytes -i 2\nsample_byte_format -s2 01\n"
    b"sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"hello", "unreadable"), (SHORTEN.ljust(2000), "Shorten.*sph2pipe")],
)
def test_unreadable_files_say_why(tmp_path, content, message):
    (tmp_path / "a.sph").write_bytes(content)
    with pytest.raises(FastfaError, match=f"a.sph.*{message}"):
        read_audio(tmp_path / "a.sph")


def test_resampling_keeps_the_band_and_removes_the_rest():
    def level(hertz):
        out = resample(np.sin(2 * np.pi * hertz * np.arange(44100) / 44100), 44100, 16000)
        return np.sqrt(2 * np.mean(out[1000:-1000] ** 2))

    assert level(7500) == pytest.approx(1, abs=2e-3)
    assert level(8450) < 2e-4


def test_other_programs_audio(shared):
    folder = shared / "formats"
    wav = read_audio(folder / "sphinxbase/chan3.wav")
    assert_array_equal(read_audio(folder / "sphinxbase/chan3.sph")[0], wav[0])
    linear = read_audio(folder / "generated-libsndfile/pcm16-be.sph")[0]
    for name in ("alaw-1ch.sph", "alaw.wav", "ulaw-1ch.sph", "ulaw.wav"):
        assert_allclose(read_audio(folder / "generated-libsndfile" / name)[0], linear, atol=0.02)
    for path in (folder / "go-audio-wav").glob("*.wav"):
        assert len(read_audio(path, "mix")[0]) == soundfile.info(path).frames
