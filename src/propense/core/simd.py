"""Vectors of a fixed number of floats for kernels, held in the processor's vector registers.

Loops over a dozen regions are too short for the compiler to vectorise well. With these, a kernel adds a
whole row of weights at once. The length is part of the type, so it is passed as `lanes(n)`, and a kernel is
compiled once for each length. LLVM picks the instructions, so any processor will do.
"""

import math
import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

Lanes: TypeAlias = tuple[int, ...]
Vector: TypeAlias = Any
"""A vector inside a kernel. It supports ``+ - * /`` with another vector or a number."""

_INT = ir.IntType(32)
_FLOAT32_EXPONENT_BIAS = 127
_FLOAT32_MANTISSA_BITS = 23
_LOG2_HIGH = 0.693359375
"""The leading bits of ``log(2)``: so few that its product with a whole number is exact (Cody and Waite's reduction)."""
_TAYLOR_DEGREE = 6


def lanes(count: int) -> Lanes:
    """Encode a vector length as a tuple of that length, which Numba knows at compile time."""
    return (0,) * count


class _VectorType(types.Type):
    """Numba's type for a vector, held as pieces of 8, 4, 2 and 1 lanes. LLVM handles other lengths lane by lane."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.sizes = [8] * (count // 8) + [size for size in (4, 2, 1) if count & size]
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.LiteralStructType([ir.VectorType(element, size) for size in vector.sizes]))


def _pieces(context: Any, builder: Any, value: Any, value_type: Any, vector: _VectorType) -> list[Any]:
    """Return the LLVM pieces of `value`, which is a vector or else a number to repeat in every lane."""
    if value_type == vector:
        return [builder.extract_value(value, index) for index in range(len(vector.sizes))]
    number = context.cast(builder, value, value_type, vector.dtype)
    pieces = []
    for piece_type in context.get_value_type(vector).elements:
        empty = ir.Constant(piece_type, ir.Undefined)
        first_lane = ir.Constant(ir.VectorType(_INT, piece_type.count), None)
        pieces.append(builder.shuffle_vector(builder.insert_element(empty, number, _INT(0)), empty, first_lane))
    return pieces


def _pointers(context: Any, builder: Any, table: Any, arguments: Any, vector: _VectorType) -> list[Any]:
    """Return a pointer for each piece of the vector at ``table[row, column]``, the first three `arguments`."""
    array = context.make_array(table)(context, builder, arguments[0])
    index = builder.add(builder.mul(arguments[1], builder.extract_value(array.shape, 1)), arguments[2])
    first = builder.gep(array.data, [index])
    piece_types = context.get_value_type(vector).elements
    offsets = accumulate(vector.sizes[:-1], initial=0)
    return [
        builder.bitcast(builder.gep(first, [_INT(offset)]), piece_type.as_pointer())
        for offset, piece_type in zip(offsets, piece_types, strict=True)
    ]


def _load(_typing: Any, table: Any, _row: Any, _column: Any, length: Any) -> Any:
    """Load ``table[row, column : column + len(length)]`` from a C-contiguous table, without bounds checks."""
    vector = _VectorType(table.dtype, len(length))

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, table, arguments, vector)
        return cgutils.make_anonymous_struct(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return vector(table, types.intp, types.intp, length), generate


def _store(_typing: Any, table: Any, _row: Any, _column: Any, vector: Any) -> Any:
    """Write a vector to a C-contiguous table in place, from ``table[row, column]`` on, without bounds checks."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for index, pointer in enumerate(_pointers(context, builder, table, arguments, vector)):
            builder.store(builder.extract_value(arguments[3], index), pointer, align=4)

    if table.dtype != vector.dtype:
        return None  # Numba then reports a typing error.
    return types.void(table, types.intp, types.intp, vector), generate


def _zeros(_typing: Any, table: Any, length: Any) -> Any:
    """Return a vector of zeros, of the type of the table's elements."""
    vector = _VectorType(table.dtype, len(length))
    return vector(table, length), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _elementwise(build: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an elementwise intrinsic of two vectors, or a vector and a number, from ``build(builder, a, b)``."""

    def typed(_typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _VectorType) else right

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            sides = (
                _pieces(context, builder, arguments[index], kind, vector) for index, kind in enumerate((left, right))
            )
            return cgutils.make_anonymous_struct(builder, [build(builder, *pair) for pair in zip(*sides, strict=True)])

        return vector(left, right), generate

    return intrinsic(typed)


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic that reduces a vector to a number by ``combine(builder, a, b)``, in a fixed order."""

    def typed(_typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            # Pieces of one length are combined, and the longest is halved, until one lane is left.
            pieces = _pieces(context, builder, arguments[0], vector, vector)
            while len(pieces) > 1 or pieces[0].type.count > 1:
                size = pieces[0].type.count
                if len(pieces) > 1 and pieces[1].type.count == size:
                    pieces[:2] = [combine(builder, *pieces[:2])]
                else:
                    halves = range(size // 2), range(size // 2, size)
                    picks = (ir.Constant(ir.VectorType(_INT, len(half)), list(half)) for half in halves)
                    pieces[:1] = [builder.shuffle_vector(pieces[0], pieces[0], pick) for pick in picks]
            return builder.extract_element(pieces[0], _INT(0))

        return vector.dtype(vector), generate

    return intrinsic(typed)


def _overload_operator(symbol: Any, instruction: str) -> None:
    """Overload a Python operator for vectors with an LLVM instruction, which may fuse into a multiply-add."""
    apply = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def implementation(left: Any, right: Any) -> Any:
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: apply(left, right)  # noqa: PLW0108
        return None

    overload(symbol, strict=False)(implementation)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _exp(_typing: Any, vector: Any) -> Any:
    """Return the exponential of each lane. The values must lie from -80 to 80."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pieces = _pieces(context, builder, arguments[0], vector, vector)
        return cgutils.make_anonymous_struct(builder, [_exp_of_piece(builder, piece) for piece in pieces])

    return vector(vector), generate


def _exp_of_piece(builder: Any, x: Any) -> Any:
    """Emit ``exp(x) = 2^k * exp(r)``, where ``k = round(x / log 2)`` and ``r = x - k * log 2``.

    In Float32, ``2^k`` is built from its bits and ``exp(r)`` is a Taylor series. Float64 calls the C library.
    """

    def call(name: str, *arguments: Any) -> Any:
        function_type = ir.FunctionType(x.type, [x.type] * len(arguments))
        suffix = x.type.element.intrinsic_name
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{x.type.count}{suffix}")
        return builder.call(function, arguments)

    def constant(value: float, kind: Any = x.type) -> Any:
        return ir.Constant(kind, [value] * x.type.count)

    if isinstance(x.type.element, ir.DoubleType):
        return call("exp", x)
    k = call("floor", call("fmuladd", x, constant(1 / math.log(2)), constant(0.5)))
    r = call("fmuladd", k, constant(-_LOG2_HIGH), x)
    r = call("fmuladd", k, constant(_LOG2_HIGH - math.log(2)), r)
    series = constant(1 / math.factorial(_TAYLOR_DEGREE))
    for power in reversed(range(_TAYLOR_DEGREE)):
        series = call("fmuladd", series, r, constant(1 / math.factorial(power)))
    integers = ir.VectorType(_INT, x.type.count)
    exponent = builder.add(builder.fptosi(k, integers), constant(_FLOAT32_EXPONENT_BIAS, integers))
    bits = builder.shl(exponent, constant(_FLOAT32_MANTISSA_BITS, integers))
    return builder.fmul(series, builder.bitcast(bits, x.type))


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")

load: Callable[[Any, Any, Any, Lanes], Vector] = intrinsic(_load)
store: Callable[[Any, Any, Any, Vector], None] = intrinsic(_store)
zeros: Callable[[Any, Lanes], Vector] = intrinsic(_zeros)
reduce_sum: Callable[[Vector], Any] = _reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max: Callable[[Vector], Any] = _reduction(_greater)
exp: Callable[[Vector], Vector] = intrinsic(_exp)
maximum: Callable[[Vector, Any], Vector] = _elementwise(_greater)
minimum: Callable[[Vector, Any], Vector] = _elementwise(_lesser)
