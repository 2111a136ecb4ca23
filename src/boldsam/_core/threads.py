"""One thread pool for all kernels.

Numba's own `parallel=True` kills forked loader workers or concurrent callers, by threading layer.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

_PARTS_PER_THREAD = 4
_SPINS = 1000


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="boldsam")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def shorten_spinning() -> None:
    """Make torch's idle OpenMP threads sleep sooner, so that they free their cores for ours.

    OpenMP reads the setting as torch is imported. It is process-wide, so only the command makes it.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))


def run_in_parts(work: Callable[[int, int], Any], size: int, grain: int, threads: int) -> list[Any]:
    """Run `work(start, stop)` over parts of `range(size)` on several threads, and list the results.

    Each part has at least `grain` items.

    Parts are claimed, not assigned: torch's own workers spin for a while after each of its
    operations, so a helper may start late, and the caller must not sit waiting for it.
    """
    count = min(size // max(grain, 1), threads * _PARTS_PER_THREAD)
    if threads == 1 or count < 2:
        return [work(0, size)]
    parts, results = iter(range(count)), [None] * count

    def claim() -> None:
        for part in parts:
            results[part] = work(size * part // count, size * (part + 1) // count)

    helpers = [pool().submit(claim) for _ in range(min(threads, count) - 1)]
    try:
        claim()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
