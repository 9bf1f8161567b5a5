"""VBx: a Bayesian hidden Markov model of who speaks in each window.

See Landini, Profant, Diez and Burget, "Bayesian HMM clustering of x-vector sequences", 2022.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fastfa.backend.linkage import Linkage
from fastfa.backend.reduction.linear import length_normalise
from fastfa.backend.scatter import sum_by
from fastfa.base import Array
from fastfa.diarisation.counting import Counts, without_silent
from fastfa_kernels.clustering import forward_backward

_MOST_LINKED, _MOST_SPEAKERS = 4000, 60  # windows and clusters, at the start
_START_CONFIDENCE = 5.0  # log odds
_ITERATIONS, _TOLERANCE = 40, 1e-4
_LENIENCE = 4  # divides the caution, to reach a given number of speakers
_DROPPED = 1e-7  # a speaker's prior


class VBx(NamedTuple):
    """The model's settings.

    Attributes
    ----------
    evidence
        The paper's Fa: the weight of a window, which is not independent of its neighbours.
    caution
        Its Fb: how dearly each speaker must be paid for.
    stay
        The probability that the next window has the same speaker, without a new draw.
    start_windows
        The windows for each cluster at the start.
    """

    evidence: float
    caution: float
    stay: float
    start_windows: float

    def speakers(self, rows: Array, variances: Array, counts: Counts) -> Array:
        """Each window's probability (T, K) of being each speaker's.

        ``rows`` (T, D) are in a PLDA's space, where speakers have these ``variances``.
        """
        directions = length_normalise(rows * np.sqrt(variances / (1 + variances)))
        wanted = int(np.clip(len(rows) / self.start_windows, 2, _MOST_SPEAKERS))
        start = _clusters(directions, max(wanted, counts.least))
        posteriors = self.refined(rows, variances, start)
        if posteriors.shape[1] < counts.least:
            lenient = self._replace(caution=self.caution / _LENIENCE)
            posteriors, counts = lenient.refined(rows, variances, start), Counts(1, counts.least)
        while posteriors.shape[1] > counts.most:
            others = np.delete(posteriors, posteriors.sum(axis=0).argmin(), axis=1)
            posteriors = self.refined(rows, variances, others.argmax(axis=1))
        return posteriors

    def refined(self, rows: Array, variances: Array, labels: Array) -> Array:
        """Improve labels into posteriors by variational Bayes, which drops needless speakers."""
        posteriors = softmax(_START_CONFIDENCE * np.eye(labels.max() + 1)[labels], axis=1)
        priors, scaled = (
            np.full(labels.max() + 1, 1 / (labels.max() + 1)),
            rows * np.sqrt(variances),
        )
        weight, previous = self.evidence / self.caution, -np.inf
        stays = np.full(len(rows), self.stay)
        for _ in range(_ITERATIONS):
            # Each speaker's latent variable has these posterior variances and means.
            spreads = 1 / (1 + weight * posteriors.sum(axis=0)[:, None] * variances)
            means = weight * spreads * (posteriors.T @ scaled)
            logliks = self.evidence * (scaled @ means.T - (spreads + means**2) @ variances / 2)
            posteriors, entries = np.empty_like(logliks), np.empty_like(priors)
            bound = forward_backward(logliks, priors, stays, posteriors, entries)
            bound += self.caution / 2 * np.sum(np.log(spreads) - spreads - means**2 + 1)
            kept = entries > _DROPPED * entries.sum()
            priors, posteriors = entries[kept] / entries[kept].sum(), posteriors[:, kept]
            if abs(bound - previous) < _TOLERANCE:
                break
            previous = bound
        return without_silent(posteriors)


def _clusters(directions: Array, count: int) -> Array:
    """Cluster an even sample of the windows, and give the others to the nearest cluster."""
    sample = directions[:: len(directions) // _MOST_LINKED + 1]
    labels = Linkage.of(sample @ sample.T).into(count)
    if len(sample) == len(directions):
        return labels
    means = length_normalise(sum_by(labels, sample, labels.max() + 1))
    return np.unique(np.argmax(directions @ means.T, axis=1), return_inverse=True)[1]
