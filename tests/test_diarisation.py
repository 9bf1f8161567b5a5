"""The diariser's stages, on data that is sampled from their own models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn.metrics import adjusted_rand_score

from fastfa.diarisation.alignment import Space, align, blind_space
from fastfa.diarisation.background import with_even_background
from fastfa.diarisation.judge import closest_pair
from fastfa.diarisation.spectral import Spectrum
from fastfa.diarisation.voice_model import Blocks
from fastfa.features.sound import Sound


def sampled(rng, speakers):
    """Blocks in turns of 3 s, and their speakers."""
    variances, truth = np.linspace(0.3, 0.05, 20), (np.arange(10 * speakers) % speakers).repeat(30)
    means, counts = rng.normal(size=(speakers, 20)) * np.sqrt(variances), np.full(len(truth), 8.0)
    sums = 8 * (means - means.mean(axis=0))[truth] + np.sqrt(8) * rng.normal(size=(len(truth), 20))
    traits = np.zeros((len(truth), 4))
    return Blocks(sums, counts, variances, np.full(len(truth), 0.99), traits, traits), truth


@pytest.mark.parametrize("speakers", [2, 5, 15])
def test_clustering_and_alignment_recover_the_speakers(rng, speakers):
    blocks, truth = sampled(rng, speakers)
    rough = Spectrum.of(blind_space(blocks), speakers).divide(speakers)
    posteriors = align(blocks, rough)
    assert_allclose(posteriors.sum(axis=1), 1)
    assert adjusted_rand_score(truth, posteriors.argmax(axis=1)) > 0.98
    assert 0.7 < adjusted_rand_score(truth, rough) < 0.98


def test_the_closest_pairs_ratio_is_that_of_two_gaussians(rng):
    blocks, truth = sampled(rng, 2)
    labels = np.where(np.arange(len(truth)) < 30, 2, truth)  # a part of the first speaker
    pair, ratio = closest_pair(Space(blocks.sums, blocks.variances), blocks, np.eye(3)[labels])
    frames = 8 * np.bincount(labels) + 1
    difference = np.subtract(*(blocks.sums[labels == k].sum(axis=0) / frames[k] for k in (0, 2)))
    same = 1 / frames[0] + 1 / frames[2] + 2 / 400
    deviations = np.sqrt(same), np.sqrt(same + 2 * blocks.variances)
    expected = np.subtract(*(stats.norm.logpdf(difference, 0, x).sum() for x in deviations))
    assert (pair, ratio) == ([0, 2], pytest.approx(expected))


def test_noise_is_added_only_where_it_is_missing(rng):
    samples = rng.normal(0, 0.01, 30 * 16000)
    samples[160000:320000] += signal.lfilter([1, 0.5], 1, rng.normal(size=160000))
    even = with_even_background(Sound.of(samples.astype(np.float32), 16000), np.arange(300)).samples
    assert_allclose(even[170000:310000], samples[170000:310000], atol=1e-5)
    quiet, noisy = (signal.welch(x, nperseg=32)[1] for x in np.split(even, 3)[:2])
    assert np.all(np.abs(10 * np.log10(quiet / noisy)[2:-1]) < 3)
