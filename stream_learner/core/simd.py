"""Arithmetic on several floats at a time: SIMD vectors, and at the end of the file, loops over float32 arrays.

A vector is a few floats in a register, and exists only inside kernels. It takes +, -, *, /, `math.sqrt` and an index.
Beside a longer vector, a number or a shorter vector is repeated. The `emit_` functions write LLVM instructions.

LLVM vectorises plain loops, such as `dot`, which pays only for long arrays. The `padded_` ones are for short arrays,
which are padded with zeros to whole vectors.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_learner.core.jit import Array, inline

LANES, WIDE = 4, 8  # the floats in a vector, and in a wide one
Vector: TypeAlias = Any
# A vector's size must be known when compiling, as the length of a tuple is. So it is given as a tuple with one item
# for each set of `LANES` floats.
Sets: TypeAlias = tuple[int, ...]
ONE_SET, TWO_SETS = (0,), (0, 0)
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic  # with a type, for mypy
_INDEX = ir.IntType(32)
_LOG_2 = math.log(2)


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type of a vector of `width` floats."""

    def __init__(self, item: Any, width: int) -> None:
        self.item, self.width = item, width
        self.compiled = ir.VectorType(ir.FloatType() if item == types.float32 else ir.DoubleType(), width)
        super().__init__(f"Vector({width} x {item})")


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.compiled))


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int], other: Any = None) -> Any:
    return builder.shuffle_vector(vector, other or vector, ir.VectorType(_INDEX, len(lanes))(lanes))


def emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    """Return a vector that holds a number in each of `width` lanes."""
    first = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, _INDEX(0))
    return _emit_shuffle(builder, first, [0] * width)


def emit_call(builder: Any, name: str, vector: Any, result: Any = None, **options: Any) -> Any:
    """Call one of LLVM's functions of a vector, such as `llvm.fabs`. By default its result has the vector's type."""
    shape = ir.FunctionType(result or vector.type, [vector.type])
    name += f".v{vector.type.count}{vector.type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [vector], **options)


def emit_address(context: Any, builder: Any, signature: Any, arguments: Any, vector_type: Any, stride: int) -> Any:
    """Return a pointer to a vector in an intrinsic's first argument, at `stride` items times its second."""
    array, index = arguments[:2]
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(stride))]), vector_type.as_pointer())


@intrinsic
def zeros(_: Any, dtype: Any, sets: Any) -> Any:
    """Return a vector of zeros."""
    kind = VectorType(dtype.dtype, LANES * len(sets))
    return kind(dtype, sets), lambda *_: kind.compiled(None)


@intrinsic
def load_sets(_: Any, array: Any, index: Any, sets: Any) -> Any:
    """Return the `index`-th vector of a contiguous array, which is taken as a series of vectors of this size."""
    kind = VectorType(array.dtype, LANES * len(sets))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_address(context, builder, signature, arguments, kind.compiled, kind.width)
        return builder.load(address, align=4, typ=kind.compiled)

    return (kind(array, types.intp, sets), generate) if array.layout == "C" else None


@inline
def load(array: Array, index: int) -> Vector:
    """Return an array's `index`-th vector of `LANES` floats."""
    return load_sets(array, index, ONE_SET)


@inline
def load_wide(array: Array, index: int) -> Vector:
    """Return an array's `index`-th vector of `WIDE` floats."""
    return load_sets(array, index, TWO_SETS)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the `index`-th vector of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = emit_address(context, builder, signature, arguments, vector.compiled, vector.width)
        builder.store(arguments[2], address, align=4)

    fits = array.layout == "C" and array.dtype == vector.item
    return (types.void(array, types.intp, vector), generate) if fits else None


@intrinsic
def extended(_: Any, vector: Any, value: Any) -> Any:
    """Return a wide vector of doubles: the lanes of a float32 vector, then `value`, then zeros."""
    half, whole = VectorType(types.float64, LANES), VectorType(types.float64, WIDE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = builder.insert_element(half.compiled(None), arguments[1], _INDEX(0))
        return _emit_shuffle(builder, builder.fpext(arguments[0], half.compiled), list(range(WIDE)), rest)

    return whole(vector, types.float64), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            halves = (_emit_shuffle(builder, sums, list(range(first, first + half))) for first in (0, half))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, _INDEX(0))

    return vector.item(vector), generate


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    """Return 2 to the power of whole float32 numbers, by writing them into the bits of the exponent."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_INDEX, whole.width)
        exponents = builder.add(builder.fptosi(arguments[0], integers), integers([127] * whole.width))
        return builder.bitcast(builder.shl(exponents, integers([23] * whole.width)), whole.compiled)

    return whole(whole), generate


@inline
def exp(values: Vector) -> Vector:
    """Return the exponentials of float32 values from -80 to 80, to five digits."""
    whole = (values * (1 / _LOG_2) + 1.5 * 2**23) - 1.5 * 2**23  # a float32 that large has no fraction
    rest = values - whole * _LOG_2
    square = rest * rest
    return _power_of_two(whole) * (1 + rest + square * (1 / 2 + rest * (1 / 6) + square * (1 / 24 + rest * (1 / 120))))


def minimum(left: Vector, right: Vector) -> Vector:
    """Return the lesser of each pair of lanes, and `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """Return the greater of each pair of lanes, and `right` where either is NaN."""


def _emit_operand(context: Any, builder: Any, value: Any, kind: Any, to: VectorType) -> Any:
    """Repeat a number or a shorter vector until it has the type of an operation's result."""
    if isinstance(kind, VectorType):
        return _emit_shuffle(builder, value, [lane % kind.width for lane in range(to.width)])
    return emit_broadcast(builder, context.cast(builder, value, kind, to.item), to.width)


def _define(symbol: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let kernels apply an operator or a function to two operands, of which at least one is a vector."""

    def result(left, right):  # type: ignore[no-untyped-def]  # Numba reads this signature
        vectors = [kind for kind in (left, right) if isinstance(kind, VectorType)]
        return max(vectors, key=lambda kind: kind.width, default=None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_emit_operand(context, builder, *side, signature.return_type) for side in sides))

    type_callable(symbol)(lambda _: result)
    for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(symbol, *kinds)(generate)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(minimum, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
_define(maximum, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
type_callable(math.sqrt)(lambda _: lambda vector: vector if type(vector) is VectorType else None)
lower_builtin(math.sqrt, VectorType)(lambda _, builder, __, operands: emit_call(builder, "llvm.sqrt", *operands))
type_callable(operator.getitem)(lambda _: lambda vector, index: vector.item if type(vector) is VectorType else None)
lower_builtin(operator.getitem, VectorType, types.Integer)(lambda _, builder, __, both: builder.extract_element(*both))


@numba.njit(fastmath={"reassoc"}, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def _add_in_any_order(left: np.float32, right: np.float32) -> np.float32:
    """Add, and let LLVM reorder the sum. The order is fixed when compiling, so results still repeat bit for bit."""
    return left + right


@inline
def dot(short: Array, other: Array) -> float:
    """Return the dot product of `short` and the start of `other`."""
    result = np.float32(0)
    for index in range(len(short)):
        result = _add_in_any_order(result, short[index] * other[index])
    return float(result)


@inline
def add_scaled(array: Array, factor: float, other: Array, size: int) -> None:
    """Add `factor * other` to the first `size` items of an array."""
    single = np.float32(factor)
    for index in range(size):
        array[index] += single * other[index]


@inline
def fill(array: Array, value: float) -> None:
    for index in range(len(array)):
        array[index] = value


def padded(size: int) -> int:
    """Round a size up to whole wide vectors."""
    return -(-size // WIDE) * WIDE


@inline
def padded_dot(row: Array, first: int, values: Array, count: int) -> float:
    """Return the dot product of `count` wide vectors of values with those of a row from its `first` on."""
    sums = zeros(np.float32, TWO_SETS)
    for index in range(count):
        sums = sums + load_wide(row, first + index) * load_wide(values, index)
    return float(total(sums))


@inline
def padded_add_scaled(row: Array, first: int, factor: float, values: Array, count: int) -> None:
    """Add `factor` times `count` wide vectors of values to those of a row from its `first` on."""
    for index in range(count):
        store(row, first + index, load_wide(row, first + index) + load_wide(values, index) * np.float32(factor))
