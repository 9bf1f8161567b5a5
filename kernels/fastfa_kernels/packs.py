"""Packs of sixteen float32 values, which kernels add and multiply as if they were numbers.

A pack is one of LLVM's portable vectors: one AVX-512 register, or two of AVX2. Numba's own
vectoriser works a loop at a time, and cannot keep values in registers from one loop to the next.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from fastfa_kernels.jit import intrinsic

WIDTH = 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_PLACES = ir.VectorType(ir.IntType(32), WIDTH)


class _Pack(types.Type):
    def __init__(self) -> None:
        super().__init__("fastfa_pack")


_PACK = _Pack()


@extending.register_model(_Pack)
class _PackModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    """The address of a pack in a matrix. Nothing checks its bounds."""
    matrix = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, matrix, [row, column])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _is_matrix(kind: Any) -> bool:
    return bool(kind.dtype == types.float32 and kind.ndim == 2 and kind.layout == "C")


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column : column + 16]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, matrix, *arguments), align=4)

    return (_PACK(matrix, types.intp, types.intp), build) if _is_matrix(matrix) else None


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, pack: Any) -> Any:
    """``matrix[row, column : column + 16] = pack``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _pointer(context, builder, matrix, *arguments[:3]), align=4)
        return context.get_dummy_value()

    signature = types.void(matrix, types.intp, types.intp, _PACK)
    return (signature, build) if _is_matrix(matrix) else None


@intrinsic
def spread(typing_context: Any, value: Any) -> Any:
    """A pack of one value."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(one, one, _PLACES(None))

    return _PACK(types.float32), build


@intrinsic
def transpose_block(typing_context: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """``target[column : column + 16, :16] = source[row : row + 16, column : column + 16].T``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, top, left, out = arguments
        steps, half = [top.type(k) for k in range(WIDTH)], WIDTH // 2
        rows = [
            _pointer(context, builder, source, matrix, builder.add(top, k), left) for k in steps
        ]
        packs = [builder.load(pointer, align=4) for pointer in rows]
        zipped = [start + k // 2 + WIDTH * (k % 2) for start in (0, half) for k in range(WIDTH)]
        orders = _PLACES(zipped[:WIDTH]), _PLACES(zipped[WIDTH:])
        for _ in range(WIDTH.bit_length() - 1):  # interleaving the halves this often transposes
            pairs = zip(packs[:half], packs[half:], strict=True)
            packs = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in orders]
        for k, pack in zip(steps, packs, strict=True):
            place = _pointer(context, builder, target, out, builder.add(left, k), steps[0])
            builder.store(pack, place, align=4)
        return context.get_dummy_value()

    signature = types.void(source, types.intp, types.intp, target)
    return (signature, build) if _is_matrix(source) and _is_matrix(target) else None


def _define(instruction: str, *operators: Any) -> None:
    """Give an operator its type and its instruction directly, which takes no time to compile."""

    def typing(typing_context: Any) -> Any:
        return lambda a, b: _PACK if a == b == _PACK else None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    for each in operators:
        extending.type_callable(each)(typing)
        extending.lower_builtin(each, _Pack, _Pack)(build)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
