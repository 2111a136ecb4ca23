"""Compiling kernels, and keeping the machine code on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target


def cpu_name() -> str:
    return cpu_target.target_context.codegen().magic_tuple()[1]


@cache
def cpu_features() -> frozenset[str]:
    """The instruction sets that Numba compiles for, as LLVM names them."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _DiskCache(FunctionCache):
    """Numba keys on the instruction set and one file; intrinsics live in the other files."""

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _source_digest())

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
