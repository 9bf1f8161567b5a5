"""The default system on the LibriSpeech cut in ../shared."""

import numpy as np
import pytest
from scipy import signal

import fastfa
from fastfa.compute.threads import thread_map

RATE = 16000


@pytest.fixture(scope="module")
def libri(shared):
    return shared / "corpora/libri"


@pytest.fixture(scope="module")
def train(libri):
    """The training corpus in memory, as decoding it takes longer than training on it."""
    corpus = fastfa.Corpus.read(libri / "train")

    def decoded(recording):
        samples, rate = fastfa.read_audio(recording)
        return np.rint(32767 * samples.clip(-1, 1)).astype(np.int16), rate

    labels, sounds = corpus.labels, thread_map(decoded, corpus.recordings)
    known = {"sessions": labels.sessions, "sexes": labels.sexes}
    return fastfa.Corpus.from_files(sounds, labels.speakers, **known)


@pytest.fixture(scope="module")
def model(train):
    return fastfa.Verifier().fit(train)


@pytest.fixture(scope="module")
def vectors(libri, model):
    return model.embed(libri / "eval")


@pytest.fixture(scope="module")
def some(libri):
    corpus = fastfa.Corpus.read(libri / "eval")
    return corpus.subset(np.arange(0, len(corpus), 8))


def test_unseen_speakers_get_accurate_and_calibrated_ratios(libri, model, vectors):
    trials = fastfa.Trials.read(libri / "eval.trials")
    results = fastfa.evaluate(model.score(vectors, trials), trials.is_target)
    assert results["eer"] < 0.082  # 0.2.0 had 8.35 %, and rounding moves it by a few tenths
    assert results["cllr"] < results["min_cllr"] + 0.07


def in_noise(x, rng):
    return x + 0.3 * x.std() * rng.normal(size=len(x)), RATE


def narrowed(x, rng):
    band = signal.butter(4, [300, 3400], "bandpass", fs=RATE, output="sos")
    return signal.sosfilt(band, x)[::2], RATE // 2


def after_a_ring_tone(x, rng):
    times = np.arange(5 * RATE) / RATE
    return np.append(x.std() * np.sin(2 * np.pi * 425 * times) * (times % 2 < 1), x), RATE


@pytest.mark.parametrize("damage", [in_noise, narrowed, after_a_ring_tone])
def test_ratios_hold_with_both_sides_damaged_alike(model, some, rng, damage):
    sounds = [damage(fastfa.read_audio(x)[0], rng) for x in some.recordings]
    trials, labels = fastfa.draw_trials(some), some.labels
    left, right = (labels.index.rows(trials.names, "")[x] for x in (trials.enrol, trials.test))
    scores = model.score_matrix(sounds)[left, right]
    assert fastfa.cllr(scores, trials.is_target) < 0.85
    assert np.mean(scores[~trials.is_target] > np.log(3)) < 0.15


def enrolments(labels, size):
    """A model of each long session's first recordings, and its trials within its sex."""
    ids, speakers, sessions, sexes = map(
        np.array, (labels.ids, labels.speakers, labels.sessions, labels.sexes)
    )
    models, pairs, is_target = {}, [], []
    for session in np.unique(sessions).tolist():
        rows = np.flatnonzero(sessions == session)
        if len(rows) >= 10:
            models[session] = ids[rows[:size]].tolist()
            tests = (sessions != session) & (sexes == sexes[rows[0]])
            pairs += [(session, name) for name in ids[tests].tolist()]
            is_target += (speakers[tests] == speakers[rows[0]]).tolist()
    return models, fastfa.Trials.from_pairs(pairs, is_target)


def test_more_recordings_of_one_sitting_give_better_ratios(model, vectors):
    results = []
    for size in (1, 10):
        enrolment, trials = enrolments(vectors.labels, size)
        scores = model.score(vectors, trials, enrolment=enrolment)
        results.append(fastfa.evaluate(scores, trials.is_target))
    assert results[1]["cllr"] < results[0]["cllr"]
    assert results[1]["cllr"] < results[1]["min_cllr"] + 0.08


@pytest.mark.parametrize(("embedding", "most"), [("lvm", 0.087), ("ivector+lvm", 0.072)])
def test_the_lvm_keeps_its_accuracy(libri, train, embedding, most):
    model = fastfa.Verifier(embedding=embedding, augment=False).fit(train)
    trials = fastfa.Trials.read(libri / "eval.trials")
    assert fastfa.eer(model.score(libri / "eval", trials), trials.is_target) < most
