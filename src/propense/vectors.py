"""Vectors of a fixed number of floats for kernels, held in the processor's vector registers.

Loops over a dozen regions are too short for the compiler to vectorise well. With these, a kernel adds a
whole row of weights at once. The length is part of the type, so it is passed as `lanes(n)`, and a kernel is
compiled once for each length. LLVM picks the instructions, so any processor will do.
"""

import math
import operator
from collections.abc import Callable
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
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _pointer(context: Any, builder: Any, table: Any, arguments: Any, vector: _VectorType) -> Any:
    array = context.make_array(table)(context, builder, arguments[0])
    index = builder.add(builder.mul(arguments[1], builder.extract_value(array.shape, 1)), arguments[2])
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(vector).as_pointer())


def _load(_typing: Any, table: Any, _row: Any, _column: Any, length: Any) -> Any:
    """``table[row, column : column + length]`` of a C-contiguous table."""
    vector = _VectorType(table.dtype, len(length))

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, table, arguments, vector), align=4)

    return vector(table, types.intp, types.intp, length), generate


def _store(_typing: Any, table: Any, _row: Any, _column: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, table, arguments, vector), align=4)

    return (types.void(table, types.intp, types.intp, vector), generate) if table.dtype == vector.dtype else None


def _zeros(_typing: Any, table: Any, length: Any) -> Any:
    """Zeros of the type of a table's elements."""
    vector = _VectorType(table.dtype, len(length))
    return vector(table, length), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    if kind == vector:
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, vector.dtype), _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, vector.count), None))


def _lane_by_lane(build: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _VectorType) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return build(builder, *(_spread(context, builder, value, kind, vector) for value, kind in pairs))

        return vector(left, right), generate

    return intrinsic(typed)


def _define(symbol: Any, instruction: str) -> None:
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: apply(left, right)  # noqa: PLW0108
        return None

    overload(symbol, strict=False)(choose)


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    vector = arguments[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, fastmath=flags)


def _total(_typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        return _call(builder, "vector.reduce.fadd", element, element(-0.0), arguments[0], flags=("reassoc",))

    return vector.dtype(vector), generate


def _largest(_typing: Any, vector: Any) -> Any:
    """The largest of the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", arguments[0].type.element, arguments[0], flags=("nnan",))

    return vector.dtype(vector), generate


def _exp(_typing: Any, vector: Any) -> Any:
    """For values from -80 to 80. In Float32: ``2^k`` by its bits, times a Taylor series for the rest."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        if vector.dtype == types.float64:
            return _call(builder, "exp", x.type, x)
        whole = ir.VectorType(_INT, vector.count)

        def constant(value: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [value] * vector.count)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, "fmuladd", x.type, a, b, c)

        k = _call(builder, "floor", x.type, multiply_add(x, constant(1 / math.log(2)), constant(0.5)))
        # log 2 in two parts, of which the first has so few bits that its product is exact.
        rest = multiply_add(k, constant(0.693359375 - math.log(2)), multiply_add(k, constant(-0.693359375), x))
        series = constant(1 / math.factorial(6))
        for power in range(5, -1, -1):
            series = multiply_add(series, rest, constant(1 / math.factorial(power)))
        bits = builder.shl(builder.add(builder.fptosi(k, whole), constant(127, whole)), constant(23, whole))
        return builder.fmul(series, builder.bitcast(bits, x.type))

    return vector(vector), generate


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

load: Callable[[Any, Any, Any, Lanes], Vector] = intrinsic(_load)
store: Callable[[Any, Any, Any, Vector], None] = intrinsic(_store)
zeros: Callable[[Any, Lanes], Vector] = intrinsic(_zeros)
total: Callable[[Vector], Any] = intrinsic(_total)
largest: Callable[[Vector], Any] = intrinsic(_largest)
exp: Callable[[Vector], Vector] = intrinsic(_exp)
at_least: Callable[[Vector, Any], Vector] = _lane_by_lane(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
at_most: Callable[[Vector, Any], Vector] = _lane_by_lane(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
