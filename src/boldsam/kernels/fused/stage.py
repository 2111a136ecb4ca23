"""A stage is a Python function that writes the LLVM code for one item of a layer's work.

    def double(code, item, values: Floats, *, channels: int) -> None: ...
    with Runner(target, threads) as run:
        run(double, len(values), values, channels=32)

Positional arguments are read when the stage runs, and keyword arguments are compiled in. No item
reads what another writes, and items follow from shapes alone, so threads change no result.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Self

from boldsam._core.code_cache import source_digest
from boldsam._core.jit import load_functions, this_machine
from boldsam._core.llvm import ADDRESS, F32, I8, I32, I64, VOID, Code, Pointer, Value
from boldsam.kernels.fused._team import team
from boldsam.kernels.fused.targets import Target

LANES = 16
_CACHE_LINE, _BYTES_AHEAD = 64, 3072

# A stage's arguments. An array is contiguous, and has a `data_ptr()`, or is None for absent.
Floats = Annotated[Pointer, ADDRESS, F32]
Words = Annotated[Pointer, ADDRESS, I32]
Bytes = Annotated[Pointer, ADDRESS, I8]
Count = Annotated[Value, I64, None]
Real = Annotated[Value, F32, None]

Stage = Callable[..., None]

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


def is_given(array: Pointer) -> Value:
    return Value(array.code, array.code.builder.ptrtoint(array.raw, I64)) > 0


def clear(array: Pointer, count: int) -> None:
    """Zero so many elements, a multiple of `LANES`."""
    with array.code.loop(0, count, LANES) as at:
        (array + at).store(array.code.constant(0, array.element, LANES))


def in_order(array: Pointer, lanes: int = LANES, ahead: Value | int | None = None) -> Pointer:
    """Return the pointer, and prefetch the elements `ahead` of it. The CPU stops at each page."""
    size = 4 if array.element == F32 else array.element.width // 8
    soon = array + (_BYTES_AHEAD // size if ahead is None else ahead)
    for line in range(0, lanes, _CACHE_LINE // size):
        array.code.call("llvm.prefetch.p0", VOID, (soon + line).raw, I32(0), I32(2), I32(1))
    return array


def add_to(array: Pointer, value: Value) -> None:
    array.store(array.load(value.lanes) + value)


def larger_size(first: Value, second: Value) -> Value:
    """Return max(|first|, |second|), or NaN if either is. As integers, NaNs lie above infinity."""
    one, other = (v.intrinsic("fabs").viewed_as(I32, v.lanes) for v in (first, second))
    return one.at_least(other).viewed_as(F32, first.lanes)


class _Compiled:
    def __init__(self, stage: Stage, target: Target, fixed: dict[str, Any]) -> None:
        parameters = inspect.signature(stage).parameters
        kinds = [
            parameter.annotation.__metadata__
            for parameter in list(parameters.values())[2:]
            if parameter.kind != parameter.KEYWORD_ONLY
        ]
        fixed = fixed | {"target": target} if "target" in parameters else fixed

        def emit(module: Any) -> None:
            code = Code.define(module, "stage", ADDRESS, I64, I64)
            operands, start, stop = code.arguments
            arguments: list[Pointer | Value] = []
            for index, (kind, element) in enumerate(kinds):
                value = (Pointer(code, operands.raw, I64) + index).to(kind).load()
                arguments.append(value if element is None else Pointer(code, value.raw, element))
            with code.loop(start, stop) as item:
                stage(code, item, *arguments, **fixed)
            code.builder.ret_void()

        key = stage.__module__, stage.__name__, fixed, source_digest(__file__)
        self._loaded = load_functions(key, emit, this_machine(target.shuns))
        self.address = self._loaded("stage")
        self.call = _FUNCTION(self.address)
        self.pack = struct.Struct("".join("f4x" if kind == F32 else "q" for kind, _ in kinds)).pack
        self.are_arrays = [element is not None for _, element in kinds]


@cache
def _compiled(stage: Stage, target: Target, /, **fixed: Any) -> _Compiled:
    return _Compiled(stage, target, fixed)


class Runner:
    """Runs stages in order, and compiles each at its first use. It checks no shape.

    Call it inside `with runner:`. Until that block ends a stage may still be running, so nothing
    but other stages may touch its arrays.
    """

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self._threads = target, threads

    def __enter__(self) -> Self:
        self._team = team() if self._threads > 1 else None
        if self._team:
            self._team.muster(self._threads)
        return self

    def __exit__(self, *error: object) -> None:
        if self._team:
            self._team.finish()

    def __call__(self, stage: Stage, items: int, *arguments: Any, **fixed: Any) -> None:
        compiled = _compiled(stage, self.target, **fixed)
        operands = compiled.pack(
            *[
                0 if argument is None else argument.data_ptr() if is_array else argument
                for argument, is_array in zip(arguments, compiled.are_arrays, strict=True)
            ]
        )
        if self._team:
            # With its code, which the cache drops if another thread compiled the stage too.
            self._team.post(compiled.address, operands, items, (compiled, arguments))
        else:
            compiled.call(operands, 0, items)
