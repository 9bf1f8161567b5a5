"""The scores of a list of trials."""

import numpy as np

from fastfa_kernels.jit import Floats, Ints, jobs, kernel, rows_of

_NEGLIGIBLE = 1e-9  # of a posterior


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
def bilinear(
    table: Floats, enrol: Floats, test: Floats, first: int, left: Ints, right: Ints
) -> Floats:
    """For each trial, Σ a[k] b[l] table[k, l], with a and b its sides' columns from ``first``."""
    size, width = table.shape[1:]
    out, mixed = np.empty((len(left), width)), np.empty((width, size))
    for n in range(len(left)):
        if n == 0 or left[n] != left[n - 1]:  # a matrix, and most lists, have long runs
            mixed[:] = 0
            for k in range(size):
                a = enrol[left[n], first + k]
                if a > _NEGLIGIBLE:
                    for m in range(size):
                        for v in range(width):
                            mixed[v, m] += a * table[k, m, v]
        row = right[n]
        for v in range(width):
            total = 0.0
            for m in range(size):
                total += mixed[v, m] * test[row, first + m]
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
