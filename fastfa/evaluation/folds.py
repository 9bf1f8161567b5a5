"""Deal speakers into folds, so that each fold can be scored by models that have not seen it."""

import numpy as np

from fastfa.base import Array

NO_FOLD = -1


def with_two_sessions(speakers: Array, sessions: Array) -> Array:
    """The speakers who have recordings in several sessions. Both are numbered from 0."""
    width = sessions.max(initial=0) + 1
    owners = np.unique(speakers.astype(np.int64) * width + sessions) // width
    return np.flatnonzero(np.bincount(owners) > 1)


def deal_speakers(
    speakers: Array,
    sessions: Array,
    rng: np.random.Generator,
    *,
    folds: int,
    fold_sizes: tuple[int, int],
    strata: Array | None = None,
) -> Array:
    """Give each recording its speaker's fold, or ``NO_FOLD``.

    Speakers with one session can give no target trial, and stay out. Otherwise something other
    than the voices would tell the two kinds of trial apart.

    Parameters
    ----------
    speakers, sessions, strata : (R,)
        Each recording's, numbered from 0. Every fold gets its share of each stratum, such as a sex.
    folds
        The most folds.
    fold_sizes
        The least and the most speakers in one.
    """
    usable, (least, most) = rng.permutation(with_two_sessions(speakers, sessions)), fold_sizes
    fold_of = np.full(speakers.max() + 1, NO_FOLD)
    if strata is not None:
        stratum_of = np.zeros_like(fold_of)
        stratum_of[speakers] = strata
        usable = usable[np.argsort(stratum_of[usable], kind="stable")]
    count = min(folds, len(usable) // least)
    for k in range(count):
        fold_of[rng.permutation(usable[k::count])[:most]] = k
    return fold_of[speakers]
