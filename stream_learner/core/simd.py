"""A few floats that kernels compute with as one, in a vector register. Numba itself vectorises long loops only.

Vectors exist only inside kernels. They take +, -, *, / and an index. Beside a longer vector, a number or a
shorter vector is repeated.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stream_learner.core.jit import Array, inline

LANES = 4
Vector: TypeAlias = Any
Count: TypeAlias = tuple[int, ...]  # its length is the count, since that is part of the type that Numba compiles for
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_INDEX = ir.IntType(32)
_LOG_2 = float(np.log(2))


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any, width: int) -> None:
        self.item, self.width = item, width
        self.compiled = ir.VectorType(ir.FloatType() if item == types.float32 else ir.DoubleType(), width)
        super().__init__(f"Vector({width} x {item})")


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.compiled))


def _picked(builder: Any, vector: Any, places: list[int], other: Any = None) -> Any:
    return builder.shuffle_vector(vector, other or vector, ir.VectorType(_INDEX, len(places))(places))


def _repeated(context: Any, builder: Any, value: Any, kind: Any, to: VectorType) -> Any:
    if isinstance(kind, VectorType):
        return _picked(builder, value, [place % kind.width for place in range(to.width)])
    first = builder.insert_element(to.compiled(ir.Undefined), context.cast(builder, value, kind, to.item), _INDEX(0))
    return _picked(builder, first, [0] * to.width)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: VectorType) -> Any:
    row, index = arguments[:2]
    data = context.make_array(signature.args[0])(context, builder, row).data
    return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(kind.width))]), kind.compiled.as_pointer())


@_intrinsic
def load_many(_: Any, row: Any, index: Any, count: Any) -> Any:
    """The `index`-th vector of a row, where a vector is `count` sets of lanes."""
    kind = VectorType(row.dtype, LANES * len(count))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, kind), align=4, typ=kind.compiled)

    return (kind(row, types.intp, count), generate) if row.layout == "C" else None


@inline
def load(row: Array, index: int) -> Vector:
    return load_many(row, index, (0,))


@_intrinsic
def store(_: Any, row: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=4)

    return (types.void(row, types.intp, vector), generate) if (row.layout, row.dtype) == ("C", vector.item) else None


@_intrinsic
def extended(_: Any, lanes: Any, value: Any) -> Any:
    """Twice as many doubles: the lanes, then `value`, then zeros."""
    half, whole = VectorType(types.float64, LANES), VectorType(types.float64, 2 * LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = builder.insert_element(half.compiled(None), arguments[1], _INDEX(0))
        return _picked(builder, builder.fpext(arguments[0], half.compiled), list(range(whole.width)), rest)

    return whole(lanes, types.float64), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            sums = builder.fadd(*(_picked(builder, sums, list(range(first, first + half))) for first in (0, half)))
        return builder.extract_element(sums, _INDEX(0))

    return vector.item(vector), generate


@_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape, name = ir.FunctionType(vector.compiled, [vector.compiled]), f"v{vector.width}f{vector.item.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.sqrt.{name}"), arguments)

    return vector(vector), generate


@_intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_INDEX, whole.width)
        exponents = builder.add(builder.fptosi(arguments[0], integers), integers([127] * whole.width))
        return builder.bitcast(builder.shl(exponents, integers([23] * whole.width)), whole.compiled)

    return whole(whole), generate


@inline
def exp(values: Vector) -> Vector:
    """Of float32 values from -80 to 80, to five digits."""
    whole = (values * (1 / _LOG_2) + 1.5 * 2**23) - 1.5 * 2**23  # a float32 that large has no fraction
    rest = values - whole * _LOG_2
    square = rest * rest
    return _power_of_two(whole) * (1 + rest + square * (1 / 2 + rest * (1 / 6) + square * (1 / 24 + rest * (1 / 120))))


def _define(symbol: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    def result(left, right):  # type: ignore[no-untyped-def]  # Numba reads this signature
        vectors = [kind for kind in (left, right) if isinstance(kind, VectorType)]
        return max(vectors, key=lambda kind: kind.width, default=None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_repeated(context, builder, *side, signature.return_type) for side in sides))

    type_callable(symbol)(lambda _: result)
    for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(symbol, *kinds)(generate)


def minimum(left: Vector, right: Vector) -> Vector:
    """Lane by lane; `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """Likewise."""


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(minimum, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
_define(maximum, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
type_callable(operator.getitem)(lambda _: lambda vector, index: vector.item if type(vector) is VectorType else None)
lower_builtin(operator.getitem, VectorType, types.Integer)(lambda _, builder, __, both: builder.extract_element(*both))
