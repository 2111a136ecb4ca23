"""Timing rivals in one run, and reporting their ratios."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from boldsam.store import describe_environment

_PAUSE_SECONDS = 0.04
_BURST_SECONDS = 0.06


def median_ms(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Rivals take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            started = time.perf_counter()
            work()
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: round(median(spans[1:]), 3) for name, spans in times.items()}


def steady_ms(
    rivals: Mapping[str, Callable[[], object]],
    rounds: int,
    pick: Callable[..., float] = median,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """For short calls. A turn is a burst of them, once the last rival's threads have gone idle.

    On a shared host, only `min` picks a turn in which no neighbour had the core's other half.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            time.sleep(_PAUSE_SECONDS)
            ends = [clock()]
            while len(ends) < 3 or ends[-1] - ends[0] < _BURST_SECONDS:
                work()
                ends.append(clock())
            times[name].append(1000 * median(b - a for a, b in pairwise(ends[1:])))
    return {name: round(pick(spans), 4) for name, spans in times.items()}


def ratios(values: Mapping[str, float], *pairs: tuple[str, str]) -> dict[str, float]:
    return {f"{top} / {bottom}": round(values[top] / values[bottom], 3) for top, bottom in pairs}


def report(figures: dict[str, Any], out: Path | None, device: Any = None) -> None:
    """`{cpu}` in the file's name stands for the kind of CPU, so that each kind keeps its file."""
    environment = describe_environment(device)
    header = {"command": shlex.join(["python", *sys.orig_argv[1:]]), "environment": environment}
    text = json.dumps(header | figures, indent=2)
    print(text)
    if out:
        out = out.with_name(out.name.replace("{cpu}", environment["cpu_family"]))
        out.write_text(text + "\n")
