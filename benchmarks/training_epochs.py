"""Time whole epochs of the command on one core, on two, and on two with one of them busy.

Run it from the repository, on a quiet Linux machine. It keeps to two of the machine's cores.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from ranks import TORCHRUN
from timing import ratios, report

_SOURCE = Path(__file__).parent.parent / "src"


class Rival(NamedTuple):
    flags: str
    is_crowded: bool = False  # Another program spins on one core meanwhile.
    copies: int = 1
    launcher: str = ""


def train(flags: str, launcher: str = "") -> tuple[float, float]:
    """Return the median seconds of an epoch, with its validation, and the peak memory in MiB."""
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    environment |= {"PYTHONPATH": str(_SOURCE)}
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*shlex.split(flags), "--quiet", "--out", f"{folder}/run"]
        command = [sys.executable, *launcher.split(), "-m", "boldsam", "train", *arguments]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"This failed: {shlex.join(command)}")
        history = json.loads(Path(folder, "run", "metrics.json").read_text())["epochs"]
    return median(epoch["seconds"] for epoch in history), usage.ru_maxrss / 1024


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(rival: Rival) -> tuple[float, float]:
    with busy_core() if rival.is_crowded else nullcontext(), ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda _: train(rival.flags, rival.launcher), range(rival.copies))
        seconds, memory = max(runs)
    return seconds / rival.copies, memory


def noise(folder: str, count: int) -> str:
    """Save random images and return their flags, for runs where CIFAR-10 would take too long."""
    images = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    np.savez(path := Path(folder, f"{count}.npz"), x=images, y=np.arange(count) % 10)
    return f"--data {shlex.quote(str(path))}"


def contest(data: str, folder: str) -> tuple[dict[str, Rival], list[tuple[str, str]]]:
    """Return the rivals, and the pairs of them to compare."""
    tiny, demo = f"--data {shlex.quote(data)} --epochs 1", "--epochs 15"
    floats = f"{noise(folder, 2000)} --method fp --batch-size 128 --epochs 3"
    rivals = {
        "two processes apart": Rival(f"{tiny} --threads 1", copies=2),
        "two ranks": Rival(f"{tiny} --threads 1", launcher=TORCHRUN),
    }
    pairs = [
        ("resnet-tiny, one thread", "two processes apart"),
        ("resnet-tiny, one thread", "two ranks"),
    ]
    for name, flags in {
        "resnet-tiny": tiny,
        "resnet18": f"{noise(folder, 400)} --model resnet18 --epochs 3",
        "float resnet-tiny": floats,
        "demo": demo,
    }.items():
        one, busy = f"{name}, one thread", f"{name}, busy"
        rivals[name], rivals[one] = Rival(flags), Rival(f"{flags} --threads 1")
        rivals[busy] = Rival(flags, is_crowded=True)
        pairs += [(one, name), (busy, one)]
    return rivals, pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        rivals, pairs = contest(options.data, folder)
        # A short run first fills the caches of data and of machine code.
        train(f"{rivals['resnet-tiny'].flags} --threads 1 --train-size 512 --batch-size 128")
        found: dict[str, Any] = {name: [] for name in rivals}
        for _ in range(options.rounds):
            for name, rival in rivals.items():
                found[name].append(measure(rival))
                print(name, *found[name][-1], file=sys.stderr)
    seconds, memory = ({n: median(r[i] for r in runs) for n, runs in found.items()} for i in (0, 1))
    figures = {
        "seconds an epoch": {name: [round(s, 3) for s, _ in runs] for name, runs in found.items()},
        "ratios": ratios(seconds, *pairs),
        "peak MiB": {name: round(size) for name, size in memory.items()},
    }
    report(figures, options.out)


if __name__ == "__main__":
    main()
