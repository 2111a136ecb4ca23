"""Compiling kernels, and the vector code within them."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from boldsam._core.code_cache import source_digest
from boldsam._core.llvm import ADDRESS, I64, Code, Pointer, Value


class _DiskCache(FunctionCache):
    """Numba's disk cache, keyed on all of the kernels' files, since vector code lies in several."""

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), source_digest(__file__))

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial function that releases the GIL.

    There is no fastmath: a flip must follow from a gradient exactly as it does in plain torch.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        dispatcher._cache = _DiskCache(function)
    return dispatcher


def vector_code(emit: Callable[..., None]) -> Callable[..., None]:
    """Let kernels call `emit(code, ...)`, without its `code`, to have its LLVM code inlined.

    A contiguous array reaches it as a `Pointer`, and a number as a `Value`: 64 bits, if whole.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(builder)

        def wrapped(kind: Any, raw: Any) -> Pointer | Value:
            if not isinstance(kind, types.Array):
                return Value(code, raw)
            start = builder.gep(context.make_array(kind)(context, builder, raw).data, [I64(0)])
            start.type = ADDRESS  # Numba's pointers are typed, and llvmlite skips a cast of them.
            return Pointer(code, start, context.get_data_type(kind.dtype))

        emit(code, *map(wrapped, signature.args, arguments))

    @wraps(emit)
    def typed(typing: Any, *kinds: Any) -> Any:
        widened = (types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)
        return types.void(*widened), lower

    return intrinsic(typed)
