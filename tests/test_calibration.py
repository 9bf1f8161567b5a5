import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import fastfa
from fastfa import Calibration
from fastfa.calibration.folds import assign_folds
from fastfa.calibration.trial_lists import Kind, Utterances, draw_folds, most_trials
from fastfa.io.lists.labels import Labels


def ratios(rng, labels, strength):
    """True log-likelihood ratios."""
    return rng.normal(np.where(labels, strength, -strength), np.sqrt(2 * strength))


@pytest.mark.parametrize("prior", [0.5, 0.05])
def test_fusion_recovers_the_sum_of_independent_ratios(rng, prior):
    labels = rng.random(200_000) < 0.3
    a, b = ratios(rng, labels, 2), ratios(rng, labels, 1)
    scores = np.column_stack([1000 * a + 5e4, -b / 8, np.full(len(a), 3)])
    calibration = Calibration(prior=prior).fit(scores, labels)
    assert np.abs(calibration.transform(scores) - a - b).mean() < 0.04


def test_calibration_matches_scikit_learn(rng):
    labels = rng.random(50_000) < 0.2
    scores = rng.gamma(2 + 2 * labels)
    theirs = LogisticRegression(C=1e9, class_weight="balanced", tol=1e-8).fit(
        scores[:, None], labels
    )
    ours = Calibration().fit(scores, labels)
    assert_allclose(
        [*ours.weights_, ours.offset_], [*theirs.coef_[0], *theirs.intercept_], rtol=2e-3
    )


def test_perfect_separation_claims_no_more_than_the_trials_support():
    labels = np.arange(200) < 100
    assert Calibration().fit(1.0 * labels, labels).transform([1.0]) == pytest.approx(
        np.log(101), 1e-4
    )


def test_adaptive_normalisation_matches_its_formula(rng):
    enrol, test, scores = rng.normal(size=(4, 50)), rng.normal(size=(4, 50)), rng.normal(size=4)
    tops = [np.sort(x)[:, -10:] for x in (enrol, test)]
    expected = sum((scores - x.mean(1)) / x.std(1) for x in tops) / 2
    moments = [fastfa.cohort_moments(x, 10) for x in (enrol, test)]
    assert_allclose(fastfa.normalise_scores(scores, *moments), expected)


def labels_of(speakers, sessions):
    ids = [f"s{s}/day{k % sessions}/{k}" for s in range(speakers) for k in range(6)]
    owners = np.arange(speakers).repeat(6)
    return Labels.of(ids, "test", speakers=owners, sexes=np.where(owners % 3, "f", "m"))


def folds_of(labels, utterances=None):
    return draw_folds(utterances or Utterances.undamaged(labels), assign_folds(labels, 0), 0)


@pytest.mark.parametrize("copies", [0, 2])
def test_calibration_trials_are_the_hard_ones(rng, copies):
    labels = labels_of(40, 2)
    channels = np.column_stack([np.full(len(labels), -1), rng.integers(6, size=(240, copies))])
    utterances = Utterances(labels, channels, (channels + 2) // 2)
    folds, codes = folds_of(labels, utterances), utterances.speakers()
    sexes, sessions = (np.repeat(x, utterances.each) for x in (labels.sexes, labels.sessions))
    assert (np.sum([fold.held_out for fold in folds], axis=0) == 1).all()
    assert sum(len(fold.left) for fold in folds) <= most_trials(utterances.each, len(labels))
    for fold in folds:
        assert set(codes[fold.rows]) == set(codes[fold.held_out])
        assert len(set(fold.kinds)) == (len(Kind) if copies else 2)
        for model, test, is_target, kind in zip(
            fold.left, fold.rows[fold.right], fold.is_target, fold.kinds, strict=True
        ):
            enrolled = fold.rows[fold.enrolments[model]]
            assert ((codes[enrolled] == codes[test]) == is_target).all()
            assert (sexes[enrolled] == sexes[test]).all()
            assert (sessions[enrolled] != sessions[test]).all()  # a copy has its original's
            assert kind != Kind.SAME_CHANNEL or channels.flat[test] == channels.flat[enrolled[0]]


def test_folds_need_a_dozen_speakers_but_no_sessions():
    assert not folds_of(labels_of(11, 2))
    clean = [fold.is_target[fold.kinds == Kind.CLEAN] for fold in folds_of(labels_of(12, 1))]
    assert [is_target.sum() for is_target in clean] == [4 * 15] * 3


@pytest.mark.parametrize(("each", "sample"), [(10, (20, 50)), (2, (25, 50))])
def test_a_back_end_that_has_enough_gets_a_sample_in_each_fold(rng, each, sample):
    sizes = []

    class Counting(fastfa.VectorBackend):
        enough = (20, 50)

        def fit_chunks(self, data, speakers):
            sizes.append((speakers.max() + 1, len(speakers)))
            return super().fit_chunks(data, speakers)

    speakers = np.arange(400) // each
    x = rng.normal(size=(400, 4))[speakers] + rng.normal(size=(400, 4))
    assert (
        fastfa.Verifier(branches=[fastfa.Branch("a", None, Counting())]).fit(x, speakers).calibrated
    )
    assert sizes == [(400 // each, 400), *[sample] * 4]
