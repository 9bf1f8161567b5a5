"""Packs of sixteen float32 values, which kernels add and multiply as if they were numbers.

A pack is one of LLVM's portable vectors: one AVX-512 register, or two of AVX2. Numba's own
vectoriser works a loop at a time, and cannot keep values in registers from one loop to the next.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from fastfa_kernels.jit import Floats, helper, intrinsic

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
def larger(typing_context: Any, pack: Any, other: Any) -> Any:
    """The larger of each pair of values, or ``other``'s where ``pack`` has NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _PACK(_PACK, _PACK), build


@intrinsic
def largest(typing_context: Any, pack: Any) -> Any:
    """The largest value of a pack with no NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(ir.FloatType(), [_VECTOR]), f"vector.reduce.fmax.v{WIDTH}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
        return builder.call(reduce, arguments, fastmath=["nnan"])

    return types.float32(_PACK), build


@intrinsic
def at_least(typing_context: Any, pack: Any, other: Any) -> Any:
    """A number whose bit k is set if ``pack[k] >= other[k]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_PACK, _PACK), build


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


@intrinsic
def transpose_block(
    typing_context: Any, source: Any, row: Any, column: Any, target: Any, top: Any, left: Any
) -> Any:
    """Transpose the 16 × 16 block at ``source[row, column]`` into that at ``target[top, left]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def rows(kind: Any, matrix: Any, first: Any, start: Any) -> list[Any]:
            numbers = [builder.add(first, first.type(k)) for k in range(WIDTH)]
            return [_pointer(context, builder, kind, matrix, k, start) for k in numbers]

        packs, half = [builder.load(x, align=4) for x in rows(source, *arguments[:3])], WIDTH // 2
        zipped = [start + k // 2 + WIDTH * (k % 2) for start in (0, half) for k in range(WIDTH)]
        orders = _PLACES(zipped[:WIDTH]), _PLACES(zipped[WIDTH:])
        for _ in range(WIDTH.bit_length() - 1):  # interleaving the halves this often transposes
            pairs = zip(packs[:half], packs[half:], strict=True)
            packs = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in orders]
        for pack, place in zip(packs, rows(target, *arguments[3:]), strict=True):
            builder.store(pack, place, align=4)
        return context.get_dummy_value()

    signature = types.void(source, types.intp, types.intp, target, types.intp, types.intp)
    return (signature, build) if _is_matrix(source) and _is_matrix(target) else None


@helper
def aligned(rows: int, columns: int) -> Floats:
    """An empty matrix that starts at a cache line, so that no pack straddles two."""
    memory = np.empty(rows * columns + WIDTH, np.float32)
    start = -(np.intp(memory.ctypes.data) // 4) % WIDTH
    return memory[start : start + rows * columns].reshape(rows, columns)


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
_define("fdiv", operator.truediv)
