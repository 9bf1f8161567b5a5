"""What every task starts with."""

from typing import Unpack

import numpy as np

from fastfa.base import Array
from fastfa.compute.run import RunOptions
from fastfa.errors import FastfaError
from fastfa.facade import System
from fastfa.io.vectors import Vectors
from fastfa.system.inputs import Data, as_data


def vectors_of(
    model: System, data: Data, skip_unusable: bool, **run: Unpack[RunOptions]
) -> Vectors:
    """Vectors as they are, or those of some audio."""
    data = as_data(data, skip_unusable=skip_unusable)
    return (
        data if isinstance(data, Vectors) else model.embed(data, skip_unusable=skip_unusable, **run)
    )


def rows_by_speaker(speakers: Array) -> list[Array]:
    """The rows of each speaker, who are numbered from 0."""
    return np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers))[:-1])


def uncalibrated_error(purpose: str) -> FastfaError:
    """The error for a task that needs likelihood ratios."""
    return FastfaError(
        f"{purpose} needs likelihood ratios, and this model is uncalibrated: first run 'fastfa "
        "recalibrate' (in Python, calibrate) on 12 or more speakers with two recordings each"
    )
