"""Make a first division of a recording's speech, by spectral clustering of short windows."""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.cluster.hierarchy import fcluster, linkage

from fastfa.backend.reduction.linear import length_normalise
from fastfa.base import Array
from fastfa.diarisation.alignment import Space

_WINDOW, _HOP = 12, 3  # blocks
_WINDOW_FRAMES = 100  # voiced ones, roughly
_MOST_WINDOWS = 1200  # the others go with the nearest of these
_NEIGHBOURS = 0.25  # the share of the windows that each is linked to, for up to six speakers
_LEAST_NEIGHBOURS = 12


class Spectrum(NamedTuple):
    """The leading eigenvalues and eigenvectors of a graph that links windows of like voices.

    K distinct voices give K eigenvalues near 1. ``window_of`` has each block's window.
    """

    values: Array
    vectors: Array
    window_of: Array

    @classmethod
    def of(cls, space: Space, speakers: int) -> Self:
        """Analyse the graph far enough to divide it among so many speakers."""
        windows, window_of = _windows(space)
        sample = windows[:: (len(windows) - 1) // _MOST_WINDOWS + 1]
        if len(sample) < len(windows):
            parts = np.array_split(windows, len(windows) // _MOST_WINDOWS)
            window_of = np.concatenate([np.argmax(x @ sample.T, axis=1) for x in parts])[window_of]

        count, links = len(sample), (sample @ sample.T).clip(min=0)
        share = _NEIGHBOURS * min(1, 6 / speakers)
        neighbours = min(count, max(round(share * count), _LEAST_NEIGHBOURS))
        links *= links >= np.partition(links, -neighbours, axis=1)[:, -neighbours, None]
        links += links.T
        scales = 1 / np.sqrt(links.sum(axis=1) + 1e-9)
        wanted = max(0, count - speakers - 1), count - 1
        values, vectors = linalg.eigh(links * scales * scales[:, None], subset_by_index=wanted)
        return cls(np.pad(values[::-1], (0, speakers)), vectors[:, ::-1], window_of)

    def divide(self, speakers: int) -> Array:
        """Each block's speaker, from 0. There are fewer speakers if there are too few windows."""
        if len(self.vectors) == 1:
            return np.zeros_like(self.window_of)
        merges = linkage(length_normalise(self.vectors[:, :speakers]), "ward")
        return (fcluster(merges, speakers, "maxclust") - 1)[self.window_of]


def _windows(space: Space) -> tuple[Array, Array]:
    """The direction of each window's voice, and the window that is centred nearest each block."""
    count = len(space.sums)
    totals = np.pad(space.sums.cumsum(axis=0), ((1, 0), (0, 0)))
    starts = np.arange(0, max(count - _WINDOW, 0) + 1, _HOP)
    sums = totals[np.minimum(starts + _WINDOW, count)] - totals[starts]
    reliability = space.variances / (space.variances + 1 / _WINDOW_FRAMES)
    nearest = np.rint((np.arange(count) - (_WINDOW - 1) / 2) / _HOP).clip(0, len(starts) - 1)
    return length_normalise(sums * np.sqrt(reliability)), nearest.astype(np.intp)
