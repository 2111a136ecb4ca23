"""Compiles the integer Fourier transform for this CPU, as NumPy is slow at it."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from boldsam._core.code_cache import source_digest
from boldsam._core.jit import load_functions, this_machine
from boldsam._core.llvm import ADDRESS, I32, I64, Code, Pointer, Value

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 6)


def _down(x: Value, bits: Value | int) -> Value:
    """Shift a number of either sign to the right."""
    return Value(x.code, x.code.builder.ashr(*x.paired(bits)))


def _turned(real: Value, imaginary: Value, turn: Pointer, bits: int) -> tuple[Value, Value]:
    cosine, sine = turn[0], turn[1]
    along, across = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    return _down(along, bits), _down(across, bits)


def _power(real: Value, imaginary: Value) -> Value:
    real, imaginary = _down(real, 2), _down(imaginary, 2)
    return real * real + imaginary * imaginary


def _emit_pass(code: Code, z: Pointer, turns: Pointer, size: int, span: int, bits: int) -> None:
    """Join transforms of `span` points in pairs."""
    with code.loop(0, span) as k, code.loop(2 * k, size, 4 * span) as at:
        a, b = z + at, z + (at + 2 * span)
        turned = _turned(b[0], b[1], turns + k * (size // span), bits)
        for part, (own, other) in enumerate(zip((a[0], a[1]), turned, strict=True)):
            (a + part).store(own + other)
            (b + part).store(own - other)


def _emit_powers(
    code: Code, z: Pointer, turns: Pointer, size: int, bits: int, out: Pointer
) -> None:
    """Turn the transform of the even samples plus i times the odd ones into the powers."""
    out.store(_power(z[0] + z[1], code.constant(0)))
    (out + size // 2).store(_power(z[0] - z[1], code.constant(0)))
    with code.loop(1, size // 4 + 1) as k:
        a, b = z + 2 * k, z + (size - 2 * k)
        along, across = _turned(_down(a[1] + b[1], 1), _down(b[0] - a[0], 1), turns + 2 * k, bits)
        even, odd = _down(a[0] + b[0], 1), _down(a[1] - b[1], 1)
        (out + k).store(_power(even + along, odd + across))
        (out + (size // 2 - k)).store(_power(even - along, odd - across))


def _emit(size: int, bits: int, module: Any) -> None:
    code = Code.define(module, "powers", I64, I64, *[ADDRESS] * 6)
    count, frame, *given = code.arguments
    frames, taper, shifts, turns, order = (Pointer(code, own.raw, I32) for own in given[:-1])
    z, out = code.scratch(I64, size), Pointer(code, given[-1].raw, I64)
    with code.loop(0, count) as row:
        samples, shift = frames + row * frame, shifts[row]
        half = code.constant(1) << shift - 1
        with code.loop(0, frame) as at:
            (z + order[at]).store(_down(samples[at] * taper[at] + half, shift))
        with code.loop(frame, size) as at:
            (z + order[at]).store(code.constant(0))
        for doublings in range(size.bit_length() - 2):
            _emit_pass(code, z, turns, size, 1 << doublings, bits)
        _emit_powers(code, z, turns, size, bits, out + row * (size // 2 + 1))
    code.builder.ret_void()


@cache
def _loaded(size: int, bits: int) -> Callable[..., int]:
    key = "fourier", size, bits, source_digest(__file__)
    return load_functions(key, partial(_emit, size, bits), this_machine())


def powers_of(size: int, bits: int, *arrays: np.ndarray) -> np.ndarray:
    """Run the kernel on frames, their taper and shifts, the turns, and each sample's place."""
    given = [np.ascontiguousarray(own, np.int32) for own in arrays]
    (count, frame), address_of = given[0].shape, _loaded(size, bits)
    assert frame == len(given[1]) <= size and count == len(given[2])
    found = np.empty((count, size // 2 + 1), np.int64)
    _KERNEL(address_of("powers"))(
        count, frame, *(own.ctypes.data for own in given), found.ctypes.data
    )
    return found
