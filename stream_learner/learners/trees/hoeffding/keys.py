"""Comparing a value with all of a histogram's keys at once, in vector registers. A loop would stall on each key.

Both functions take a row, the column at which its keys start, how many of them are in use, and the value.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stream_learner.core.simd import emit_address, emit_broadcast, emit_call, intrinsic
from stream_learner.learners.trees.hoeffding.columns import BINS

_DOUBLES, _MASK = ir.VectorType(ir.DoubleType(), BINS), ir.IntType(BINS)


def _emit_operands(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """Return three vectors: the keys, whether each is in use, and the value in every lane."""
    used, value = (emit_broadcast(builder, number, BINS) for number in arguments[2:])
    keys = builder.load(emit_address(context, builder, signature, arguments, _DOUBLES, stride=1), align=8, typ=_DOUBLES)
    return keys, builder.icmp_signed("<", used.type(list(range(BINS))), used), value


@intrinsic
def nearest(_: Any, row: Any, first: Any, used: Any, value: Any) -> Any:
    """Return the index of the key nearest to the value, or 0 if there is none, and its distance."""
    result = types.Tuple([types.int64, types.float64])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys, in_use, values = _emit_operands(context, builder, signature, arguments)
        distances, infinite = emit_call(builder, "llvm.fabs", builder.fsub(keys, values)), _DOUBLES([math.inf] * BINS)
        is_valid = builder.and_(in_use, builder.fcmp_ordered("<", distances, infinite))  # which leaves no NaN
        distances = builder.select(is_valid, distances, infinite)
        least = emit_call(builder, "llvm.vector.reduce.fmin", distances, ir.DoubleType(), fastmath=("nnan", "nsz"))
        hits = builder.bitcast(builder.fcmp_ordered("==", distances, emit_broadcast(builder, least, BINS)), _MASK)
        index = builder.zext(builder.cttz(hits, cgutils.false_bit), ir.IntType(64))
        return context.make_tuple(builder, result, [index, least])

    return result(row, types.int64, types.int64, types.float64), generate


@intrinsic
def count_above(_: Any, row: Any, first: Any, used: Any, value: Any) -> Any:
    """Return how many keys are greater than the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys, in_use, values = _emit_operands(context, builder, signature, arguments)
        above = builder.bitcast(builder.and_(in_use, builder.fcmp_ordered(">", keys, values)), _MASK)
        return builder.zext(builder.ctpop(above), ir.IntType(64))

    return types.int64(row, types.int64, types.int64, types.float64), generate
