"""Linear algebra on all threads, with results that do not depend on how many there are."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import launch, thread_count, thread_map
from fastfa_kernels import products as kernels

_OPERATIONS_PER_THREAD = 1e10  # in one launch: a fraction of a second, so that Ctrl-C answers


def short_runs(count: int, operations_each: float) -> Iterator[slice]:
    """Cut ``count`` equal jobs into runs that are each short enough for one kernel launch."""
    threads = thread_count()
    step = threads * max(1, int(_OPERATIONS_PER_THREAD / max(operations_each, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _cuts(size: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(size * k // parts for k in range(parts + 1)))


def matmul(a: Array, b: Array, add_to: Array | None = None) -> Array:
    """``a @ b`` in float32, added in place to ``add_to`` if that is given."""
    (rows, depth), columns = a.shape, b.shape[1]
    sizes = [rows, columns, depth]
    parts = [math.ceil(rows / 1024) or 1, math.ceil(columns / 1024) or 1, 1]
    # Split the longest side further, until there are pieces for many threads to share evenly.
    wanted = min(64, 2 ** max(0, int(math.log2(1 + rows * columns * depth / 2**24))))
    longest = int(np.argmax(sizes))
    others = math.prod(parts) // parts[longest]
    parts[longest] = wanted * math.ceil(parts[longest] / wanted) if others == 1 else max(
        parts[longest], math.ceil(wanted / others)
    )  # fmt: skip
    parts[longest] = max(1, min(parts[longest], sizes[longest] // 64))
    row_cuts, column_cuts, depth_cuts = map(_cuts, sizes, parts)
    pieces = np.array(
        [(n, *i, *j, *k) for (n, k), j, i in product(enumerate(depth_cuts), column_cuts, row_cuts)]
    )
    in_place = add_to is not None and parts[2] == 1
    out = add_to[None] if add_to is not None and in_place else None
    if out is None:
        out = np.empty((parts[2], rows, columns), np.float32)
    for run in short_runs(len(pieces), 2 * rows * columns * depth / len(pieces)):
        launch(kernels.product_pieces, *_operand(a), *_operand(b), float(in_place), out, pieces[run])
    total = out[0] if len(out) == 1 else out.sum(axis=0)
    if add_to is None or in_place:
        return total
    add_to += total
    return add_to


def _operand(matrix: Array) -> tuple[Array, bool]:
    """A transposed view is passed as its base and a flag, not copied."""
    flip = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    return np.ascontiguousarray(matrix.T if flip else matrix, np.float32), flip


def stackwise(function: Callable[..., Array], *stacks: Array) -> Array:
    """Apply a NumPy function of stacked matrices, such as ``np.matmul``, on all threads."""
    cuts = _cuts(len(stacks[0]), max(1, min(64, len(stacks[0]), stacks[0].size // 2**15)))
    first = function(*(stack[:1] for stack in stacks))
    out = np.empty((len(stacks[0]), *first.shape[1:]), first.dtype)

    def fill(cut: tuple[int, int]) -> None:
        out[slice(*cut)] = function(*(stack[slice(*cut)] for stack in stacks))

    thread_map(fill, cuts)
    return out
