"""The scores of a list of trials."""

from numba import prange

from fastfa_kernels.jit import Floats, Ints, parallel_kernel


@parallel_kernel
def pair_scores(
    enrol: Floats,
    test: Floats,
    enrol_terms: Floats,
    test_terms: Floats,
    left: Ints,
    right: Ints,
    scores: Floats,
) -> None:
    """Score i is the dot product of ``enrol[left[i]]`` and ``test[right[i]]``, plus their terms."""
    for i in prange(len(scores)):
        a, b = enrol[left[i]], test[right[i]]
        total = 0.0
        for k in range(len(a)):
            total += a[k] * b[k]
        scores[i] = total + (enrol_terms[left[i]] + test_terms[right[i]])


@parallel_kernel
def pick_scores(table: Floats, left: Ints, right: Ints, scores: Floats) -> None:
    """Score i is ``table[left[i], right[i]]``."""
    for i in prange(len(scores)):
        scores[i] = table[left[i], right[i]]
