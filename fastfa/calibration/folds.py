"""Choose the speakers to hold out of training, within each domain of a corpus."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np

from fastfa.base import Array, as_codes
from fastfa.errors import some
from fastfa.evaluation.folds import NO_FOLD, deal_speakers, with_two_sessions
from fastfa.io.lists.labels import Labels

log = logging.getLogger(__name__)

MIN_SPEAKERS = 12
FOLDS = 4
_FOLD_SIZES = (4, 250)  # the least and the most speakers of one domain
_LEAST_IN_A_DOMAIN = 8  # speakers; smaller domains count as one
_WORTH_OF_SESSIONS = 6  # only a domain that has them shows how a voice changes from day to day


class Domain(NamedTuple):
    """The recordings of one domain.

    Attributes
    ----------
    rows
        Their places in the corpus.
    speakers, sessions
        Each one's, from 0. Without ``has_sessions``, every recording is a session.
    """

    name: str
    rows: Array
    speakers: Array
    sessions: Array
    has_sessions: bool

    @property
    def usable_speakers(self) -> Array:
        """Those who can give target trials."""
        return with_two_sessions(self.speakers, self.sessions)

    @property
    def weight(self) -> float:
        """How much its trials count together, beside another domain's."""
        return len(self.usable_speakers) ** 0.5 * (_WORTH_OF_SESSIONS if self.has_sessions else 1)


def domains_in(labels: Labels, chosen: Array) -> list[Domain]:
    """Split the recordings under a mask by their speakers' domains."""
    speakers, recordings = labels.speaker_codes(), labels.originals()
    sessions = as_codes(labels.sessions, len(labels))
    of_speaker = np.array(labels.domains, object)[np.unique(speakers, return_index=True)[1]]
    _, codes, sizes = np.unique(of_speaker, return_inverse=True, return_counts=True)
    of_speaker[sizes[codes] < _LEAST_IN_A_DOMAIN] = ""
    domains = []
    for name in np.unique(of_speaker[speakers[chosen]]):
        rows = np.flatnonzero(chosen & (of_speaker == name)[speakers])
        people, apart = speakers[rows], as_codes(recordings[rows], len(rows))
        enough = min(MIN_SPEAKERS, len(with_two_sessions(people, apart)))
        has_sessions = len(with_two_sessions(people, sessions[rows])) >= max(enough, 1)
        domains.append(
            Domain(name, rows, people, sessions[rows] if has_sessions else apart, has_sessions)
        )
    return domains


def assign_folds(
    labels: Labels, random_state: int, seen: Array | None = None, folds: int = FOLDS
) -> Array:
    """Each recording's fold, or ``NO_FOLD``, which all get if the speakers are too few.

    ``seen`` marks the recordings of speakers that a trained part has seen. They stay out.
    """
    fold_of = np.full(len(labels), NO_FOLD)
    if not all(labels.speakers):
        return fold_of
    _warn_of_several_domains(labels)
    domains = domains_in(labels, np.ones(len(labels), bool) if seen is None else ~seen)
    if sum(len(domain.usable_speakers) for domain in domains) >= MIN_SPEAKERS:
        rng, sexes = np.random.default_rng(random_state), as_codes(labels.sexes, len(labels))
        for _, rows, speakers, sessions, _ in domains:
            fold_of[rows] = deal_speakers(
                speakers, sessions, rng, folds=folds, fold_sizes=_FOLD_SIZES, strata=sexes[rows]
            )
    return fold_of


def _warn_of_several_domains(labels: Labels) -> None:
    counts = Counter(name for name, _ in set(zip(labels.speakers, labels.domains, strict=True)))
    if mixed := sorted(name for name, count in counts.items() if count > 1):
        log.warning(
            f"{labels.source} has {some(mixed)} in several domains. Each is held out with the "
            "domain of their first recording"
        )
