"""From vectors to scores: a back end for each branch, their fusion, and calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.backend.by_condition import ConditionCalibration
from fastfa.backend.calibration import DurationCalibration, bounded
from fastfa.backend.quality import LENGTH, SCORE, Quality
from fastfa.backend.roster import Roster
from fastfa.backend.scored import Sides
from fastfa.base import Array
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.io.vectors import Vectors
from fastfa.system.batches import OCCUPANCY, PROFILE
from fastfa.system.branch import Branch

_SAMPLE, _OTHER_SCALE = 1000, 3  # vectors; and the factor beyond the lengths of training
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
    by_condition
        Takes the place of those two for recordings that have profiles.
    quality
        For other programs' vectors: corrects the raw score before ``calibration``.
    limits
        The least and the greatest log ratio that the calibration's trials support.
    held_out
        The EER and Cllr of those trials, "clean" and "degraded".
    made_by
        The fingerprint of the extractor whose vectors it takes, if that is known.
    extent
        For other programs' vectors: their dimension, and the least and the greatest length that
        it was trained or calibrated on.
    roster
        Recognises the speakers that it was trained on.
    """

    branches: list[Branch]
    weights: Array
    calibration: DurationCalibration | None
    by_condition: ConditionCalibration | None = None
    quality: Quality | None = None
    limits: Array | None = None
    held_out: dict[str, dict[str, float]] | None = None
    made_by: str | None = None
    extent: Array | None = None
    roster: Roster | None = None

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
        names = [
            x.backend.describe() + (" for clean speech" if x.clean_only else "")
            for x in self.branches
        ]
        state = "uncalibrated" if self.calibration is None else "calibrated"
        if self.quality is not None and (terms := [x for x in self.quality.terms_ if x != SCORE]):
            state += f" with {' and '.join(terms)}"
        return f"{' + '.join(names)}, {state}"


def without_calibration(scorer: Scorer, branches: list[Branch] | None = None) -> Scorer:
    """A scorer that gives raw scores, perhaps with other back ends."""
    return Scorer(
        branches or scorer.branches,
        scorer.weights,
        None,
        made_by=scorer.made_by,
        extent=scorer.extent,
        roster=scorer.roster,
    )


def likelihood_ratios(scorer: Scorer, columns: Array, sides: Sides) -> Array:
    """Natural-log likelihood ratios, from each branch's scores (N, branches)."""
    assert scorer.calibration is not None
    if scorer.by_condition and sides.enrol.conditions.size and sides.test.conditions.size:
        ratios = scorer.by_condition.transform(columns, sides)
    else:
        scores = fused(scorer, columns)
        if scorer.quality is not None:
            scores = scorer.quality.transform(scores, sides)
        ratios = scorer.calibration.transform_trials(scores, sides)
    return bounded(ratios, scorer.limits)


def fused(scorer: Scorer, columns: Array) -> Array:
    """Raw scores, from each branch's (N, branches)."""
    return columns[:, 0] if columns.shape[1] == 1 else np.einsum("nb,b->n", columns, scorer.weights)


def check_made_by(vectors: Vectors, identity: str | None) -> None:
    """Refuse vectors that carry the fingerprint of another extractor."""
    if identity and vectors.extractor not in (None, identity):
        raise FastfaError(
            f"{vectors.labels.source} came from another extractor than this model's, so scores "
            "would mean nothing: embed or enrol the audio again, with this model"
        )


def check_vectors(scorer: Scorer, vectors: Vectors, *, calibrated: bool = False) -> None:
    """Refuse vectors that lack something that a scorer needs, or that are another model's."""
    check_made_by(vectors, scorer.made_by)
    for branch in scorer.branches:
        shapes, array = branch.backend.shapes, vectors.arrays.get(branch.array)
        if shapes and array is not None and array.shape[1:] not in shapes:
            raise FastfaError(
                f"{vectors.labels.source} holds {branch.array} of shape {array.shape[1:]}, but "
                f"this model takes {shapes[0]}: use the model that they were made for"
            )
    require_arrays(vectors, scorer.branches)
    if scorer.extent is not None:
        _check_extent(scorer, vectors)
    calibration = scorer.calibration if calibrated else None
    by_condition = scorer.by_condition is not None and PROFILE in vectors.arrays
    if calibration is not None and (calibration.uses_duration or by_condition):
        _require(vectors, "seconds")


def extent_of(vectors: Vectors) -> Array | None:
    """The ``Scorer.extent`` of some vectors, unless they carry a fingerprint, which says more."""
    if vectors.extractor is not None or len(vectors.arrays["vectors"].shape) != 2:
        return None
    sample = _sample(vectors)
    lengths = np.linalg.norm(sample, axis=1)
    extent = np.array([sample.shape[1], lengths.min(), lengths.max()])
    return extent if np.isfinite(extent).all() else None


def _sample(vectors: Vectors) -> Array:
    return np.asarray(vectors.arrays["vectors"][:: len(vectors) // _SAMPLE + 1], float)


def _check_extent(scorer: Scorer, vectors: Vectors) -> None:
    """Vectors that one script normalised and another did not would get wrong scores."""
    assert scorer.extent is not None
    (dim, least, most), sample, source = scorer.extent, _sample(vectors), vectors.labels.source
    if sample.shape[1:] != (dim,):
        raise FastfaError(
            f"{source} holds vectors of shape {sample.shape[1:]}, but this model takes "
            f"({dim:.0f},): use the model that they were made for"
        )
    with np.errstate(over="ignore"):
        length = np.median(np.linalg.norm(sample, axis=1))
    if least / _OTHER_SCALE <= length <= most * _OTHER_SCALE or not _minds_scale(
        scorer, sample, most
    ):
        return
    raise FastfaError(
        f"the vectors of {source} have lengths near {length:.3g}, and this model's had "
        f"{least:.3g} to {most:.3g}: scale or normalise them as those were, or train on the like"
    )


def _minds_scale(scorer: Scorer, sample: Array, usual: float) -> bool:
    if scorer.quality is not None and LENGTH in scorer.quality.terms_:
        return True
    probe = usual * sample[:1] / np.abs(sample[:1]).max()
    for branch in scorer.branches:
        large, small = (branch.backend.project(Embedded(k * probe)) for k in (1, 0.01))
        if not np.allclose(large, small):
            return True
    return False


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
