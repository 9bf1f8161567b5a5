"""MAP, JFA and linear scoring."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import fastfa
import sampling
from fastfa import JFA, MAP, UBM, FastfaError, LinearScoring, Stats, Verifier


def test_linear_scoring_approximates_the_ratio_of_each_frame(rng):
    weights, means, variances = (
        np.ones(8) / 8,
        2 * rng.normal(size=(8, 5)),
        rng.uniform(0.5, 2, (8, 5)),
    )
    ubm = UBM.from_parameters(weights, means, variances, prune=0, shortlist=None)
    voices = means + 0.1 * rng.normal(size=(6, 8, 5))
    recordings = [
        sampling.frames(rng, 4000, weights, x, variances) for x in voices.repeat(2, axis=0)
    ]
    stats = ubm.stats(recordings)
    vectors = MAP(relevance=8).fit(stats, ubm).transform(stats)
    linear = LinearScoring(cohort=0).fit(vectors, np.arange(12) // 2).score_matrix(vectors, vectors)
    exact = np.empty_like(linear)
    for k in range(len(recordings)):
        offsets = stats.f[k] / (stats.n[k, :, None] + 8)
        adapted = UBM.from_parameters(weights, means + offsets, variances, prune=0, shortlist=None)
        second_order = np.sum(weights[:, None] * offsets**2 / variances) / 2  # for any test
        exact[k] = [adapted.score(x) - ubm.score(x) + second_order for x in recordings]
    ranges = np.ptp(exact, axis=1)
    assert (np.abs(2 * linear - exact - exact.T) < 0.1 * np.add.outer(ranges, ranges)).all()


def test_scores_are_normalised_against_the_training_recordings(rng):
    train, x = rng.normal(size=(30, 2, 9)), rng.normal(size=(4, 2, 9))
    backend = LinearScoring(top=1).fit(train, np.arange(30) // 3)
    raw, cohort = (x[:, 0] @ y[:, 1].T + x[:, 1] @ y[:, 0].T for y in (x, train))
    one_side = (raw - cohort.mean(axis=1)) / cohort.std(axis=1)
    assert_allclose(backend.score_matrix(x, x), (one_side + one_side.T) / 2, atol=1e-4)


def test_jfa_recovers_both_subspaces(rng):
    ubm = UBM.from_parameters(np.ones(6), rng.normal(size=(6, 4)), np.ones((6, 4)))
    voices, channels = 0.4 * rng.normal(size=(24, 3)), 0.2 * rng.normal(size=(24, 2))
    speakers = np.arange(400).repeat(20)
    offsets = (rng.normal(size=(400, 3)) @ voices.T)[speakers] + rng.normal(
        size=(8000, 2)
    ) @ channels.T
    n = rng.uniform(20, 60, (8000, 6, 1))
    stats = Stats.of(
        n[..., 0], n * offsets.reshape(-1, 6, 4) + np.sqrt(n) * rng.normal(size=(8000, 6, 4))
    )
    model = JFA(speaker_rank=3, channel_rank=2, iterations=8).fit(stats, ubm, speakers)
    for found, true in zip(
        np.split(model.loadings_.reshape(24, 5), [3], axis=1), (voices, channels), strict=True
    ):
        assert linalg.subspace_angles(found, true).max() < 0.12
        assert linalg.norm(found @ found.T - true @ true.T) < 0.2 * linalg.norm(true @ true.T)
    with pytest.raises(FastfaError, match="learns from speakers"):
        JFA(speaker_rank=3, channel_rank=2).fit(stats, ubm)


def test_map_serves_a_handful_of_speakers(voices, trials):
    few = fastfa.Corpus.read(voices / "train").subset(range(36))
    model = Verifier(embedding="map", components=16, augment=False).fit(few)
    assert fastfa.eer(model.score(voices / "test", trials), trials.is_target) < 0.2
