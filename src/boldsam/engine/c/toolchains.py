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

_QEMU = "-nographic -monitor none -serial none -nic none -semihosting"


class Toolchain(NamedTuple):
    """The tools for one architecture, and the Debian packages that have them."""

    prefix: str  # Of its gcc and its size.
    linking: str
    emulator: str
    instructions_a_tick: float
    packages: str


# With this shift an instruction takes 128 ns, and the board's timer ticks every 40 ns.
_ARM = Toolchain(
    "arm-none-eabi-",
    "--specs=rdimon.specs -Wl,--section-start=.vectors=0,--undefined=vectors",
    "qemu-system-arm -icount shift=7",
    40 / 128,
    "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm",
)
_RISC_V = Toolchain(
    "riscv64-unknown-elf-",
    "--oslib=semihost --crt0=semihost -Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=32M,"
    "--defsym=__ram=0x82000000,--defsym=__ram_size=32M,--defsym=__stack_size=32K",
    "qemu-system-riscv32 -bios none -icount shift=0",
    1,
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
)


class Board(NamedTuple):
    """An emulated board: its tools, qemu's name for it, and the compiler's flags for its CPU."""

    tools: Toolchain
    machine: str
    cpu: str


BOARDS = {
    # qemu's only M0 has 16 kB of RAM. An M3 runs the same instructions.
    "cortex-m0": Board(_ARM, "mps2-an385", "-mcpu=cortex-m0 -mthumb"),
    "cortex-m4": Board(
        _ARM, "mps2-an386", "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
    ),
    "rv32": Board(_RISC_V, "virt", "--specs=picolibc.specs -march=rv32imc -mabi=ilp32"),
}
# There is no estimate of its instructions. Its board's clock ticks every 31.25 ns.
_M55 = Board(
    _ARM._replace(instructions_a_tick=31.25 / 128),
    "mps3-an547",
    "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
)
_EMULATED = BOARDS | {"cortex-m55": _M55}
TARGETS = ("host", *_EMULATED)


class Ran(NamedTuple):
    """An export's outputs for each input, with its instructions and bytes if it was emulated."""

    best: np.ndarray
    outputs: np.ndarray
    instructions: np.ndarray | None = None  # [inputs, stages]
    stack_bytes: int = 0
    code_bytes: int = 0
    constant_bytes: int = 0


def tools_of(target: str) -> list[str]:
    """Return the programs that a target needs."""
    if target not in _EMULATED:
        return _host_compiler()[:1]
    tools = _EMULATED[target].tools
    return [f"{tools.prefix}gcc", f"{tools.prefix}size", tools.emulator.split()[0]]


def require_tools(target: str) -> None:
    check_name("target", target, TARGETS)
    for tool in tools_of(target):
        if not shutil.which(tool):
            packages = _EMULATED[target].tools.packages if target in _EMULATED else "gcc or clang"
            raise InputError(f"{target} needs {tool}: install {packages}")


def _host_compiler() -> list[str]:
    return shlex.split(os.getenv("CC") or "cc")


def _output_of(command: Sequence[object], folder: str, failure: str) -> str:
    """Run a command and return what it printed. If it fails, raise with its likeliest cause."""
    arguments = list(map(str, command))
    done = subprocess.run(
        arguments, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        lines = [line for line in done.stderr.strip().splitlines() if "has no peer" not in line]
        lines = lines or [f"status {done.returncode}"]  # qemu warns of a board's idle network port.
        cause = next((line for line in lines if re.search("error|cannot", line, re.I)), lines[-1])
        hint = ". Install libnewlib-arm-none-eabi" * ("rdimon" in cause)
        hint += ". Install picolibc-riscv64-unknown-elf" * ("picolibc.specs" in cause)
        raise InputError(f"{failure}: {cause.strip():.300}{hint}")
    return done.stdout


def run_c(
    source: Path,
    inputs: np.ndarray,
    stages: int,
    target: str,
    flags: Sequence[str] = (),
    sizes: bool = True,
) -> Ran:
    """Compile an export of so many stages for a target, and run it on each raw input.

    `flags` follow the compiler's usual ones, and so override them. Without `sizes` the flash is not
    measured, which saves a compilation.
    """
    name, board = prefix_of(source), _EMULATED.get(target)
    macros = {"MODEL_FILE": f'"{source.name}"', "RUN": f"{name}_run", "STAGES": stages}
    macros |= {key: f"{name.upper()}_{key}" for key in ("INPUT_SIZE", "OUTPUT_SIZE", "ARENA_BYTES")}
    macros["INPUT_TYPE"] = f"{name}_input_t"
    compiler = [f"{board.tools.prefix}gcc", *board.cpu.split()] if board else _host_compiler()
    compiler += ["-std=c99", "-O2", *flags, "-iquote", str(source.absolute().parent)]
    emulator = f"{board.tools.emulator} -M {board.machine} {_QEMU} -kernel".split() if board else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "0-harness.c").write_text(kernel_text("harness") + "\n")
        inputs.tofile(Path(folder, "inputs.bin"))
        defines = (f"-D{key}={value}" for key, value in macros.items())
        build = [*compiler, *defines, *["-DON_BOARD"] * bool(board), "-c", "0-harness.c"]
        _output_of(build, folder, f"{source} does not compile")
        # GCC finds RISC-V's libraries only by an architecture that names no extension such as Zbb.
        linker = [re.sub(r"^(-march=rv\w+?)_.*", r"\1", word) for word in compiler]
        link = [*linker, "0-harness.o", *(board.tools.linking.split() if board else ())]
        _output_of([*link, "-lm", "-o", "harness"], folder, f"{source} does not link")
        _output_of([*emulator, Path(folder, "harness")], folder, f"{source} fails on {target}")
        found = np.fromfile(Path(folder, "outputs.bin"), "<f4").reshape(len(inputs), -1)
        ran = Ran(found[:, 0].astype(int), found[:, 1:])
        if not board:
            return ran
        counts = np.fromfile(Path(folder, "counts.bin"), "<u4").reshape(len(inputs), -1)
        instructions = counts[:, 1:] * float(board.tools.instructions_a_tick)
        ran = ran._replace(instructions=instructions, stack_bytes=int(counts[:, 0].max()))
        if not sizes:
            return ran
        alone = [*compiler, "-fno-lto", "-c", source.absolute(), "-o", "alone.o"]
        _output_of(alone, folder, str(source))
        listed = _output_of([f"{board.tools.prefix}size", "-A", "alone.o"], folder, str(source))
    code, constants = (
        sum(map(int, re.findall(rf"^\.{section}\S*\s+(\d+)", listed, re.M)))
        for section in ("text", "s?rodata")
    )
    return ran._replace(code_bytes=code, constant_bytes=constants)
