"""From vectors to scores: a back end for each branch, their fusion, and calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.calibration import DurationCalibration
from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.vectors import Vectors
from fastfa.system.batches import OCCUPANCY
from fastfa.system.branch import Branch

_MEANINGS = {
    "seconds": "the seconds of speech, for calibration (or ask for scores with `raw=True`)",
    OCCUPANCY: "the frames in each Gaussian",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """The half of a trained system that turns vectors into scores: ``Verifier.scorer_``.

    Parameters
    ----------
    branches
        Each with its trained back end, and the name of the array that this reads.
    weights
        A raw score is the sum of each branch's score times its weight.
    calibration
        Turns that into a log-likelihood ratio. It is None if none was learned.
    """

    branches: list[Branch]
    weights: Array
    calibration: DurationCalibration | None

    def __post_init__(self) -> None:
        if np.shape(self.weights) != (len(self.branches),) or not self.branches:
            raise FastfaError("a scorer needs one weight for each of its branches")

    def __repr__(self) -> str:
        return f"<Scorer: {self.describe()}>"

    @classmethod
    def uncalibrated(cls, branches: list[Branch]) -> Self:
        """Make a scorer that averages its branches' scores, and leaves them raw.

        Parameters
        ----------
        branches
            As for the class.

        Returns
        -------
        Scorer
        """
        return cls(branches, np.full(len(branches), 1 / len(branches)), None)

    def describe(self) -> str:
        """Name the back ends, and say whether they are calibrated.

        Returns
        -------
        str
        """
        backends = " + ".join(branch.backend.describe() for branch in self.branches)
        return f"{backends}, {'uncalibrated' if self.calibration is None else 'calibrated'}"


def check_vectors(scorer: Scorer, vectors: Vectors, *, calibrated: bool = False) -> None:
    """Refuse vectors that lack something that a scorer needs, or that have another shape."""
    for branch in scorer.branches:
        shapes, array = branch.backend.shapes, vectors.arrays.get(branch.array)
        if shapes and array is not None and array.shape[1:] not in shapes:
            raise FastfaError(
                f"{vectors.labels.source} holds {branch.array} of shape {array.shape[1:]}, but "
                f"this model takes {shapes[0]}: use the model that they were made for"
            )
    require_arrays(vectors, scorer.branches)
    if calibrated and scorer.calibration is not None and scorer.calibration.uses_duration:
        _require(vectors, "seconds")


def require_arrays(vectors: Vectors, branches: list[Branch]) -> None:
    """Refuse vectors that lack an array that some branches read."""
    for branch in branches:
        _require(vectors, branch.array)
        if branch.backend.needs_occupancy:
            _require(vectors, OCCUPANCY)


def _require(vectors: Vectors, name: str) -> None:
    if name not in vectors.arrays:
        raise FastfaError(
            f"{vectors.labels.source} lacks {name!r}, and this model needs "
            f"{_MEANINGS.get(name, 'that embedding')}: embed the audio with it, to an .npz"
        )
