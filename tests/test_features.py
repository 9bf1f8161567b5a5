import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import naive
from fastfa import (
    FastfaError,
    FrontEnd,
    add_deltas,
    energy_vad,
    mfcc,
    sliding_mean_normalise,
    warp_features,
)
from fastfa.io.audio.resampling import resample
from fastfa.synthetic import Voice


@pytest.fixture(scope="module")
def speech():
    rng = np.random.default_rng(1)
    return Voice.random(rng).speak(3.0, rng, 16000)


@pytest.mark.parametrize(
    ("rate", "length"), [(16000, 399), (16000, 400), (8000, 30000), (22050, 9000)]
)
def test_mfcc_matches_naive(rng, rate, length):
    x = (0.3 + rng.normal(size=length)).astype(np.float32)
    expected = naive.mfcc(x, rate, 13, 24, 50, 3800, 1e-3)
    got = mfcc(x, rate, cepstra=13, filters=24, low=50, high=3800, floor=1e-3)
    assert_allclose(got, expected, atol=2e-3)


frame_counts, windows = st.integers(1, 60), st.integers(1, 70)


@given(frame_counts, st.integers(0, 3), st.integers(1, 4))
def test_deltas_match_naive(count, order, window):
    x = np.random.default_rng(count).normal(size=(count, 5))
    assert_allclose(add_deltas(x, order, window), naive.deltas(x, order, window), atol=1e-5)


@given(frame_counts, windows)
def test_sliding_mean_matches_naive(count, window):
    x = 50 + np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
    assert_allclose(sliding_mean_normalise(x, window), naive.sliding_mean(x, window), atol=1e-5)


@given(frame_counts, windows)
def test_warping_matches_naive_with_ties(count, window):
    x = np.random.default_rng(count).integers(0, 9, (count, 11))
    assert_allclose(warp_features(x, window), naive.warp(x, window), atol=1e-5)


def test_warping_makes_skewed_features_normal(rng):
    warped = warp_features(rng.exponential(size=(5000, 2)))
    assert_allclose([np.mean(warped**k) for k in (1, 2, 3)], [0, 1, 0], atol=0.05)


def test_vad_separates_speech_from_long_pauses(rng):
    is_speech = rng.random(2000) < 0.15
    energy = np.where(is_speech, rng.normal(8, 1, 2000), rng.normal(0, 0.2, 2000))
    assert (energy_vad(energy) == is_speech).all()
    assert (energy_vad(energy + 30) == is_speech).all()


def test_default_features_have_57_dimensions(speech):
    frames = FrontEnd().transform(speech, 16000)
    assert frames.shape[1] == FrontEnd().dim == 57
    assert 150 < len(frames) < 298


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 1e-4,
        lambda x: x.astype(float) * 32768,
        lambda x: np.concatenate([np.zeros(12345), x, np.zeros(40000)]),
        lambda x: np.column_stack([x, x]),
        lambda x: (x * 2**30).astype(np.int32),
    ],
    ids=["quiet", "loud", "padded", "stereo", "integers"],
)
def test_form_of_the_samples_does_not_matter(speech, change):
    expected = FrontEnd().transform(speech, 16000)
    assert_allclose(FrontEnd().transform(change(speech), 16000), expected, atol=5e-3)


def test_higher_rates_are_resampled_without_aliasing(speech):
    high = resample(speech, 16000, 48000)
    whistle = 0.1 * np.sin(2 * np.pi * 13000 * np.arange(len(high)) / 48000) * np.hanning(len(high))
    front_end = FrontEnd(sample_rate=16000, vad=None)
    difference = front_end.transform(high + whistle, 48000) - front_end.transform(speech, 16000)
    assert np.abs(difference).mean() < 0.02


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_an_offset_and_a_gain_change_nothing_at_another_rate(speech, scale):
    high, front_end = resample(speech, 16000, 44100), FrontEnd(sample_rate=16000)
    expected = front_end.transform(high, 44100)
    assert_allclose(front_end.transform(scale * (high + 0.4), 44100), expected, atol=5e-3)


def test_a_rate_below_the_telephones_is_refused_unless_asked_for(speech):
    front_end = FrontEnd(sample_rate=16000)
    assert front_end.transform(resample(speech, 16000, 8000), 8000).shape[1] == 57
    low = resample(speech, 16000, 6000)
    with pytest.raises(FastfaError, match=r"6000 Hz.*16000 Hz"):
        front_end.transform(low, 6000)
    assert front_end.transform(low, 6000, upsample=True).shape[1] == 57


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(0), "empty"),
        (np.zeros(16000), "silent"),
        (np.full(16000, 0.25), "silent"),
        (np.tile(np.int16([0, 1, -1, 0, 1]), 4000), "silent"),
        (np.sin(np.arange(800)), "too short"),
        (np.sin(np.arange(100)), "too short"),
        (np.append(np.sin(np.arange(16000)), np.nan), "NaN"),
        (np.zeros((2, 16000)), "shape"),
    ],
)
def test_unusable_samples_are_named(samples, message):
    with pytest.raises(FastfaError, match=message):
        FrontEnd().transform(samples, 16000)
