"""Draw the README's picture from the stored runs: python results/budget_picture.py FILE.png"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
OURS, PEER = "#1f6fb2", "#8a8f98"
PANELS = {"cifar10": "Photographs (CIFAR-10)", "fashion": "Clothes (Fashion-MNIST)"}
MLPERF_BYTES, MLPERF_ACCURACY = 98_496, 0.8697


def lines_of(path: str, naming: str) -> list[dict[str, Any]]:
    found = map(json.loads, (ROOT / path).read_text("utf-8").splitlines())
    return [line for line in found if naming in line["command"] and "test" in line]


def draw(axes: Any, lines: list[dict[str, Any]], style: str, colour: str, label: str) -> None:
    points = sorted((line["bytes"] / 1024, 100 * line["test"]) for line in lines)
    axes.plot(*zip(*points, strict=True), style, color=colour, label=label, markersize=7)


figure = Figure((8, 3.4), layout="constrained")
for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
    ours = [lines_of("results/budgets.jsonl", f"runs/{name}-{size}")[0] for size in (16, 32, 96)]
    draw(axes, ours, "o-", OURS, "boldsam, in minutes on one core")
    peers = lines_of("benchmarks/int8-peer.jsonl", name)
    draw(axes, peers, "s-", PEER, "int8 ResNet-8, in the same time")
    axes.set(title=title, xscale="log", xlabel="KiB", ylabel="Test accuracy, %")
    axes.set_xticks([16, 32, 96], ["16", "32", "96"])
    axes.minorticks_off()
    axes.label_outer()
    axes.spines[["top", "right"]].set_visible(False)
first = figure.axes[0]
draw(
    first,
    lines_of("results/budgets.jsonl", "runs/cifar10-best")[:1],
    "*",
    OURS,
    "boldsam, in an hour",
)
draw(
    first,
    [{"bytes": MLPERF_BYTES, "test": MLPERF_ACCURACY}],
    "D",
    "black",
    "MLPerf Tiny's int8 ResNet-8",
)
figure.axes[1].legend(*first.get_legend_handles_labels(), frameon=False, loc="lower right")
figure.suptitle("Accuracy for the bytes: one-bit models against an int8 ResNet-8", weight="bold")
figure.savefig(sys.argv[1], dpi=110)
