"""Large float32 matrix products, cut into fixed pieces that run on all threads."""

from fastfa_kernels.blas import gemm
from fastfa_kernels.jit import Floats, Ints, jobs, kernel, rows_of

# For this many rows of a, BLAS would spend most of its time on a copy of b. The plain loop adds in
# another order, so a small batch differs from a large one by rounding.
_FEW_ROWS = 4


@kernel
def product_pieces(
    queue: Ints,
    a: Floats,
    flip_a: bool,
    b: Floats,
    flip_b: bool,
    keep: float,
    out: Floats,
    pieces: Ints,
) -> None:
    """Compute pieces of ``a @ b``, and add each to ``keep`` (0 or 1) times its place in ``out``.

    A piece is a layer of ``out`` (layers, M, N), then the start and stop of its rows, its
    columns and its stretch of the inner dimension.
    """
    for p in jobs(queue):
        layer, i0, i1, j0, j1, k0, k1 = pieces[p]
        left = a[k0:k1, i0:i1] if flip_a else a[i0:i1, k0:k1]
        right = b[j0:j1, k0:k1] if flip_b else b[k0:k1, j0:j1]
        if len(a) > _FEW_ROWS or flip_a or flip_b:
            gemm(left, flip_a, right, flip_b, keep, out[layer, i0:i1, j0:j1])
            continue
        if not keep:
            out[layer, i0:i1, j0:j1] = 0
        for k in range(k0, k1):
            for i in range(i0, i1):
                weight, row, total = a[i, k], b[k, j0:j1], out[layer, i, j0:j1]
                if weight != 0:
                    for j in range(len(row)):
                        total[j] += weight * row[j]


@kernel
def add_layers(queue: Ints, layers: Floats) -> None:
    """Add the other layers to the first, in order."""
    for job in jobs(queue):
        start, stop = rows_of(job, queue, layers.shape[1])
        for i in range(start, stop):
            total = layers[0, i]
            for k in range(1, len(layers)):
                row = layers[k, i]
                for j in range(len(total)):
                    total[j] += row[j]
