"""How hot loops are compiled, and the two machine instructions that Numba does not offer.

Numba keys a cached function on its own file alone, so a kernel calls only kernels of that file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from propense.core.kernel_cache import enable_cache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: bool) -> Function:
    """Compile on first call, release the interpreter lock, and cache the machine code."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    enable_cache(dispatcher)
    return cast("Function", dispatcher)


def bare_kernel(function: Function) -> Function:
    """A kernel that makes no arrays. It counts no references to those it is given, which costs a lock each time."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile into each calling kernel."""
    return cast("Function", numba.njit(inline="always", error_model="numpy")(function))


def _prefetch(_typing: Any, array: Any, _index: Any) -> Any:
    """Start loading the element at a flat index of a contiguous array."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        builder.call(call, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), generate


def _load_word(_typing: Any, _address: Any) -> Any:
    """Read the eight bytes at an address, as one integer."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.uint64), generate


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
load_word: Callable[[Any], Any] = intrinsic(_load_word)
