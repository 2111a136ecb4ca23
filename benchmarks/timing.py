"""Timing rivals in one run, and reporting their ratios."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from boldsam.runs._environment import describe_environment


def median_ms(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Rivals take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            started = time.perf_counter()
            work()
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: round(median(spans[1:]), 3) for name, spans in times.items()}


def ratios(values: Mapping[str, float], *pairs: tuple[str, str]) -> dict[str, float]:
    return {f"{top} / {bottom}": round(values[top] / values[bottom], 3) for top, bottom in pairs}


def report(figures: dict[str, Any], out: Path | None) -> None:
    header = {"command": shlex.join(["python", *sys.argv]), "environment": describe_environment()}
    text = json.dumps(header | figures, indent=2)
    print(text)
    if out:
        out.write_text(text + "\n")
