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

_OPTIONS: dict[str, Any] = {
    # Enough to vectorise sums, without fastmath's assumption that nothing is NaN or infinite.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Without this, a first run would call a function's own code, and a cached run the caller's
    # copy, which may add in another order. Growing a UBM magnifies that bit into another model.
    "forceinline": True,
}


def kernel(function: Kernel) -> Kernel:
    """Compile a function for Python to call. It releases the GIL, and is kept in the cache."""
    return _cached(function, nogil=True)


def glue(function: Kernel) -> Kernel:
    """``kernel``, for a call that is too short to be worth giving up the GIL."""
    return _cached(function, nogil=False)


def _cached(function: Kernel, nogil: bool) -> Kernel:
    compiled = njit(nogil=nogil, **_OPTIONS)(function)
    with suppress(RuntimeError):  # a read-only install with no writable cache folder
        compiled._cache = KernelCache(function)  # type: ignore[attr-defined]
    return compiled


def helper(function: Kernel) -> Kernel:
    """Compile a function for kernels alone to call, which takes less time."""
    return extending.register_jitable(**_OPTIONS)(function)  # type: ignore[no-any-return]


def as_helper(compiled: Kernel) -> Kernel:
    """A kernel's function as a helper, so that another kernel need not compile its wrapper."""
    return helper(compiled.py_func)  # type: ignore[attr-defined]


def inlined(function: Kernel) -> Kernel:
    """Have a function, or a kernel's, compiled as a part of the one kernel that calls it.

    That is for one that mostly calls helpers: as a helper, it would compile them all once more.
    """
    return njit(inline="always")(getattr(function, "py_func", function))  # type: ignore[no-any-return]


def intrinsic(function: Kernel) -> Kernel:
    """Define a function by the LLVM code that it emits. Callers leave out its first argument."""
    return extending.intrinsic(function)


@intrinsic
def _take(typing_context: Any, address: Any) -> Any:
    """Add one to the int64 at an address atomically, and return what it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        counter = builder.inttoptr(arguments[0], one.type.as_pointer())
        return builder.atomic_rmw("add", counter, one, "monotonic")

    return types.int64(address), build


def job_queue(count: int) -> Ints:
    """A queue for threads to share: the number of the next job, and the number of jobs."""
    return np.array([0, count], np.int64)


@njit(**_OPTIONS)  # not cached: Numba cannot compile a caller of a generator that it has loaded
def _claims(counter: int, count: int) -> Iterator[int]:
    job = _take(counter)
    while job < count:
        yield job
        job = _take(counter)


@njit(inline="always")
def jobs(queue: Ints) -> Iterator[int]:
    """Claim job numbers from a shared queue until none is left."""
    return _claims(queue.ctypes.data, queue[1])  # a generator would never free the array itself


@helper
def rows_of(job: int, queue: Ints, count: int) -> tuple[int, int]:
    """The start and stop of a job's equal share of ``count`` rows."""
    return count * job // queue[1], count * (job + 1) // queue[1]
