"""The per-recording and per-Gaussian solves of the total variability model.

A symmetric J × J matrix is packed as its lower triangle, row after row.
"""

import numpy as np

from fastfa_kernels.blas import gemm, solve_rows
from fastfa_kernels.jit import Flags, Floats, Ints, helper, jobs, kernel
from fastfa_kernels.packs import WIDTH, aligned, load, spread, store, transpose_block
from fastfa_kernels.tiles import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS, subtract_tile


@helper
def _unpack(packed: Floats, diagonal: float, matrix: Floats) -> None:
    """Fill a lower triangle, adding ``diagonal`` along the diagonal."""
    for i in range(len(matrix)):
        source, row = packed[i * (i + 1) // 2 :], matrix[i]
        for j in range(i + 1):
            row[j] = source[j]
        row[i] += diagonal


@kernel
def packed_grams(queue: Ints, left: Floats, right: Floats, edges: Ints, packed: Floats) -> None:
    """Pack ``left[rows].T @ right[rows]``, for the rows between each pair of ``edges``."""
    rank = left.shape[1]
    gram = np.empty((rank, rank), np.float32)
    for c in jobs(queue):
        start, stop = edges[c], edges[c + 1]
        gemm(left[start:stop], True, right[start:stop], False, 0.0, gram)
        for i in range(rank):
            source, target = gram[i], packed[c, i * (i + 1) // 2 :]
            for j in range(i + 1):
                target[j] = source[j]


@helper
def _take_panel(matrix: Floats, size: int, k: int, invert: bool, panel: Floats) -> None:
    """Move the whole rows of the block of pivots at k out of a lower triangle.

    The block itself goes to the panel's end, and -I takes its place.
    """
    zeros = spread(0)
    for p in range(TILE_DEPTH):
        for q in range(TILE_DEPTH):
            panel[p, size + q] = matrix[k + max(p, q), k + min(p, q)]
        for j in range(0, k if invert else 0, WIDTH):
            store(panel, p, j, load(matrix, k + p, j))
            store(matrix, k + p, j, zeros)
        store(panel, p, k, zeros)
        panel[p, k + p] = -1
    for i in range(k + TILE_DEPTH, size, WIDTH):
        transpose_block(matrix, i, k, panel, 0, i)
    for i in range(k, size if invert else k):
        store(matrix, i, k, zeros)


@helper
def _reduce_panel(panel: Floats, size: int, first: int) -> None:
    """Factor the block at the panel's end, and do the same to its columns from ``first``."""
    for p in range(TILE_DEPTH):
        pivots = load(panel, p, size)
        for q in range(p):
            pivots -= spread(panel[q, size + p]) * load(panel, q, size)
        store(panel, p, size, pivots)
        scale = spread(np.float32(1) / np.sqrt(panel[p, size + p]))
        store(panel, p, size, scale * pivots)
        for j in range(first, size, WIDTH):
            row = load(panel, p, j)
            for q in range(p):
                row -= spread(panel[q, size + p]) * load(panel, q, j)
            store(panel, p, j, scale * row)


@helper
def _eliminate(matrix: Floats, size: int, factor: Floats, invert: bool) -> None:
    """Write the upper Cholesky factor of a lower triangle, a block of pivots at a time.

    If ``invert``, each block also updates the rows above it (the symmetric sweep operator), which
    leaves minus the inverse in ``matrix``. Nearly all the work is ``subtract_tile`` on data that
    is already in cache, which beats LAPACK's potrf and potri at these sizes. ``size`` is a
    multiple of the tile's depth, and ``matrix`` has spare rows and columns.
    """
    panel = aligned(TILE_DEPTH, matrix.shape[1])
    panel[:] = 0
    for k in range(0, size, TILE_DEPTH):
        first = 0 if invert else k + TILE_DEPTH
        _take_panel(matrix, size, k, invert, panel)
        _reduce_panel(panel, size, first)
        for p in range(TILE_DEPTH):
            store(factor, k + p, k, load(panel, p, size))
            for j in range(k + TILE_DEPTH, size, WIDTH):
                store(factor, k + p, j, load(panel, p, j))
        for i in range(first, size, TILE_ROWS):
            for j in range(first, min(i + TILE_ROWS, size), TILE_COLUMNS):
                subtract_tile(matrix, panel, i, j)


@helper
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
def solve_posteriors(
    queue: Ints, packed: Floats, linear: Floats, second: bool, outer: float, logliks: Floats
) -> None:
    """Equations 4 and 5, in place, for precisions L = I + packed and linear terms b.

    ``linear`` becomes the means w = L⁻¹b, and ``logliks`` (b'w - log|L|) / 2, or NaN where L is
    not positive. If ``second``, ``packed`` becomes L⁻¹ + outer × ww'.
    """
    rank = linear.shape[1]
    size = -(-rank // TILE_DEPTH) * TILE_DEPTH
    columns = (size + TILE_COLUMNS) | WIDTH  # an odd number of cache lines, against conflicts
    matrix, factor = aligned(size + TILE_ROWS, columns), aligned(size, columns)
    for r in jobs(queue):
        for i in range(len(matrix)):  # tiles also touch the spare rows, and just past the diagonal
            matrix[i, (i if i < rank else 0) : i + TILE_ROWS + TILE_COLUMNS] = 0
            matrix[i, i] = 1
        _unpack(packed[r], 1.0, matrix[:rank])
        _eliminate(matrix, size, factor, second)
        w = linear[r]
        logliks[r] = _substitute(factor, w)
        for i in range(rank if second else 0):
            source, target = matrix[i], packed[r, i * (i + 1) // 2 :]
            scale = np.float32(outer * w[i])
            for j in range(i + 1):
                target[j] = scale * w[j] - source[j]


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
