"""Compiling a model's stages, keeping the machine code on disk, and loading it."""

import ctypes
import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from boldsam._core.files import cache_folder, write_atomically
from boldsam.engine._native.driver import emit_driver
from boldsam.engine._native.stage import Stage
from boldsam.engine._native.targets import Target, machine_of
from boldsam.errors import BoldsamError

_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p, ctypes.c_int64] * 3)
_DIGEST_BYTES = 32
_lock = threading.Lock()


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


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


def _machine_code(stages: Sequence[Stage], machine: tuple[str, str, str]) -> bytes:
    key = repr((stages, machine, llvmlite.__version__, _source_digest())).encode()
    path = cache_folder() / "compiled" / hashlib.sha256(key).hexdigest()[:32]
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    compiler = target_machine(*machine)
    code = compiler.emit_object(optimised_module(stages, compiler))
    with suppress(OSError, BoldsamError):  # With nowhere to write, each process compiles.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


class Library:
    """`run` is the driver, which releases the GIL. `addresses` holds each stage's function."""

    def __init__(self, stages: Sequence[Stage], target: Target) -> None:
        distinct, machine = list(dict.fromkeys(stages)), machine_of(target)
        with _lock:
            code = _machine_code(distinct, machine)
            empty = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(empty, target_machine(*machine))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
        address = self._engine.get_function_address
        self.run = _DRIVER(address("run"))
        found = {stage: address(f"stage{index}") for index, stage in enumerate(distinct)}
        self.addresses = [found[stage] for stage in stages]
