"""Draw a trial list from labelled recordings."""

import logging

import numpy as np

from fastfa.base import Array, as_codes, check_count
from fastfa.errors import FastfaError
from fastfa.io.corpus.corpus import Corpus
from fastfa.io.lists.labels import Labels
from fastfa.io.lists.trials import Trials
from fastfa.io.vectors import Vectors

log = logging.getLogger(__name__)

_PAIRS_AT_A_TIME = 2**18


def draw_trials(
    labels: Labels | Corpus | Vectors,
    targets: int = 10_000,
    nontargets: int = 90_000,
    random_state: int | np.random.Generator = 0,
) -> Trials:
    """Draw distinct trials, and only hard ones where the labels allow.

    Target trials cross sessions, and non-target trials stay within a sex and a domain.

    Parameters
    ----------
    labels
        A corpus or vectors with speakers, or their ``labels``.
    targets, nontargets
        The most trials of each kind.
    random_state
        The seed.

    Returns
    -------
    Trials
        Its ``names`` are all the ids, in order.

    Examples
    --------
    >>> fastfa.draw_trials(fastfa.Corpus.read("eval"), targets=10, nontargets=90)
    <Trials: 100 trials, 10 of them targets, among 72 names>
    """
    check_count("targets", targets)
    check_count("nontargets", nontargets)
    if not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, least=0)
    labels = labels if isinstance(labels, Labels) else labels.labels
    rng, speakers = np.random.default_rng(random_state), labels.speaker_codes()
    recordings = labels.originals()
    everyone = np.zeros(len(labels), np.intp)
    sessions = as_codes(labels.sessions, len(labels))
    sessions = np.where(np.array(labels.sessions) == "", -1 - recordings, sessions)

    same = draw_pairs(speakers, sessions, targets, rng)
    if not len(same) and len(same := draw_pairs(speakers, recordings, targets, rng)):
        log.warning(
            f"{labels.source} has one session for each speaker, so every target trial lies within "
            "a session, and is easier than in real use"
        )
    for peers in (labels.peer_groups(), as_codes(labels.sexes, len(labels)), everyone):
        if len(different := draw_pairs(peers, speakers, nontargets, rng)):
            break
    for kind, keys in (("target", same), ("non-target", different)):
        if not len(keys):
            raise FastfaError(f"{labels.source} can give no {kind} trial: add recordings")
    left, right = np.divmod(np.sort(np.concatenate([same, different])), len(labels))
    return Trials(labels.ids, left, right, speakers[left] == speakers[right])


def draw_pairs(same: Array, different: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to ``count`` pairs, as i × R + j with i < j, that agree in one code and differ in another.

    All such pairs are equally likely, and none is listed but those that are drawn. In the order of
    both codes, a row's later partners are one run, so a pair's number tells its two rows.
    """
    order = np.lexsort((different, same))
    first_partners = _ends_of_runs(same[order], different[order])
    partners = _ends_of_runs(same[order]) - first_partners
    ends = np.cumsum(partners)
    numbers = _distinct_numbers(int(partners.sum()), count, rng)
    for start in range(0, len(numbers), _PAIRS_AT_A_TIME):
        some = numbers[start : start + _PAIRS_AT_A_TIME]
        places = np.searchsorted(ends, some, "right")
        earlier = ends[places] - partners[places]
        left, right = order[places], order[first_partners[places] + some - earlier]
        some[:] = np.minimum(left, right) * len(same) + np.maximum(left, right)
    return numbers


def _ends_of_runs(*columns: Array) -> Array:
    """For each row, the first later row that differs in any column, or the number of rows."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    ends = np.append(np.flatnonzero(changes) + 1, len(columns[0]))
    return ends.repeat(np.diff(ends, prepend=0))


def _distinct_numbers(total: int, count: int, rng: np.random.Generator) -> Array:
    """Draw up to ``count`` of the numbers below ``total``, and sort them."""
    if total <= 3 * count:
        return np.sort(rng.permutation(total)[:count])
    numbers = np.empty(0, np.int64)
    while missing := count - len(numbers):
        numbers = np.concatenate([numbers, rng.integers(total, size=missing)])
        numbers.sort()
        numbers = numbers[np.append(True, numbers[1:] != numbers[:-1])]
    return numbers
