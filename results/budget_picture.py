"""Draw the README's picture from the stored runs: python results/budget_picture.py FILE.png"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
OURS, INT8, INT4 = "#1f6fb2", "#8a8f98", "#d9822b"
COMMITTED = "cifar10-16k", "cifar10-32k", "cifar10-fast", "cifar10"
Record = dict[str, Any]


def scored(path: str) -> list[Record]:
    found = map(json.loads, (ROOT / path).read_text("utf-8").splitlines())
    return sorted((line for line in found if "test" in line), key=lambda line: line["bytes"])


def ours(name: str) -> Record:
    (found,) = (own for own in scored("results/budgets.jsonl") if own["command"].endswith(name))
    return found


def in_integers(name: str) -> Record:
    found = json.loads((ROOT / "results/integers.json").read_text("utf-8"))[name]
    return found | {"test": found["integer"]}


def committed(*names: str) -> list[Record]:
    counts = json.loads((ROOT / "results/devices.json").read_text("utf-8"))
    return [counts[name]["cortex-m4"] | in_integers(name) for name in names]


def peers(bits: int) -> list[Record]:
    networks = json.loads((ROOT / "benchmarks/cmsis-nn.json").read_text("utf-8"))["networks"]
    counts = {own["network"]: own["instructions"] for own in networks if own["bits"] == bits}
    return [
        line | {"instructions": counts[line["widths"]]}
        for line in scored("benchmarks/inverted-peer.jsonl")
        if ("--bits 4" in line["command"]) == (bits == 4) and "data/cifar10 " in line["command"]
    ]


in_ten_minutes = [
    ours("runs/cifar10-16k") | in_integers("ten-minutes-16k"),
    ours("runs/separable-32") | in_integers("ten-minutes-32k"),
    ours("runs/separable-96"),
]
series = [
    ("boldsam", "o-", OURS, in_ten_minutes),
    ("Inverted residuals, int8", "s-", INT8, peers(8)),
    ("The same with 4-bit weights", "^-", INT4, peers(4)),
    ("boldsam, after about an hour", "*", OURS, committed(*COMMITTED)),
]
figure = Figure((8, 3.6), layout="constrained")
by_bytes, by_work = figure.subplots(1, 2, sharey=True)
for axes, key, unit in [(by_bytes, "bytes", 1024), (by_work, "instructions", 1e6)]:
    for label, style, colour, lines in series:
        points = [(line[key] / unit, 100 * line["test"]) for line in lines]
        axes.plot(*zip(*points, strict=True), style, color=colour, label=label, markersize=7)
    axes.spines[["top", "right"]].set_visible(False)
by_bytes.set(xscale="log", xlabel="KiB", ylabel="Test accuracy, %")
by_bytes.set_xticks([16, 32, 96], ["16", "32", "96"])
by_bytes.minorticks_off()
by_work.set(xlim=0, xlabel="Millions of instructions on an emulated Cortex-M4")
handles = by_bytes.get_legend_handles_labels()
figure.legend(*handles, frameon=False, loc="outside lower center", ncols=2)
figure.suptitle("CIFAR-10, after ten minutes of training on one core", weight="bold")
figure.savefig(sys.argv[1], dpi=110)
