import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import naive
import sampling
from fastfa import FastfaError, LocalVariability, Stats, TotalVariability
from fastfa.compute.arrays import matmul
from fastfa.gmm.stats import in_batches
from sampling import relative_error

sizes = st.tuples(st.integers(1, 9), st.integers(2, 6), st.integers(2, 6), st.booleans())


def total_case(rng, recordings, components, dim, rank, full, frames_each=5.0):
    gmm = sampling.mixture(rng, components, dim, full)
    t = rng.normal(size=(components, dim, rank)) / np.sqrt(rank)
    offsets = np.einsum("cfj,rj->rcf", t, rng.normal(size=(recordings, rank)))
    return sampling.exact_ubm(*gmm), t, sampling.stats(rng, offsets, gmm[2], frames_each)


def local_case(rng, recordings, components, dim, rank, full, frames_each=2.0):
    gmm = sampling.mixture(rng, components, dim, full)
    v = rng.normal(size=(dim, rank)) / np.sqrt(rank)
    offsets = rng.normal(size=(recordings, components, rank)) @ v.T
    return sampling.exact_ubm(*gmm), v, sampling.stats(rng, offsets, gmm[2], frames_each)


def doubles(stats):
    return stats.n.astype(float), stats.f.astype(float)


def outer(loadings):
    flat = loadings.reshape(-1, loadings.shape[-1]).astype(float)
    return flat @ flat.T


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (0, 4, 3),
        (3, 0, 2),
        (40, 9000, 300),
        (2500, 70, 150),
        (130, 60, 9000),
        (3, 9000, 2100),
    ],
)
@pytest.mark.parametrize("flip", [False, True])
def test_parallel_products_match_numpy(rng, shape, flip):
    rows, depth, columns = shape
    a, b = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
    if flip:
        a, b = np.asfortranarray(a), np.asfortranarray(b)
    total = np.ones((rows, columns), np.float32)
    matmul(a, b, add_to=total)
    assert_allclose(matmul(a, b), a @ b, atol=1e-3)
    assert_allclose(total, 1 + a @ b, atol=1e-3)


@given(sizes, st.integers(1, 70))
def test_ivectors_and_covariances_match_naive(size, rank):
    ubm, t, stats = total_case(np.random.default_rng(rank), *size[:3], rank, size[3])
    model = TotalVariability(rank=rank).set_parameters(t, ubm)
    means, covariances = model.posterior(stats)
    for r, (n, f) in enumerate(zip(*doubles(stats), strict=True)):
        mean, covariance, _ = naive.latent_posterior(n, f, t, ubm.precisions)
        assert_allclose(means[r], mean, atol=2e-4)
        assert_allclose(covariances[r], covariance, atol=2e-5)
    assert_allclose(model.transform(stats), means, atol=1e-6)


@pytest.mark.parametrize("full", [False, True])
def test_an_ivector_iteration_matches_naive(rng, full):
    ubm, t, stats = total_case(rng, 40, 5, 4, 3, full)
    start = t + rng.normal(size=t.shape)
    model = TotalVariability(rank=3).set_parameters(start, ubm)
    model.update(model.accumulate(stats[:15]) + model.accumulate(stats[15:]))
    expected, loglik = naive.ivector_step(*doubles(stats), start, ubm.precisions)
    assert_allclose(outer(model.loadings_), outer(expected), atol=1e-3)
    assert model.history_ == pytest.approx([loglik / stats.n.sum()], rel=1e-4)


@pytest.mark.parametrize("start", ["svd", "random"])
def test_total_variability_recovers_t_and_never_falls(rng, start):
    ubm, t, stats = total_case(rng, 6000, 8, 5, 4, full=True)
    model = TotalVariability(rank=4, iterations=10, start=start).fit(stats, ubm)
    assert relative_error(outer(model.loadings_), outer(t)) < 0.06
    assert np.diff(model.history_).min() > -1e-6
    importance = np.einsum("cfj,cfg,cgj->j", model.loadings_, ubm.precisions, model.loadings_)
    assert (np.diff(importance) < 0).all()


def test_a_gaussian_that_no_recording_touches_does_no_harm(rng):
    ubm, _, stats = total_case(rng, 50, 4, 3, 2, full=False)
    stats.n[:, 1] = stats.f[:, 1] = stats.n[7] = stats.f[7] = 0
    for model in (TotalVariability(rank=2), LocalVariability()):
        vectors = model.fit(stats, ubm).transform(stats)
        assert np.isfinite(vectors).all()
        assert not vectors[7].any()
        assert vectors[8].any()


def test_a_rank_above_the_number_of_recordings_trains(rng):
    ubm, _, stats = total_case(rng, 6, 8, 5, 3, full=False)
    vectors = TotalVariability(rank=20).fit(stats, ubm).transform(stats)
    assert np.linalg.matrix_rank(vectors, 1e-2) == 6


@given(sizes, st.integers(1, 6))
def test_local_vectors_match_naive(size, rank):
    ubm, v, stats = local_case(np.random.default_rng(rank), *size[:3], rank, size[3])
    model = LocalVariability().set_parameters(v, ubm)
    means, _, loglik = naive.local_posteriors(*doubles(stats), v, ubm.precisions)
    assert_allclose(model.transform(stats), means.transpose(0, 2, 1), atol=1e-4)
    assert model.accumulate(stats).logliks.sum() == pytest.approx(loglik, abs=1e-3)


def solved(solver, ubm, v, stats):
    model = LocalVariability(solver=solver).set_parameters(v, ubm)
    return model.solve(model.accumulate(stats[:20]) + model.accumulate(stats[20:]))


@pytest.mark.parametrize("full", [False, True])
def test_the_row_solve_is_equation_12(rng, full):
    ubm, v, stats = local_case(rng, 50, 6, 5, 3, full)
    expected = naive.local_rows(*doubles(stats), v, np.eye(5) / ubm.variances_[:, None])
    assert_allclose(solved("rows", ubm, v, stats), expected, atol=1e-4)


def test_the_exact_solve_equals_the_row_solve_for_diagonal_covariances(rng):
    case = local_case(rng, 50, 6, 5, 3, full=False)
    assert_allclose(solved("exact", *case), solved("rows", *case), atol=1e-7)


def test_only_the_exact_solve_zeroes_the_gradient(rng):
    ubm, v, stats = local_case(rng, 50, 6, 5, 3, full=True)
    sizes = {}
    for solver in ("exact", "rows"):
        new = solved(solver, ubm, v, stats)
        gradient, a = naive.local_gradient(*doubles(stats), v, new, ubm.precisions)
        sizes[solver] = np.linalg.norm(gradient) / np.linalg.norm(a)
    assert sizes["exact"] < 1e-5
    assert sizes["rows"] > 1e-2


def test_a_local_iteration_absorbs_the_second_moment(rng):
    ubm, v, stats = local_case(rng, 50, 6, 5, 3, full=False)
    model = LocalVariability().set_parameters(2 * v, ubm)
    model.update(model.accumulate(stats))
    _, second, _ = naive.local_posteriors(*doubles(stats), 2 * v, ubm.precisions)
    rows = naive.local_rows(*doubles(stats), 2 * v, ubm.precisions)
    assert_allclose(outer(model.loadings_), rows @ second[stats.n > 0].mean(0) @ rows.T, atol=1e-3)


@pytest.mark.parametrize("rank", [2, 5])
def test_the_lvm_recovers_v_and_beats_the_row_solve(rng, rank):
    ubm, v, stats = local_case(rng, 3000, 8, 5, rank, full=True, frames_each=4)
    exact = LocalVariability(rank=rank, iterations=25).fit(stats, ubm)
    rows = LocalVariability(rank=rank, iterations=25, solver="rows").fit(stats, ubm)
    assert relative_error(outer(exact.loadings_), outer(v)) < 0.04
    assert np.diff(exact.history_).min() > -1e-6
    assert exact.history_[-1] > rows.history_[-1] + 1e-3


def test_impossible_ranks_and_foreign_statistics_are_refused(rng):
    ubm, _, stats = total_case(rng, 10, 4, 3, 2, full=False)
    with pytest.raises(FastfaError, match="at most 12"):
        TotalVariability(rank=13).fit(stats, ubm)
    with pytest.raises(FastfaError, match="at most 3"):
        LocalVariability(rank=4).fit(stats, ubm)
    with pytest.raises(FastfaError, match="4 Gaussians of 3 features"):
        TotalVariability(rank=2).fit(stats, ubm).transform(Stats(stats.n[:, :3], stats.f[:, :3]))


def test_the_row_solver_never_lowers_the_likelihood_on_a_full_ubm(rng, caplog):
    ubm, _, stats = local_case(rng, 500, 8, 5, 3, full=True)
    model = LocalVariability(solver="rows", iterations=25).fit(stats, ubm)
    assert np.diff(model.history_).min() > -1e-6
    assert not caplog.text


def test_a_falling_likelihood_and_a_failed_solve_are_reported(rng, caplog):
    ubm, _, stats = total_case(rng, 50, 4, 3, 2, full=False)
    model = TotalVariability(rank=2).fit(stats, ubm)
    assert not caplog.text
    model.loadings_ = 5 * model.loadings_
    sums = model.accumulate(stats)
    sums.second[1] = [1, 2, 1]  # not positive definite
    model.update(sums)
    assert "i-vectors: an iteration lowered the log-likelihood" in caplog.text
    assert "no solution for 1 Gaussian(s)" in caplog.text


def test_float32_sums_hold_at_a_million_recordings(rng):
    ubm, t, stats = total_case(rng, 10**6, 2, 3, 4, full=False, frames_each=300)
    model, total, second, cross = TotalVariability(rank=4).set_parameters(t, ubm), None, 0, 0
    for batch in in_batches(stats):
        total, part = model.accumulate(batch, total), model.accumulate(batch)
        second, cross = second + part.second.astype(float), cross + part.cross.astype(float)
    assert relative_error(total.second, second) < 1e-5
    assert relative_error(total.cross, cross) < 1e-5
