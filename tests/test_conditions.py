"""Calibration by condition, and what keeps a ratio honest."""

import json
import shutil
from copy import copy

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import fastfa
from fastfa import FastfaError, Vectors, Verifier
from fastfa.calibration.bounds import bounded, supported_ratios
from fastfa.calibration.by_condition import ConditionCalibration, _between
from fastfa.calibration.by_duration import DurationCalibration
from fastfa.calibration.conditions import ConditionModel
from fastfa.calibration.held_out_trials import HeldOutTrials, SideInfo, TrialSides
from fastfa.calibration.seen_speakers import Roster
from fastfa.embeddings.protocol import Embedded
from fastfa.io.audio.resampling import resample
from fastfa.synthetic import write_corpus

SIZE = 40  # of a profile
CENTRES = np.stack([np.zeros(SIZE), np.ones(SIZE)])


@pytest.fixture(scope="module")
def conditions():
    rng, kinds = np.random.default_rng(1), np.arange(4000) % 2
    profiles = CENTRES[kinds] + rng.normal(size=(4000, SIZE))
    model = ConditionModel(names=["clean", "room"])
    return model.fit(profiles, kinds, np.full(4000, 5.0), np.arange(4000) // 10)


@pytest.fixture(scope="module")
def files(voices):
    return sorted((voices / "test").rglob("*.wav"))


def test_conditions_are_recovered_and_a_strange_one_is_noticed(conditions, rng):
    assert_allclose(conditions.means_, CENTRES, atol=0.1)
    new, seconds = 1 + rng.normal(size=(500, SIZE)), np.full(500, 5.0)
    posteriors, novelty = conditions.assess(new, seconds)
    assert posteriors[:, 1].mean() > 0.98
    assert np.mean(novelty > 2.5) < 0.03
    assert np.median(conditions.assess(new + np.resize([2, -2], SIZE), seconds)[1]) > 4


@pytest.mark.parametrize("count", [0, 3, 200], ids=["none", "sparse", "dense"])
def test_a_table_is_averaged_under_both_sides_conditions(rng, count):
    table, enrol, test = (rng.uniform(0.1, 1, x) for x in [(3, 3, 2), (50, 3), (60, 3)])
    left, right = (rng.integers(5, 50, size=count, dtype=np.int32) for _ in range(2))
    infos = (SideInfo.of(Embedded(x))._replace(conditions=x) for x in (enrol, test))
    expected = np.einsum("na,nb,abv->nv", enrol[left], test[right], table)
    assert_allclose(_between(table, TrialSides(*infos, left, right), "conditions"), expected)


def info_of(seconds, sizes=1.0, **others):
    seconds, sizes = np.broadcast_arrays(np.array(seconds, float), sizes)
    return SideInfo.of(Embedded(seconds, seconds=seconds, sizes=sizes))._replace(**others)


def trials_of(columns, is_target, info, left, right):
    sides = TrialSides(info, info, left.astype(np.int32), right.astype(np.int32))
    return HeldOutTrials(columns, columns, is_target, *np.zeros((2, len(left)), int), sides, (40,))


def true_ratios(rng, is_target):
    return rng.normal(np.where(is_target, 2, -2), 2)


def test_each_pair_of_conditions_gets_its_own_weights(conditions, rng):
    count = 100_000
    is_target, (left, right) = rng.random(count) < 0.5, rng.integers(2, size=(2, count))
    truth, noise = true_ratios(rng, is_target), rng.normal(size=count)
    columns = np.where(left + right == 0, [truth, noise], [noise, 2 * truth + 3 * left * right]).T
    trials = trials_of(columns, is_target, info_of([5, 5], conditions=np.eye(2)), left, right)
    calibration = ConditionCalibration.start(conditions).fit(trials)
    assert np.abs(calibration.familiar_ratios(columns, trials.sides) - truth).mean() < 0.06


def test_duration_sets_the_slope_where_it_matters(rng):
    is_target, seconds = rng.random(100_000) < 0.5, rng.uniform(0.5, 20, (100_000, 2))
    slope = 1 - 0.6 * np.log((1 / seconds).sum(1))
    truth = rng.normal(np.where(is_target, slope, -slope), np.sqrt(2 * slope))

    def trials(seconds):
        left, right = np.arange(np.size(seconds)).reshape(-1, 2).T
        return trials_of(truth[:, None], is_target, info_of(np.ravel(seconds)), left, right)

    got = DurationCalibration().fit(truth / slope, trials(seconds))
    assert_allclose(got.weights_, [1, -0.6, 0, 0], atol=0.04)
    either_way = got.transform(np.full(2, 2), trials([[1, 9], [9, 1]]).sides)
    assert_allclose(either_way, 2 - 1.2 * np.log(10 / 9), atol=0.08)
    assert np.ptp(got.transform(np.ones(2), trials([[1e4, 1e4], [1e3, 1e3]]).sides)) == 0
    assert not DurationCalibration().fit(truth, trials(3 + seconds / 100)).uses_duration


def test_the_excess_of_several_recordings_is_recovered(rng):
    is_target, left = rng.random(100_000) < 0.5, rng.integers(3, size=100_000)
    info = info_of(np.nan, [1.0, 2, 10])
    truth, excess = true_ratios(rng, is_target), 1 - 1 / info.sizes[left]
    scores = (truth - excess) / (1 - 0.5 * excess)
    trials = trials_of(scores[:, None], is_target, info, left, 0 * left)
    calibration = DurationCalibration().fit(scores, trials)
    assert_allclose(calibration.enrolment_, [-0.5, 1], atol=0.06)


def test_no_ratio_is_larger_than_the_trials_support():
    limits = supported_ratios(np.arange(3000) < 1000, [40])
    assert_allclose(np.exp(limits), [1 / 1000, 2000])
    ratios = bounded(np.linspace(-50, 50, 101), limits, bend=2)
    assert (np.diff(ratios) > 0).all()
    assert limits[0] < ratios[0] < ratios[-1] < limits[1]
    assert_allclose(ratios[47:54], np.arange(-3, 4))


def test_a_roster_knows_its_speakers_by_their_recordings_or_their_voices(rng):
    voices = rng.normal(size=(60, 128)).repeat(4, axis=0)
    first, again = (voices + rng.normal(size=voices.shape) for _ in range(2))
    names, aliases = ([f"{prefix}{k // 4}" for k in range(240)] for prefix in "ab")
    roster = Roster.of(first[:120], names[:120])
    assert roster.has(first[:120], aliases[:120]).all()
    assert roster.has(again[:120], aliases[:120]).all()
    assert not roster.has(first[120:], names[:120]).any()  # other people with the same names


def test_train_and_verify_say_what_they_used(voices, files, tmp_path, cli):
    model = tmp_path / "model.npz"
    *_, clean, degraded = cli("train", voices / "train", "-o", model).splitlines()
    assert clean.startswith("held-out speakers, clean: EER")
    assert degraded.startswith("held-out speakers, degraded: EER")
    call = resample(fastfa.read_audio(files[2])[0], 16000, 8000)
    soundfile.write(tmp_path / "call.wav", call, 8000, "ULAW")
    got = json.loads(cli("verify", model, files[0], tmp_path / "call.wav", "--json"))
    assert (got["enrol"]["condition"], got["test"]["condition"]) == ("clean", "telephone")
    assert 0.5 < got["test"]["seconds"] / soundfile.info(files[2]).duration < 1
    assert "s of speech, telephone" in cli("verify", model, files[0], tmp_path / "call.wav")


def test_strangers_in_one_unfamiliar_channel_get_a_weak_ratio(plain, files, rng, tmp_path, cli):
    for name, path in {"a.wav": files[0], "b.wav": files[12]}.items():
        samples = fastfa.read_audio(path)[0]
        soundfile.write(tmp_path / name, samples + rng.normal(0, 0.04, len(samples)), 16000)
    plain.save(tmp_path / "model")
    verdict = plain.verify(tmp_path / "a.wav", tmp_path / "b.wav")
    assert (verdict.enrol.condition, abs(verdict.score) < 1) == ("unfamiliar", True)
    text = cli("verify", tmp_path / "model", tmp_path / "a.wav", tmp_path / "b.wav")
    assert "both sides are unlike the training audio" in text


def test_the_same_file_twice_adds_nothing(trained, files):
    once, twice = (trained.verify([files[0]] * count, files[2]) for count in (1, 2))
    assert twice.score == pytest.approx(once.score)
    assert twice.enrol == pytest.approx(once.enrol)


def test_recordings_of_one_length_all_count_as_speech(trained, files):
    vectors = trained.embed(files[:3])
    vectors.arrays["seconds"][:] = 2
    assert trained.verify(vectors, files[3]).enrol.seconds == 6


@pytest.mark.parametrize("name", ["v.npz", "v.ark"])
def test_another_models_vectors_are_refused(trained, plain, voices, trials, tmp_path, name):
    trained.embed_to(tmp_path / name, voices / "test")
    with pytest.raises(FastfaError, match=f"{name} came from another extractor"):
        plain.score(tmp_path / name, trials)


def test_vectors_with_no_fingerprint_or_profile_still_work(trained, voices, trials, caplog):
    made = trained.embed(voices / "test")
    bare = Vectors(made.vectors, made.ids, extras={"seconds": made.arrays["seconds"]})
    assert fastfa.cllr(trained.score(bare, trials), trials.is_target) < 0.6
    assert "no profiles" in caplog.text


def test_speakers_that_the_model_has_seen_never_calibrate_it(trained, voices, tmp_path, caplog):
    trained.embed_to(tmp_path / "train.npz", voices / "train")
    assert not Verifier().fit(tmp_path / "train.npz").calibrated
    assert "the extractor was trained on the speakers" in caplog.text
    assert Verifier().fit(tmp_path / "train.npz", dev=trained.embed(voices / "test")).calibrated
    for speaker in (voices / "train").glob("v*"):
        shutil.copytree(speaker, tmp_path / "renamed" / f"alias-{speaker.name}")
    with pytest.raises(FastfaError, match="was trained on 24 speaker"):
        copy(trained).calibrate(tmp_path / "renamed")


def test_recalibration_learns_a_list_and_leaves_other_conditions(trained, voices, trials, tmp_path):
    dev = write_corpus(tmp_path / "dev", 20, seconds=2, rate=8000, random_state=3)
    vectors, before = trained.embed(dev), trained.score(voices / "test", trials)
    listed = fastfa.draw_trials(vectors)
    for model in (copy(trained).calibrate(vectors), copy(trained).calibrate(vectors, listed)):
        costs = [fastfa.cllr(x.score(vectors, listed), listed.is_target) for x in (model, trained)]
        assert costs[0] < costs[1]
        after = model.score(voices / "test", trials)
        assert fastfa.cllr(after, trials.is_target) < fastfa.cllr(before, trials.is_target) + 0.02
    with pytest.raises(FastfaError, match="needs 50 target"):
        copy(trained).calibrate(vectors, listed.subset(np.arange(40)))
