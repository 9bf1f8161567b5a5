"""Damaged copies for training."""

from collections import Counter

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from fastfa import FastfaError, Verifier
from fastfa.features.augment import channels, rooms
from fastfa.features.augment.damage import CHANNELS_IN_A_SET, CONDITIONS, Damage, condition_of
from fastfa.synthetic import Voice


@pytest.mark.parametrize("rate", [8000, 16000])
def test_every_channel_changes_speech_in_a_repeatable_way(rng, rate):
    speech, other = (Voice.random(rng).speak(1.0, rng, rate) for _ in range(2))
    original, first, second = speech.copy(), Damage(rate, 0, [other]), Damage(rate, 0, [other])
    for number in range(2 * CHANNELS_IN_A_SET):
        a, b = (x.apply(speech, number, np.random.default_rng(1)) for x in (first, second))
        assert_array_equal(a, b)
        assert abs(len(a) - len(speech)) <= 2
        assert a.std() > 0
        assert not np.allclose(a[:2000] / a.std(), speech[:2000] / speech.std(), atol=1e-3)
    assert_array_equal(speech, original)


def test_each_set_of_channels_has_each_conditions_share():
    tally = Counter(condition_of(np.arange(CHANNELS_IN_A_SET, 2 * CHANNELS_IN_A_SET)).tolist())
    shares = [tally[k] / CHANNELS_IN_A_SET for k in range(len(CONDITIONS))]
    assert_allclose(shares, list(CONDITIONS.values()), atol=1 / CHANNELS_IN_A_SET)


def test_reverberation_is_a_convolution_with_a_decaying_response(rng):
    x, response = rng.normal(size=5000).astype(np.float32), rooms.simulate_room(16000, rng)
    assert_allclose(rooms.Room(response).apply(x), np.convolve(x, response)[:5000], atol=1e-3)
    early, *_, late = (np.sum(part**2) for part in np.array_split(response[1:], 4))
    assert late < early / 10


def test_a_telephone_keeps_nothing_of_the_upper_band(rng):
    whistle = np.sin(2 * np.pi * 6000 * np.arange(32000) / 16000)
    tone = np.sin(2 * np.pi * 1000 * np.arange(32000) / 16000)
    for _ in range(10):
        call = channels.telephone(16000, rng).step((tone + whistle).astype(np.float32))
        power = signal.welch(call, 16000, nperseg=160)[1]
        assert power[60] < power[10] / 300


@pytest.mark.parametrize(("codec", "least", "most"), [("ULAW", 33, 42), ("GSM610", 5, 30)])
def test_a_codec_adds_its_usual_noise(rng, codec, least, most):
    speech = Voice.random(rng).speak(2.0, rng, 8000)
    error = channels.through_codec(speech, 8000, codec, np.abs(speech).max()) - speech
    assert least < 10 * np.log10(speech.var() / error.var()) < most


@pytest.mark.parametrize("codec", ["ULAW", "ALAW"])
def test_a_codecs_table_gives_what_the_codec_does(rng, codec, tmp_path):
    steps = np.append(rng.integers(-32767, 32768, 5000), 32767).astype(np.int16)
    soundfile.write(tmp_path / "call.wav", steps, 8000, codec)
    expected = soundfile.read(tmp_path / "call.wav", dtype="float32")[0]
    assert_array_equal(channels.through_codec(steps.astype(np.float32), 8000, codec, 1), expected)


def test_the_users_noises_and_rooms_are_used(rng):
    whistle = np.sin(2 * np.pi * 3000 * np.arange(16000) / 16000).astype(np.float32)
    echo = np.float32([1, 0, 0, 0.5])
    damage, speech = Damage(16000, 0, [], [whistle], [echo]), Voice.random(rng).speak(1.0, rng)
    for number in range(CHANNELS_IN_A_SET):
        damage.apply(speech, number, rng)
    made = damage._made.values()
    assert 3 < sum(x.room.response is echo for x in made if x.room) < 15
    assert 3 < sum(len(x.background) == 16000 for x in made) < 22


def test_training_takes_folders_of_noises_and_rooms(voices, trials, trained, tmp_path, rng, cli):
    for name, samples in {"noise": rng.normal(0, 0.1, 44100), "rooms": np.eye(900)[300]}.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "one.wav", samples, 44100)
    model = Verifier(noise=tmp_path / "noise", rooms=tmp_path / "rooms").fit(voices / "train")
    assert model.extractor_.identity != trained.extractor_.identity
    model.save(tmp_path / "model")

    soundfile.write(tmp_path / "noise/quiet.wav", np.zeros(800), 8000)
    train = "train", voices / "train", "-o", tmp_path / "m", "--noise", tmp_path / "noise"
    assert "quiet.wav, which is silent" in cli(*train, fails=True)
    with pytest.raises(FastfaError, match="`noise` would have no effect"):
        Verifier(noise=tmp_path / "noise", augment=False).fit(voices / "train")
