"""Choose, on held-out speakers, where to stand between the cosine and a full PLDA."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fastfa.backend.chain import to_root_length
from fastfa.backend.comparison import Comparison
from fastfa.backend.plda.simplified import shrinkage_for
from fastfa.backend.plda.validation import Split, best_of
from fastfa.backend.reduction.linear import discriminants
from fastfa.backend.scatter import Scatter
from fastfa.base import Array
from fastfa.compute.threads import thread_map

_WITHIN = (1.0, 0.9, 0.7, 0.4, 0.15, 0.0)
_BETWEEN = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, 0.0)
_MOST_OFFSET = 0.5  # the squared length of a mean that may be left in, over the variance
_LEAST_RIDGE = 1e-6
_ALMOST_ALL = 1 - 1e-7  # of shrinkage, so that the axes stay in order of importance


class Amounts(NamedTuple):
    """A member of the family. ``ShrunkPLDA`` describes the fields."""

    within: float
    between: float
    centre: bool

    @property
    def boldness(self) -> float:
        """How much it relies on the training set: 0 for the cosine.

        The centre weighs most, as it is the first thing that a new domain changes.
        """
        return (1 - self.within) / 3 + (1 - self.between) / 10 + 0.7 * self.centre


COSINE = Amounts(1.0, 1.0, False)


class Axes(NamedTuple):
    """Rows that make a shrunk within-speaker covariance the identity, and the between-speaker
    covariance ``diag(ratios)``."""

    rows: Array
    ratios: Array

    @classmethod
    def of(cls, scatter: Scatter, shrinkage: float, whitening: Array) -> Self:
        """Estimate both covariances by their moments.

        With no shrinkage the vectors' own axes mean nothing, so that is done after ``whitening``.
        """
        if shrinkage:
            return cls._in_own_axes(scatter, shrinkage)
        offsets, within = scatter.offsets @ whitening.T, whitening @ scatter.within @ whitening.T
        whitened = Scatter(scatter.sizes, whitening @ scatter.mean, offsets, within)
        rows, ratios = cls._in_own_axes(whitened, 0)
        return cls(rows @ whitening, ratios)

    @classmethod
    def _in_own_axes(cls, scatter: Scatter, shrinkage: float) -> Self:
        prior, weight = scatter.within_prior()
        weight = max(weight, _LEAST_RIDGE)
        within = scatter.within / (scatter.count - len(scatter.sizes))
        shares = scatter.sizes / (scatter.sizes + 1)  # the mean of more recordings says more
        shares /= shares.sum()
        between = (scatter.offsets.T * shares) @ scatter.offsets
        between -= np.sum(shares / scatter.sizes) * within
        sphere = np.trace(within) / len(within) * np.eye(len(within))
        within = (1 - shrinkage) * ((1 - weight) * within + weight * prior) + shrinkage * sphere
        return cls(*discriminants(between, within))

    def shrunk_ratios(self, shrinkage: float) -> Array:
        """The ratios, drawn towards their mean."""
        shrinkage = min(shrinkage, _ALMOST_ALL)
        return (1 - shrinkage) * self.ratios + shrinkage * max(self.ratios.mean(), _LEAST_RIDGE)


def choose(
    options: Sequence[float | str],
    whole: Scatter,
    whitening: Array,
    splits: Sequence[tuple[Split, Scatter, Array]],
) -> Amounts:
    """Fill in the ``Amounts`` that are "auto".

    Each split comes with the scatter of the other speakers, and the vectors of its rows. Without
    any, the choice is the cosine. Vectors with a large common offset are always centred.
    """
    centres = (False, True) if splits else (_is_off_centre(whole, np.eye(len(whole.mean))),)
    grids = zip(options, (_WITHIN, _BETWEEN, centres), strict=True)
    choices = [grid if value == "auto" else (value,) for value, grid in grids]
    members = [Amounts(*values) for values in product(*choices)]  # type: ignore[arg-type]
    if not splits:
        return members[0]
    if list(options[:2]) == ["auto", "auto"]:
        # Speakers whom the extractor has seen ask for too much, so a full PLDA's has a ceiling.
        most = shrinkage_for(whole.offsets @ Axes.of(whole, 0, whitening).rows.T) + 0.05
        members = [x for x in members if x.within or x.between <= most]

    def costs_of(job: tuple[tuple[Split, Scatter, Array], float]) -> list[float]:
        (split, rest, vectors), within = job
        axes, own = Axes.of(rest, within, whitening), [x for x in members if x.within == within]
        costs = _costs(own, axes, split, {False: vectors, True: vectors - rest.mean})
        if True in choices[2] and _is_off_centre(rest, axes.rows):
            # Such scores may still rank well, but they lie too close together to calibrate.
            return [cost if x.centre else np.inf for x, cost in zip(own, costs, strict=True)]
        return costs

    jobs = list(product(splits, dict.fromkeys(member.within for member in members)))
    costs = np.concatenate(thread_map(costs_of, jobs)).reshape(len(splits), len(members))
    return members[best_of(costs, [member.boldness for member in members], len(whole.sizes))]


def _is_off_centre(scatter: Scatter, rows: Array) -> bool:
    """Whether the mean holds much of the vectors' power, once they are projected on some rows."""
    variance = np.sum(rows @ (scatter.within + scatter.between) * rows) / scatter.count
    return bool(np.sum((rows @ scatter.mean) ** 2) > _MOST_OFFSET * variance)


def _costs(
    members: list[Amounts], axes: Axes, split: Split, vectors: Mapping[bool, Array]
) -> list[float]:
    """Those of members with the same axes. The split's ``vectors`` are centred or not."""
    projected, costs = {centre: x @ axes.rows.T for centre, x in vectors.items()}, []
    for member in members:
        ratios = axes.shrunk_ratios(member.between)
        deviations = np.sqrt(1 + ratios)
        rows = to_root_length(projected[member.centre] / deviations) * deviations
        costs.append(split.cost(Comparison(ratios).matrix(rows, np.ones(len(rows)), rows)))
    return costs
