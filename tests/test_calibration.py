import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import fastfa
from fastfa import Calibration
from fastfa.backend.calibration import DurationCalibration
from fastfa.io.labels import Labels
from fastfa.system.folds import Items, deal_speakers, draw_folds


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


def test_duration_sets_the_slope_where_it_matters(rng):
    labels, seconds = rng.random(100_000) < 0.5, rng.uniform(0.5, 20, (100_000, 2))
    slope = 1 - 0.6 * np.log((1 / seconds).sum(1))
    truth = ratios(rng, labels, slope)
    got = DurationCalibration().fit(truth / slope, labels, seconds)
    assert_allclose(got.weights_, [1, -0.6, 0, 0], atol=0.04)
    assert_allclose(got.transform([2, 2], [[1, 9], [9, 1]]), 2 - 1.2 * np.log(10 / 9), atol=0.08)
    assert got.transform([1], [[1e4, 1e4]]) == got.transform([1], [[1e3, 1e3]])
    assert not DurationCalibration().fit(truth, labels, 3 + seconds / 100).uses_duration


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


def test_calibration_trials_are_the_hard_ones():
    labels = labels_of(40, 2)
    folds, codes = draw_folds(labels, 0), labels.speaker_codes()
    assert (np.sum([fold.held_out for fold in folds], axis=0) == 1).all()
    for fold in folds:
        a, b = fold.rows[fold.left], fold.rows[fold.right]
        assert set(codes[fold.rows]) == set(codes[fold.held_out])
        assert (fold.is_target == (codes[a] == codes[b])).all()
        assert all(labels.sexes[i] == labels.sexes[j] for i, j in zip(a, b, strict=True))
        assert all(labels.sessions[i] != labels.sessions[j] for i, j in zip(a, b, strict=True))


def test_folds_need_a_dozen_speakers_but_no_sessions():
    assert not draw_folds(labels_of(11, 2), 0)
    assert [fold.is_target.sum() for fold in draw_folds(labels_of(12, 1), 0)] == [4 * 15] * 3
