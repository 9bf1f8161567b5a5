import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import naive
import sampling
from fastfa import HLDA, LDA, SHLDA, UHLDA, WCCN, FastfaError, Whitener, heteroscedasticity


def degrees(rows, other):
    return np.degrees(subspace_angles(rows.T, other.T).max())


def unequal(rng, dim=8):
    counts = rng.integers(5, 200, 40)
    return sampling.speakers(rng, counts, *(sampling.covariance(rng, dim) for _ in range(2)), 5)


def hidden_subspace(rng, variance_spread, mean_spread):
    """Variances differ in dimensions 0 and 1, means in 2 and 3; then all are mixed."""
    labels = np.repeat(np.arange(30), 300)
    x = rng.normal(size=(len(labels), 7))
    x[:, :2] *= np.exp(variance_spread * rng.normal(size=(30, 2)))[labels]
    x[:, 2:4] += mean_spread * rng.normal(size=(30, 2))[labels]
    mixing = sampling.covariance(rng, 7, 0.5)
    return x @ mixing.T, labels, np.linalg.inv(mixing)


def test_whitening_gives_the_identity(rng):
    x = unequal(rng)[0] * np.logspace(-6, 6, 8)
    white = Whitener().fit(x).transform(x)
    assert_allclose(white.T @ white / len(x), np.eye(8), atol=1e-9)


def test_whitening_drops_what_is_only_rounding(rng):
    x = (1e4 + rng.normal(size=(500, 5)) @ rng.normal(size=(5, 12))).astype(np.float32)
    x[:, 3] = 0.1
    assert Whitener(shrink=True).fit(x).transform(x).shape == (500, 5)


def test_lda_matches_scikit_learn(rng):
    x, labels = unequal(rng)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(x, labels).scalings_[:, :3].T
    ours = LDA(dim=3).fit(x, labels).projection_
    assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-3)


def test_wccn_whitens_within_speakers(rng):
    x, labels = unequal(rng)
    y = WCCN().fit(x, labels).transform(x)
    residuals = np.concatenate([y[labels == s] - y[labels == s].mean(0) for s in range(40)])
    assert_allclose(residuals.T @ residuals / len(y), np.eye(8), atol=1e-3)


def test_hlda_finds_the_subspace_that_lda_misses(rng):
    x, labels, truth = hidden_subspace(rng, variance_spread=0.8, mean_spread=0.3)
    assert degrees(HLDA(dim=2).fit(x, labels).projection_, truth[:2]) < 4
    assert degrees(LDA(dim=2).fit(x, labels).projection_, truth[:2]) > 45


def test_with_equal_covariances_hlda_is_lda(rng):
    x, labels, _ = hidden_subspace(rng, variance_spread=0, mean_spread=2)
    lda = LDA(dim=2).fit(x, labels).projection_
    assert degrees(HLDA(dim=2).fit(x, labels).projection_, lda) < 1
    assert degrees(HLDA(dim=2, alpha=0).fit(x, labels).projection_, lda) < 1e-3


@pytest.mark.parametrize("kind", [HLDA, SHLDA])
def test_hlda_reaches_a_maximum_of_the_naive_likelihood(rng, kind):
    x, labels, _ = hidden_subspace(rng, variance_spread=0.5, mean_spread=0.7)
    model = kind(useful=3, iterations=200, tolerance=1e-10).fit(x, labels)
    a, alpha = model.projection_, min(model.alpha, 1 - model.floor)
    best = naive.hlda_loglik(x, labels, a, 3, alpha)
    assert model.history_[-1] == pytest.approx(best, abs=1e-5)
    for _ in range(20):
        moved = (np.eye(7) + 0.01 * rng.normal(size=(7, 7))) @ a
        assert naive.hlda_loglik(x, labels, moved, 3, alpha) < best


@pytest.mark.parametrize("useful", [1, 10, 30])
def test_the_likelihood_never_falls_with_fewer_recordings_than_dimensions(rng, useful):
    x, labels = sampling.speakers(rng, rng.integers(1, 7, 80), np.eye(30), np.eye(30))
    history = HLDA(dim=5, useful=useful).fit(x, labels).history_
    assert np.diff(history).min() > -1e-8
    assert history[-1] > history[0]


def test_rows_are_ranked_within_each_block(rng):
    x, labels = unequal(rng)
    y = HLDA(useful=3).fit(x, labels).transform(x)
    ratios = np.array([y[labels == s].mean(0) for s in labels]).var(0)  # within-variances are 1
    assert (np.diff(ratios[:3]) < 0).all()
    assert (np.diff(ratios[3:]) < 0).all()


def test_uhlda_joins_half_of_each(rng):
    x, labels = unequal(rng)
    rows = UHLDA(dim=5).fit(x, labels).projection_
    assert_allclose(rows[:3], HLDA(dim=3, useful=5).fit(x, labels).projection_)
    assert_allclose(rows[3:], LDA(dim=2).fit(x, labels).projection_)


def test_the_variance_matrix_is_equation_5(rng):
    x, labels = unequal(rng)
    own = [np.cov(x[labels == s].T, bias=True) for s in range(40)]
    within = np.average(own, axis=0, weights=np.bincount(labels))
    expected = np.mean([(c - within) @ (c - within).T for c in own], axis=0)
    analysis = heteroscedasticity(x, labels)
    assert_allclose(analysis.matrix, expected, atol=1e-10)
    assert_allclose(analysis.eigenvalues, np.linalg.svd(expected)[1])


def test_the_automatic_p_counts_the_heteroscedastic_dimensions(rng):
    labels = np.repeat(np.arange(200), 200)
    x = rng.normal(size=(len(labels), 12))
    x[:, :3] *= rng.choice([0.5, 2], (200, 3))[labels]
    assert HLDA(dim=2, useful="auto").fit(x, labels).useful_ == 3


@pytest.mark.parametrize(
    ("model", "most"),
    [(LDA(dim=5), 3), (HLDA(dim=11), 10), (SHLDA(useful=11), 10), (UHLDA(dim=9), 7)],
)
def test_impossible_sizes_name_the_largest_that_works(rng, model, most):
    with pytest.raises(FastfaError, match=f"the most is {most},"):
        model.fit(rng.normal(size=(40, 10)), np.arange(40) % 4)


@pytest.mark.parametrize(("speakers", "dim"), [(300, 100), (60, 30)])
def test_equal_covariances_need_no_useful_dimensions_of_their_own(rng, speakers, dim):
    model = np.eye(dim), sampling.covariance(rng, dim)
    x, labels = sampling.speakers(rng, rng.integers(1, 30, speakers), *model)
    analysis = heteroscedasticity(x, labels)
    assert analysis.useful_dim() == 0
    assert analysis.shuffled.sum() == pytest.approx(analysis.eigenvalues.sum(), rel=0.1)
    assert HLDA(dim=7, useful="auto", iterations=1).fit(x, labels).useful_ == 7


def test_a_few_heteroscedastic_dimensions_are_found_among_many(rng):
    labels = np.repeat(np.arange(300), rng.integers(1, 30, 300))
    x = rng.normal(size=(len(labels), 100))
    x[:, :5] *= rng.choice([0.5, 2], (300, 5))[labels]
    analysis = heteroscedasticity(x, labels)
    assert analysis.useful_dim() == 5
    assert analysis.unbiased[:5].mean() == pytest.approx(np.var([0.25, 4]), rel=0.25)
