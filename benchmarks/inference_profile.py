"""Where a model's time goes, beside each kernel's peak. Run it on a quiet x86 machine."""

import argparse
import tempfile
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peaks
import torch
from inference import images, like_trained, packed_file
from timing import report

from boldsam import engine
from boldsam.engine.format.file import read
from boldsam.engine.llvm.lowering import Lowering
from boldsam.engine.llvm.targets import target_named

_ROUNDS = 200
KINDS = {"BinaryConvolution": "binary", "LevelConvolution": "levels", "PixelConvolution": "pixels"}
KINDS |= {"PairConvolution": "real", "PairDepthwise": "depthwise"}
KINDS |= {"TiledBinaryConvolution": "binary in tiles", "TiledPixelLinear": "pixels in tiles"}


def profile(file: Path, kernel: str) -> dict[str, Any]:
    """As many examples as a batch takes at once, on one thread. Each stage's best time counts."""
    (model := engine.load(file, kernel=kernel, threads=1)).outputs(images(1))
    program, target = model._pixel_programs[0], target_named(kernel)
    space, seconds, work = program.workspace(), defaultdict(float), defaultdict(int)

    def took(stages: range) -> float:
        return timeit.timeit(partial(program.run_stages, space, stages, examples), number=1)

    examples, parts = program.chunk, [range(at, at + 1) for at in range(len(program.stages))]
    call, *best = np.min(
        [[*map(took, [range(0), *parts])] for _ in range(_ROUNDS)], axis=0
    ).tolist()
    jobs = Lowering(read(file), target, True).plan.stages
    products = (job for job in jobs if job.op in ("binary", "levels", "pixels", "conv"))
    for (_, stage), own in zip(program.stages, best, strict=True):
        kind = KINDS.get(type(stage.source).__name__, "other")
        seconds[kind] += max(0, own - call)
        if kind != "other":
            job = next(products)
            work[kind] += examples * job.node.tensors["weight"].size * job.shape[0] * job.shape[1]
    peak = {kind: peaks.multiply_adds_a_second(kind, target) for kind in work}
    total = sum(seconds.values())
    return {
        "kernel": kernel,
        "microseconds an image": round(1e6 * total / examples, 1),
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
    for name in ("resnet18", "cifar10-fast", "resnet-budget", "mlp"):
        with tempfile.TemporaryDirectory() as folder:
            file = packed_file(like_trained(name, "boolean"), Path(folder))
            figures[name] = profile(file, engine.kernel_names()[0])
    report(figures, out)


if __name__ == "__main__":
    main()
