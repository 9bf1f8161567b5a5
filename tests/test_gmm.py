import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import naive
import sampling
from fastfa import UBM, FastfaError, NotFittedError, use_threads
from fastfa.training.kaldi_extractor import import_ubm


@given(st.integers(1, 600), st.integers(1, 40), st.integers(1, 9), st.booleans())
def test_exact_posteriors_match_naive(count, components, dim, full):
    rng = np.random.default_rng(count)
    gmm = sampling.mixture(rng, components, dim, full, distance=1)
    x = sampling.frames(rng, count, *gmm)
    got = sampling.exact_ubm(*gmm).posteriors(x)
    assert_allclose(got.dense(components), naive.posteriors(x, *gmm), atol=1e-4)
    assert_allclose(got.logliks, logsumexp(naive.log_joint(x, *gmm), axis=1), atol=1e-3)


def test_pruning_keeps_the_best_few(rng):
    gmm = sampling.mixture(rng, 50, 4, distance=1)
    x = sampling.frames(rng, 300, *gmm)
    g = naive.posteriors(x, *gmm)
    g[(g < 0.2 * g.max(1, keepdims=True)) | (g < np.sort(g)[:, [-6]])] = 0
    got = UBM.from_parameters(*gmm, prune=0.2, shortlist=6).posteriors(x)
    assert {1, 6} < set(got.sizes)
    assert_allclose(got.dense(50), g / g.sum(1, keepdims=True), atol=1e-4)


def test_full_covariances_rescore_the_diagonal_shortlist(rng):
    weights, means, covariances = gmm = sampling.mixture(rng, 30, 4, full=True, distance=1)
    x = sampling.frames(rng, 300, *gmm)
    rough = naive.log_joint(x, weights, means, np.einsum("cii->ci", covariances))
    listed = np.where(rough >= np.sort(rough)[:, [-5]], naive.log_joint(x, *gmm), -np.inf)
    got = UBM.from_parameters(*gmm, prune=0, shortlist=5).posteriors(x)
    assert_allclose(got.dense(30), softmax(listed, axis=1), atol=1e-4)


@pytest.mark.parametrize("full", [False, True])
def test_statistics_match_naive(rng, full):
    gmm = sampling.mixture(rng, 5, 3, full)
    recordings = [sampling.frames(rng, count, *gmm) for count in (0, 1, 257, 0, 140_000, 3, 0)]
    stats = sampling.exact_ubm(*gmm).stats(recordings)
    for x, n, f in zip(recordings, stats.n, stats.f, strict=True):
        expected = naive.baum_welch(x, *gmm) if len(x) else (0, 0)
        assert_allclose(n, expected[0], rtol=5e-4, atol=1e-4)
        assert_allclose(f, expected[1], atol=1e-4 * np.sqrt(len(x) + 1) * 3)


@pytest.mark.parametrize("full", [False, True])
def test_moments_match_naive(rng, full):
    gmm = sampling.mixture(rng, 7, 5)
    x = sampling.frames(rng, 2000, *gmm)
    ubm, g, offsets = sampling.exact_ubm(*gmm), naive.posteriors(x, *gmm), x[:, None] - gmm[1]
    total = ubm.moments(x[:700], full=full) + ubm.moments(x[700:], full=full)
    outer = np.einsum("tc,tcf,tcg->cfg", g, offsets, offsets)
    assert_allclose(total.n, g.sum(0), rtol=1e-5)
    assert_allclose(total.f, np.einsum("tc,tcf->cf", g, offsets), atol=2e-3)
    assert_allclose(total.s, outer if full else np.einsum("cff->cf", outer), atol=5e-3)


def test_a_recordings_statistics_ignore_the_others(rng):
    gmm = sampling.mixture(rng, 64, 8, distance=0.5)
    recordings = [sampling.frames(rng, count, *gmm) for count in (301, 77, 1000)]
    ubm = UBM.from_parameters(*gmm)
    assert_array_equal(ubm.stats(recordings).f[1], ubm.stats(recordings[1]).f[0])


@pytest.mark.parametrize("covariance", ["diag", "whitened", "full"])
def test_training_recovers_a_sampled_mixture(rng, covariance):
    gmm = sampling.mixture(rng, 4, 5, full=covariance != "diag", distance=6)
    x = 1000 + sampling.frames(rng, 40_000, *gmm)
    ubm = UBM(components=4, covariance=covariance, iterations=15).fit(x)
    distances = np.linalg.norm(1000 + gmm[1][:, None] - ubm.means_, axis=2)
    order = linear_sum_assignment(distances)[1]
    spread = ubm.variances_ if covariance == "diag" else ubm.covariances_
    assert_allclose(ubm.weights_[order], gmm[0], atol=0.01)
    assert_allclose(ubm.means_[order] - 1000, gmm[1], atol=0.08)
    assert sampling.relative_error(spread[order], gmm[2]) < 0.05


@pytest.mark.parametrize("full", [False, True])
def test_exact_em_never_lowers_the_likelihood(rng, full):
    x = sampling.frames(rng, 5000, *sampling.mixture(rng, 9, 4, full=True, distance=1))
    ubm = UBM.from_parameters(
        *sampling.mixture(rng, 6, 4, full), prune=0, shortlist=None, smoothing=0
    )
    for _ in range(25):
        ubm.update(ubm.moments(x, full=full))
    assert np.diff(ubm.history_).min() > 0
    assert ubm.score(x) > ubm.history_[-1] > ubm.history_[0] + 0.5


def test_an_empty_gaussian_is_put_back_to_use(rng):
    x = rng.normal(size=(3000, 2)).astype(np.float32)
    ubm = UBM.from_parameters([0.4, 0.3, 0.3], [[-1, 0], [1, 0], [500, 500]], np.ones((3, 2)))
    ubm.update(ubm.moments(x))
    assert np.abs(ubm.means_).max() < 3
    assert ubm.moments(x).n.min() > 300


@pytest.mark.parametrize("covariance", ["diag", "whitened", "full"])
def test_floors_hold_on_degenerate_frames(rng, covariance):
    x = rng.normal(size=(2000, 4))
    x[:, 1], x[:, 2], x[:800] = 7, x[:, 0], 3
    ubm = UBM(components=8, covariance=covariance, smoothing=0).fit(x)
    assert (ubm.variances_ >= 0.3 * ubm.floors_).all()
    assert np.linalg.eigvalsh(ubm.precisions).max() <= 3 / ubm.floors_.min()
    assert np.isfinite(ubm.score(x))


def test_threads_do_not_change_the_model(rng):
    x = sampling.frames(rng, 20_000, *sampling.mixture(rng, 20, 6))
    with use_threads(1):
        one = UBM(components=12, covariance="full").fit(x)
    assert_array_equal(UBM(components=12, covariance="full").fit(x).covariances_, one.covariances_)


def test_bad_frames_are_refused(rng):
    with pytest.raises(FastfaError, match="at most 25"):
        UBM(components=64).fit(rng.normal(size=(100, 3)))
    with pytest.raises(FastfaError, match=r"frames\[1\] holds NaN"):
        UBM(components=1).fit([[0.0], [np.nan]])
    with pytest.raises(NotFittedError, match="call fit"):
        UBM().stats([np.zeros((3, 2))])
    with pytest.raises(FastfaError, match=r"shape \(T, 3\)"):
        sampling.exact_ubm(*sampling.mixture(rng, 2, 3)).stats([np.zeros((5, 4))])


def test_full_covariances_are_added_without_moving_the_gaussians(rng):
    weights, means, covariances = gmm = sampling.mixture(rng, 3, 4, full=True, distance=9)
    diagonal = UBM.from_parameters(weights, means, np.einsum("cii->ci", covariances))
    ubm = diagonal.with_covariance("whitened", sampling.frames(rng, 30_000, *gmm))
    assert_array_equal(ubm.means_, means)
    assert sampling.relative_error(ubm.covariances_, covariances) < 0.05


def test_a_full_ubm_of_kaldis_is_aligned_as_in_its_recipes(rng, tmp_path):
    weights, means = np.ones(30) / 30, rng.normal(size=(30, 4))
    covariances = np.array([sampling.covariance(rng, 4) for _ in range(30)])
    precisions, x = np.linalg.inv(covariances), rng.normal(size=(300, 4))

    def text(rows):
        return "[\n" + "\n".join(" ".join(map(repr, row.tolist())) for row in rows) + " ]\n"

    triangles = "".join(text(row[: k + 1] for k, row in enumerate(p)) for p in precisions)
    (tmp_path / "ubm").write_text(
        f"<FullGMM> <WEIGHTS> [ {' '.join(map(str, weights))} ] <MEANS_INVCOVARS> "
        f"{text(np.einsum('cfg,cg->cf', precisions, means))}<INV_COVARS> {triangles}</FullGMM> "
    )
    ubm = import_ubm(tmp_path / "ubm")
    full, diagonal = (
        np.column_stack(
            [multivariate_normal(m, c).logpdf(x) for m, c in zip(means, spread, strict=True)]
        )
        for spread in (covariances, covariances * np.eye(4))
    )
    expected = softmax(np.where(diagonal >= np.sort(diagonal)[:, -20, None], full, -np.inf), axis=1)
    expected[expected < 0.025] = 0
    assert_allclose(ubm.posteriors(x).dense(30), expected / expected.sum(1)[:, None], atol=1e-4)
