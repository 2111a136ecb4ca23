"""Compiles an export with a harness, and runs it here or on a board that qemu emulates."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam._core.checks import check_name
from boldsam.engine.c.files import prefix_of
from boldsam.engine.c.program import kernel_text
from boldsam.errors import InputError

TARGETS = ("host", "cortex-m4")

_PACKAGES = {
    "arm-none-eabi-gcc": "gcc-arm-none-eabi and libnewlib-arm-none-eabi",
    "arm-none-eabi-size": "binutils-arm-none-eabi",
    "qemu-system-arm": "qemu-system-arm",
}
_QEMU = "-nographic -monitor none -serial none -nic none -semihosting -icount shift=7"
# With those flags an instruction takes 128 ns, and the board's timer ticks every 40 ns.
_INSTRUCTIONS_A_TICK = 40 / 128


class Board(NamedTuple):
    """An emulated board: qemu's name for it, and compiler flags for its CPU and the harness."""

    machine: str
    cpu: str
    harness: str


BOARDS = {
    "cortex-m4": Board(
        "mps2-an386",
        "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16",
        "-DSTACK_TOP=0x20400000 -DCOUNTS_INSTRUCTIONS",
    ),
    "cortex-m0": Board(
        "microbit", "-mcpu=cortex-m0 -mthumb", "-DSTACK_TOP=0x20004000 -Wl,-Tdata=0x20000000"
    ),
}


class Ran(NamedTuple):
    """An export's outputs for each input, with its instructions and bytes if it was emulated."""

    best: np.ndarray
    outputs: np.ndarray
    instructions: np.ndarray | None = None  # [inputs, stages]
    stack_bytes: int = 0
    code_bytes: int = 0
    constant_bytes: int = 0


def require_tools(target: str) -> None:
    check_name("target", target, TARGETS)
    for tool in _host_compiler()[:1] if target == "host" else _PACKAGES:
        if not shutil.which(tool):
            package = _PACKAGES.get(tool, "gcc or clang")
            raise InputError(f"{target} needs {tool}: install {package}")


def _host_compiler() -> list[str]:
    return shlex.split(os.getenv("CC") or "cc")


def _output_of(command: Sequence[object], folder: str, failure: str) -> str:
    """Run a command and return what it printed. If it fails, raise with its likeliest cause."""
    arguments = list(map(str, command))
    done = subprocess.run(
        arguments, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if re.search("error|cannot", line, re.I)), lines[-1])
        hint = ". Install libnewlib-arm-none-eabi" * ("rdimon" in cause)
        raise InputError(f"{failure}: {cause.strip():.300}{hint}")
    return done.stdout


def run_c(
    source: Path, inputs: np.ndarray, stages: int, target: str, flags: Sequence[str] = ()
) -> Ran:
    """Compile an export of so many stages for a target, and run it on each raw input."""
    name, board = prefix_of(source), BOARDS.get(target)
    macros = {"MODEL_FILE": f'"{source.name}"', "RUN": f"{name}_run", "STAGES": stages}
    macros |= {key: f"{name.upper()}_{key}" for key in ("INPUT_SIZE", "OUTPUT_SIZE", "ARENA_BYTES")}
    macros["INPUT_TYPE"] = f"{name}_input_t"
    compiler = ["arm-none-eabi-gcc", *board.cpu.split()] if board else _host_compiler()
    compiler += ["-std=c99", "-O2", *flags, "-iquote", str(source.absolute().parent)]
    link = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"] if board else []
    link += [*(board.harness.split() if board else ()), "-lm", "-o", "harness"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "0-harness.c").write_text(kernel_text("harness") + "\n")
        inputs.tofile(Path(folder, "inputs.bin"))
        defines = (f"-D{key}={value}" for key, value in macros.items())
        _output_of(
            [*compiler, *defines, "0-harness.c", *link], folder, f"{source} does not compile"
        )
        emulator = (
            ["qemu-system-arm", "-M", board.machine, *_QEMU.split(), "-kernel"] if board else []
        )
        printed = _output_of(
            [*emulator, Path(folder, "harness")], folder, f"{source} fails on {target}"
        )
        found = np.fromfile(Path(folder, "outputs.bin"), "<f4").reshape(len(inputs), -1)
        if not printed:
            return Ran(found[:, 0].astype(int), found[:, 1:])
        _output_of([*compiler, "-c", source.absolute(), "-o", "alone.o"], folder, str(source))
        sizes = _output_of(["arm-none-eabi-size", "-A", "alone.o"], folder, str(source))
    counts = np.array([line.split() for line in printed.splitlines()], int)
    code, constants = (
        sum(map(int, re.findall(rf"^\.{section}\S*\s+(\d+)", sizes, re.M)))
        for section in ("text", "rodata")
    )
    instructions = counts[:, 1:] * _INSTRUCTIONS_A_TICK
    return Ran(
        found[:, 0].astype(int),
        found[:, 1:],
        instructions,
        int(counts[:, 0].max()),
        code,
        constants,
    )
