"""Epochs of `resnet-tiny` on two ranks of one thread, against one process of one thread."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from timing import ratios, report

import boldsam

_LAUNCHERS = {
    "one process": [],
    "two ranks": [
        *("-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"),
    ],
}


def epoch_seconds(launcher: list[str], folder: str, epochs: int) -> list[float]:
    """Without the first epoch, which loads the kernels."""
    flags = f"--data data.npz --model resnet-tiny --epochs {1 + epochs} --set threads=1 --out run"
    subprocess.run(
        [sys.executable, *launcher, "-m", "boldsam", "train", *flags.split(), "--overwrite"],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    return [epoch["seconds"] for epoch in boldsam.Run(Path(folder, "run")).history[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", type=Path)
    options, generator = parser.parse_args(), np.random.default_rng(0)
    times: dict[str, list[float]] = {name: [] for name in _LAUNCHERS}
    with tempfile.TemporaryDirectory() as folder:
        images = generator.integers(256, size=(7200, 32, 32, 3), dtype=np.uint8)
        np.savez(Path(folder, "data.npz"), x=images, y=np.arange(len(images)) % 10)
        for _ in range(options.rounds):
            for name, launcher in _LAUNCHERS.items():
                times[name] += epoch_seconds(launcher, folder, options.epochs)
        recipe = boldsam.Run(Path(folder, "run")).recipe
    seconds = {name: round(median(spans), 3) for name, spans in times.items()}
    found = ratios(seconds, ("one process", "two ranks"))
    report({"recipe": recipe, "seconds an epoch": seconds, "ratios": found}, options.out)


if __name__ == "__main__":
    main()
