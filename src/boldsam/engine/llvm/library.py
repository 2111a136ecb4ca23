"""Compiles a model's stages, and loads the machine code."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial

from boldsam._core.code_cache import source_digest
from boldsam._core.jit import load_functions, this_machine
from boldsam.engine.llvm.driver import emit_driver
from boldsam.engine.llvm.stage import Stage
from boldsam.engine.llvm.targets import Target

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_int64] * 3)


class Library:
    """The loaded machine code of a model's stages, compiled now or read from the disk cache.

    `run` calls the driver, and releases the GIL. `addresses` has the address of each stage's
    function. Each stage is cached by itself, so a model compiles only the stages that are new.
    """

    def __init__(self, stages: Sequence[Stage], target: Target) -> None:
        digest, machine = source_digest(__file__), this_machine(target.shuns)

        def load(key: object, emit: Callable[..., None]) -> Callable[..., int]:
            return load_functions((key, digest), partial(emit, name="run"), machine)

        self._driver = load("driver", emit_driver)
        self._stages = {stage: load(stage, stage.emit) for stage in dict.fromkeys(stages)}
        self.run = _DRIVER(self._driver("run"))
        self.addresses = [self._stages[stage]("run") for stage in stages]
