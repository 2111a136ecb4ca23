"""Epochs of `resnet-tiny` on two ranks of one thread, against one process of one thread."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from timing import ratios, report

import boldsam

TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 "
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
)
_TRAIN = "-m boldsam train --data data.npz --model resnet-tiny --set threads=1 --overwrite"
_ALONE = "one process"


def epoch_seconds(
    folder: str, epochs: int, batch: int, launcher: str = "", out: str = "run"
) -> list[float]:
    """Without the first epoch, which loads the kernels."""
    flags = f"{launcher} {_TRAIN} --epochs {1 + epochs} --batch-size {batch} --out {out}"
    subprocess.run(
        [sys.executable, *flags.split()],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    return [epoch["seconds"] for epoch in boldsam.Run(Path(folder, out)).history[1:]]


def seconds_apart(folder: str, epochs: int, batch: int) -> list[float]:
    """What ranks would take if they never had to meet. Each of these trains on all the data."""
    with ThreadPoolExecutor(2) as pool:
        both = pool.map(partial(epoch_seconds, folder, epochs, batch // 2, ""), "ab")
    return [max(pair) / 2 for pair in zip(*both, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", type=Path)
    options, generator = parser.parse_args(), np.random.default_rng(0)
    rivals = {
        "two ranks": partial(epoch_seconds, batch=128, launcher=TORCHRUN),
        _ALONE: partial(epoch_seconds, batch=128),
        "two ranks, twice the batch": partial(epoch_seconds, batch=256, launcher=TORCHRUN),
        "two processes apart": partial(seconds_apart, batch=128),
    }
    times: dict[str, list[float]] = {name: [] for name in rivals}
    with tempfile.TemporaryDirectory() as folder:
        images = generator.integers(256, size=(7200, 32, 32, 3), dtype=np.uint8)
        np.savez(Path(folder, "data.npz"), x=images, y=np.arange(len(images)) % 10)
        for _ in range(options.rounds):
            for name, rival in rivals.items():
                times[name] += [round(span, 3) for span in rival(folder, options.epochs)]
    seconds = {name: median(spans) for name, spans in times.items()}
    found = ratios(seconds, *((_ALONE, name) for name in rivals if name != _ALONE))
    report({"seconds an epoch": times, "ratios": found}, options.out)


if __name__ == "__main__":
    main()
