"""Give each block of speech to one of K speakers, by a Bayesian hidden Markov model.

This follows Diez, Burget and Matějka, "Speaker diarization based on Bayesian HMM with eigenvoice
priors", 2018. How much one voice varies is learned from the recording itself.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastfa.base import Array
from fastfa.diarisation.voice_model import Blocks
from fastfa_kernels.clustering import forward_backward

# These were chosen on simulated dialogues.
_EVIDENCE = 0.8  # the weight of a frame, which is not independent of its neighbours
_ITERATIONS = 3
_PRIOR_FRAMES = 30  # that draw a speaker's mean towards the recording's
# A voice's variation is measured on pieces of so many blocks, and the voice model's own counts for
# so many pieces: before any speakers are known, and after.
_BLIND_PIECE, _BLIND_PRIOR = 5, 200
_PIECE, _PRIOR = 3, 400


class Space(NamedTuple):
    """The blocks' sums (B, R) on axes along which a voice varies by 1, and speakers' variances."""

    sums: Array
    variances: Array


def blind_space(blocks: Blocks) -> Space:
    """Scale by the differences between neighbouring pieces, which mostly have one speaker."""
    counts = _pieces(blocks.counts, _BLIND_PIECE)[:, None] + 1
    means = _pieces(blocks.sums, _BLIND_PIECE) / counts
    differences = np.diff(means, axis=0) / np.sqrt(1 / counts[1:] + 1 / counts[:-1])
    return _space(blocks, differences, _BLIND_PRIOR)


def speaker_space(blocks: Blocks, posteriors: Array) -> Space:
    """Scale by the pieces' differences from their own speakers."""
    means = posteriors.T @ blocks.sums / (blocks.counts @ posteriors + _PRIOR_FRAMES)[:, None]
    residuals = _pieces(blocks.sums - blocks.counts[:, None] * (posteriors @ means), _PIECE)
    return _space(blocks, residuals / np.sqrt(_pieces(blocks.counts, _PIECE) + 1)[:, None], _PRIOR)


def log_likelihoods(blocks: Blocks, posteriors: Array) -> Array:
    """How well each speaker explains each block (B, K), against the recording's mean voice."""
    sums, variances = speaker_space(blocks, posteriors)
    spreads = 1 / (1 / variances + (blocks.counts @ posteriors)[:, None])
    means = spreads * (posteriors.T @ sums)
    return _EVIDENCE * (sums @ means.T - np.outer(blocks.counts, (means**2 + spreads).sum(1)) / 2)


def align(blocks: Blocks, labels: Array) -> Array:
    """Improve each block's label, from 0, into its probability (B, K) of being each speaker's."""
    count = labels.max() + 1
    posteriors, priors = np.eye(count)[labels], np.full(count, 1 / count)
    for _ in range(_ITERATIONS if count > 1 else 0):
        logliks = log_likelihoods(blocks, posteriors)
        forward_backward(logliks, priors, blocks.stays, posteriors, np.empty(count))
    return posteriors


def _pieces(values: Array, length: int) -> Array:
    """Add up each run of so many rows."""
    count = len(values) // length
    return values[: count * length].reshape(count, length, *values.shape[1:]).sum(axis=1)


def _space(blocks: Blocks, deviations: Array, prior: float) -> Space:
    scatter, dim = deviations.T @ deviations, len(blocks.variances)
    scale = (np.trace(scatter) / dim + 1) / (len(deviations) + 1)
    within = (scatter + prior * scale * np.eye(dim)) / (len(deviations) + prior)
    variances, axes = linalg.eigh(np.diag(blocks.variances), within)
    return Space(blocks.sums @ axes, variances)
