"""Move a back end towards a new domain, no further than the data from there supports."""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastfa.backend.plda.simplified import PLDA
from fastfa.backend.plda.validation import Split, best_of, draw_splits
from fastfa.backend.reduction.linear import discriminants, length_normalise
from fastfa.backend.scatter import Scatter
from fastfa.base import Array
from fastfa.compute.threads import thread_map
from fastfa.errors import FastfaError

KALDI_SHARES = (0.3, 0.7)

_SAMPLE = 3000  # recordings, among which speakers are counted
_BETWEEN_SHARE = 0.3  # of an excess; within speakers is the safer place for it
_STEPS = (0, 0.03, 0.1, 0.25, 0.5, 0.8)  # the shares of labelled speakers' own covariances to try


def count_voices(rows: Array, variances: Array, speakers: Array) -> float:
    """How many independent draws some recordings are worth, from their speakers if all are known.

    Otherwise two are taken for one speaker's if their cosine is half what a PLDA expects of that.
    ``rows`` are the recordings in its space, where speakers have these ``variances``.
    """
    if len(rows) < 2:
        raise FastfaError("adaptation needs 2 or more vectors")
    if speakers.min() >= 0:
        return len(rows) ** 2 / float(np.sum(np.bincount(speakers) ** 2))
    sample = rows[:: len(rows) // _SAMPLE + 1] / np.sqrt(1 + variances)
    sample -= sample.mean(axis=0)
    bar = variances.sum() / np.sum(1 + variances) / 2

    # A strong new channel makes strangers alike. Unlike a voice, it also shows in the differences
    # between recordings that are alike, and so can be taken out.
    alike = (_cosines(sample) > bar).astype(float)
    squares = sample.T @ (alike.sum(axis=1)[:, None] * sample - alike @ sample)
    values, axes = np.linalg.eigh(squares / max(alike.sum() - len(alike), 1))
    channel = axes[:, values > _chance_edge(len(values), len(sample))]
    cosines = _cosines(sample - sample @ channel @ channel.T)

    by_chance = min(np.mean(cosines < -bar), ndtr(-bar * np.sqrt(len(values))))
    return 1 / max(float(np.mean(cosines > bar) - by_chance), 1 / len(sample))


def _cosines(rows: Array) -> Array:
    units = length_normalise(rows)
    return units @ units.T


def _chance_edge(dim: int, draws: float) -> float:
    """The largest variance that draws of unit variance show along any axis (Marchenko, Pastur)."""
    return float((1 + np.sqrt(dim / draws)) ** 2)


class Adaptation(NamedTuple):
    """How to adapt to some recordings.

    Attributes
    ----------
    voices
        How many independent draws the recordings are worth: about their number of speakers.
    speakers, sessions : (R,)
        Each recording's, from 0. An unknown speaker is -1.
    shares
        Those of ``PLDA.adapted``, to do all that Kaldi does instead.
    """

    voices: float
    speakers: Array
    sessions: Array
    shares: tuple[float, float] | None = None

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
        mean = self.centre(vectors, plda.mean_, unit)
        projected = (vectors - mean) @ unit.T
        values, axes = np.linalg.eigh(np.atleast_2d(np.cov(projected.T)))
        excess = (axes * (values - _chance_edge(len(values), self.voices)).clip(min=0)) @ axes.T
        between = np.diag(plda.between_ / total) + _BETWEEN_SHARE * excess
        within = np.diag(1 / total) + (1 - _BETWEEN_SHARE) * excess
        rows, ratios = discriminants(*self._with_labels(between, within, projected))
        adapted = copy(plda)
        adapted.mean_, adapted.projection_, adapted.between_ = mean, rows @ unit, ratios
        return adapted

    def _with_labels(self, between: Array, within: Array, vectors: Array) -> tuple[Array, Array]:
        """Both covariances, moved towards the labelled speakers' as far as held-out ones advise."""
        known = self.speakers >= 0
        vectors, speakers = vectors[known], self.speakers[known]
        splits = draw_splits(speakers, self.sessions[known], 0) if known.any() else []
        if not splits:
            return between, within

        def moved(scatter: Scatter, step: float) -> tuple[Array, Array]:
            new_between, new_within = scatter.covariances()
            spanned = min(1, len(scatter.sizes) / len(between))  # few speakers show few axes
            return (
                between + step * spanned * (new_between - between),
                within + step * (new_within - within),
            )

        def costs(split: Split) -> list[float]:
            rest = Scatter.of(vectors[~split.held_out], speakers[~split.held_out])
            models = (PLDA.from_covariances(0 * vectors[0], *moved(rest, x)) for x in _STEPS)
            tests = vectors[split.rows]
            return [split.cost(model.score_matrix(tests, tests)) for model in models]

        scatter = Scatter.of(vectors, speakers)
        best = best_of(np.array(thread_map(costs, splits)), np.sqrt(_STEPS) / 2, len(scatter.sizes))
        return moved(scatter, _STEPS[best])
