import gc
import io
import os
import sys
import tracemalloc
from contextlib import suppress
from fractions import Fraction
from functools import cache

import av
import numpy as np
import psutil
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate, firwin, resample_poly

from fastfa import FastfaError, read_audio
from fastfa.io.audio import Audio, probe_audio
from fastfa.io.audio.plain_wav import PlainWav
from fastfa.io.audio.resampling import resample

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
    with pytest.raises(FastfaError, match=r"call.wav has 2 channels that differ.*`channel=1`"):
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


@given(
    st.sampled_from([(48000, 16000), (44100, 16000), (8000, 16000), (11025, 8000), (7000, 6700)]),
    st.integers(1, 9000),
)
def test_resampling_matches_scipy(rates, length):
    x = np.random.default_rng(length).normal(size=length).astype(np.float32)
    up, down = Fraction(*rates[::-1]).as_integer_ratio()
    taps = firwin(104 * max(up, down) + 1, 1 / max(up, down), window=("kaiser", 8.0))
    assert_allclose(resample(x, *rates), resample_poly(x, up, down, window=taps), atol=2e-5)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("note", [b"", b"LIST\5\0\0\0INFOa\0"])
def test_a_plain_wav_is_read_as_libsndfile_reads_it(tmp_path, rng, channels, note):
    path, x = tmp_path / "a.wav", rng.integers(-(2**15), 2**15, (9000, channels), np.int16)
    soundfile.write(path, x, 8000)
    path.write_bytes(path.read_bytes().replace(b"data", note + b"data", 1))
    with path.open("rb") as file:
        assert PlainWav.of(file, path.stat().st_size).length == 9000
    expected = x[:, -1] / 2**15
    assert_array_equal(read_audio(path, channels)[0], expected)
    assert_array_equal(read_audio(Audio(str(path), channels, 0.5, 1.0))[0], expected[4000:8000])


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


STREAMED = "whole.flac piped.flac size-zero.wav chained.ogg joined.mp3 piped-vbr.mp3 voice-memo.m4a"


@pytest.mark.parametrize("name", STREAMED.split())
def test_streamed_files_are_read_whole(shared, name):
    folder = shared / "formats/streamed"
    (samples, rate), (whole, _) = read_audio(folder / name), read_audio(folder / "whole.flac")
    assert probe_audio(Audio(str(folder / name))) == (rate, len(samples) / rate)
    assert len(samples) / rate == pytest.approx(6, abs=0.04)
    match = correlate(resample(samples, rate, 16000), whole).max() / (whole @ whole)
    assert match == pytest.approx(1, abs=0.07)
    segment, _ = read_audio(Audio(str(folder / name), None, 2.5, 4))
    assert_allclose(segment, samples[rate * 5 // 2 : rate * 4], atol=5e-3)


@pytest.mark.parametrize("name", ["piped-vbr.mp3", "voice-memo.m4a"])
def test_without_pyav_the_extra_is_named(shared, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(FastfaError, match=rf"{name} is .*the extra \[ffmpeg\]"):
        read_audio(shared / "formats/streamed" / name)
    assert len(read_audio(shared / "formats/streamed/joined.mp3")[0]) == 96000


NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 48000).astype(np.float32)
LIBSNDFILE = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST", "FLAC", "OGG", "MP3"]
FFMPEG = {"ipod": "aac", "webm": "libopus", "adts": "aac", "oga": "flac"}
CODECS = FFMPEG | {"asf": "wmav2"}


@cache
def encoded(container, repeats=1, start=0):
    """The bytes of three seconds of noise at 16 kHz, repeated."""
    file, noise = io.BytesIO(), np.tile(NOISE, repeats)
    if container in LIBSNDFILE:
        soundfile.write(file, noise, 16000, format=container)
        return file.getvalue()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(CODECS[container], 16000, layout="mono")
        stream.bit_rate = 64_000 if container == "asf" else stream.bit_rate or 0
        frame = av.AudioFrame.from_ndarray(noise[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 16000 * start
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def open_files():
    process = psutil.Process()
    return process.num_handles() if os.name == "nt" else process.num_fds()


def seconds_in(path, content):
    path.write_bytes(content)
    samples, rate = read_audio(path)
    return len(samples) / rate


@pytest.mark.parametrize("container", [*LIBSNDFILE, *FFMPEG])
def test_whole_and_joined_files_are_read_whole(tmp_path, container):
    assert seconds_in(tmp_path / "a", encoded(container)) == pytest.approx(3, abs=0.1)
    assert seconds_in(tmp_path / "a", encoded(container) * 2) == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize("container", [*LIBSNDFILE, "ipod", "webm"])
@pytest.mark.parametrize("share", [0.5, 0.85])
def test_every_container_that_declares_its_length_is_refused_when_cut(tmp_path, container, share):
    whole = encoded(container)
    with pytest.raises(FastfaError, match="a is truncated"):
        seconds_in(tmp_path / "a", whole[: int(share * len(whole))])


@pytest.mark.parametrize("declared", [0, 32000])
def test_a_wav_whose_recorder_stopped_updating_its_header_is_read_whole(tmp_path, declared):
    whole = encoded("WAV")
    assert seconds_in(tmp_path / "a", whole[:40] + declared.to_bytes(4, "little") + whole[44:]) == 3


@pytest.mark.parametrize("tag", [b"LIST\0\x20\0\0" + b"x" * 8192, b"ID3\4" + b"x" * 8192, b"notes"])
def test_tags_after_a_wav_are_not_audio(tmp_path, tag):
    assert seconds_in(tmp_path / "a", encoded("WAV") + tag) == 3


def test_an_mp3_beside_its_macos_twin(tmp_path):
    (tmp_path / "._a.mp3").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
    assert seconds_in(tmp_path / "a.mp3", encoded("MP3")) == 3


def test_a_segment_of_a_codec_that_cannot_seek(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE, 8000, "GSM610")
    segment, _ = read_audio(Audio(str(tmp_path / "a.wav"), None, 1, 1.5))
    assert_array_equal(segment, read_audio(tmp_path / "a.wav")[0][8000:12000])


def test_a_playlist_leads_to_no_other_file(tmp_path):
    (tmp_path / "real.m4a").write_bytes(encoded("ipod"))
    with pytest.raises(FastfaError, match="unreadable"):
        seconds_in(tmp_path / "a.m4a", b"ffconcat version 1.0\nfile real.m4a\n")


@settings(max_examples=600)
@given(
    st.sampled_from([*LIBSNDFILE, *FFMPEG]),
    st.integers(0, 120) | st.integers(0, 10**5),
    st.binary(min_size=1, max_size=4),
    st.none() | st.integers(1, 200),
)
def test_damaged_audio_gives_samples_or_our_error(tmp_path_factory, container, place, noise, cut):
    data, path = bytearray(encoded(container)), tmp_path_factory.getbasetemp() / "damaged"
    data[place % len(data) : place % len(data) + len(noise)] = noise
    path.write_bytes(data[:cut])
    handles = open_files()
    with suppress(FastfaError):
        assert np.isfinite(read_audio(path, "mix")[0]).all()
    assert open_files() <= handles


def test_resampling_from_an_odd_rate_takes_little_memory():
    tone = np.sin(2 * np.pi * 1000 * np.arange(96000) / 191_999).astype(np.float32)
    resample(tone, 48000, 16000)  # imports SciPy's filters
    tracemalloc.start()
    out = resample(tone, 191_999, 16000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
    assert_allclose(out[500:-500], np.sin(np.pi * np.arange(8000) / 8)[500:-500], atol=0.03)


def test_a_long_note_after_a_wav_is_not_audio_and_another_format_is_refused(tmp_path):
    assert (
        seconds_in(tmp_path / "a", encoded("WAV") + b"<take n='1'>Anna's notes</take>" * 300) == 3
    )
    with pytest.raises(FastfaError, match="joins files of different formats"):
        seconds_in(tmp_path / "a", encoded("WAV") + encoded("FLAC"))


@pytest.mark.parametrize("container", ["OGG", "FLAC", "MP3", "ipod", "webm"])
@pytest.mark.parametrize("shares", [(0.4, 0.75), (0.6, 1)], ids=["hole", "tail"])
def test_an_unfinished_download_is_refused(tmp_path, container, shares):
    data = bytearray(encoded(container, repeats=4))
    start, stop = (int(share * len(data)) for share in shares)
    data[start:stop] = bytes(stop - start)
    with pytest.raises(FastfaError, match="truncated or damaged"):
        seconds_in(tmp_path / "a", data)


def test_a_webm_may_start_late(tmp_path):
    assert seconds_in(tmp_path / "a", encoded("webm", start=5)) == pytest.approx(3, abs=0.1)


def test_amr_keeps_its_pauses(tmp_path):
    speech, comfort_noise, nothing = b"\x3c" + bytes(range(31)), b"\x44" + bytes(5), b"\x7c"
    frames = speech * 50 + (comfort_noise + nothing * 7) * 5 + speech * 10
    assert seconds_in(tmp_path / "a", b"#!AMR\n" + frames) == 2


def remuxed_from(content, container, seconds):
    """A file cut without decoding, as ``ffmpeg -ss -c copy`` cuts it."""
    cut = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(cut, "w", container) as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.pts is not None and packet.pts * packet.time_base >= seconds:
                shift = int((seconds + 0.2) / packet.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts - shift,
                    packet.dts - shift,
                    stream,
                )
                output.mux(packet)
    return cut.getvalue()


@pytest.mark.parametrize("container", [*CODECS, "OGG", "cut OGG"])
def test_a_segment_starts_where_it_does_in_the_whole_file(tmp_path, container):
    content = encoded(container.removeprefix("cut "), repeats=7)
    path = tmp_path / "a"
    path.write_bytes(remuxed_from(content, "ogg", 2) if container == "cut OGG" else content)
    whole, rate = read_audio(path)
    for start in (0.3, 1.7, 7.77, 11.01, 16.5):
        segment, _ = read_audio(Audio(str(path), None, start, start + 1))
        around = whole[round((start - 0.3) * rate) : round((start + 1.3) * rate)]
        assert correlate(around, segment, "valid").argmax() == round(0.3 * rate)


def test_reading_leaves_no_threads_and_no_descriptors(tmp_path):
    for name, container in {"a.m4a": "ipod", "a.flac": "FLAC"}.items():
        (tmp_path / name).write_bytes(encoded(container))
    (tmp_path / "bad.flac").write_bytes(b"no audio" * 99)

    def held():
        descriptor = os.open(tmp_path / "a.flac", os.O_RDONLY)
        os.close(descriptor)
        return psutil.Process().num_threads(), descriptor

    gc.disable()
    try:
        before = held()
        for path in [*tmp_path.iterdir()] * 20:
            with suppress(FastfaError):
                read_audio(path)
        assert np.all(np.subtract(held(), before) < 5)
    finally:
        gc.enable()
