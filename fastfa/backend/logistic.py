"""Logistic regression, for calibration."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from fastfa.base import Array
from fastfa.compute.threads import thread_map

_BLOCK = 8192  # trials, whose rows stay in the cache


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
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(design), _BLOCK)]

    def terms(w: Array, block: slice) -> tuple[float, Array, Array]:
        x = np.asarray(design[block], float)
        odds = x @ w
        p = expit(odds)
        losses = np.logaddexp(0, odds) - wanted[block] * odds
        weighted = x * np.sqrt(shares[block] * p * (1 - p))[:, None]
        errors = shares[block] * (p - wanted[block])
        return shares[block] @ losses, errors @ x, weighted.T @ weighted

    def loss_gradient_hessian(w: Array) -> list[Array]:
        penalty = pulls @ (w - rest) ** 2 / 2, pulls * (w - rest), np.diag(pulls)
        parts = thread_map(partial(terms, w), blocks)
        return [np.sum(values, axis=0) for values in zip(penalty, *parts, strict=True)]

    w = rest
    loss, gradient, hessian = loss_gradient_hessian(w)
    for _ in range(100):
        step = np.linalg.lstsq(hessian, gradient, 1e-12)[0]
        if gradient @ step < 1e-13:
            break
        while (tried := loss_gradient_hessian(w - step))[0] > loss:
            step /= 2
        w, (loss, gradient, hessian) = w - step, tried
    return w
