"""The most that one core can do with xor, popcount and add, when nothing comes from memory."""

import ctypes
import timeit
from typing import Any

import numpy as np

from boldsam._core.llvm import ADDRESS, I32, I64, Code, Pointer, Variable
from boldsam.engine import kernel_names
from boldsam.engine._native.library import Library
from boldsam.engine._native.targets import target_named

IS_VECTOR = "avx512-popcount" in kernel_names()
# As many chains as there are registers to spare.
_CHAINS, _LANES, _BITS = (24, 16, 32) if IS_VECTOR else (10, 1, 64)
_ROUNDS = 200_000


class _Loop:
    """Each sum feeds its own next step, so that the compiler can hoist nothing."""

    def __repr__(self) -> str:
        return f"popcount peak of {_CHAINS} chains"

    def emit(self, module: Any, name: str) -> None:
        code = Code.define(module, name, ADDRESS, I64)
        words = Pointer(code, code.arguments[0].raw, I32 if IS_VECTOR else I64)
        sums = [Variable((words + chain * _LANES).load(_LANES)) for chain in range(_CHAINS)]
        mask = (words + _CHAINS * _LANES).load(_LANES)
        with code.loop(0, code.arguments[1]):
            for total in sums:
                total.value += (total.value ^ mask).intrinsic("ctpop")
        for chain, total in enumerate(sums):
            (words + chain * _LANES).store(total.value)
        code.builder.ret_void()


def multiply_adds_a_second() -> float:
    library = Library([_Loop()], target_named(None))
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])
    words = np.ones((_CHAINS + 1, _LANES), f"i{_BITS // 8}")
    seconds = min(timeit.repeat(lambda: loop(words.ctypes.data, _ROUNDS), number=1, repeat=300))
    return _ROUNDS * _CHAINS * _LANES * _BITS / seconds
