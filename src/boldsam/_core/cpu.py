"""What this machine's CPU is, and what it can do."""

import ctypes
import math
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_ARM = ("aarch64", "arm64")
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Count the cores that this process may run on and, in a container, has the time for."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return within_quota(len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1)


def within_quota(threads: int) -> int:
    """Lower a number of threads to the CPU quota, rounded up, of this process's cgroups.

    A container sees all of the host's cores, and threads beyond its quota only stall each other.
    """
    lines = _OWN_CGROUPS.read_text() if _OWN_CGROUPS.exists() else ""
    for controllers, own in re.findall(r"^\d+:(|(?:\w+,)*cpu(?:,\w+)*):/(.*)", lines, re.M):
        # Version 1 names its controllers, and version 2 does not. A parent's quota holds too.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for group in (Path(own), *Path(own).parents):
            folder = _CGROUPS / ("cpu" if controllers else "") / group
            with suppress(OSError, ValueError):  # Without a quota it reads "max", or -1.
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                threads = min(threads, math.ceil(quota / period)) if quota > 0 else threads
    return threads


def cpu_model() -> str:
    """Return the name that the CPU's maker gives it."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.processor()


def cpu_name() -> str:
    """Return LLVM's name for this CPU's family, such as znver4."""
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name()


@cache
def known_features() -> dict[str, bool]:
    """Map each instruction set that LLVM knows here to whether this CPU has it."""
    import llvmlite.binding as llvm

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
    """Ask Linux to let this process use the CPU's AMX tiles, and say whether it agreed."""
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return platform.system() == "Linux" and not ctypes.CDLL(None).syscall(*arguments)
