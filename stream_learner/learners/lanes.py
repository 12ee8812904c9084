"""Four float32 values that kernels compute with as one, in a vector register.

Numba vectorises long loops only, so four scalar lanes would cost four times as much.
Lanes take +, -, * and / with lanes, and exist only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 4
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, row: Any, start: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, row).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


def _is_row(row: Any) -> bool:
    return (row.dtype, row.ndim, row.layout) == (types.float32, 1, "C")


@_intrinsic
def load(_: Any, row: Any, start: Any) -> Any:
    """`row[start : start + 4]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, *arguments), align=4, typ=_VECTOR)

    return (_lanes(row, types.intp), generate) if _is_row(row) else None


@_intrinsic
def store(_: Any, row: Any, start: Any, value: Any) -> Any:
    """`row[start : start + 4] = value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, *arguments[:2]), align=4)

    return (types.void(row, types.intp, _lanes), generate) if _is_row(row) else None


@_intrinsic
def spread(_: Any, value: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, arguments[0], ir.IntType(32)(lane))
        return vector

    return _lanes(types.float32), generate


def _call(name: str, builder: Any, arguments: Any) -> Any:
    shape = ir.FunctionType(_VECTOR, [_VECTOR] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v4f32"), arguments)


@_intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _lanes(_lanes), lambda _, builder, __, arguments: _call("sqrt", builder, arguments)


@_intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _, builder, __, arguments: _call("minnum", builder, arguments)


def _define(symbol: Any, instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
