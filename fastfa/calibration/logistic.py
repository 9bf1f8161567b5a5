"""Logistic regression, for calibration."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from fastfa.base import Array
from fastfa.compute.threads import thread_map

_BLOCK = 8192  # trials, whose rows stay in the cache


def logistic_regression(
    x: Array, labels: Array, trial_weights: Array | None = None, prior: float = 0.5
) -> Array:
    """The weights of the columns, then the offset, that give the best log-likelihood ratios.

    ``trial_weights`` weigh the trials; by default the targets together weigh ``prior``.
    """
    if trial_weights is None:
        trial_weights = np.where(labels, prior / labels.sum(), (1 - prior) / (~labels).sum())
    centre = trial_weights @ x
    scale = np.sqrt(trial_weights @ (x - centre) ** 2)
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant column gets no weight
    design = np.column_stack([(x - centre) / scale, np.ones(len(x))])
    found = minimise_cross_entropy(design, labels, trial_weights, np.zeros(design.shape[1]))
    weights = found[:-1] / scale
    return np.append(weights, found[-1] - centre @ weights - logit(prior))


def minimise_cross_entropy(
    design: Array, labels: Array, trial_weights: Array, penalties: Array, start: Array | None = None
) -> Array:
    """The weights w for which ``design @ w`` are the best log odds, by Newton's method.

    Each weight is drawn towards its value in ``start``, by default 0, by a quadratic penalty of
    the strength in ``penalties``.

    The labels are softened by one trial of each class (Platt's targets). So scores that separate
    the classes perfectly give ratios no larger than the trials support.
    """
    class_sizes = np.where(labels, labels.sum(), (~labels).sum())
    wanted = np.where(labels, class_sizes + 1, 1) / (class_sizes + 2)
    start = np.zeros(design.shape[1]) if start is None else start
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(design), _BLOCK)]

    def terms(w: Array, block: slice) -> tuple[float, Array, Array]:
        x = np.asarray(design[block], float)
        odds = x @ w
        p = expit(odds)
        losses = np.logaddexp(0, odds) - wanted[block] * odds
        weighted = x * np.sqrt(trial_weights[block] * p * (1 - p))[:, None]
        errors = trial_weights[block] * (p - wanted[block])
        return trial_weights[block] @ losses, errors @ x, weighted.T @ weighted

    def loss_gradient_hessian(w: Array) -> list[Array]:
        penalty = penalties @ (w - start) ** 2 / 2, penalties * (w - start), np.diag(penalties)
        parts = thread_map(partial(terms, w), blocks)
        return [np.sum(values, axis=0) for values in zip(penalty, *parts, strict=True)]

    w = start
    loss, gradient, hessian = loss_gradient_hessian(w)
    for _ in range(100):
        step = np.linalg.lstsq(hessian, gradient, 1e-12)[0]
        if gradient @ step < 1e-13:
            break
        while (tried := loss_gradient_hessian(w - step))[0] > loss:
            step /= 2
        w, (loss, gradient, hessian) = w - step, tried
    return w
