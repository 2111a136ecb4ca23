"""How many planted wrong labels the suspects hold, what the record costs, and what a page takes.

    python benchmarks/reports.py labels photos --seeds 0 1 2 --out benchmarks/suspects-photos.json
    python benchmarks/reports.py labels data/spoken-digits --out benchmarks/suspects-speech.json
    python benchmarks/reports.py pages RUN... --out benchmarks/pages.json

`photos` is 2,000 images of Fashion-MNIST. Any other source is a folder of clips in class folders.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timing import report

import boldsam
from boldsam.training._margins import Margins

_PHOTOS, _PLANTED = 2000, 50


def planted(source: str, folder: Path, seed: int) -> set[str]:
    """Write a folder for each class, with some files in a wrong one, and return their names."""
    draw, items = np.random.default_rng(seed), list[tuple[str, int, Callable[[Path], Any]]]()
    if source == "photos":
        photos = boldsam.data.load("fashion-mnist").train
        for at in draw.permutation(len(photos))[:_PHOTOS]:
            items.append(
                (f"{at}.png", photos.labels[at], Image.fromarray(photos.inputs[at, ..., 0]).save)
            )
    else:
        for file in sorted(Path(source).rglob("*.wav")):
            items.append((file.name, int(file.parent.name), partial(shutil.copy, file)))
    chosen, wrong = draw.permutation(len(items))[:_PLANTED], set()
    for at, (name, label, write) in enumerate(items):
        if at in chosen:
            wrong.add(f"{(label := (label + draw.integers(1, 10)) % 10)}/{name}")
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        write(folder / str(label) / name)
    return wrong


def trained(data: Path, out: Path, seed: int) -> tuple[boldsam.Run, float]:
    """Train with the defaults. Also return the record's share of the epochs' CPU time."""
    spent = []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            started = time.process_time()
            hook(*arguments)
            spent.append(time.process_time() - started)

        return call

    with ExitStack() as stack:
        for name in ("on_step_end", "on_validation_start"):
            stack.enter_context(patch.object(Margins, name, timed(getattr(Margins, name))))
        run = boldsam.train(data=data, out=out, seed=seed, threads=1, quiet=True)
    rows = np.arange(128)  # Each step also hands over its rows and its outputs.
    each = (
        timeit.timeit(lambda: torch.from_numpy(rows).detach(), "", time.process_time, 1000) / 1000
    )
    return run, (sum(spent) + len(spent) * each) / sum(
        epoch["cpu_seconds"] for epoch in run.history
    )


def labels(source: str, seed: int) -> dict[str, Any]:
    def found() -> int:
        rows = sorted(run.predictions(), key=lambda row: -row["suspicion"])
        return sum(row["name"] in wrong for row in rows[:_PLANTED])

    with tempfile.TemporaryDirectory() as folder:
        wrong = planted(source, Path(folder, "data"), seed)
        run, cost = trained(Path(folder, "data"), Path(folder, "run"), seed)
        figures = {"seed": seed, "model": run.recipe["model"], "epochs": len(run.history)}
        figures |= {"found": found(), "share_of_epochs": cost}
        (run.path / "margins.safetensors").unlink()
        return figures | {"found_by_final_model": found()}


def page(path: str) -> dict[str, Any]:
    """Time the whole command on one thread, with the data decoded already, as after training."""
    run, before = boldsam.Run(path), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "boldsam", "report", path, "--threads", "1"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "recipe": run.recipe,
        "has_record": (run.path / "margins.safetensors").exists(),
        "accuracy": run.result["accuracy"],
        "cpu_seconds": round(sum(after[:2]) - sum(before[:2]), 1),
        "bytes": (run.path / "report.html").stat().st_size,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["labels", "pages"])
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    if given.what == "labels":
        runs = [labels(source, seed) for source in given.sources for seed in given.seeds]
    else:
        runs = list(map(page, given.sources))
    report({"runs": runs}, given.out)
