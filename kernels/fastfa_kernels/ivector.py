"""The per-recording and per-Gaussian solves of the total variability model.

A symmetric J × J matrix is packed as its lower triangle, row after row.
"""

import numpy as np
from numba import prange

from fastfa_kernels.blas import cholesky, cholesky_invert, cholesky_solve, gemm, solve_rows
from fastfa_kernels.jit import Floats, kernel, parallel_kernel


@kernel
def _unpack(packed: Floats, diagonal: float, matrix: Floats) -> None:
    """Fill a lower triangle, adding ``diagonal`` along the diagonal."""
    for i in range(len(matrix)):
        source, row = packed[i * (i + 1) // 2 :], matrix[i]
        for j in range(i + 1):
            row[j] = source[j]
        row[i] += diagonal


@parallel_kernel
def packed_grams(loadings: Floats, weighted: Floats, packed: Floats) -> None:
    """Pack ``loadings[c].T @ weighted[c]`` for each Gaussian."""
    rank = loadings.shape[2]
    for c in prange(len(loadings)):
        gram = np.empty((rank, rank), np.float32)
        gemm(loadings[c], True, weighted[c], False, 0.0, gram)
        for i in range(rank):
            source, target = gram[i], packed[c, i * (i + 1) // 2 :]
            for j in range(i + 1):
                target[j] = source[j]


@parallel_kernel
def solve_posteriors(
    packed: Floats, linear: Floats, second: bool, outer: float, logliks: Floats
) -> None:
    """Equations 4 and 5, in place, for precisions L = I + packed and linear terms b.

    ``linear`` becomes the means w = L⁻¹b, and ``logliks`` (b'w - log|L|) / 2, or NaN where L is
    not positive. If ``second``, ``packed`` becomes L⁻¹ + outer × ww'.
    """
    rank = linear.shape[1]
    for r in prange(len(linear)):
        matrix, w, b = np.empty((rank, rank), np.float32), linear[r], linear[r].copy()
        _unpack(packed[r], 1.0, matrix)
        if not cholesky(matrix):
            logliks[r] = np.nan
            continue
        cholesky_solve(matrix, w)
        total = 0.0
        for i in range(rank):
            total += 0.5 * b[i] * w[i] - np.log(matrix[i, i])
        logliks[r] = total
        if second:
            cholesky_invert(matrix)
            for i in range(rank):
                source, target = matrix[i], packed[r, i * (i + 1) // 2 :]
                scale = np.float32(outer * w[i])
                for j in range(i + 1):
                    target[j] = source[j] + scale * w[j]


@parallel_kernel
def solve_loadings(second: Floats, cross: Floats, loadings: Floats) -> None:
    """Set ``loadings[c]`` to ``cross[c] @ inv(second[c])``, or leave it if that is singular."""
    dim, rank = cross.shape[1:]
    for c in prange(len(cross)):
        matrix, rows = np.empty((rank, rank)), cross[c].astype(np.float64)
        _unpack(second[c], 0.0, matrix)
        if matrix[0, 0] > 1e-20 and solve_rows(matrix, rows):
            for i in range(dim):
                for j in range(rank):
                    loadings[c, i, j] = rows[i, j]


@parallel_kernel
def scale_by_counts(n: Floats, f: Floats, prior: float, scaled: Floats) -> None:
    """Divide each first-order statistic by √(count + prior), which evens out their noise."""
    for r in prange(len(n)):
        for c in range(n.shape[1]):
            scale, source, target = np.float32((n[r, c] + prior) ** -0.5), f[r, c], scaled[r, c]
            for i in range(len(source)):
                target[i] = scale * source[i]
