"""Compiles a model's stages, and loads the machine code."""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

from boldsam._core.code_cache import source_digest
from boldsam._core.jit import load_functions, this_machine
from boldsam.engine.llvm.driver import emit_driver
from boldsam.engine.llvm.stage import Stage
from boldsam.engine.llvm.targets import Target

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_int64] * 3)


def emit_stages(stages: Sequence[Stage], module: Any) -> None:
    """Add to an LLVM module the driver, named "run", and a function for each stage."""
    emit_driver(module, "run")
    for index, stage in enumerate(stages):
        stage.emit(module, f"stage{index}")


class Library:
    """The loaded machine code of a model's stages, compiled now or read from the disk cache.

    `run` calls the driver, and releases the GIL. `addresses` has the address of each stage's
    function.
    """

    def __init__(self, stages: Sequence[Stage], target: Target) -> None:
        distinct = list(dict.fromkeys(stages))
        key, emit = (distinct, source_digest(__file__)), partial(emit_stages, distinct)
        self._address = load_functions(key, emit, this_machine(target.shuns))
        self.run = _DRIVER(self._address("run"))
        found = {stage: self._address(f"stage{index}") for index, stage in enumerate(distinct)}
        self.addresses = [found[stage] for stage in stages]
