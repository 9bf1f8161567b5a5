"""Adapt a trained system's back ends to a new domain."""

import logging
from dataclasses import replace

import numpy as np

from fastfa.backend.plda.adaptation import KALDI_SHARES, Adaptation, count_voices
from fastfa.base import as_codes
from fastfa.errors import FastfaError
from fastfa.inference.batches import batch_of
from fastfa.inference.branch import Branch
from fastfa.inference.scorer import Scorer
from fastfa.inference.vector_checks import check_vectors
from fastfa.io.vectors import Vectors

log = logging.getLogger(__name__)


def adapt(scorer: Scorer, vectors: Vectors, within: float | None, between: float | None) -> Scorer:
    """An uncalibrated copy. If either share is given, it is adapted as Kaldi would."""
    check_vectors(scorer, vectors)
    shares = None
    if (within, between) != (None, None):
        usual_within, usual_between = KALDI_SHARES
        shares = (
            usual_within if within is None else within,
            usual_between if between is None else between,
        )
    speakers, branches = as_codes(vectors.labels.speakers, len(vectors)), list[Branch]()
    if not all(vectors.labels.speakers):
        speakers -= 1  # "" comes first
    sessions = as_codes(vectors.labels.sessions, len(vectors))
    batch = batch_of(vectors, {x.array for x in scorer.branches}, np.arange(len(vectors)))
    for branch in scorer.branches:
        backend, data = branch.backend, batch[branch.array]
        if (space := backend.speaker_space(data)) is None:
            raise FastfaError(
                f"only a simplified PLDA can be adapted, and this is {backend.describe()}: train "
                "one first, or only recalibrate"
            )
        voices = count_voices(*space, speakers)
        if shares is None and not branches:
            log.info(
                f"{vectors.labels.source} counts as {voices:.0f} speaker(s); few move it little"
            )
        adaptation = Adaptation(voices, speakers, sessions, shares)
        branches.append(replace(branch, backend=backend.adapted(data, adaptation)))
    if scorer.by_condition and len(scorer.by_condition.conditions_.names) > 1:
        log.warning(
            "adapting drops the calibration for noise, rooms and telephones, and a new one covers "
            "only its own data. To keep it, recalibrate without adapting"
        )
    return replace(scorer, branches=branches, calibration=None)
