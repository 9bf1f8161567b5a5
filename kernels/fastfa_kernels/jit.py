"""Compiler settings that every kernel shares."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numba import extending, njit, types
from numpy.typing import NDArray

from fastfa_kernels.cache import KernelCache

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Kernel = Callable[..., Any]

# Enough to vectorise sums, without fastmath's assumption that nothing is NaN or infinite.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}


def _compile(function: Kernel, **options: Any) -> Kernel:
    compiled = njit(nogil=True, fastmath=_FASTMATH, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # a read-only install with no writable cache folder
        compiled._cache = KernelCache(function)  # type: ignore[attr-defined]
    return compiled


def kernel(function: Kernel) -> Kernel:
    """Compile a function that releases the GIL."""
    return _compile(function)


def inlined_kernel(function: Kernel) -> Kernel:
    """Compile a helper whose sums must round the same way in a first run and in a cached one.

    A cached caller carries its own copy of a helper, optimised again, which may add in another
    order. Growing a UBM magnifies that last bit into another model.
    """
    return _compile(function, forceinline=True)


def intrinsic(function: Kernel) -> Kernel:
    """Define a function by the LLVM code that it emits. Callers leave out its first argument."""
    return extending.intrinsic(function)


@intrinsic
def _take(typing_context: Any, queue: Any) -> Any:
    """Add one to ``queue[0]`` atomically, and return what it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = context.make_array(queue)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(queue), build


def job_queue(count: int) -> Ints:
    """A queue for threads to share: the number of the next job, and the number of jobs."""
    return np.array([0, count], np.int64)


@njit(nogil=True)  # not cached: Numba cannot compile a caller of a generator that it has loaded
def jobs(queue: Ints) -> Iterator[int]:
    """Claim job numbers from a shared queue until none is left."""
    job = _take(queue)
    while job < queue[1]:
        yield job
        job = _take(queue)


@kernel
def rows_of(job: int, queue: Ints, count: int) -> tuple[int, int]:
    """The start and stop of a job's equal share of ``count`` rows."""
    return count * job // queue[1], count * (job + 1) // queue[1]
