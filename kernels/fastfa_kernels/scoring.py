"""The scores of a list of trials."""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, jobs, kernel, rows_of


@kernel
def pair_scores(
    queue: Ints,
    enrol: Floats,
    test: Floats,
    enrol_terms: Floats,
    test_terms: Floats,
    left: Ints,
    right: Ints,
    scores: Floats,
) -> None:
    """Score i is the dot product of ``enrol[left[i]]`` and ``test[right[i]]``, plus their terms."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, len(scores))
        for i in range(start, stop):
            a, b = enrol[left[i]], test[right[i]]
            total = 0.0
            for k in range(len(a)):
                total += a[k] * b[k]
            scores[i] = total + (enrol_terms[left[i]] + test_terms[right[i]])


@kernel
def pick_scores(queue: Ints, table: Floats, left: Ints, right: Ints, scores: Floats) -> None:
    """Score i is ``table[left[i], right[i]]``."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, len(scores))
        for i in range(start, stop):
            scores[i] = table[left[i], right[i]]


@kernel
def pair_products(matrices: Floats, vectors: Floats, left: Ints, right: Ints) -> Floats:
    """Row n is the product of ``matrices[left[n]]`` and ``vectors[right[n]]``."""
    width, size = matrices.shape[1:]
    out = np.empty((len(left), width))
    for n in range(len(left)):
        row, column = np.uintp(left[n]), np.uintp(right[n])  # unsigned, so never wrapped around
        for v in range(width):
            total = 0.0
            for k in range(size):
                total += matrices[row, v, k] * vectors[column, k]
            out[n, v] = total
    return out


@kernel
def keep_best(queue: Ints, matrix: Floats, first_row: int, best: Floats, rows: Ints) -> None:
    """Update each column's ``best`` scores (R, K), and their ``rows``, with a block of a matrix."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, len(best))
        least = np.empty(stop - start)
        for t in range(start, stop):
            least[t - start] = best[t].min()
        for m in range(len(matrix)):
            scores = matrix[m, start:stop]
            for t in range(len(scores)):
                if scores[t] > least[t]:
                    own = best[start + t]
                    worst = own.argmin()
                    own[worst], rows[start + t, worst] = scores[t], first_row + m
                    least[t] = own.min()
