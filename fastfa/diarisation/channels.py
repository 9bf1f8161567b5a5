"""Tell a call with a side in each channel from an ordinary stereo recording."""

import math

import numpy as np
from scipy import ndimage

from fastfa.base import Array
from fastfa.features.detector import BLOCK_SECONDS
from fastfa.spans import union

# Levels are in decibels below the loud blocks of their own channel.
_LOUD_PERCENTILE = 99
_ACTIVE = -25  # above which somebody speaks
_ALONE = 15  # by which one side leads the other when its speaker is alone
_LEAST_ALONE = 0.5  # the share of a call's active blocks in which one side is alone
_STEADY = 1.5  # the deviation of a dead channel's levels, at most
_UNRELATED = 0.3  # the most correlation of two sides' levels, if both speak at once
_LEAST_BLOCKS = 3  # in which each side is alone
_ECHO_BLOCKS = 5  # around a sound, in which the other channel may hold its echo
_LOUD, _LOUDEST_ECHO, _ABOVE_ECHO = -10, -10, 8  # the last two are relative to the other channel


def sides_of_call(left: Array, right: Array, rate: int) -> list[Array]:
    """For a call, each channel's stretches (N, 2) that are not the other's echo; or else none."""
    if len(left) < _LEAST_BLOCKS * rate * BLOCK_SECONDS:
        return []
    levels = np.array([_levels(left, rate), _levels(right, rate)])
    active = levels[:, levels.max(axis=0) > _ACTIVE]
    leads = active - active[::-1] > _ALONE
    take_turns = (
        leads.sum(axis=1).min() >= _LEAST_BLOCKS and leads.any(axis=0).mean() >= _LEAST_ALONE
    )
    are_unrelated = active.std(axis=1).min() > _STEADY and np.corrcoef(active)[0, 1] < _UNRELATED
    if not (take_turns or are_unrelated):
        return []
    is_own = [_above_echo(levels[0], levels[1]), _above_echo(levels[1], levels[0])]
    seconds = math.ceil(rate * BLOCK_SECONDS) / rate
    return [union(seconds * (np.flatnonzero(mask)[:, None] + [0, 1])) for mask in is_own]


def mixed(left: Array, right: Array) -> Array:
    """The mean of two channels. If one is wired in reverse, it is turned round first."""
    return (left + right if left @ right >= 0 else left - right) / 2


def _above_echo(own: Array, other: Array) -> Array:
    """Mark the blocks that are clearly louder than this channel usually is when the other talks."""
    heard, source = (ndimage.maximum_filter1d(x, _ECHO_BLOCKS) for x in (own, other))
    echo = float(np.median((heard - source)[other > _LOUD]))
    return (own > source + max(echo + _ABOVE_ECHO, -_ALONE)) | (echo > _LOUDEST_ECHO)


def _levels(samples: Array, rate: int) -> Array:
    size = math.ceil(rate * BLOCK_SECONDS)
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    powers = np.einsum("bn,bn->b", blocks, blocks) / size - blocks.mean(axis=1) ** 2
    levels = 10 * np.log10(powers.clip(min=1e-12))
    return levels - np.percentile(levels, _LOUD_PERCENTILE)
