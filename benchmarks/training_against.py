"""Time epochs of `resnet-tiny` against those of another checkout, with AVX2 alone, on one thread.

Both take two passes a step, on 10,000 Fashion-MNIST images. They take turns, an epoch at a time.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from timing import ratios, report

_HERE = Path(__file__).parent
_FLAGS = (
    "train --data fashion-mnist --train-size 10000 --model resnet-tiny --method bold-sam "
    "--k 0.001 --batch-size 128 --epochs 40 --threads 1 --quiet"
)


def _history(run: Path) -> list[dict[str, float]]:
    path = run / "metrics.json"
    return json.loads(path.read_text())["epochs"] if path.exists() else []


def epochs(checkout: Path, run: Path) -> Iterator[float]:
    """Yield the CPU seconds of each epoch, with its validation. The run is paused in between."""
    command = [sys.executable, str(_HERE / "avx2_only.py"), *_FLAGS.split(), "--out", str(run)]
    if not (checkout / "src/boldsam").is_dir():
        sys.exit(f"{checkout} holds no src/boldsam")
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            for done in range(40):
                while len(history := _history(run)) <= done:
                    if process.poll() is not None:
                        sys.exit(f"Training failed in {checkout}")
                    time.sleep(0.2)
                process.send_signal(signal.SIGSTOP)
                yield history[done]["cpu_seconds"]
                process.send_signal(signal.SIGCONT)
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a folder that holds the other version's src")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 40), metavar="N")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(epochs(_HERE.parent, Path(folder, "this"))) as this,
        closing(epochs(options.other, Path(folder, "other"))) as other,
    ):
        # The first epoch also compiles.
        turns = [(next(this), next(other)) for _ in range(1 + options.rounds)][1:]
    found = dict(zip(("this", "other"), zip(*turns, strict=True), strict=True))
    figures = {
        "flags": _FLAGS,
        "CPU seconds an epoch": {name: [round(s, 3) for s in own] for name, own in found.items()},
        "ratios": ratios({name: median(own) for name, own in found.items()}, ("this", "other")),
    }
    report(figures, options.out)


if __name__ == "__main__":
    main()
