"""Recognise the speakers that a model was trained on, so that it is never calibrated on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from fastfa.backend.scatter import sum_by
from fastfa.base import Array

_BITS, _LEAST_BITS = 128, 32
_MOST_ENTRIES = 20_000
_SAME_RECORDINGS = 0.93  # the share of bits that then agree
_LEAST_BITS_ALL_AGREEING = 20
_FALSE_MATCH = 1e-3  # the chance that any stranger in a set is taken for a training speaker
_LEAST_COMPARED, _MOST_COMPARED = 12, 2000  # entries, whose pairs show how alike strangers are


def sketch_columns(values: Array) -> Array:
    """The few values of each recording's embedding that a roster looks at."""
    flat = values.reshape(len(values), -1)
    return flat[:, :: max(1, flat.shape[1] // _BITS)][:, :_BITS]


@dataclass(frozen=True, eq=False, repr=False)
class Roster:
    """The signs of up to 128 values of each training speaker's mean embedding. It has no names.

    Someone counts as seen if nearly all the signs agree with an entry's, as they do for the same
    recordings, or if clearly more agree than for any two training speakers.

    Attributes
    ----------
    centre
        The values from which signs are taken.
    signs : (S, bits / 8)
        Packed into bytes.
    of_recordings
        Whether the entries are recordings, because training had no speakers.
    """

    centre: Array
    signs: Array
    of_recordings: bool

    @classmethod
    def of(cls, columns: Array, speakers: Sequence[str]) -> Self:
        """Make one from each recording's ``sketch_columns``, and its speaker or ""."""
        _, means = _means(columns, speakers)
        centre, step = columns.mean(axis=0, dtype=float), len(means) // _MOST_ENTRIES + 1
        signs = np.packbits(means[::step] > centre, axis=1).view(np.int8)
        return cls(centre, signs, not all(speakers))

    def has(self, columns: Array, speakers: Sequence[str]) -> Array:
        """Mark the recordings whose speakers were in training."""
        owners, means = _means(columns, speakers)
        if self.of_recordings:  # one of a speaker's is enough
            return (np.bincount(owners, self._matches(columns)) > 0)[owners]
        return self._matches(means)[owners]

    def _matches(self, values: Array) -> Array:
        bits = np.unpackbits(self.signs.view(np.uint8), axis=1, count=len(self.centre))
        known = 2 * bits.astype(np.float32) - 1
        least, found = _least_agreement(known, len(values)), np.zeros(len(values), bool)
        for rows in np.array_split(np.arange(len(values)), len(values) // 1000 + 1):
            signs = np.where(values[rows] > self.centre, 1, -1).astype(np.float32)
            found[rows] = (signs @ known.T >= least).any(axis=1)
        return found


def _least_agreement(known: Array, candidates: int) -> float:
    """The product with a row of signs (S, bits) from which a candidate is taken for that entry."""
    bits = known.shape[1]
    if bits < _LEAST_BITS:
        return bits if bits >= _LEAST_BITS_ALL_AGREEING else np.inf
    same_recordings = (2 * _SAME_RECORDINGS - 1) * bits
    if len(known) < _LEAST_COMPARED:
        return same_recordings
    sample = known[:: len(known) // _MOST_COMPARED + 1]
    strangers = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    deviations = -ndtri(_FALSE_MATCH / (candidates * len(known)))
    by_chance = max(deviations * strangers.std(), strangers.max() + np.sqrt(bits))
    return float(min(same_recordings, by_chance))


def _means(columns: Array, speakers: Sequence[str]) -> tuple[Array, Array]:
    """Each recording's speaker from 0, and their means. Unlabelled recordings stand alone."""
    if not all(speakers):
        return np.arange(len(columns)), columns
    names, owners = np.unique(speakers, return_inverse=True)
    sums = sum_by(owners, np.asarray(columns, float), len(names))
    return owners, sums / np.bincount(owners)[:, None]


def seen_in_training(columns: Array, speakers: Sequence[str], *rosters: Roster | None) -> Array:
    """Mark the recordings whose speakers are in any of some rosters."""
    marks = [roster.has(columns, speakers) for roster in rosters if roster is not None]
    return np.any([np.zeros(len(columns), bool), *marks], axis=0)
