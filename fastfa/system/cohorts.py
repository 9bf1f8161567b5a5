"""The cohort that a model keeps, to normalise scores and to measure quality."""

import numpy as np

from fastfa.backend.roster import Roster, sketch_columns
from fastfa.backend.scatter import evenly, sum_by
from fastfa.embeddings.protocol import Embedded
from fastfa.errors import FastfaError
from fastfa.io.vectors import Vectors
from fastfa.system.batches import rows_of
from fastfa.system.calibrating import Others, takes_measures
from fastfa.system.scorer import Scorer, check_vectors

MOST_GIVEN = 20_000

_LEAST_SPEAKERS, _MOST_SPEAKERS, _MOST_ROWS = 50, 1000, 10_000


def training_cohort(vectors: Vectors, scorer: Scorer, random_state: int) -> Others | None:
    """The mean vectors of some of the training speakers, if quality measures apply."""
    rng, speakers = np.random.default_rng(random_state), vectors.labels.speaker_codes()
    name = scorer.branches[0].array
    example = rows_of(vectors, name, np.zeros(1, np.intp))
    if speakers.max() + 1 < _LEAST_SPEAKERS or not takes_measures(scorer.branches, example):
        return None
    chosen = np.sort(rng.permutation(speakers.max() + 1)[:_MOST_SPEAKERS])
    rows = np.sort(evenly(np.flatnonzero(np.isin(speakers, chosen)), speakers, _MOST_ROWS))
    owners = np.searchsorted(chosen, speakers[rows])
    sums = sum_by(owners, rows_of(vectors, name, rows).values.astype(float), len(chosen))
    return Others(Embedded(sums / np.bincount(owners)[:, None]), chosen)


def given_cohort(vectors: Vectors, scorer: Scorer, training: Vectors | None = None) -> Others:
    """The user's cohort, whole. Any ``training`` speakers in it will be left out of their folds."""
    if training is None:
        check_vectors(scorer, vectors)
    if len(vectors) > MOST_GIVEN:
        raise FastfaError(
            f"a model keeps a `cohort` of up to {MOST_GIVEN} vectors, and {vectors.labels.source} "
            f"has {len(vectors)}: give fewer, such as each speaker's mean"
        )
    data = rows_of(vectors, scorer.branches[0].array, np.arange(len(vectors)))
    if not takes_measures(scorer.branches, data):
        raise FastfaError(
            "a `cohort` is for a back end of other programs' vectors. This model is calibrated by "
            "condition, which does that work: leave it out"
        )
    speakers = np.full(len(data), -1)
    if training is not None:
        by_id = dict(zip(training.ids, training.labels.speaker_codes().tolist(), strict=True))
        by_name = dict(zip(training.labels.speakers, by_id.values(), strict=True))
        named = zip(vectors.ids, vectors.labels.speakers, strict=True)
        speakers = np.array([by_name.get(speaker, by_id.get(name, -1)) for name, speaker in named])
    rosters = (Roster.of(sketch_columns(data.values), x) for x in (vectors.labels.speakers, [""]))
    return Others(data, speakers, tuple(rosters))
