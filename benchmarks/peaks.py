"""The most that a core can do with a kernel's own instructions, with nothing read from memory."""

import ctypes
import timeit
from dataclasses import dataclass
from typing import Any

import numpy as np

from boldsam._core.llvm import ADDRESS, F32, I8, I16, I32, I64, Code, Pointer, Value, Variable
from boldsam.engine._native.library import Library
from boldsam.engine._native.targets import Target

_ROUNDS = 100_000


@dataclass(frozen=True)
class _Loop:
    """Each sum feeds its own next step, so that the compiler can hoist nothing."""

    kind: str
    target: Target

    @property
    def chains(self) -> int:
        return 3 * self.target.registers // 4

    def _step(self, total: Value, fixed: Value) -> Value:
        floats = self.target.floats
        if self.kind == "real":
            factor = fixed.viewed_as(F32, floats)
            return factor.times_plus(factor, total.viewed_as(F32, floats))
        if self.kind == "pixels" and self.target.has_vnni:
            return total.plus_dot(fixed, total)
        if self.kind == "pixels":
            return total.viewed_as(I16, 2 * floats) + total.pair_products(fixed)
        if not self.target.shuffle:
            return total + (total ^ fixed).intrinsic("ctpop")
        octets = total.viewed_as(I8, 4 * floats)
        return octets + fixed.viewed_as(I8, 4 * floats).look_up(octets)

    def emit(self, module: Any, name: str) -> None:
        code, lanes = Code.define(module, name, ADDRESS, I64), self.target.floats
        words = Pointer(code, code.arguments[0].raw, I32)
        sums = [Variable((words + chain * lanes).load(lanes)) for chain in range(self.chains)]
        fixed = (words + self.chains * lanes).load(lanes)
        with code.loop(0, code.arguments[1]):
            for total in sums:
                total.value = self._step(total.value, fixed).viewed_as(I32, lanes)
        for chain, total in enumerate(sums):
            (words + chain * lanes).store(total.value)
        code.builder.ret_void()


def multiply_adds_a_second(kind: str, target: Target) -> float:
    """`kind` is binary, pixels or real."""
    library = Library([own := _Loop(kind, target)], target)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])
    words = np.zeros((own.chains + 1, target.floats), np.int32)
    seconds = min(timeit.repeat(lambda: loop(words.ctypes.data, _ROUNDS), number=1, repeat=200))
    a_lane = {"real": 1, "pixels": 4, "binary": 16 if target.shuffle else 32}[kind]
    return _ROUNDS * own.chains * target.floats * a_lane / seconds
