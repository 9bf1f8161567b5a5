"""Arithmetic on stretches of time. Each set is an array (N, 2) of starts and ends, in order."""

import numpy as np
from numpy.typing import ArrayLike

from fastfa.base import Array

_ROUNDING = 1e-6  # seconds


def union(spans: ArrayLike, gap: float = 0) -> Array:
    """Sort any stretches, and join those that overlap or lie within ``gap`` of each other."""
    spans = np.reshape(spans, (-1, 2)).astype(float)
    starts, ends = spans[spans[:, 0].argsort()].T
    ends = np.maximum.accumulate(ends)
    is_first = starts > np.append(-np.inf, ends[:-1]) + gap + _ROUNDING
    return np.column_stack([starts[is_first], ends[np.roll(is_first, -1)]])


def intersection(spans: Array, others: Array) -> tuple[Array, Array]:
    """The stretches that lie in both sets, and the row of ``spans`` that each is a part of."""
    firsts = np.searchsorted(others[:, 1], spans[:, 0] + _ROUNDING)
    counts = (np.searchsorted(others[:, 0], spans[:, 1] - _ROUNDING) - firsts).clip(min=0)
    rows = np.arange(len(spans)).repeat(counts)
    met = others[firsts[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]]
    return spans[rows].clip(met[:, :1], met[:, 1:]), rows


def complement(spans: Array) -> Array:
    """All the time outside some stretches."""
    return np.hstack([-np.inf, spans.ravel(), np.inf]).reshape(-1, 2)


def nearest_times(spans: Array) -> Array:
    """Widen or narrow some stretches until they meet half way, and fill all time."""
    middles = np.maximum.accumulate((spans[1:, 0] + spans[:-1, 1]) / 2)
    return np.column_stack([np.append(-np.inf, middles), np.append(middles, np.inf)])
