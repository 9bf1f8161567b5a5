"""The local variability model, one Gaussian to a thread.

With V'Σc⁻¹V = U diag(λ) U', ``projections[c]`` is U'V'Σc⁻¹ and ``values[c]`` is λ. In the axes
U, equation 8 is diagonal: the posterior variances are 1 / (1 + Nλ).
"""

import numpy as np

from fastfa_kernels.blas import gemm, solve_rows
from fastfa_kernels.jit import Floats, Ints, helper, jobs, kernel


@helper
def _project(n: Floats, f: Floats, c: int, projection: Floats) -> tuple[Ints, Floats, Floats]:
    """The recordings that touch Gaussian c, their statistics, and those times the projection."""
    touched, count = np.empty(len(n), np.int64), 0
    for r in range(len(n)):
        touched[count] = r
        count += n[r, c] > 0
    rows = np.empty((count, f.shape[2]), np.float32)
    for k in range(count):
        source, target = f[touched[k], c], rows[k]
        for i in range(len(source)):
            target[i] = source[i]
    linear = np.empty((count, len(projection)), np.float32)
    gemm(rows, False, projection, True, 0.0, linear)
    return touched[:count], rows, linear


@kernel
def local_means(
    queue: Ints,
    n: Floats,
    f: Floats,
    projections: Floats,
    values: Floats,
    axes: Floats,
    out: Floats,
) -> None:
    """Equation 7 into ``out`` (R, C, J), which starts as zeros."""
    for c in jobs(queue):
        touched, means = _project(n, f, c, projections[c])[::2]
        value = values[c]
        for k in range(len(touched)):
            count, row = n[touched[k], c], means[k]
            for j in range(len(row)):
                row[j] /= np.float32(1) + count * value[j]
        turned = np.empty_like(means)
        gemm(means, False, axes[c], True, 0.0, turned)
        for k in range(len(touched)):
            source, target = turned[k], out[touched[k], c]
            for j in range(len(source)):
                target[j] = source[j]


@kernel
def local_moments(
    queue: Ints,
    n: Floats,
    f: Floats,
    projections: Floats,
    values: Floats,
    cross: Floats,
    second: Floats,
    logliks: Floats,
) -> None:
    """Add Σr F E[w]' to ``cross`` and Σr N E[ww'] to ``second``, each in its Gaussian's axes."""
    dim, rank = f.shape[2], values.shape[1]
    for c in jobs(queue):
        touched, rows, means = _project(n, f, c, projections[c])
        value, weighted = values[c], np.empty_like(means)
        variances, products, total = np.zeros(rank), np.ones(rank), 0.0
        for k in range(len(touched)):
            count, mean, target, fit = n[touched[k], c], means[k], weighted[k], np.float32(0)
            for j in range(rank):
                variance = np.float32(1) / (np.float32(1) + count * value[j])
                fit += mean[j] * mean[j] * variance
                mean[j] *= variance
                target[j] = count * mean[j]
                variances[j] += count * variance
                products[j] *= variance
            total += float(fit)
            if k % 16 == 15 or k == len(touched) - 1:  # one logarithm for many determinants
                for j in range(rank):
                    total += np.log(products[j])
                    products[j] = 1
        logliks[c] += total / 2
        part, outer = np.empty((dim, rank), np.float32), np.empty((rank, rank), np.float32)
        gemm(rows, True, means, False, 0.0, part)
        gemm(weighted, True, means, False, 0.0, outer)
        for i in range(dim):
            for j in range(rank):
                cross[c, i, j] += part[i, j]
        for i in range(rank):
            for j in range(rank):
                second[c, i, j] += outer[i, j]
            second[c, i, i] += variances[i]


@kernel
def solve_by_rows(queue: Ints, diagonals: Floats, second: Floats, rows: Floats) -> None:
    """Equation 12: replace row i of A by row i of V, or by NaN if its system is singular.

    ``diagonals`` (C, F) are those of the precisions, and ``second[c]`` is Σr N E[ww'].
    """
    rank = rows.shape[1]
    for i in jobs(queue):
        matrix = np.zeros((rank, rank))
        flat = matrix.reshape(-1)
        for c in range(len(second)):
            weight, moment = diagonals[c, i], second[c].reshape(-1)
            for k in range(len(flat)):
                flat[k] += weight * moment[k]
        if not solve_rows(matrix, rows[i : i + 1]):
            rows[i, 0] = np.nan
