"""Say so when an iterative estimator goes wrong."""

import logging

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError

log = logging.getLogger(__name__)


def check_rise(name: str, before: float, after: float, tolerance: float = 1e-5) -> None:
    """Warn if an iteration lowered the log-likelihood that it should raise, beyond rounding."""
    if not after >= before - tolerance * max(1, abs(before)):
        log.warning(
            f"{name}: an iteration lowered the log-likelihood from {before:.6g} to {after:.6g}, so "
            "the model may be poor. Use smaller sizes or more data"
        )


def extended(history: list[float], loglik: float, name: str) -> list[float]:
    """A history of log-likelihoods with one more, which should be its highest."""
    if history:
        check_rise(name, history[-1], loglik)
    return [*history, float(loglik)]


def cholesky(covariance: Array, name: str) -> Array:
    """The lower Cholesky factor of an estimated covariance, or of each in a stack."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise FastfaError(
            f"{name}: a covariance became singular in training. Use smaller sizes or more data"
        ) from None
