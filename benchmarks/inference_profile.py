"""Where ResNet-18's time goes, beside the popcount peak. Run it on a quiet machine."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import popcount_peak
import torch
from inference import SHAPE, like_trained
from timing import report, steady_ms

import boldsam
from boldsam import engine
from boldsam.engine._describe import describe
from boldsam.engine._native.products import BinaryConvolution


def profile(file: Path) -> dict[str, Any]:
    """One example on one thread, with the stages of each kind run by themselves."""
    program = engine.load(file, threads=1)._programs[0]
    kinds = [type(stage.source).__name__ for _, stage in program.stages]
    with program.workspace() as space:
        stages = {
            str(at): partial(program.run_stages, space, range(at, at + 1), 1)
            for at in range(len(kinds))
        }
        *ms, call = steady_ms(
            stages | {"": partial(program.run_stages, space, range(0), 1)}, 3
        ).values()
    by_kind = dict.fromkeys(kinds, 0.0)
    for kind, own in zip(kinds, ms, strict=True):
        by_kind[kind] += max(own - call, 0)
    total = sum(by_kind.values())
    peak, work = popcount_peak.multiply_adds_a_second(), describe(file)["binary_operations"]
    return {
        "share of time": {kind: round(ms / total, 3) for kind, ms in by_kind.items()},
        "popcount instruction": "vector" if popcount_peak.IS_VECTOR else "scalar",
        "popcount peak, G multiply-adds a second": round(peak / 1e9),
        "share of the peak": {
            "binary stages": round(1000 * work / by_kind[BinaryConvolution.__name__] / peak, 3),
            "whole model": round(1000 * work / total / peak, 3),
        },
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    out = parser.parse_args().out
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        model = like_trained("resnet18", "boolean")
        report(
            profile(boldsam.export.save(model, Path(folder, "packed"), torch.zeros(1, *SHAPE))), out
        )


if __name__ == "__main__":
    main()
