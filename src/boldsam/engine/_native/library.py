"""Compiling a model's stages, and loading the machine code."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from boldsam._core.code_cache import cached_code, source_digest
from boldsam.engine._native.driver import emit_driver
from boldsam.engine._native.stage import Stage
from boldsam.engine._native.targets import Target, machine_of

_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p, ctypes.c_int64] * 3)
_lock = threading.Lock()


def target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def optimised_module(stages: Sequence[Stage], machine: Any) -> Any:
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    emit_driver(module, "run")
    for index, stage in enumerate(stages):
        stage.emit(module, f"stage{index}")
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    # The code is vectorised and unrolled by hand, to fit the registers.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


class Library:
    """`run` is the driver, which releases the GIL. `addresses` holds each stage's function."""

    def __init__(self, stages: Sequence[Stage], target: Target) -> None:
        distinct, machine = list(dict.fromkeys(stages)), machine_of(target)
        with _lock:
            compiler = target_machine(*machine)
            code = cached_code(
                (distinct, machine, llvmlite.__version__, source_digest(__file__)),
                lambda: compiler.emit_object(optimised_module(distinct, compiler)),
            )
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
        address = self._engine.get_function_address
        self.run = _DRIVER(address("run"))
        found = {stage: address(f"stage{index}") for index, stage in enumerate(distinct)}
        self.addresses = [found[stage] for stage in stages]
