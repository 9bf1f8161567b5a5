import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastfa
import naive
import sampling
from fastfa import PLDA, FastfaError, PLDABank, SubspacePLDA, SupervectorPLDA, TiedPLDA
from fastfa.backend.comparison import Comparison
from fastfa.backend.lvm.separable import SeparablePLDA
from fastfa.compute.chunks import Chunks
from sampling import relative_error


def total_loglik(x, labels, *model):
    return sum(naive.speaker_loglik(x[labels == s], *model) for s in set(labels)) / len(x)


@given(st.integers(1, 6), st.lists(st.integers(1, 5), min_size=1, max_size=5))
def test_scores_are_the_ratio_of_the_two_densities(dim, counts):
    rng = np.random.default_rng(dim)
    model = rng.normal(size=dim), sampling.covariance(rng, dim), sampling.covariance(rng, dim)
    groups, tests = [rng.normal(size=(n, dim)) for n in counts], rng.normal(size=(len(counts), dim))
    got = PLDA.from_covariances(*model).score([x.mean(0) for x in groups], tests, counts)
    expected = [naive.plda_ratio(*pair, *model) for pair in zip(groups, tests, strict=True)]
    assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize("between", [None, np.array([3.0, 1, 0])])
def test_a_matrix_of_scores_equals_the_pairs(rng, between):
    a, b, counts = rng.normal(size=(4, 3)), rng.normal(size=(5, 3)), np.array([1, 3, 1, 2])
    comparison, (left, right) = Comparison(between, 0.5), np.indices((4, 5)).reshape(2, -1)
    matrix = comparison.matrix(a, counts, b)
    assert_allclose(matrix.ravel(), comparison.pairs(a, counts, b, left, right))
    if between is None:
        assert matrix[1, 2] == pytest.approx(
            a[1] @ b[2] / np.linalg.norm(a[1]) / np.linalg.norm(b[2])
        )


@pytest.mark.parametrize("rank", [None, 2])
def test_em_reports_the_true_likelihood_and_never_lowers_it(rng, rank):
    covariances = sampling.covariance(rng, 4), sampling.covariance(rng, 4)
    x, labels = sampling.speakers(rng, rng.integers(1, 8, 40), *covariances, mean=3)
    history = PLDA(rank=rank, shrinkage=0, iterations=30).fit(x, labels).history_
    assert np.diff(history).min() > -1e-9
    assert history[-1] > history[0]
    if rank is None:
        early = PLDA(shrinkage=0, iterations=2).fit(x, labels)
        assert history[2] == pytest.approx(
            total_loglik(x, labels, early.mean_, *early.covariances())
        )


def test_plda_recovers_its_parameters(rng):
    between, within = sampling.covariance(rng, 5), sampling.covariance(rng, 5)
    x, labels = sampling.speakers(rng, rng.integers(1, 6, 8000), between, within, mean=7)
    plda = PLDA().fit(x, labels)
    assert_allclose(plda.mean_, 7, atol=0.08)
    assert relative_error(plda.covariances()[0], between) < 0.05
    assert relative_error(plda.covariances()[1], within) < 0.03


def test_shrinkage_helps_when_speakers_are_few(rng):
    model = np.diag(np.linspace(0.5, 0.1, 60)), np.eye(60)
    train, (x, labels) = (sampling.speakers(rng, [6] * n, *model) for n in (25, 60))
    left, right, same = sampling.all_pairs(labels)
    shrunk, plain = (PLDA(shrinkage=s).fit(*train).score(x[left], x[right]) for s in ("auto", 0))
    assert fastfa.eer(shrunk, same) < 0.8 * fastfa.eer(plain, same)


def subspace_case(rng, counts, dim, residual):
    f, g = rng.normal(size=(dim, 2)), rng.normal(size=(dim, 3))
    noise = (
        np.diag(rng.uniform(0.5, 2, dim)) if residual == "diag" else sampling.covariance(rng, dim)
    )
    return f @ f.T, g @ g.T + noise, sampling.speakers(rng, counts, f @ f.T, g @ g.T + noise, 1)


def subspace_covariances(plda):
    f, g, noise = plda.speaker_loadings_, plda.channel_loadings_, plda.residual_
    return f @ f.T, g @ g.T + (np.diag(noise) if noise.ndim == 1 else noise)


@pytest.mark.parametrize(("residual", "channels"), [("diag", 3), ("full", 3), ("diag", 0)])
def test_subspace_plda_matches_the_dense_densities(rng, residual, channels):
    *_, (x, labels) = subspace_case(rng, rng.integers(1, 6, 30), 7, residual)
    options = {"speaker_rank": 2, "channel_rank": channels, "residual": residual}
    plda = SubspacePLDA(**options, iterations=3).fit(x, labels)
    history = SubspacePLDA(**options, iterations=30).fit(x, labels).history_
    model = plda.mean_, *subspace_covariances(plda)
    assert history[3] == pytest.approx(total_loglik(x, labels, *model))
    assert np.diff(history).min() > -1e-9
    got = plda.score([x[:3].mean(0)], [x[9]], counts=[3])
    assert got == pytest.approx(naive.plda_ratio(x[:3], x[9], *model))


@pytest.mark.parametrize("residual", ["diag", "full"])
def test_subspace_plda_recovers_its_parameters(rng, residual):
    between, within, data = subspace_case(rng, [4] * 5000, 12, residual)
    plda = SubspacePLDA(speaker_rank=2, channel_rank=3, residual=residual, iterations=40).fit(*data)
    assert relative_error(subspace_covariances(plda)[0], between) < 0.05
    assert relative_error(subspace_covariances(plda)[1], within) < 0.04


def test_adaptation_shares_out_only_the_excess_variance(rng):
    plda = PLDA.from_covariances(np.zeros(3), np.diag([1.0, 2, 3]), np.eye(3))
    x = fastfa.Whitener().fit(z := rng.normal(size=(50, 3))).transform(z) * np.sqrt([12, 1, 4])
    between, within = plda.adapted(x, within=0.25, between=0.5).covariances()
    assert_allclose(between, np.diag([6, 2, 3]), atol=1e-9)
    assert_allclose(within, np.diag([3.5, 1, 1]), atol=1e-9)


def separable_case(rng, counts, shape=(3, 4)):
    between, within = (np.kron(*(sampling.covariance(rng, k) for k in shape)) for _ in range(2))
    x, labels = sampling.speakers(rng, counts, between, within)
    parts = np.array_split(x.astype(np.float32).reshape(-1, *shape), 3), np.array_split(labels, 3)
    return between, within, x, labels, Chunks.of(list(zip(*parts, strict=True)))


def separable_covariances(plda):
    inverse = np.linalg.inv(plda.scale_.reshape(-1, 1) * np.kron(plda.streams_, plda.gaussians_))
    return (inverse * plda.between_.ravel()) @ inverse.T, inverse @ inverse.T


def test_separable_em_reports_the_true_likelihood_and_never_lowers_it(rng):
    counts = rng.integers(1, 5, 200)
    *_, x, labels, chunks = separable_case(rng, counts)
    history = SeparablePLDA(iterations=12).fit(chunks, counts).history_
    early = SeparablePLDA(iterations=3, free=False).fit(chunks, counts)
    expected = total_loglik(x, labels, np.zeros(12), *separable_covariances(early)) / 12
    assert history[3] == pytest.approx(expected, abs=1e-5)
    assert np.diff(history).min() > -1e-6
    assert history[-1] > history[0] + 0.01


@pytest.mark.parametrize("free", [False, True])
def test_separable_plda_recovers_its_parameters(rng, free):
    counts = rng.integers(2, 7, 5000)
    between, within, *_, chunks = separable_case(rng, counts)
    got = separable_covariances(SeparablePLDA(iterations=20, free=free).fit(chunks, counts))
    assert relative_error(got[0], between) < 0.05
    assert relative_error(got[1], within) < 0.03


@pytest.fixture
def local(rng):
    """LVM vectors whose streams share one structure over Gaussians; two streams are the same."""
    between = np.kron(np.eye(5), 0.05 * sampling.covariance(rng, 16, 3))
    sets = [sampling.speakers(rng, [5] * n, between, np.eye(80)) for n in (20, 50)]
    sets = [(x.reshape(-1, 5, 16)[:, [0, 1, 2, 3, 4, 4]], labels) for x, labels in sets]
    return [(x, labels, np.full((len(x), 16), 3)) for x, labels in sets]


def test_the_bank_averages_its_streams(local):
    (x, labels, _), (y, *_) = local
    streams = [
        fastfa.VectorBackend().fit(x[:, j], labels).score(y[:9, j], y[9:18, j]) for j in range(6)
    ]
    assert_allclose(PLDABank().fit(x, labels).score(y[:9], y[9:18]), np.mean(streams, 0), atol=1e-4)


def test_tying_beats_the_papers_back_ends_when_streams_share_structure(local):
    train, (x, labels, counts) = local
    left, right, same = sampling.all_pairs(labels)
    backends = TiedPLDA().fit(*train), PLDABank().fit(*train[:2]), SupervectorPLDA().fit(*train[:2])
    tied = fastfa.eer(backends[0].score(x[left], x[right], (counts[left], counts[right])), same)
    others = [fastfa.eer(backend.score(x[left], x[right]), same) for backend in backends[1:]]
    assert tied < min(others) < 0.3
    with pytest.raises(FastfaError, match="needs `occupancy`"):
        backends[0].transform(x)


def test_a_gaussian_that_training_never_met_has_no_say(local):
    (x, labels, counts), (y, _, n) = local
    x[..., 3] = counts[:, 3] = 0
    backend, silent = TiedPLDA().fit(x, labels, counts), y * (np.arange(16) != 3)
    assert_allclose(backend.transform(y, n), backend.transform(silent, n), atol=1e-4)


def test_the_tied_back_end_matches_naive_with_unequal_occupancy(rng, local):
    (x, labels, _), (y, *_) = local
    x, y = x[:, :5], y[:, :5]
    n, m = (rng.exponential(6, (len(v), 16)) * (rng.random((len(v), 16)) > 0.2) for v in (x, y))
    backend = TiedPLDA(lvm_prior=14).fit(x, labels, n)
    priors, plda = (14, 2), backend.plda_
    mean, whiteners = naive.tied_whitening(x, n, priors, pooling=0.05)
    maps = mean, whiteners, plda.streams_, plda.gaussians_, plda.scale_, plda.between_
    z = np.array([naive.tied_projection(*pair, priors, *maps) for pair in zip(y, m, strict=True)])
    model = np.zeros(80), np.diag(plda.between_.ravel()), np.eye(80)
    expected = [naive.plda_ratio(z[[k]], z[k + 3], *model) for k in range(8)]
    assert_allclose(backend.score(y[:8], y[3:11], (m[:8], m[3:11])), expected, atol=5e-3)


@pytest.mark.parametrize("prior", [4, 14, 60])
def test_the_lvms_prior_is_recovered_from_its_vectors(rng, prior):
    n = rng.exponential(10, (600, 16))
    x = rng.normal(size=(600, 5, 16)) * np.sqrt(n / (n + prior))[:, None]
    assert TiedPLDA().fit(x, np.arange(600) % 50, n).lvm_prior_ == pytest.approx(prior, rel=0.06)


def test_counts_are_the_recordings_of_an_enrolment_in_every_back_end(rng):
    x, labels = sampling.speakers(rng, [4] * 40, np.eye(6), np.eye(6))
    backend, counts = fastfa.VectorBackend().fit(x, labels), [1, 2, 7]
    expected = backend.plda_.score(backend.reduce(x[:3]), backend.reduce(x[3:6]), counts)
    assert_allclose(backend.score(x[:3], x[3:6], counts=counts), expected)
    assert not np.allclose(backend.score(x[:3], x[3:6]), expected)
