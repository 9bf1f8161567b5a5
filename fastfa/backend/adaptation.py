"""Move a back end towards a new domain, no further than the data from there supports."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.linear import discriminants, length_normalise
from fastfa.backend.plda import PLDA
from fastfa.backend.scatter import Scatter
from fastfa.base import Array
from fastfa.errors import FastfaError

KALDI_SHARES = (0.3, 0.7)

_SAMPLE = 3000  # recordings, among which speakers are counted
_HALF_TRUSTED = {"within": 0.25, "between": 2.0}  # the speakers for each dimension that it takes


class Adaptation(NamedTuple):
    """How to adapt to some recordings.

    Attributes
    ----------
    voices
        How many independent draws the recordings are worth: about their number of speakers.
    speakers : (R,) or None
        Each recording's speaker, from 0, or -1 if it is unknown.
    shares
        Those of ``PLDA.adapted``, to do all that Kaldi does instead.
    """

    voices: float
    speakers: Array | None = None
    shares: tuple[float, float] | None = None

    @classmethod
    def of(
        cls, rows: Array, ratios: Array, speakers: Array, shares: tuple[float, float] | None
    ) -> Self:
        """Size up recordings that a PLDA with these ``ratios`` has projected to ``rows``."""
        if len(rows) < 2:
            raise FastfaError("adaptation needs 2 or more vectors")
        sizes = np.bincount(speakers[speakers >= 0], minlength=1)
        labelled = speakers if np.count_nonzero(sizes > 1) > 1 else None
        if sizes.sum() == len(rows) and labelled is not None:
            return cls(len(rows) ** 2 / float(sizes @ sizes), labelled, shares)
        # Two recordings are one speaker's if their cosine is half what the model expects of that.
        sample = rows[:: len(rows) // _SAMPLE + 1]
        units = length_normalise(sample - sample.mean(axis=0))
        expected = ratios.sum() / (ratios.sum() + len(ratios))
        alike = np.count_nonzero(units @ units.T > expected / 2)
        return cls(len(sample) ** 2 / max(alike, len(sample)), labelled, shares)

    def centre(self, vectors: Array, old: Array, whitening: Array) -> Array:
        """The new centre. The mean of a few voices is mostly those voices, and is discounted."""
        mean = vectors.mean(axis=0, dtype=float)
        if self.shares is not None:
            return mean
        shift = np.sum((whitening @ (mean - old)) ** 2)
        spread = np.mean(np.sum(((vectors - mean) @ whitening.T) ** 2, axis=1))
        by_chance = spread / max(self.voices - 1, 1e-3)
        return old + max(0, 1 - by_chance / max(shift, 1e-300)) * (mean - old)  # James and Stein

    def plda(self, plda: PLDA, vectors: Array) -> PLDA:
        """A copy of a PLDA, adapted to these vectors."""
        if self.shares is not None:
            return plda.adapted(vectors, *self.shares)
        total = 1 + plda.between_
        unit = plda.projection_ / np.sqrt(total)[:, None]  # makes the total covariance I
        between, within = np.diag(plda.between_ / total), np.diag(1 / total)
        projected = (vectors - plda.mean_) @ unit.T
        if self.speakers is None:
            excess = self._excess(projected)
            within, between = within + KALDI_SHARES[0] * excess, between + KALDI_SHARES[1] * excess
        else:
            known = self.speakers >= 0
            scatter = Scatter.of(projected[known], self.speakers[known])
            new_between, new_within = scatter.covariances()
            count, repeated = len(scatter.sizes), np.count_nonzero(scatter.sizes > 1)
            new_within *= scatter.count / (scatter.count - count)
            within += _trust("within", repeated, len(total)) * (new_within - within)
            between += _trust("between", count, len(total)) * (new_between - between)
        rows, ratios = discriminants(between, within)
        adapted = copy(plda)
        adapted.mean_ = self.centre(vectors, plda.mean_, unit)
        adapted.projection_, adapted.between_ = rows @ unit, ratios
        return adapted

    def _excess(self, projected: Array) -> Array:
        """The covariance beyond the identity, less what so few voices would show by chance."""
        values, axes = np.linalg.eigh(np.atleast_2d(np.cov(projected.T)))
        edge = (1 + np.sqrt(len(values) / self.voices)) ** 2  # Marchenko and Pastur's
        return (axes * np.where(values > edge, values - edge, 0)) @ axes.T


def _trust(kind: str, speakers: int, dim: int) -> float:
    return speakers / (speakers + _HALF_TRUSTED[kind] * dim)
