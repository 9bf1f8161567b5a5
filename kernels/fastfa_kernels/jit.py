"""Compiler settings that every kernel shares."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Kernel = Callable[..., Any]

# Enough to vectorise sums, without fastmath's assumption that nothing is NaN or infinite.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}


def _compile(function: Kernel, *, parallel: bool) -> Kernel:
    options: dict[str, Any] = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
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


def parallel_kernel(function: Kernel) -> Kernel:
    """Compile a function whose ``prange`` loops run on all threads."""
    return _compile(function, parallel=True)
