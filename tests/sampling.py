"""Data drawn from known models."""

import numpy as np

from fastfa.gmm.stats import Stats
from fastfa.gmm.ubm import UBM


def covariance(rng, dim, spread=1.0):
    root = np.eye(dim) + spread * rng.normal(size=(dim, dim)) / np.sqrt(dim)
    return root @ root.T + 0.1 * np.eye(dim)


def mixture(rng, components, dim, full=False, distance=2.0):
    """Weights, means and covariances."""
    weights, means = rng.dirichlet(np.full(components, 20)), rng.normal(size=(components, dim))
    if full:
        return weights, distance * means, np.array([covariance(rng, dim) for _ in means])
    return weights, distance * means, rng.uniform(0.5, 2, means.shape)


def exact_ubm(*parameters):
    return UBM.from_parameters(*parameters, prune=0, shortlist=None)


def roots(covariances):
    if covariances.ndim == 3:
        return np.linalg.cholesky(covariances)
    return np.eye(covariances.shape[1]) * np.sqrt(covariances)[:, None]


def frames(rng, count, weights, means, covariances):
    chosen = rng.choice(len(weights), count, p=weights)
    noise = np.einsum(
        "tfg,tg->tf", roots(covariances)[chosen], rng.normal(size=means[chosen].shape)
    )
    return (means[chosen] + noise).astype(np.float32)


def stats(rng, offsets, covariances, frames_each=5.0):
    """Statistics of recordings whose Gaussians are moved by offsets (R, C, F)."""
    n = rng.poisson(frames_each, offsets.shape[:2])[..., None]
    noise = np.einsum("cfg,rcg->rcf", roots(covariances), rng.normal(size=offsets.shape))
    return Stats.of(n[..., 0], n * offsets + np.sqrt(n) * noise)


def speakers(rng, counts, between, within, mean=0.0):
    """Vectors and their speakers, from a two-covariance model."""
    labels, zero = np.repeat(np.arange(len(counts)), counts), np.zeros(len(within))
    voices = rng.multivariate_normal(zero, between, len(counts))
    return mean + voices[labels] + rng.multivariate_normal(zero, within, len(labels)), labels


def all_pairs(labels):
    left, right = np.triu_indices(len(labels), 1)
    return left, right, labels[left] == labels[right]


def relative_error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
