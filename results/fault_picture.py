"""Draw accuracy against the fault rate: python results/fault_picture.py FILE.png"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
OURS, PEER = "#1f6fb2", "#8a8f98"


def lines_of(path: str) -> list[dict[str, Any]]:
    return list(map(json.loads, (ROOT / path).read_text("utf-8").splitlines()))


def ours(name: str, key: str) -> list[Any]:
    return [own["faults"][key] for own in lines_of("results/probes.jsonl") if own["name"] == name]


peer = [line["faults"] for line in lines_of("benchmarks/int8-faults.jsonl")]
curves = [
    (ours("32 KiB, fault rate 1%", "random_with_reals"), "o-", OURS, "Ours, with --fault-rate 1%"),
    (ours("32 KiB", "random_with_reals"), "x--", OURS, "Ours, plain"),
    (ours("32 KiB", "random"), ":", OURS, "Ours, plain, real values spared"),
    (peer, "s-", PEER, "int8, scales and biases spared"),
]
figure = Figure((7.5, 3.6), layout="constrained")
axes, rates = figure.subplots(), [100 * point["rate"] for point in peer[0]]
for seeds, style, colour, label in curves:
    means = np.mean([[100 * point["accuracy"] for point in seed] for seed in seeds], axis=0)
    axes.plot(rates, means, style, color=colour, label=label)
axes.set_xscale("symlog", linthresh=rates[1], linscale=0.5)
axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
axes.minorticks_off()
axes.set(xlabel="Bits that flip, %", ylabel="Test accuracy, %", title="CIFAR-10 in 32 KiB")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(frameon=False, loc="outside right center")
figure.savefig(sys.argv[1], dpi=110)
