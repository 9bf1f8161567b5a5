"""Agglomerative clustering by the mean score between clusters."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastfa.base import Array
from fastfa_kernels.clustering import link_some

_VALUES_PER_CALL = 2**24  # so that Ctrl-C answers


class Linkage(NamedTuple):
    """The merges, best first: the clusters of two items (N - 1, 2), and their mean score."""

    pairs: Array
    heights: Array

    @classmethod
    def of(cls, scores: Array) -> Self:
        """Link by a symmetric matrix. One of float32 is used as it is, and is overwritten.

        SciPy's ``linkage`` would need four times the memory.
        """
        scores, count = np.ascontiguousarray(scores, np.float32), len(scores)
        sizes, chain, state = np.ones(count), np.empty(count + 1, np.intp), np.zeros(2, np.intp)
        pairs, heights = np.empty((count - 1, 2), np.intp), np.empty(count - 1)
        while state[0] < len(pairs):
            link_some(scores, sizes, chain, state, pairs, heights, _VALUES_PER_CALL // count + 1)
        order = np.argsort(-heights, kind="stable")
        return cls(pairs[order], heights[order])

    def into(self, clusters: int) -> Array:
        """Each item's cluster, numbered from 0 as they first appear."""
        count = len(self.pairs) + 1
        links = self.pairs[: max(0, count - clusters)]
        graph = sparse.coo_array((np.ones(len(links)), tuple(links.T)), (count, count))
        return connected_components(graph, directed=False)[1]

    def above(self, threshold: float) -> Array:
        """The same, after every merge whose mean score is above a threshold."""
        return self.into(self.count_above(threshold))

    def count_above(self, threshold: float) -> int:
        """The number of clusters that ``above`` gives."""
        return 1 + int(np.count_nonzero(self.heights <= threshold))
