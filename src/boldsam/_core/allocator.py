"""Memory settings that speed up training. They are process-wide, so only the command makes them."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Tell glibc's allocator to keep freed memory, and not hand it back to the system.

    Otherwise it returns every block above 32 MiB, and a large batch faults it all in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def ask_for_huge_pages() -> None:
    """Ask torch to put large tensors on huge pages, where Linux has them, for fewer TLB misses.

    Call it before torch first allocates.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
