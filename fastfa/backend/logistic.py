"""Logistic regression, for calibration."""

import numpy as np
from scipy.special import expit, logit

from fastfa.base import Array


def logistic_regression(
    x: Array, labels: Array, shares: Array | None = None, prior: float = 0.5
) -> Array:
    """The weights of the columns, then the offset, that give the best log-likelihood ratios.

    ``shares`` weigh the trials; by default the targets together weigh ``prior``.
    """
    if shares is None:
        shares = np.where(labels, prior / labels.sum(), (1 - prior) / (~labels).sum())
    centre = shares @ x
    scale = np.sqrt(shares @ (x - centre) ** 2)
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant column gets no weight
    design = np.column_stack([(x - centre) / scale, np.ones(len(x))])
    found = minimise_cross_entropy(design, labels, shares, np.zeros(design.shape[1]))
    weights = found[:-1] / scale
    return np.append(weights, found[-1] - centre @ weights - logit(prior))


def minimise_cross_entropy(
    design: Array, labels: Array, shares: Array, pulls: Array, rest: Array | None = None
) -> Array:
    """The weights w for which ``design @ w`` are the best log odds, by Newton's method.

    Each weight is drawn towards its place of ``rest``, by default 0, by a quadratic penalty of
    strength ``pulls``. Each class keeps the doubt of one trial in the other (Platt's targets), so
    scores that separate the classes perfectly give ratios no larger than the trials can support.
    """
    class_sizes = np.where(labels, labels.sum(), (~labels).sum())
    wanted = np.where(labels, class_sizes + 1, 1) / (class_sizes + 2)
    rest = np.zeros(design.shape[1]) if rest is None else rest

    def loss_and_odds(w: Array) -> tuple[float, Array]:
        odds = design @ w
        return float(
            shares @ (np.logaddexp(0, odds) - wanted * odds) + pulls @ (w - rest) ** 2 / 2
        ), odds

    w = rest
    least, odds = loss_and_odds(w)
    for _ in range(100):
        p = expit(odds)
        gradient = (shares * (p - wanted)) @ design + pulls * (w - rest)
        weighted = design * np.sqrt(shares * p * (1 - p))[:, None]
        step = np.linalg.lstsq(weighted.T @ weighted + np.diag(pulls), gradient, 1e-12)[0]
        if gradient @ step < 1e-13:
            break
        while (tried := loss_and_odds(w - step))[0] > least:
            step /= 2
        w, (least, odds) = w - step, tried
    return w
