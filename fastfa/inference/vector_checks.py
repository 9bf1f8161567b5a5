"""Refuse vectors that a scorer cannot take, or that would get meaningless scores from it."""

import numpy as np

from fastfa.base import Array
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.inference.batches import OCCUPANCY, PROFILE
from fastfa.inference.branch import Branch
from fastfa.inference.scorer import Scorer
from fastfa.io.vectors import Vectors

_SAMPLE = 1000  # vectors whose lengths are measured
_OTHER_SCALE = 3  # the factor by which those may lie beyond the lengths of training
_MEANINGS = {
    "seconds": "the seconds of speech, for calibration (or ask for scores with `raw=True`)",
    OCCUPANCY: "the frames in each Gaussian",
}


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
    if calibrated and (calibration := scorer.calibration) is not None:
        by_condition = calibration.by_condition_ is not None and PROFILE in vectors.arrays
        if by_condition or calibration.by_duration_.uses_duration:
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
    if least / _OTHER_SCALE <= length <= most * _OTHER_SCALE or not _depends_on_scale(
        scorer, sample, most
    ):
        return
    raise FastfaError(
        f"the vectors of {source} have lengths near {length:.3g}, and this model's had "
        f"{least:.3g} to {most:.3g}: scale or normalise them as those were, or train again"
    )


def _depends_on_scale(scorer: Scorer, sample: Array, usual: float) -> bool:
    if scorer.calibration is not None and scorer.calibration.uses_lengths:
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
