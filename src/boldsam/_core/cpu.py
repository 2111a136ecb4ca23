"""What this machine's CPU is, and what it can do."""

import ctypes
import os
import platform
import re
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

_ARM = ("aarch64", "arm64")
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_model() -> str:
    """The name that its maker gives it."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.processor()


def cpu_name() -> str:
    """LLVM's name for its family, such as znver4."""
    return llvm.get_host_cpu_name()


@cache
def known_features() -> dict[str, bool]:
    """Each instruction set that LLVM knows for this architecture, and whether the CPU has it."""
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on some systems.
        return {}


@cache
def cpu_features() -> frozenset[str]:
    found = {name for name, present in known_features().items() if present}
    # Every 64-bit Arm has it, though LLVM cannot always tell.
    return frozenset(found | {"neon"} if platform.machine().lower() in _ARM else found)


@cache
def may_use_tiles() -> bool:
    """On a CPU with AMX. Linux lets a process use it once that has asked."""
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return platform.system() == "Linux" and not ctypes.CDLL(None).syscall(*arguments)
