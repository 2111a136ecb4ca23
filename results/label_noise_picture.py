"""Draw the README's picture from the stored runs: python results/label_noise_picture.py FILE.png"""

import json
import sys
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

METHODS = {"bold": ("BOLD", "#8a8f98"), "bold-sam": ("BOLD-SAM", "#1f6fb2")}
# Each panel's title, its file of runs, and the k of its BOLD-SAM runs.
PANELS = [
    ("A fifth of the labels drawn at random", "10,000 images, 40 epochs", "label-noise", 1330),
    ("Clean labels", "all images, 15 epochs", "fashion-mnist", 0.0001),
]


def errors(name: str, method: str, k: float) -> list[float]:
    runs = json.loads(Path(__file__).with_name(f"{name}.json").read_text("utf-8"))
    return [
        100 * (1 - run["test"]["accuracy"])
        for run in runs
        if run["recipe"]["method"] == method and run["recipe"].get("k", k) == k
    ]


figure = Figure((8, 2.5), layout="constrained")
figure.suptitle("BOLD-SAM makes fewer mistakes when training labels are wrong", weight="bold")
figure.supxlabel("Test error on Fashion-MNIST: the mean of three seeds, each a dot", size="medium")
panels = figure.subplots(1, 2, sharex=True, sharey=True)
for axes, (title, setting, name, k) in zip(panels, PANELS, strict=True):
    for method, (label, colour) in METHODS.items():
        seeds = errors(name, method, k)
        axes.barh(label, fmean(seeds), height=0.6, color=colour)
        axes.plot(seeds, [label] * len(seeds), ".", color="black", markersize=4)
        axes.text(max(seeds) + 0.7, label, f"{fmean(seeds):.1f}%", va="center")
    axes.set_title(f"{title}\n({setting})", size="medium")
    axes.set(xlim=(0, 29), xticks=[])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
panels[0].invert_yaxis()
figure.savefig(sys.argv[1], dpi=110)
