"""What every task starts with."""

from typing import Unpack

import numpy as np

from fastfa.base import Array
from fastfa.compute.run import RunOptions
from fastfa.compute.threads import use_threads
from fastfa.errors import FastfaError
from fastfa.facade import System
from fastfa.files import PathLike
from fastfa.io.vectors import Vectors
from fastfa.loading import load
from fastfa.system.inputs import Data, as_data

_MOST_CHECKED = 200  # recordings; looking for two voices triples the work


def as_system(model: System | PathLike) -> System:
    """A system, or the one that ``load`` gives."""
    return model if isinstance(model, System) else load(model)


def vectors_of(
    model: System,
    data: Data,
    skip_unusable: bool,
    *,
    sex: str | None = None,
    **run: Unpack[RunOptions],
) -> Vectors:
    """Vectors as they are, or those of some audio, of which a little is checked for two voices.

    They come with their sexes, if the model needs those.
    """
    data = as_data(data, skip_unusable=skip_unusable)
    if isinstance(data, Vectors):
        return model._with_sexes(data, None, sex)
    vectors = model.embed(data, skip_unusable=skip_unusable, **run)
    audio = data.subset(np.isin(data.ids, vectors.ids))
    with use_threads(run.get("threads")):
        vectors = model._with_sexes(vectors, audio, sex)
        if len(data) <= _MOST_CHECKED:
            model._two_voices(audio, vectors.labels.sexes, audio.ids)
    return vectors


def rows_by_speaker(speakers: Array) -> list[Array]:
    """The rows of each speaker, who are numbered from 0."""
    return np.split(np.argsort(speakers, kind="stable"), np.cumsum(np.bincount(speakers))[:-1])


def uncalibrated_error(purpose: str) -> FastfaError:
    """The error for a task that needs likelihood ratios."""
    return FastfaError(
        f"{purpose} needs likelihood ratios, and this model is uncalibrated: first run 'fastfa "
        "recalibrate' (in Python, calibrate) on 12 or more speakers with two recordings each"
    )
