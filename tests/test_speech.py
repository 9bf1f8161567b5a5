"""Finding speech, and measuring it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal

import fastfa
from fastfa import FastfaError, FrontEnd
from fastfa.features import detector, voicing
from fastfa.features.augment.noises import simulate_music
from fastfa.features.profile import profile_size
from fastfa.features.sound import Sound
from fastfa.io.audio.resampling import resample
from fastfa.synthetic import Voice
from fastfa_kernels import detector as detector_kernels
from fastfa_kernels import filters
from fastfa_kernels.profile import measure
from fastfa_kernels.voicing import FIRST_LAG, LAGS, TREBLE

RATE = 16000
TIMES = np.arange(5 * RATE) / RATE
OTHER_SOUNDS = {
    "hiss": lambda rng: rng.normal(size=len(TIMES)),
    "rumble": lambda rng: signal.lfilter([1], [1, -0.99], rng.normal(size=len(TIMES))),
    "hum": lambda rng: sum(np.sin(2 * np.pi * 50 * k * TIMES) / k for k in range(1, 9)),
    "tone": lambda rng: np.sin(2 * np.pi * 1000 * TIMES),
    "ring": lambda rng: (
        np.sin(2 * np.pi * np.outer([400, 450], TIMES)).sum(0) * (TIMES % 0.6 < 0.4)
    ),
    "music": lambda rng: np.resize(simulate_music(RATE, rng), len(TIMES)),
}


@pytest.fixture(scope="module")
def speech():
    rng = np.random.default_rng(1)
    samples = Voice.random(rng).speak(4.0, rng, RATE)
    return samples / samples.std()


def other_sound(name, rng):
    samples = OTHER_SOUNDS[name](rng)
    return (samples / samples.std() + 1e-3 * rng.normal(size=len(samples))).astype(np.float32)


@pytest.mark.parametrize("name", OTHER_SOUNDS)
def test_other_sounds_are_refused_alone_and_left_out_beside_speech(speech, rng, name):
    other = other_sound(name, rng)
    with pytest.raises(FastfaError, match="no speech"):
        FrontEnd().transform(other, RATE)
    assert len(FrontEnd(detector="off").transform(other, RATE))
    kept = Sound.of(np.concatenate([other, speech]), RATE).speech(detector.packaged_detector())
    assert 3.5 < len(kept.samples) / RATE < 5


def test_a_little_speech_is_found_in_long_hiss(speech, rng):
    samples = 0.05 * rng.normal(size=300 * RATE)
    samples[100 * RATE : 104 * RATE] += speech
    found, alone = (len(FrontEnd().transform(x, RATE)) for x in (samples, speech))
    assert found == pytest.approx(alone, rel=0.25)


def test_noisy_speech_is_kept(speech, rng):
    assert len(FrontEnd().transform(speech + 0.56 * rng.normal(size=len(speech)), RATE)) > 150


def test_a_stored_model_refuses_a_recording_with_no_speech(rng):
    model = fastfa.load(Path(__file__).parent / "models/v1/fused.npz")
    with pytest.raises(FastfaError, match="recording 0: no speech"):
        model.enrol((other_sound("hum", rng), RATE))


@given(st.integers(1, 6000), st.integers(0, 40), st.sampled_from([1, 2, 3, 70]), st.integers(1, 4))
def test_a_filter_matches_scipy(length, reach, up, down):
    rng = np.random.default_rng(length)
    x, taps = (rng.normal(size=size).astype(np.float32) for size in (length, 2 * reach + 1))
    spaced = np.kron(x.astype(float), np.eye(up)[0])
    expected = signal.convolve(spaced, taps.astype(float))[reach : reach + up * length : down]
    assume(math.gcd(up, down) == 1)
    assert_allclose(filters.Filter.of(taps, up, down).apply(x), expected, atol=1e-4)


@pytest.mark.parametrize("rates", [(8000, 16000), (44100, 16000), (48000, 16000)])
def test_resampling_keeps_a_tone_and_always_gives_the_same_bits(rates):
    old, new = (np.sin(2 * np.pi * 440 * np.arange(rate) / rate) for rate in rates)
    results = [resample(old.astype(np.float32), *rates) for _ in range(20)]
    assert_allclose(results[0][500:-500], new[500:-500], atol=1e-3)
    assert len({x.tobytes() for x in results}) == 1


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("hertz", [85, 140, 240, 300, 380, 520])
def test_the_pitch_of_a_harmonic_sound_is_found(rate, hertz):
    times = np.arange(rate) / rate
    samples = sum(np.sin(2 * np.pi * hertz * k * times) / k for k in range(1, 8))
    rows = voicing.analyse_voicing(samples.astype(np.float32), rate, 1.0)[3:-3]
    assert_allclose(62 * 2 ** rows[:, voicing.TRUE_PITCH], hertz, rtol=0.03)


def test_voicing_matches_naive(speech):
    x = speech.astype(float)
    low = np.convolve(x, signal.firwin(31, 0.9 / 4, window=("kaiser", 4)), "same")[::4]
    window, hop, *_, edges, combs, _, _ = voicing._tables()
    frames = np.array([low[t * hop - 78 :][:256] for t in range(1, 150)])
    power = np.abs(np.fft.rfft((frames - frames.mean(1)[:, None]) * window)[:, :128]) ** 2
    power[:, 0] = 0
    logs = np.log(power + 1e-7 + 1e-4 * power.mean(1)[:, None])
    logs[:, 0] = logs[:, 1]
    fine = logs - ndimage.uniform_filter1d(logs, 13, mode="nearest")
    unit = fine / np.linalg.norm(fine, axis=1)[:, None]

    rows = voicing.analyse_voicing(speech, RATE, 1.0)[1:150]
    bands, rest = np.split(rows, [voicing.BANDS], axis=1)
    assert_allclose(bands, np.log(np.add.reduceat(power, edges, axis=1)[:, :-1] + 1e-7), atol=2e-3)
    assert_allclose(rows[:, voicing.PEAKINESS], np.sqrt(np.mean(fine**2, axis=1)), atol=2e-3)
    assert_allclose(rows[:, voicing.HARMONICITY], (unit @ combs[1:-1].T).max(1), atol=2e-3)
    steps = np.diff(x[400 : 150 * 400].reshape(-1, 400))
    assert_allclose(rest[:, TREBLE], np.log(np.sum(steps**2, axis=1) / 400 + 1e-7), atol=2e-3)
    for k, lag in enumerate(LAGS):
        assert_allclose(rest[lag:, FIRST_LAG + k], np.sum(unit[lag:] * unit[:-lag], 1), atol=2e-3)


def test_the_detector_matches_naive(speech):
    rows = voicing.analyse_voicing(speech, RATE, 1.0)
    peaks, span = np.exp(rows[:, : voicing.BANDS].max(1).astype(float)), np.ones(41)
    levels = np.log(np.convolve(peaks, span, "same") / np.convolve(peaks * 0 + 1, span, "same"))
    x, energies = rows[:, : voicing.TRUE_PITCH].astype(float), slice(voicing.BANDS + 1)
    x[:, energies] = (x[:, energies] - levels[:, None]).clip(min=-12) / 4 + 1
    steps = np.diff(x[:, voicing.PITCH], prepend=x[0, voicing.PITCH])
    x[:, voicing.PITCH] = np.sqrt(4 * np.abs(steps).clip(max=0.25))
    network = detector.packaged_detector()
    layers = zip(network.weights, network.biases, detector.LAYERS, strict=True)
    for weights, biases, (taps, spacing, stride) in layers:
        centres = np.arange(len(x) // stride) * stride + (stride - 1) / 2
        places = centres[:, None] + spacing * (np.arange(taps) - (taps - 1) / 2)
        odds = np.einsum("tki,kio->to", x[places.astype(int).clip(0, len(x) - 1)], weights) + biases
        x = odds.clip(min=0)
    assert_allclose(network.speech_odds(rows), odds[:, 0], atol=2e-3)


@given(st.lists(st.integers(-3, 3), max_size=30))
def test_stretches_match_naive(values):
    odds = np.array(values, np.float32)
    runs, count = ndimage.label(odds > 0)
    expected = np.zeros(len(odds), bool)
    for run in range(1, count + 1):
        places = np.flatnonzero(runs == run)
        expected[max(places[0] - 1, 0) : places[-1] + 2] |= odds[places].sum() >= 4
    assert_array_equal(detector_kernels.stretches(odds, 0.0, 4.0, 1), expected)


def test_the_profiles_moments_match_naive(speech, rng):
    static, voiced = 20 + rng.normal(size=(200, 5)).astype(np.float32), rng.random(200) < 0.6
    rows, levels = voicing.analyse_voicing(speech, RATE, 1.0), rng.random(30)
    profile = np.zeros(profile_size(static.shape[1]), np.float32)
    measure(static, voiced, levels, rows, voicing.BANDS, voicing.TRUE_PITCH, profile)
    found = np.split(profile, np.cumsum([4, 5, 2, 5, 6, 6, 6, 7]))
    means, deviations, _, contour, _, background, restlessness, edges, _ = found
    steps, ordered = np.diff(static, axis=0, prepend=static[:1]), np.sort(static[:, 0])
    quiet = static[static[:, 0] <= ordered[30]]
    assert_allclose(means, static[voiced].mean(0)[1:], atol=1e-4)
    assert_allclose(np.exp(deviations), static[voiced].std(0), atol=1e-4)
    assert_allclose(background[:4], (quiet.mean(0) - static[voiced].mean(0))[1:], atol=1e-4)
    speeds = np.log(np.sqrt(np.mean(steps[voiced] ** 2, axis=0)) / static[voiced].std(0))
    assert_allclose(restlessness, np.resize(speeds, (6, 3)).mean(1), atol=1e-4)
    assert_allclose(np.exp(edges), levels[[0, 1, 2, 23, 25, 27, 29]] + np.exp(-8), 1e-4)
    changes = [np.sqrt(np.mean((sign * steps[:, 0]).clip(min=0) ** 2)) for sign in (1, -1)]
    assert_allclose(np.exp(contour), [*1 + ordered[196] - ordered[[10, 50, 100]], *changes], 1e-4)


def test_the_profile_has_the_voices_pitch(rng):
    front_end = FrontEnd()
    woman, man = (Voice.random(rng, sex) for sex in "fm")
    for voice in (woman, man, replace(woman, pitch=330.0), replace(woman, pitch=450.0)):
        found = front_end.analyse([Sound.of(voice.speak(6, rng), RATE)])[0].profile
        assert 62 * 2 ** found[2 * front_end.cepstra - 1] == pytest.approx(voice.pitch, rel=0.04)


def test_the_misfit_matches_naive(rng):
    ubm = fastfa.UBM(components=4, covariance="diag").fit(rng.normal(size=(2000, 3)))
    stats = ubm.stats(rng.normal(0.5, 1, size=(2, 300, 3)))
    n, shares = stats.n, stats.n / stats.n.sum(1)[:, None]
    distance = np.sum(np.sum(stats.f**2 / ubm.variances_, axis=2) / (n + 4), axis=1)
    divergence = np.sum(shares * np.log(shares / ubm.weights_), axis=1)
    expected = np.column_stack([distance / np.sum(3 * n / (n + 4), axis=1), divergence])
    assert_allclose(np.exp(ubm.misfit(stats)), expected, rtol=1e-3)


def test_the_spectral_floor_hides_a_faint_noise(speech, rng):
    noisy = speech + 0.02 * rng.normal(size=len(speech))
    moved = []
    for front_end in (FrontEnd(vad=None), FrontEnd(vad=None, spectral_floor=None)):
        a, b = (front_end.transform(x, RATE)[:, 1:19] for x in (speech, noisy))
        moved.append(np.std(a - b) / np.std(a))
    assert moved[0] < moved[1] / 2


@pytest.mark.parametrize("pitch", [320.0, 420.0, 520.0])
def test_a_high_voice_is_speech(rng, pitch):
    voice = replace(Voice.random(rng, "f"), pitch=pitch)
    sound = Sound.of(voice.speak(4, rng), RATE)
    assert detector.packaged_detector().find_speech(sound.voicing).mean() > 0.9


def test_a_second_detector_is_asked_only_if_the_first_finds_nothing(speech):
    usual = detector.packaged_detector()
    strict, deaf = (
        replace(usual, least_odds=7.0, evidence=0.1, margin=0),
        replace(usual, evidence=1e9),
    )
    deaf = replace(deaf, least_mean_odds=1e9)

    def frames(*detectors):
        return len(FrontEnd(speech_detectors=detectors).transform(speech, RATE))

    assert frames(strict, usual) == frames(strict) < frames(usual) == frames(deaf, usual)
