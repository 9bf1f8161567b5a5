"""Draw a trial list from labelled recordings."""

import numpy as np

from fastfa.base import Array, check_count
from fastfa.errors import FastfaError
from fastfa.io.labels import Labels
from fastfa.io.trials import Trials

_CANDIDATES = 2**20


def draw_trials(
    labels: Labels,
    targets: int = 10_000,
    nontargets: int = 90_000,
    random_state: int | np.random.Generator = 0,
) -> Trials:
    """Up to this many distinct trials of each kind, and only hard ones where the labels allow.

    Target trials cross sessions, and non-target trials stay within a sex. The list's ``names``
    are all the ids, in order.
    """
    check_count("targets", targets)
    check_count("nontargets", nontargets)
    if not isinstance(random_state, np.random.Generator):
        check_count("the seed", random_state, least=0)
    rng, speakers = np.random.default_rng(random_state), labels.speaker_codes()
    sessions, sexes = (
        np.unique(x, return_inverse=True)[1] for x in (labels.sessions, labels.sexes)
    )
    own, anyone = np.arange(len(labels)), np.zeros(len(labels), np.intp)
    sessions = np.where(np.array(labels.sessions) == "", -1 - own, sessions)  # unknown: its own
    kinds = {
        "target": (targets, [(speakers, sessions), (speakers, own)]),
        "non-target": (nontargets, [(sexes, speakers), (anyone, speakers)]),
    }
    drawn = []
    for kind, (count, rules) in kinds.items():
        found = (_pairs(same, different, count, rng) for same, different in rules)
        if (keys := next((x for x in found if len(x)), None)) is None:
            raise FastfaError(f"{labels.source} can give no {kind} trial: add recordings")
        drawn.append(keys)
    left, right = np.divmod(np.sort(np.concatenate(drawn)), len(labels))
    return Trials(labels.ids, left, right, speakers[left] == speakers[right])


def _pairs(same: Array, different: Array, count: int, rng: np.random.Generator) -> Array:
    """Random pairs, as i × R + j with i < j, that agree in one code and differ in another."""
    order, sizes = np.argsort(same, kind="stable"), np.bincount(same)
    starts, most = np.cumsum(sizes) - sizes, max(_CANDIDATES, 4 * count)
    if sizes @ sizes <= 2 * most:
        parts = [a + np.array(np.triu_indices(n, 1)) for a, n in zip(starts, sizes, strict=True)]
        left, right = order[np.hstack(parts)]
    else:
        left = rng.integers(len(same), size=most)
        right = order[starts[same[left]] + rng.integers(sizes[same[left]])]
    keys = np.minimum(left, right) * len(same) + np.maximum(left, right)
    return rng.permutation(np.unique(keys[different[left] != different[right]]))[:count]
