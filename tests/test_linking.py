"""The kernels behind clustering, diarisation and identification."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score, rand_score

from fastfa.backend import linkage
from fastfa.compute.threads import launch
from fastfa.diarisation.counting import Counts
from fastfa.tasks.diarising.vbx import VBx
from fastfa_kernels.clustering import forward_backward
from fastfa_kernels.scoring import keep_best


@pytest.mark.parametrize("count", [2, 3, 80])
def test_linkage_matches_scipy(rng, count, monkeypatch):
    monkeypatch.setattr(linkage, "_VALUES_PER_CALL", 200)
    distances = rng.random(count * (count - 1) // 2)
    theirs, ours = hierarchy.average(distances), linkage.Linkage.of(-squareform(distances))
    assert_allclose(-ours.heights, theirs[:, 2], atol=1e-5)
    assert adjusted_rand_score(ours.above(-0.3), hierarchy.fcluster(theirs, 0.3, "distance")) == 1
    assert adjusted_rand_score(ours.into(2), hierarchy.fcluster(theirs, 2, "maxclust")) == 1


@given(st.integers(1, 12), st.integers(1, 12))
def test_linkage_ends_when_scores_tie(count, clusters):
    labels = linkage.Linkage.of(np.ones((count, count))).into(clusters)
    assert len(set(labels)) == min(count, clusters)


def test_forward_backward_matches_every_path(rng):
    logliks, priors, stays = rng.normal(size=(4, 3)), np.array([0.5, 0.3, 0.2]), rng.random(4)
    total, expected, expected_entries = 0, np.zeros((4, 3)), np.zeros(3)
    for path, draws in product(product(range(3), repeat=4), product([0, 1], repeat=3)):
        steps = zip(path, path[1:], draws, stays[1:], strict=False)
        moves = [(1 - p) * priors[b] if drawn else p * (a == b) for a, b, drawn, p in steps]
        weight = priors[path[0]] * np.prod(moves) * np.exp(logliks[range(4), path].sum())
        total += weight
        expected[range(4), path] += weight
        np.add.at(expected_entries, list(path), weight * np.array([1, *draws]))
    posteriors, entries = np.empty((4, 3)), np.empty(3)
    assert forward_backward(logliks, priors, stays, posteriors, entries) == pytest.approx(
        np.log(total)
    )
    assert_allclose(posteriors, expected / total)
    assert_allclose(entries, expected_entries / total)


@pytest.mark.parametrize("count", [1, 4])
def test_vbx_recovers_the_speakers_of_its_own_model(rng, count):
    variances, truth = np.linspace(2, 0.2, 30), rng.integers(count, size=40).repeat(20)
    rows = (rng.normal(size=(count, 30)) * np.sqrt(variances))[truth] + rng.normal(size=(800, 30))
    vbx = VBx(evidence=1, caution=1, stay=0.95, start_windows=40)
    for counts in (Counts(), Counts(count, count), Counts(6, 6)):  # too many do no harm
        assert rand_score(vbx.speakers(rows, variances, counts).argmax(1), truth) > 0.995
    assert [vbx.speakers(rows, variances, Counts(1, n)).shape[1] for n in (1, 3)] == [
        1,
        min(3, count),
    ]


def test_the_best_of_each_column_are_kept(rng):
    matrix, best, rows = (
        rng.normal(size=(50, 9)),
        np.full((9, 4), -np.inf),
        np.zeros((9, 4), np.int32),
    )
    for first in (0, 25):
        launch(keep_best, 2, matrix[first : first + 25], first, best, rows)
    assert_array_equal(np.sort(rows), np.sort(np.argsort(-matrix.T)[:, :4]))
