"""A register tile of a symmetric update, in LLVM's portable vector types.

Numba's vectoriser cannot keep a tile of sums in registers, and a BLAS call costs more than the
work on matrices this small.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from fastfa_kernels.jit import intrinsic

_FEATURES = config.CPU_FEATURES or get_host_cpu_features()  # type: ignore[attr-defined]
# The sums fill half of AVX-512's registers, or three quarters of AVX2's. Each element is summed in
# the same order in either shape.
TILE_ROWS, TILE_COLUMNS = (8, 32) if "+avx512f" in _FEATURES else (6, 16)
TILE_DEPTH = 16


@intrinsic
def subtract_tile(typing_context: Any, matrix: Any, panel: Any, i: Any, j: Any) -> Any:
    """Subtract the tile at [i, j] of ``panel.T @ panel`` from that of ``matrix``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index = ir.VectorType(ir.FloatType(), TILE_COLUMNS), ir.IntType(32)
        zeros = ir.Constant(ir.VectorType(index, TILE_COLUMNS), None)
        top, left = arguments[2:]

        def place(which: int, row: Any, column: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            return cgutils.get_item_pointer(context, builder, kind, array, [row, column])

        def load(pointer: Any) -> Any:
            return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)

        rows = [builder.add(top, top.type(r)) for r in range(TILE_ROWS)]
        sums = [load(place(0, row, left)) for row in rows]
        for k in map(top.type, range(TILE_DEPTH)):
            columns = load(place(1, k, left))
            for r, row in enumerate(rows):
                one = builder.insert_element(vector(None), builder.load(place(1, k, row)), index(0))
                spread = builder.shuffle_vector(one, one, zeros)
                product = builder.fmul(spread, columns, flags=["contract"])
                sums[r] = builder.fsub(sums[r], product, flags=["contract"])
        for row, total in zip(rows, sums, strict=True):
            builder.store(total, builder.bitcast(place(0, row, left), vector.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(matrix, panel, types.intp, types.intp), build
