"""A back end that scores recordings by their profiles alone."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastfa.backend.comparison import ComparingBackend, Comparison
from fastfa.backend.vector_backend import VectorBackend
from fastfa.base import Array
from fastfa.compute.chunks import Chunks
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.estimator import clone, learned
from fastfa.features.profile import measured_part

_USUAL_SIZE = 100  # values in a profile, at most


@dataclass(eq=False, kw_only=True)
class ProfileBackend(ComparingBackend):
    """Scores the long-term spectrum and pitch, and ignores the embedding.

    It is a branch beside a back end that cannot take them in, as the LVM's cannot. Recordings
    with no profile all get the same score.

    Parameters
    ----------
    backend
        What is applied to the profiles.
    """

    backend: VectorBackend = field(default_factory=VectorBackend)

    backend_: VectorBackend = learned()

    def memory(self, shape: tuple[int, ...], speakers: int, recordings: int) -> float:
        return self.backend.memory((_USUAL_SIZE,), speakers, recordings)

    def fit_chunks(self, data: Chunks[Embedded], speakers: Array) -> Self:
        self.backend_ = clone(self.backend).fit_chunks(data.map(_profiles), speakers)
        return self

    @property
    def reads_profile(self) -> bool:
        return True

    @property
    def comparison(self) -> Comparison:
        return self.backend_.comparison

    def project(self, data: Embedded) -> Array:
        if data.profile is None:
            return np.zeros((len(data), len(self.backend_.whitener_.projection_)))
        return self.backend_.project(_profiles(data))

    def describe(self) -> str:
        return "a PLDA of profiles"


def _profiles(data: Embedded) -> Embedded:
    if data.profile is None:
        raise FastfaError("this back end needs profiles: train it on audio, or on fastfa's vectors")
    return Embedded(measured_part(data.profile), rows=data.rows)
