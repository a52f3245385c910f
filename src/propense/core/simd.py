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
"""Supports ``+ - * /`` with another vector or a number."""

_INT = ir.IntType(32)


def lanes(count: int) -> Lanes:
    """A length that is known when a kernel is compiled."""
    return (0,) * count


class _VectorType(types.Type):
    """Held as pieces of 8, 4, 2 and 1 lanes. LLVM takes vectors of other lengths apart lane by lane."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.sizes = [8] * (count // 8) + [size for size in (4, 2, 1) if count & size]
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.LiteralStructType([ir.VectorType(element, size) for size in vector.sizes]))


def _pieces(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> list[Any]:
    """Those of a vector, or of a number repeated in every lane."""
    if kind == vector:
        return [builder.extract_value(value, at) for at in range(len(vector.sizes))]
    number, pieces = context.cast(builder, value, kind, vector.dtype), []
    for shape in context.get_value_type(vector).elements:
        empty, first_lane = ir.Constant(shape, ir.Undefined), ir.Constant(ir.VectorType(_INT, shape.count), None)
        pieces.append(builder.shuffle_vector(builder.insert_element(empty, number, _INT(0)), empty, first_lane))
    return pieces


def _pointers(context: Any, builder: Any, table: Any, arguments: Any, vector: _VectorType) -> list[Any]:
    array = context.make_array(table)(context, builder, arguments[0])
    index = builder.add(builder.mul(arguments[1], builder.extract_value(array.shape, 1)), arguments[2])
    first, shapes = builder.gep(array.data, [index]), context.get_value_type(vector).elements
    offsets = accumulate(vector.sizes[:-1], initial=0)
    return [
        builder.bitcast(builder.gep(first, [_INT(offset)]), shape.as_pointer())
        for offset, shape in zip(offsets, shapes, strict=True)
    ]


def _load(_typing: Any, table: Any, _row: Any, _column: Any, length: Any) -> Any:
    """``table[row, column : column + length]`` of a C-contiguous table."""
    vector = _VectorType(table.dtype, len(length))

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, table, arguments, vector)
        return cgutils.make_anonymous_struct(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return vector(table, types.intp, types.intp, length), generate


def _store(_typing: Any, table: Any, _row: Any, _column: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for at, pointer in enumerate(_pointers(context, builder, table, arguments, vector)):
            builder.store(builder.extract_value(arguments[3], at), pointer, align=4)

    return (types.void(table, types.intp, types.intp, vector), generate) if table.dtype == vector.dtype else None


def _zeros(_typing: Any, table: Any, length: Any) -> Any:
    """Zeros of the type of a table's elements."""
    vector = _VectorType(table.dtype, len(length))
    return vector(table, length), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _lane_by_lane(build: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _VectorType) else right

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            sides = (_pieces(context, builder, arguments[at], kind, vector) for at, kind in enumerate((left, right)))
            return cgutils.make_anonymous_struct(builder, [build(builder, *pair) for pair in zip(*sides, strict=True)])

        return vector(left, right), generate

    return intrinsic(typed)


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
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


def _define(symbol: Any, instruction: str) -> None:
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: apply(left, right)  # noqa: PLW0108
        return None

    overload(symbol, strict=False)(choose)


def _greater(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def _lesser(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", one, other), one, other)


def _exp(_typing: Any, vector: Any) -> Any:
    """For values from -80 to 80."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pieces = _pieces(context, builder, arguments[0], vector, vector)
        return cgutils.make_anonymous_struct(builder, [_exp_of_piece(builder, piece) for piece in pieces])

    return vector(vector), generate


def _exp_of_piece(builder: Any, x: Any) -> Any:
    """In Float32: ``2^k`` by its bits, times a Taylor series for the rest. Float64 calls the C library."""

    def call(name: str, *arguments: Any) -> Any:
        shape, suffix = ir.FunctionType(x.type, [x.type] * len(arguments)), x.type.element.intrinsic_name
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{x.type.count}{suffix}")
        return builder.call(function, arguments)

    def constant(value: float, kind: Any = x.type) -> Any:
        return ir.Constant(kind, [value] * x.type.count)

    if isinstance(x.type.element, ir.DoubleType):
        return call("exp", x)
    k = call("floor", call("fmuladd", x, constant(1 / math.log(2)), constant(0.5)))
    # log 2 in two parts, of which the first has so few bits that its product is exact.
    rest = call("fmuladd", k, constant(0.693359375 - math.log(2)), call("fmuladd", k, constant(-0.693359375), x))
    series = constant(1 / math.factorial(6))
    for power in range(5, -1, -1):
        series = call("fmuladd", series, rest, constant(1 / math.factorial(power)))
    whole = ir.VectorType(_INT, x.type.count)
    bits = builder.shl(builder.add(builder.fptosi(k, whole), constant(127, whole)), constant(23, whole))
    return builder.fmul(series, builder.bitcast(bits, x.type))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

load: Callable[[Any, Any, Any, Lanes], Vector] = intrinsic(_load)
store: Callable[[Any, Any, Any, Vector], None] = intrinsic(_store)
zeros: Callable[[Any, Lanes], Vector] = intrinsic(_zeros)
total: Callable[[Vector], Any] = _reduction(lambda builder, one, other: builder.fadd(one, other))
largest: Callable[[Vector], Any] = _reduction(_greater)
exp: Callable[[Vector], Vector] = intrinsic(_exp)
at_least: Callable[[Vector, Any], Vector] = _lane_by_lane(_greater)
at_most: Callable[[Vector, Any], Vector] = _lane_by_lane(_lesser)
