"""Where a model's time goes, beside each kernel's peak. Run it on a quiet x86 machine."""

import argparse
import tempfile
import timeit
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import peaks
import torch
from inference import images, like_trained, packed_file
from timing import report

from boldsam import engine
from boldsam.engine._file import read
from boldsam.engine._native.targets import target_named
from boldsam.engine._plan import Plan

KINDS = {"BinaryConvolution": "binary", "PixelConvolution": "pixels", "RealConvolution": "real"}


def profile(file: Path, kernel: str) -> dict[str, Any]:
    """One example on one thread. Each stage runs by itself, and its best time counts."""
    (model := engine.load(file, kernel=kernel, threads=1)).outputs(images(1))
    program, target = model._pixel_programs[0], target_named(kernel)
    seconds: dict[str, float] = dict.fromkeys([*KINDS.values(), "other"], 0)
    with program.workspace() as space:

        def best(stages: range) -> float:
            run = partial(program.run_stages, space, stages, 1)
            return min(timeit.repeat(run, number=5, repeat=100)) / 5

        call = best(range(0))
        for at, (_, stage) in enumerate(program.stages):
            kind = KINDS.get(type(stage.source).__name__, "other")
            seconds[kind] += max(0, best(range(at, at + 1)) - call)
    work: Counter[str] = Counter()
    for job in Plan(read(file), True, target.pixel_weights).stages:
        if (weight := job.node.tensors.get("weight")) is not None:
            work[{"conv": "real"}.get(job.op, job.op)] += weight.size * job.shape[0] * job.shape[1]
    peak = {kind: peaks.multiply_adds_a_second(kind, target) for kind in work}
    total = sum(seconds.values())
    return {
        "share of time": {kind: round(own / total, 3) for kind, own in seconds.items()},
        "peak, G multiply-adds a second": {kind: round(peak[kind] / 1e9) for kind in work},
        "share of the peak": {k: round(work[k] / seconds[k] / peak[k], 3) for k in work},
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    out, figures = parser.parse_args().out, {}
    torch.manual_seed(0)
    for name in ("resnet18", "resnet-budget", "mlp"):
        with tempfile.TemporaryDirectory() as folder:
            file = packed_file(like_trained(name, "boolean"), Path(folder), "int8")
            figures[name] = {own: profile(file, own) for own in engine.kernel_names()[:-1]}
    report(figures, out)


if __name__ == "__main__":
    main()
