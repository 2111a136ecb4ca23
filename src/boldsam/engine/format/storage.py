"""Tensors as bytes. Each takes the narrowest form that holds it exactly, so nothing is rounded."""

import math
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.format.golay import WORD_BITS, is_mendable, mended, with_checks
from boldsam.engine.format.shapes import TYPE_NAMES, require

_WIDTHS = {"bits": 1, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "float16": 16, "float32": 32}
_WHOLE = ("int8", "int16")
_FORMS = {
    "bits": ("bits",),
    "int32": (*_WHOLE, "int32"),
    "float32": ("int4", *_WHOLE, "float16", "float32"),
}
_MOST_EXPONENT = 200
PROTECTED, MOST_PROTECTED_BITS = "protected", 24


def _exponent(values: np.ndarray) -> int:
    """Return the power of two that brings the largest finite value just within float16."""
    return int(np.frexp(np.abs(values[np.isfinite(values)]).max(initial=0))[1]) - 15


def as_float16(values: np.ndarray) -> np.ndarray:
    """Round float32 values to the nearest that the stored form float16 holds."""
    exponent = _exponent(values)
    with np.errstate(over="ignore"):
        return np.ldexp(np.ldexp(values, -exponent).astype(np.float16).astype("f"), exponent)


def form_of(tensor: np.ndarray) -> str:
    if tensor.dtype == bool:
        return "bits"
    if (tensor == tensor.round()).all():
        for form in _WHOLE:
            if -(end := 1 << _WIDTHS[form] - 1) <= tensor.min() and tensor.max() < end:
                return form
    is_half = tensor.dtype.kind == "f" and np.array_equal(as_float16(tensor), tensor)
    return "float16" if is_half else TYPE_NAMES[tensor.dtype]


def _fixed_point(values: np.ndarray, bits: int) -> tuple[np.ndarray, int]:
    """Round values to whole numbers of so many bits, and return those with their power of two."""
    if values.dtype.kind != "f":
        return values.astype(np.int64), 0
    exponent, most = _exponent(values) + 16 - bits, (1 << bits - 1) - 1
    whole = np.ldexp(values.astype(float), -exponent).round().clip(-most, most)
    return whole.astype(np.int64), exponent


def as_fixed_point(values: np.ndarray, bits: int) -> np.ndarray:
    """Round float32 values to the nearest whole numbers of so many bits, times a power of two."""
    return np.ldexp(*_fixed_point(values, bits)).astype("f")


def low_zeros(whole: np.ndarray) -> int:
    """Count the low bits that are 0 in every one of these whole numbers."""
    either = int(np.bitwise_or.reduce(whole, None))
    return max((either & -either).bit_length() - 1, 0)


def protected_bytes(size: int, bits: int) -> int:
    return 3 * -(-size * bits // WORD_BITS)


def _bytes_of(form: str, size: int) -> int:
    return -(-size * _WIDTHS[form] // 8)


def _with_check_bits(bits: np.ndarray) -> bytes:
    return np.packbits(with_checks(bits), bitorder="little").tobytes()


def stored(tensor: np.ndarray, protected: int | None = None) -> tuple[dict[str, Any], bytes]:
    """Encode a tensor, and return the description of its form together with its bytes."""
    form, flat = form_of(tensor), tensor.ravel()
    if protected:
        whole, exponent = _fixed_point(flat, protected)
        bits = (whole[:, None] >> np.arange(protected) & 1).astype(np.uint8).ravel()
        return {"form": PROTECTED, "exponent": exponent, "width": protected}, _with_check_bits(bits)
    if form == "bits":
        return {"form": form}, np.packbits(flat, bitorder="little").tobytes()
    if form == "int8" and tensor.ndim == 4 and tensor.dtype.kind == "f" and abs(flat).max() < 8:
        halves = np.pad(flat, (0, flat.size % 2)).astype(np.int8) & 15
        return {"form": "int4"}, (halves[::2] | halves[1::2] << 4).tobytes()
    zeros = low_zeros(flat) if tensor.dtype.kind == "i" else 0
    if zeros and (shorter := form_of(flat >> zeros)) != form:
        return {"form": shorter, "exponent": zeros}, stored(flat >> zeros)[1]
    if form == "float16" and flat.size > 1 and np.array_equal(as_fixed_point(flat, 8), flat):
        whole, exponent = _fixed_point(flat, 8)
        return {"form": "int8", "exponent": exponent}, whole.astype(np.int8).tobytes()
    if form == "float16":
        exponent = _exponent(flat)
        return {"form": form, "exponent": exponent}, np.ldexp(flat, -exponent).astype(
            "<f2"
        ).tobytes()
    return {"form": form}, flat.astype(np.dtype(form).newbyteorder("<")).tobytes()


class Part(NamedTuple):
    """The stored bytes of one tensor, after any mending."""

    role: str
    content: bytes
    is_protected: bool
    is_mended: bool = True


class Stream:
    """Tensors that lie end to end, read in their order. `parts` has those that were read."""

    def __init__(self, content: np.ndarray) -> None:
        self.rest, self.parts = content, list[Part]()

    def _next(self, what: str, length: int) -> np.ndarray:
        require(length <= len(self.rest), f"{what} is missing")
        own, self.rest = self.rest[:length].copy(), self.rest[length:]
        return own

    def take(
        self, key: str, kind: str, shape: list[int], form: str, exponent: int = 0, width: int = 0
    ) -> np.ndarray:
        """Read the next tensor. Its `key` ends in its role, as "3.weight" does."""
        what, role = f"the tensor {key!r:.40}", key.rpartition(".")[2]
        is_protected = form == PROTECTED and kind in _FORMS and 0 < width <= MOST_PROTECTED_BITS
        is_known = is_protected or (form in _FORMS.get(kind, ()) and not width)
        require(is_known and abs(exponent) <= _MOST_EXPONENT, f"{what} has an unknown form")
        size = math.prod(shape)
        if is_protected:
            own = np.unpackbits(self._next(what, protected_bytes(size, width)), bitorder="little")
            places = 1 << np.arange(width)
            places[-1] *= -1
            whole = (bits := mended(own))[: size * width].reshape(size, width) @ places
            self.parts.append(Part(role, _with_check_bits(bits), True, is_mendable(own)))
            with np.errstate(all="ignore"):
                values = np.ldexp(whole, exponent) if kind == "float32" else whole
                return values.astype(bool if kind == "bits" else kind).reshape(shape)
        own = self._next(what, _bytes_of(form, size))
        self.parts.append(Part(role, own.tobytes(), False))
        if form == "bits":
            return np.unpackbits(own, count=size, bitorder="little").view(bool).reshape(shape)
        if form == "int4":
            values = np.stack([own << 4, own], 1).view(np.int8).ravel()[:size] >> 4
        else:
            values = own.view(np.dtype(form).newbyteorder("<"))
        if kind == "int32":
            require(0 <= exponent < _WIDTHS[kind], f"{what} has an unknown form")
            return (values.astype(kind) << exponent).reshape(shape)
        with np.errstate(all="ignore"):
            return np.ldexp(values.astype("f"), exponent).reshape(shape)
