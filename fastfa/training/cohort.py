"""The cohort that a model keeps, to calibrate normalised scores."""

from typing import NamedTuple, Self

import numpy as np

from fastfa.base import Array
from fastfa.calibration.seen_speakers import Roster, sketch_columns
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.inference.batches import batch_of
from fastfa.inference.branch import Branch
from fastfa.io.lists.labels import Labels
from fastfa.io.vectors import Vectors

_MOST_VECTORS = 20_000


class Cohort(NamedTuple):
    """Other people's vectors.

    Attributes
    ----------
    speakers
        Each one's number among the training speakers, or -1.
    rosters
        Those of their speakers and of their recordings.
    """

    vectors: Embedded
    speakers: Array
    rosters: tuple[Roster, ...]

    @classmethod
    def of(cls, vectors: Vectors, branches: list[Branch], training: Labels | None = None) -> Self:
        """Check the user's cohort, and find any ``training`` speakers in it by name or by id."""
        if len(vectors) > _MOST_VECTORS:
            raise FastfaError(
                f"a model keeps a `cohort` of up to {_MOST_VECTORS} vectors, and "
                f"{vectors.labels.source} has {len(vectors)}: give fewer, such as speakers' means"
            )
        (data,) = batch_of(vectors, [branches[0].array], np.arange(len(vectors))).values()
        if len(branches) > 1 or data.profile is not None or data.values.ndim != 2:
            raise FastfaError(
                "a `cohort` is for a back end of other programs' vectors. This model is calibrated "
                "by condition, which does that work: leave it out"
            )
        speakers = np.full(len(data), -1)
        if training is not None:
            by_id = dict(zip(training.ids, training.speaker_codes().tolist(), strict=True))
            by_name = dict(zip(training.speakers, by_id.values(), strict=True))
            named = zip(vectors.ids, vectors.labels.speakers, strict=True)
            speakers = np.array([by_name.get(speaker, by_id.get(x, -1)) for x, speaker in named])
        columns = sketch_columns(data.values)
        rosters = Roster.of(columns, vectors.labels.speakers), Roster.of(columns, [""])
        return cls(data, speakers, rosters)

    def projected(self, branches: list[Branch], without: Array | tuple[()] = ()) -> Array:
        """The vectors as the one branch projects them, without some training speakers'."""
        kept = np.flatnonzero(~np.isin(self.speakers, without))
        return branches[0].backend.project(self.vectors[kept])
