"""Recognise the speakers that a model was trained on, so that it is never calibrated on them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.scatter import sum_by
from fastfa.base import Array

_BITS, _LEAST_BITS = 128, 32
_MOST_ENTRIES = 20_000
_SAME_RECORDINGS = 0.93  # the share of bits that then agree
_SAME_VOICE = 2.6  # standard deviations above chance
_TAG_VALUES = 2**16  # so few that a tag does not give away a name


def sketch_columns(values: Array) -> Array:
    """The few values of each recording's embedding that a roster looks at."""
    flat = values.reshape(len(values), -1)
    return flat[:, :: max(1, flat.shape[1] // _BITS)][:, :_BITS]


@dataclass(frozen=True, eq=False, repr=False)
class Roster:
    """For each training speaker, the signs of up to 128 values of their mean embedding, and a
    16-bit hash of their name. With no speakers it has the recordings instead.

    Someone counts as seen if nearly all the signs agree, as they do for the same recordings under
    any name, or if the hash does and the signs agree well above chance.
    """

    centre: Array
    signs: Array  # (S, bits / 8), packed
    tags: Array  # (S,)

    @classmethod
    def of(cls, columns: Array, speakers: Sequence[str]) -> Self:
        """Make one from each recording's ``sketch_columns``, and its speaker or ""."""
        names, _, means = _means(columns, speakers)
        centre, step = columns.mean(axis=0, dtype=float), len(means) // _MOST_ENTRIES + 1
        signs = np.packbits(means[::step] > centre, axis=1).view(np.int8)
        return cls(centre, signs, _tags(names[::step]))

    def has(self, columns: Array, speakers: Sequence[str]) -> Array:
        """Mark the recordings whose speakers were in training."""
        names, owners, means = _means(columns, speakers)
        if (self.tags < 0).all():  # it has recordings, of which one is enough
            seen = self._matches(columns, np.full(len(columns), -2))
            return (np.bincount(owners, seen) > 0)[owners]
        return self._matches(means, _tags(names))[owners]

    def _matches(self, values: Array, tags: Array) -> Array:
        bits, found = len(self.centre), np.zeros(len(values), bool)
        known = (
            2 * np.unpackbits(self.signs.view(np.uint8), axis=1, count=bits).astype(np.float32) - 1
        )
        for rows in np.array_split(np.arange(len(values)), len(values) // 1000 + 1):
            agreement = np.where(values[rows] > self.centre, 1, -1).astype(np.float32) @ known.T
            same_name = (tags[rows, None] == self.tags) & (agreement >= _SAME_VOICE * np.sqrt(bits))
            same_sound = (agreement >= (2 * _SAME_RECORDINGS - 1) * bits) & (bits >= _LEAST_BITS)
            found[rows] = (same_name | same_sound | (agreement == bits) & (bits >= 20)).any(axis=1)
        return found


def _means(columns: Array, speakers: Sequence[str]) -> tuple[Sequence[str], Array, Array]:
    """The speakers' names, each recording's speaker, and their means."""
    if not all(speakers):
        return [""] * len(columns), np.arange(len(columns)), columns
    names, owners = np.unique(speakers, return_inverse=True)
    sums = sum_by(owners, np.asarray(columns, np.float32), len(names))
    return names.tolist(), owners, sums / np.bincount(owners)[:, None]


def _tags(names: Sequence[str]) -> Array:
    encoded = (name.encode(errors="replace") for name in names)
    return np.array([zlib.crc32(name) % _TAG_VALUES if name else -1 for name in encoded], np.int32)
