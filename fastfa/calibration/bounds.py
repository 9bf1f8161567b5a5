"""Keep likelihood ratios within what the calibration's trials can support."""

from collections.abc import Sequence

import numpy as np

from fastfa.base import Array

_TARGETS_PER_SPEAKER = 100  # the most that count as independent trials
_NONTARGETS_PER_PAIR = 30  # likewise, for a pair of speakers


def supported_ratios(is_target: Array, speaker_counts: Sequence[int]) -> Array:
    """The least and the greatest log ratio that some trials support.

    A ratio of L to 1 may be wrong in one non-target trial in L, so it takes L of those to check
    it. The trials of a few speakers are far from independent, and count for less.
    ``speaker_counts`` are the numbers of speakers in each fold.
    """
    pairs = sum(count * (count - 1) // 2 for count in speaker_counts)
    targets = min(int(is_target.sum()), _TARGETS_PER_SPEAKER * sum(speaker_counts))
    nontargets = min(int((~is_target).sum()), _NONTARGETS_PER_PAIR * pairs)
    return np.array([-np.log(max(targets, 10)), np.log(max(nontargets, 10))])


def bounded(ratios: Array, limits: Array, bend: float) -> Array:
    """Squeeze the log ratios that come within ``bend`` of a limit, and keep their order."""
    inner = np.clip(ratios, limits[0] + bend, limits[1] - bend)
    excess = ratios - inner
    return inner + excess / (1 + np.abs(excess) / bend)
