"""SciPy's BLAS and LAPACK, callable from cached kernels on row-major arrays.

Arrays may be strided views, as long as each row is contiguous.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from fastfa_kernels.jit import Floats, helper, intrinsic

_N, _T, _U = b"NTU"


def _bind(library: str, name: str, arguments: int) -> Any:
    """Named symbols can be cached, unlike ctypes pointers. Fortran takes only addresses."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    add_symbol(f"fastfa_{name}", address)
    return types.ExternalFunction(f"fastfa_{name}", types.void(*[types.uintp] * arguments))


_sgemm = _bind("blas", "sgemm", 13)
_sposv = _bind("lapack", "sposv", 8)
_dposv = _bind("lapack", "dposv", 8)


@intrinsic
def _at(typing_context: Any, scalar: Any) -> Any:
    """The address of a copy of a scalar, on the stack."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, arguments[0])
        return builder.ptrtoint(slot, context.get_value_type(types.uintp))

    return types.uintp(scalar), build


@helper
def gemm(a: Floats, flip_a: bool, b: Floats, flip_b: bool, keep: float, c: Floats) -> None:
    """In float32, set c to keep × c + a @ b, with a or b transposed if flipped."""
    rows, columns = c.shape
    depth = a.shape[0] if flip_a else a.shape[1]
    _sgemm(
        _at(np.uint8(_T if flip_b else _N)),
        _at(np.uint8(_T if flip_a else _N)),
        _at(np.int32(columns)),
        _at(np.int32(rows)),
        _at(np.int32(depth)),
        _at(np.float32(1)),
        b.ctypes.data,
        _at(np.int32(max(b.strides[0] // 4, b.shape[1], 1))),
        a.ctypes.data,
        _at(np.int32(max(a.strides[0] // 4, a.shape[1], 1))),
        _at(np.float32(keep)),
        c.ctypes.data,
        _at(np.int32(max(c.strides[0] // 4, columns, 1))),
    )


@helper
def solve_rows(a: Floats, b: Floats) -> bool:
    """Replace b by b @ inv(a), both of one type, destroying a. False if a is singular."""
    size, count, info = _at(np.int32(len(a))), _at(np.int32(len(b))), np.zeros(1, np.int32)
    upper = _at(np.uint8(_U))
    if a.itemsize == 4:
        _sposv(upper, size, count, a.ctypes.data, size, b.ctypes.data, size, info.ctypes.data)
    else:
        _dposv(upper, size, count, a.ctypes.data, size, b.ctypes.data, size, info.ctypes.data)
    return bool(info[0] == 0)
