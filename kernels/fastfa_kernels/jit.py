"""Compiler settings that every kernel shares."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import extending, njit, types
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Kernel = Callable[..., Any]

# Enough to vectorise sums, without fastmath's assumption that nothing is NaN or infinite.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}


def _compile(function: Kernel, *, parallel: bool, **options: Any) -> Kernel:
    options |= {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
    if parallel:
        # Only explicit prange loops: parallel array expressions compile slowly and gain nothing.
        automatic = "comprehension reduction inplace_binop setitem numpy stencil fusion"
        options["parallel"] = dict.fromkeys(automatic.split(), False) | {"prange": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no writable cache folder
        return njit(**options)(function)


def kernel(function: Kernel) -> Kernel:
    """Compile a serial function that releases the GIL."""
    return _compile(function, parallel=False)


def inlined_kernel(function: Kernel) -> Kernel:
    """Compile a helper whose sums must round the same way in a first run and in a cached one.

    A cached caller carries its own copy of a helper, optimised again, which may add in another
    order. Growing a UBM magnifies that last bit into another model.
    """
    return _compile(function, parallel=False, forceinline=True)


def parallel_kernel(function: Kernel) -> Kernel:
    """Compile a function whose ``prange`` loops run on all threads."""
    return _compile(function, parallel=True)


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


@njit(nogil=True)  # not cached: Numba cannot compile a caller of a generator that it has loaded
def jobs(queue: Ints, count: int) -> Iterator[int]:
    """Claim job numbers below ``count`` from a shared ``queue = np.zeros(1, np.int64)``.

    ``prange`` deals out equal shares, so the slowest core sets the pace. With this in its body,
    each thread goes on taking jobs until none is left. Scratch arrays that the body makes
    before this loop are made once a thread.
    """
    job = _take(queue)
    while job < count:
        yield job
        job = _take(queue)
