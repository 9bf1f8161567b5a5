"""Work out which recordings a trial list needs, and how they pair up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastfa.base import Array
from fastfa.errors import FastfaError
from fastfa.io.labels import Labels
from fastfa.io.trials import Trials


@dataclass(frozen=True)
class Sides:
    """Trial i tests recording ``rows[right[i]]`` of the corpus.

    It enrols ``rows[left[i]]`` or, with an enrolment map, all of ``rows[groups[left[i]]]``.
    """

    rows: Array
    left: Array
    right: Array
    groups: list[Array] | None = None

    @classmethod
    def of(
        cls, trials: Trials, labels: Labels, enrolment: Mapping[str, Sequence[str]] | None = None
    ) -> Self:
        """Match the list's names to recordings. A left name that is no model is a recording."""
        if enrolment is None:
            found = labels.index.rows(trials.names, trials.source)
            rows, places = np.unique(found, return_inverse=True)
            places = places.astype(np.int32)
            return cls(rows, places.take(trials.enrol), places.take(trials.test))
        models, left = np.unique(trials.enrol, return_inverse=True)
        tests, right = np.unique(trials.test, return_inverse=True)
        members = [enrolment.get(trials.names[k], [trials.names[k]]) for k in models]
        members = [[x] if isinstance(x, str) else x for x in members]
        if not all(map(len, members)):
            raise FastfaError("every model in the enrolment map needs at least one recording")
        names = [trials.names[k] for k in tests] + [name for group in members for name in group]
        found = labels.index.rows(names, f"{trials.source} or the enrolment map")
        rows, places = np.unique(found, return_inverse=True)
        _, *groups = np.split(places, np.cumsum([len(tests), *map(len, members[:-1])]))
        # A recording that is listed twice is still one piece of evidence.
        return cls(rows, left, places[right], [np.unique(group) for group in groups])
