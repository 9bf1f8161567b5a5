"""How much speakers' covariances differ (Shon et al., equations 3 to 5), and how much is chance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfa.backend.scatter import Scatter
from fastfa.base import Array, as_array, as_codes

_SHUFFLES = 12
_SIGNIFICANT = 5.0  # deviations, over the shuffles, of the largest eigenvalue


class Heteroscedasticity(NamedTuple):
    """How much speakers' covariances differ from their average, and in which directions.

    Covariances from few recordings differ by chance in every direction, and that is most of
    equation 5. So it is measured again with the recordings dealt to speakers at random.

    Attributes
    ----------
    matrix, eigenvalues
        Equation 5 (D, D), and its eigenvalues (D,), largest first.
    shuffled
        Those eigenvalues for shuffled speakers.
    unbiased
        The eigenvalues of an estimate from pairs of different recordings, which chance leaves
        at zero on average.
    ceiling
        What the largest of those may reach for shuffled speakers.
    """

    matrix: Array
    eigenvalues: Array
    shuffled: Array
    unbiased: Array
    ceiling: float

    @property
    def energy(self) -> Array:
        """The share of the eigenvalues' sum in the first 1, 2, ... of them, as in the paper."""
        return _running_share(self.eigenvalues)

    def useful_dim(self, share: float = 0.9) -> int:
        """Choose HLDA's p: the fewest dimensions with a ``share`` of the eigenvalues above chance.

        It is 0 if nothing is above chance.
        """
        real = self.unbiased[self.unbiased > self.ceiling]
        return int(min(np.searchsorted(_running_share(real), share) + 1, np.count_nonzero(real)))


def _running_share(values: Array) -> Array:
    return np.cumsum(values) / max(values.sum(), 1e-300)


def heteroscedasticity(
    vectors: ArrayLike, speakers: ArrayLike, *, random_state: int = 0
) -> Heteroscedasticity:
    """Measure how much the speakers' covariances differ, from vectors (R, D) and their speakers.

    This is the mean over speakers of (Σj - Sw)(Σj - Sw)', beside the same for shuffled speakers. A
    speaker with one recording has no covariance, and is left out.
    """
    x = as_array(vectors, "vectors", "R", "D")
    scatter = Scatter.of(x, speakers)
    groups = speaker_residuals(x, as_codes(speakers, len(x)), scatter)
    average, weights = scatter.within / sum(map(len, groups)), np.ones(len(groups))
    matrix = mean_square(groups, average, weights)

    # A speaker's n residuals sum to zero, so what is dealt again is their n - 1 contrasts.
    pool = np.concatenate([_contrasts(group) for group in groups])
    sizes, rng = np.array([len(group) - 1 for group in groups]), np.random.default_rng(random_state)
    within = pool.T @ pool / len(pool)
    with_itself = (pool.T * (pool**2).sum(axis=1)) @ pool - len(pool) * within @ within

    def deal(rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum(sizes)[:-1])

    def unbiased(rows: Array) -> Array:
        """The mean of (aa' - Sw)(bb' - Sw) over pairs of one speaker's contrasts a and b."""
        all_pairs = mean_square(deal(rows), within, sizes**2) * (sizes @ sizes)
        return _eigenvalues(all_pairs - with_itself) / max(sizes @ (sizes - 1), 1)

    tops = [unbiased(rng.permutation(pool))[0] for _ in range(_SHUFFLES)]
    ceiling = np.mean(tops) + _SIGNIFICANT * np.std(tops, ddof=1) + 1e-9 * np.trace(matrix)
    # A row of zeros gives each speaker's covariance the same divisor as in equation 5.
    strangers = [np.pad(rows, ((0, 1), (0, 0))) for rows in deal(rng.permutation(pool))]
    shuffled = _eigenvalues(mean_square(strangers, average, weights))
    return Heteroscedasticity(matrix, _eigenvalues(matrix), shuffled, unbiased(pool), ceiling)


def _eigenvalues(matrix: Array) -> Array:
    return np.linalg.eigvalsh(matrix)[::-1].clip(min=0)


def _contrasts(residuals: Array) -> Array:
    """Helmert's n - 1 contrasts of n residuals: the same scatter, in uncorrelated rows."""
    k = np.arange(1, len(residuals))[:, None]
    return (np.cumsum(residuals, axis=0)[:-1] - k * residuals[1:]) / np.sqrt(k * (k + 1))


def speaker_residuals(vectors: Array, speakers: Array, scatter: Scatter) -> list[Array]:
    """For each speaker with several vectors, those less the speaker's mean."""
    residuals = vectors - scatter.mean - scatter.offsets[speakers]
    ordered = residuals[np.argsort(speakers, kind="stable")]
    return [x for x in np.split(ordered, np.cumsum(scatter.sizes)[:-1]) if len(x) > 1]


def mean_square(groups: list[Array], centre: Array, weights: Array) -> Array:
    """The weighted mean of (Σj - centre)², from the residuals, with no Σj stored."""
    weights = weights / weights.sum()
    rows = np.concatenate(groups)
    scales = np.repeat(weights / [len(x) for x in groups], [len(x) for x in groups])[:, None]
    times_own = np.concatenate([np.linalg.multi_dot([x, x.T, x]) / len(x) for x in groups])
    weighted = (rows * scales).T
    cross = weighted @ rows @ centre
    square = weighted @ times_own - cross - cross.T + centre @ centre
    return (square + square.T) / 2
