"""What every task starts with."""

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.files import PathLike
from fastfa.loading import load
from fastfa.system import System


def as_system(model: System | PathLike) -> System:
    """A system, or the one that ``load`` gives."""
    return model if isinstance(model, System) else load(model)


def rows_by_speaker(speakers: Array) -> list[Array]:
    """The rows of each speaker, who are numbered from 0."""
    return np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers))[:-1])


def uncalibrated_error(purpose: str) -> FastfaError:
    """The error for a task that needs likelihood ratios."""
    return FastfaError(
        f"{purpose} needs likelihood ratios, and this model is uncalibrated: first run 'fastfa "
        "recalibrate' (in Python, calibrate) on 12 or more speakers with two recordings each"
    )
