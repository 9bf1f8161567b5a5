"""Array work on all threads, with results that do not depend on how many there are."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from fastfa.base import Array
from fastfa.compute.threads import launch, thread_count, thread_map
from fastfa_kernels import products as kernels
from fastfa_kernels.batches import join, table_of

_OPERATIONS_PER_THREAD = 1e10  # in one launch: a fraction of a second, so that Ctrl-C answers
_SMALLEST_SIDE, _LARGEST_SIDE = 64, 1024  # of a piece of a matrix product
_MOST_PIECES, _PRODUCTS_PER_PIECE = 32, 2**24
_VALUES_PER_JOB = 2**18  # fewer take less time to work on than to hand to another thread


def job_count(values: int) -> int:
    """How many jobs to cut simple work on this many values into."""
    return 1 + values // _VALUES_PER_JOB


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
    pieces = _pieces(rows, columns, depth)
    layers = int(pieces[-1, 0]) + 1  # partial products, if the inner dimension is cut
    in_place = add_to is not None and layers == 1
    if add_to is not None and in_place:
        out = add_to[None]
    else:
        out = np.empty((layers, rows, columns), np.float32)
    operands = *_operand(a), *_operand(b)
    for run in short_runs(len(pieces), 2 * rows * columns * depth / len(pieces)):
        jobs = pieces[run]
        launch(kernels.product_pieces, len(jobs), *operands, float(in_place), out, jobs)
    if layers > 1:
        launch(kernels.add_layers, job_count(out.size), out)
    if add_to is None:
        return out[0].copy() if layers > 1 else out[0]
    if not in_place:
        add_to += out[0]
    return add_to


@lru_cache(maxsize=256)
def _pieces(*sizes: int) -> Array:
    """Cut a product of (rows, columns, depth) into enough pieces for many threads to share.

    Each piece is its layer, then the start and stop of its rows, its columns and its depth.
    """
    parts = [max(1, math.ceil(size / _LARGEST_SIDE)) for size in sizes[:2]] + [1]
    wanted = min(_MOST_PIECES, 1 + math.prod(sizes) // _PRODUCTS_PER_PIECE)
    longest = int(np.argmax(sizes))
    needed = math.ceil(wanted * parts[longest] / math.prod(parts))
    parts[longest] = max(parts[longest], min(needed, sizes[longest] // _SMALLEST_SIDE))
    row_cuts, column_cuts, depth_cuts = map(_cuts, sizes, parts)
    return np.array(
        [
            (layer, *rows, *columns, *depth)
            for layer, depth in enumerate(depth_cuts)
            for columns in column_cuts
            for rows in row_cuts
        ]
    )


def _operand(matrix: Array) -> tuple[Array, bool]:
    """A transposed view is passed as its base and a flag, not copied."""
    flip = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    return np.ascontiguousarray(matrix.T if flip else matrix, np.float32), flip


def stackwise(function: Callable[..., Array], *stacks: Array) -> Array:
    """Apply a NumPy function of stacked matrices, such as ``np.matmul``, on all threads."""
    count = len(stacks[0])
    first = function(*(stack[:1] for stack in stacks))
    out = np.empty((count, *first.shape[1:]), first.dtype)

    def fill(rows: slice) -> None:
        out[rows] = function(*(stack[rows] for stack in stacks))

    thread_map(fill, _slices(count, min(64, stacks[0].size // 2**15)))
    return out


def zeros(*shape: int) -> Array:
    """``np.zeros`` in float32, filled on all threads."""
    out = np.empty(shape, np.float32)
    thread_map(lambda rows: out[rows].fill(0), _slices(len(out), job_count(out.size // 4)))
    return out


def take_rows(array: Array, rows: Array) -> Array:
    """``array[rows]``, copied on all threads."""
    out = np.empty((len(rows), *array.shape[1:]), array.dtype)

    def fill(part: slice) -> None:
        np.take(array, rows[part], axis=0, out=out[part], mode="clip")  # "raise" would buffer

    thread_map(fill, _slices(len(rows), job_count(out.size)))
    return out


def join_rows(parts: Sequence[Array]) -> Array:
    """``np.concatenate(parts)`` in float32, copied on all threads."""
    edges = np.cumsum([0, *map(len, parts)])
    out = np.empty((edges[-1], *parts[0].shape[1:]), np.float32)

    def fill(some: slice) -> None:
        sources = [np.ascontiguousarray(part, np.float32) for part in parts[some]]
        join(table_of(sources), out[edges[some.start] : edges[some.stop]].reshape(-1))

    thread_map(fill, _slices(len(parts), job_count(out.size)))
    return out


def _slices(size: int, parts: int) -> list[slice]:
    """Cut a range into about ``parts`` equal slices, none of them empty unless the range is."""
    return [slice(*cut) for cut in _cuts(size, max(1, min(parts, size)))]
