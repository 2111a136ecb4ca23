"""Compile LLVM functions to machine code that this process can call."""

import threading
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from boldsam._core.code_cache import cached_code
from boldsam._core.cpu import cpu_name, known_features

# LLVM's triple, CPU and features.
Machine = tuple[str, str, str]

_lock = threading.Lock()


def this_machine(without: tuple[str, ...] = ()) -> Machine:
    """Return this CPU's LLVM triple, name and features, less those that start with `without`."""
    features = [
        f"{'+' if present and not name.startswith(without) else '-'}{name}"
        for name, present in known_features().items()
    ]
    # LLVM applies these in order, and switching one on switches on all that it builds on.
    return llvm.get_process_triple(), cpu_name(), ",".join(sorted(features))


def target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def optimised(emit: Callable[[Any], None], compiler: Any) -> Any:
    """Build an LLVM module with `emit(module)`, and return it after LLVM's optimising passes."""
    module = ir.Module()
    module.triple, module.data_layout = compiler.triple, str(compiler.target_data)
    emit(module)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    # The code is vectorised and unrolled by hand, to fit the registers.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(compiler, options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def load_functions(
    key: object, emit: Callable[[Any], None], machine: Machine
) -> Callable[..., int]:
    """Compile the functions that `emit(module)` defines, and return a look-up of name to address.

    The code stays loaded for as long as the result is kept, and on disk under the key's repr.
    """
    with _lock:
        compiler = target_machine(*machine)
        code = cached_code(
            (key, machine, llvmlite.__version__),
            lambda: compiler.emit_object(optimised(emit, compiler)),
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    return engine.get_function_address
