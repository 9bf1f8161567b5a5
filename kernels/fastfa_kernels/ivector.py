"""The per-recording and per-Gaussian solves of the total variability model.

A symmetric J × J matrix is packed as its lower triangle, row after row.
"""

import numpy as np

from fastfa_kernels.blas import gemm, solve_rows
from fastfa_kernels.jit import Flags, Floats, Ints, jobs, kernel
from fastfa_kernels.tiles import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS, subtract_tile


@kernel
def _unpack(packed: Floats, diagonal: float, matrix: Floats) -> None:
    """Fill a lower triangle, adding ``diagonal`` along the diagonal."""
    for i in range(len(matrix)):
        source, row = packed[i * (i + 1) // 2 :], matrix[i]
        for j in range(i + 1):
            row[j] = source[j]
        row[i] += diagonal


@kernel
def packed_grams(queue: Ints, loadings: Floats, weighted: Floats, packed: Floats) -> None:
    """Pack ``loadings[c].T @ weighted[c]`` for each Gaussian."""
    rank = loadings.shape[2]
    for c in jobs(queue):
        gram = np.empty((rank, rank), np.float32)
        gemm(loadings[c], True, weighted[c], False, 0.0, gram)
        for i in range(rank):
            source, target = gram[i], packed[c, i * (i + 1) // 2 :]
            for j in range(i + 1):
                target[j] = source[j]


@kernel
def _eliminate(matrix: Floats, size: int, factor: Floats, invert: bool) -> None:
    """Write the upper Cholesky factor of a lower triangle, a block of pivots at a time.

    If ``invert``, each block also updates the rows above it (the symmetric sweep operator), which
    leaves minus the inverse in ``matrix``. Nearly all the work is ``subtract_tile`` on data that
    is already in cache, which makes this about twice as fast as LAPACK's potrf and potri
    at these sizes. ``size`` is a multiple of the tile's depth, and ``matrix`` has spare rows.
    """
    panel = np.zeros((TILE_DEPTH, size + TILE_DEPTH), np.float32)
    for k in range(0, size, TILE_DEPTH):
        stop, first = k + TILE_DEPTH, 0 if invert else k + TILE_DEPTH
        # The panel is the block's whole rows, with -I for the block itself, which moves to the end.
        for p in range(TILE_DEPTH):
            source, target = matrix[k + p], panel[p]
            for q in range(TILE_DEPTH):
                target[size + q] = matrix[k + max(p, q), k + min(p, q)]
            if invert:
                for j in range(k):
                    target[j], source[j] = source[j], 0
        for i in range(k, size):
            source = matrix[i, k:stop]
            for p in range(TILE_DEPTH):
                panel[p, i], source[p] = source[p] if i >= stop else -(i == k + p), 0
        for p in range(TILE_DEPTH):
            row, scale = panel[p, first:], np.float32(1) / np.sqrt(panel[p, size + p])
            for j in range(len(row)):
                row[j] *= scale
            for q in range(p + 1, TILE_DEPTH):
                later, weight = panel[q, first:], panel[p, size + q]
                for j in range(len(row)):
                    later[j] -= weight * row[j]
            source, target = panel[p, stop:size], factor[k + p, stop:]
            for j in range(len(source)):
                target[j] = source[j]
            for q in range(TILE_DEPTH):
                factor[k + p, k + q] = panel[p, size + q]
        for i in range(first, size, TILE_ROWS):
            for j in range(first, min(i + TILE_ROWS, size), TILE_COLUMNS):
                subtract_tile(matrix, panel, i, j)


@kernel
def _substitute(factor: Floats, b: Floats) -> float:
    """Replace b by w = L⁻¹b, where L = U'U for this factor U. Returns (b'w - log|L|) / 2."""
    total = 0.0
    for i in range(len(b)):
        value, row, rest = b[i] / factor[i, i], factor[i, i + 1 :], b[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= value * row[j]
        b[i] = value
        total += 0.5 * value * value - np.log(factor[i, i])
    for i in range(len(b) - 1, -1, -1):
        known, row, rest = np.float32(0), factor[i, i + 1 :], b[i + 1 :]
        for j in range(len(rest)):
            known += row[j] * rest[j]
        b[i] = (b[i] - known) / factor[i, i]
    return total


@kernel
def _solve_posterior(packed: Floats, w: Floats, second: bool, outer: float) -> float:
    rank = len(w)
    size = -(-rank // TILE_DEPTH) * TILE_DEPTH
    matrix = np.empty((size + TILE_ROWS, size + 8), np.float32)  # + 8 against cache conflicts
    for i in range(len(matrix)):
        matrix[i, (i if i < rank else 0) : i + TILE_ROWS + TILE_COLUMNS] = 0
        matrix[i, i] = 1
    _unpack(packed, 1.0, matrix[:rank])
    factor = np.empty((size, size), np.float32)
    _eliminate(matrix, size, factor, second)
    loglik = _substitute(factor, w)
    if second:
        for i in range(rank):
            source, target, scale = matrix[i], packed[i * (i + 1) // 2 :], np.float32(outer * w[i])
            for j in range(i + 1):
                target[j] = scale * w[j] - source[j]
    return float(loglik)


@kernel
def solve_posteriors(
    queue: Ints, packed: Floats, linear: Floats, second: bool, outer: float, logliks: Floats
) -> None:
    """Equations 4 and 5, in place, for precisions L = I + packed and linear terms b.

    ``linear`` becomes the means w = L⁻¹b, and ``logliks`` (b'w - log|L|) / 2, or NaN where L is
    not positive. If ``second``, ``packed`` becomes L⁻¹ + outer × ww'.
    """
    for r in jobs(queue):
        logliks[r] = _solve_posterior(packed[r], linear[r], second, outer)


@kernel
def solve_loadings(
    queue: Ints, second: Floats, cross: Floats, loadings: Floats, solved: Flags
) -> None:
    """Set ``loadings[c]`` to ``cross[c] @ inv(second[c])``, where that can be ``solved``."""
    dim, rank = cross.shape[1:]
    for c in jobs(queue):
        matrix, rows = np.empty((rank, rank), np.float32), cross[c].copy()
        _unpack(second[c], 0.0, matrix)
        solved[c] = matrix[0, 0] > 1e-20 and solve_rows(matrix, rows)
        if solved[c]:
            for i in range(dim):
                for j in range(rank):
                    loadings[c, i, j] = rows[i, j]


@kernel
def scale_by_counts(queue: Ints, n: Floats, f: Floats, prior: float, scaled: Floats) -> None:
    """Divide each first-order statistic by √(count + prior), which evens out their noise."""
    for r in jobs(queue):
        for c in range(n.shape[1]):
            scale, source, target = np.float32((n[r, c] + prior) ** -0.5), f[r, c], scaled[r, c]
            for i in range(len(source)):
                target[i] = scale * source[i]
