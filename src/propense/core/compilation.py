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
    """Compile a function with Numba on its first call. It releases the GIL, and its machine code is cached on disk."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    enable_cache(dispatcher)
    return cast("Function", dispatcher)


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that allocates no arrays, without the reference counting that costs a lock for each array."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it."""
    return cast("Function", numba.njit(inline="always", error_model="numpy")(function))


def _prefetch(_typing: Any, array: Any, _index: Any) -> Any:
    """Start loading the element at a flat index of a contiguous array."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        llvm_prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # The flags mean: for reading, into every level of the cache, as data.
        builder.call(llvm_prefetch, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate


def _load_word(_typing: Any, _address: Any) -> Any:
    """Read the eight bytes at an address, as one integer."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.uint64), generate


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
load_word: Callable[[Any], Any] = intrinsic(_load_word)
