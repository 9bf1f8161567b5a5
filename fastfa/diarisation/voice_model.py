"""Describe the voice in each block of speech by a few statistics that add up.

A small mixture aligns the frames, and a projection keeps the directions in which the people of one
conversation differ. ``scripts/train_diariser.py`` learned both from simulated dialogues.
"""

from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from fastfa.base import Array
from fastfa.diarisation.frames import HARMONICITY_COLUMN, BlockFrames
from fastfa.estimator import with_learned
from fastfa.gmm.mixture import Mixture

# The probability that a block has the last one's speaker without a new draw: within speech, where
# either block is quiet, and after a pause.
_STAY, _STAY_IF_QUIET, _STAY_AFTER_PAUSE = 0.99, 0.85, 0.5
_QUIET = 3  # voiced frames; a quiet block has fewer
_BLOCKS_AT_A_TIME = 4096


class Blocks(NamedTuple):
    """The statistics of a recording's B blocks of speech, in their order.

    Attributes
    ----------
    sums, counts : (B, R) and (B,)
        The sum of the voiced frames' projections, around the recording's mean; and their number.
    variances : (R,)
        Those of speakers' means. One speaker's frames have a variance of 1.
    stays : (B,)
        The probability that a block has the last one's speaker without a new draw.
    traits, trait_weights : (B, 4)
        The pitch, the level, the harmonicity and the level of the background, and their weights.
    """

    sums: Array
    counts: Array
    variances: Array
    stays: Array
    traits: Array
    trait_weights: Array

    def subset(self, rows: Array) -> "Blocks":
        """Treat some of the blocks, in their order, as a recording of their own."""
        stays = np.where(np.diff(rows, prepend=0) > 1, _STAY_AFTER_PAUSE, self.stays[rows])
        counts, traits = self.counts[rows], (self.traits[rows], self.trait_weights[rows])
        return Blocks(_centred(self.sums[rows], counts), counts, self.variances, stays, *traits)


class VoiceModel(NamedTuple):
    """A mixture of C Gaussians in F features, a projection (C × (F + 1), R), and the variances."""

    mixture: Mixture
    projection: Array
    variances: Array

    def blocks(self, frames: BlockFrames, numbers: Array) -> Blocks:
        """Describe some blocks, whose ``numbers`` in the recording show where it pauses."""
        starts = range(0, len(numbers), _BLOCKS_AT_A_TIME)
        parts = (frames.subset(slice(start, start + _BLOCKS_AT_A_TIME)) for start in starts)
        sums = np.vstack([supervectors(self.mixture, part) @ self.projection for part in parts])
        counts = frames.voiced.sum(axis=1).astype(float)
        is_quiet = np.minimum(counts, np.roll(counts, 1)) < _QUIET
        follows_pause = np.diff(numbers, prepend=0) > 1
        stays = np.select([follows_pause, is_quiet], [_STAY_AFTER_PAUSE, _STAY_IF_QUIET], _STAY)
        return Blocks(_centred(sums, counts), counts, self.variances, stays, *_traits(frames))


def supervectors(mixture: Mixture, frames: BlockFrames) -> Array:
    """Each block's Baum-Welch statistics, first-order and then zeroth-order, as one row."""
    edges = np.append(0, np.cumsum(frames.voiced.sum(axis=1)))
    stats = mixture.stats_of_joined(frames.features[frames.voiced], edges)
    return np.hstack([stats.f.reshape(len(stats), -1), stats.n])


@cache
def packaged_arrays() -> dict[str, Array]:
    """Everything that ``scripts/train_diariser.py`` learned."""
    with resources.files(__package__).joinpath("diariser.npz").open("rb") as stream:
        return dict(np.load(stream))


@cache
def packaged_voice_model() -> VoiceModel:
    """The voice model that comes with fastfa."""
    arrays = packaged_arrays()
    learned = {name: arrays[name] for name in ("weights_", "means_", "variances_")}
    mixture = with_learned(Mixture(covariance="diag"), covariances_=None, **learned)
    return VoiceModel(mixture, arrays["projection"], arrays["speaker_variances"])


def _centred(sums: Array, counts: Array) -> Array:
    return sums - counts[:, None] * sums.sum(axis=0) / max(counts.sum(), 1)


def _traits(frames: BlockFrames) -> tuple[Array, Array]:
    level, harmonicity = frames.features[..., 0], frames.features[..., HARMONICITY_COLUMN]
    is_quietest = level == level.min(axis=1, keepdims=True)
    values = np.stack([frames.pitch, level, harmonicity, level], axis=1)
    weights = np.stack([frames.clarity, frames.voiced, frames.voiced, is_quietest], axis=1)
    return np.sum(values * weights, axis=2), weights.sum(axis=2)
