"""Hand a kernel many arrays of different lengths in one call, with no copy of any."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray, types

from fastfa_kernels.jit import Floats, Ints, glue, helper, intrinsic, kernel


def table_of(arrays: Sequence[Floats]) -> Ints:
    """Each array's address and size. The caller must keep the arrays while the table is in use."""
    return np.array([_place(array) for array in arrays], np.intp).reshape(-1, 2)


@glue
def _place(array: Floats) -> tuple[int, int]:
    """Several times as fast as ``array.ctypes.data`` is in Python."""
    if array.itemsize != 4 or not array.flags.c_contiguous:
        raise TypeError("a batch holds contiguous float32 arrays")
    return np.intp(array.ctypes.data), array.size  # type: ignore[return-value]


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(address), build


@helper
def values_in(table: Ints, k: int) -> Floats:
    """All the values of a table's array k, as one row."""
    return carray(_pointer(table[k, 0]), table[k, 1])  # type: ignore[no-any-return]


@helper
def rows_in(table: Ints, k: int, columns: int) -> Floats:
    """A table's array k, as a matrix."""
    return carray(_pointer(table[k, 0]), (table[k, 1] // columns, columns))  # type: ignore[no-any-return]


@helper
def copy_values(source: Floats, target: Floats) -> None:
    """Fill the start of one row from another. An assignment to a slice is slow to compile."""
    for i in range(len(source)):
        target[i] = source[i]


@helper
def copy_stretch(samples: Floats, first: int, offset: float, out: Floats) -> None:
    """Fill a row with the samples from ``first``, less an offset, and zeros beyond their ends."""
    start = min(len(out), max(0, -first))
    stop = max(start, min(len(out), len(samples) - first))
    source, target = samples[first + start :], out[start:stop]
    out[:start], out[stop:] = 0, 0
    for i in range(len(target)):
        target[i] = source[i] - np.float32(offset)


@kernel
def join(parts: Ints, out: Floats) -> None:
    """Copy a table's arrays into one row, one after another."""
    count = 0
    for k in range(len(parts)):
        copy_values(values_in(parts, k), out[count:])
        count += parts[k, 1]
