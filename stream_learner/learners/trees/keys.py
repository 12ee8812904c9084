"""Comparing a value with all of a histogram's keys at once, in vector registers. A loop would stall on each key."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_learner.learners.trees.storage import BINS

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_DOUBLES, _MASK, _INDEX = ir.VectorType(ir.DoubleType(), BINS), ir.IntType(BINS), ir.IntType(32)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, BINS)(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, BINS)([0] * BINS))


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """The keys, which start at `first` of the row; which of them are in use, and the value beside each."""
    row, first, used, value = arguments
    start = builder.gep(context.make_array(signature.args[0])(context, builder, row).data, [first])
    keys = builder.load(builder.bitcast(start, _DOUBLES.as_pointer()), align=8, typ=_DOUBLES)
    places = ir.VectorType(used.type, BINS)(list(range(BINS)))
    return keys, builder.icmp_signed("<", places, _repeated(builder, used)), _repeated(builder, value)


def _call(builder: Any, name: str, result: Any, vector: Any, **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [_DOUBLES]), f"{name}.v{BINS}f64")
    return builder.call(function, [vector], **options)


@_intrinsic
def nearest(_: Any, row: Any, first: Any, used: Any, value: Any) -> Any:
    """The place of the key nearest to the value, or 0 if there is none, and how far it is."""
    result = types.Tuple([types.int64, types.float64])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys, in_use, values = _operands(context, builder, signature, arguments)
        distances, infinite = (
            _call(builder, "llvm.fabs", _DOUBLES, builder.fsub(keys, values)),
            _DOUBLES([math.inf] * BINS),
        )
        counts = builder.and_(in_use, builder.fcmp_ordered("<", distances, infinite))  # which leaves no NaN
        distances = builder.select(counts, distances, infinite)
        least = _call(builder, "llvm.vector.reduce.fmin", ir.DoubleType(), distances, fastmath=("nnan", "nsz"))
        hits = builder.bitcast(builder.fcmp_ordered("==", distances, _repeated(builder, least)), _MASK)
        place = builder.zext(builder.cttz(hits, cgutils.false_bit), ir.IntType(64))
        return context.make_tuple(builder, result, [place, least])

    return result(row, types.int64, types.int64, types.float64), generate


@_intrinsic
def count_above(_: Any, row: Any, first: Any, used: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys, in_use, values = _operands(context, builder, signature, arguments)
        above = builder.bitcast(builder.and_(in_use, builder.fcmp_ordered(">", keys, values)), _MASK)
        return builder.zext(builder.ctpop(above), ir.IntType(64))

    return types.int64(row, types.int64, types.int64, types.float64), generate
