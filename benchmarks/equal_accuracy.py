"""CIFAR-10 models of known accuracy, ours and int8, timed in one run on one thread.

    python benchmarks/equal_accuracy.py FOLDER

FOLDER holds MLPerf Tiny's pretrainedResnet_quant.tflite and pretrainedResnet_large_int8.tflite.
The other models are rebuilt with random weights from their records, as only shapes take time.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import inference_peers as peers
import numpy as np
import torch
from inference import SHAPE, images, like_trained, packed_file
from int8_peer import resnet8
from timing import report, steady_ms

from boldsam import engine

ROOT = Path(__file__).parent.parent
MLPERF = {"pretrainedResnet_quant": [16, 32, 64], "pretrainedResnet_large_int8": [40, 80, 160]}

Rivals = Iterator[tuple[str, Callable[[], object]]]


def records(path: str) -> list[dict[str, Any]]:
    lines = map(json.loads, (ROOT / path).read_text("utf-8").splitlines())
    return [line for line in lines if "test" in line and "cifar10" in line["command"]]


def ours(pixels: np.ndarray, folder: Path) -> Rivals:
    for line in records("results/budgets.jsonl"):
        if line["command"].endswith(("cifar10-16", "cifar10-32")):
            model = like_trained("resnet-budget", "boolean", line["recipe"]["stages"])
            packed = engine.load(packed_file(model, folder), threads=1)
            yield f"ours {line['recipe']['budget']}: engine", partial(packed.outputs, pixels)
    best = engine.load(ROOT / "results/models/cifar10.safetensors", threads=1)
    yield "ours best: engine", partial(best.outputs, pixels)


def rebuilt(name: str, widths: list[int], stride: int, pixels: np.ndarray, folder: Path) -> Rivals:
    model, planes = resnet8(3, 10, widths, stride).eval(), pixels.transpose(0, 3, 1, 2).copy()
    path = peers.taking_bytes(peers.quantised_onnx(model, torch.randn(8, *SHAPE), folder))
    yield f"{name}: onnxruntime", peers.in_onnxruntime(path, planes, 1).run
    yield f"{name}: openvino", peers.in_openvino(path, planes, 1).run


def int8(pixels: np.ndarray, folder: Path, mlperf: Path) -> Rivals:
    for line in records("benchmarks/int8-peer.jsonl"):
        if "faults" not in line:
            stride = 2 if "--stride 2" in line["command"] else 1
            yield from rebuilt(f"int8 {line['budget']}", line["widths"], stride, pixels, folder)
    for name, widths in MLPERF.items():
        signed = (pixels ^ 128).view(np.int8)
        yield f"{name}: litert", peers.in_litert(mlperf / f"{name}.tflite", signed, 1).run
        yield from rebuilt(name, widths, 1, pixels, folder)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    packages = ("llvmlite", "onnxruntime", "openvino", "ai-edge-litert")
    figures: dict[str, Any] = {package: version(package) for package in packages}
    for batch in (1, 64):
        with tempfile.TemporaryDirectory() as folder:
            given = images(batch), Path(folder)
            rivals = dict([*ours(*given), *int8(*given, options.folder)])
            figures[f"ms at batch {batch}"] = steady_ms(rivals, 15, min)
    report(figures, options.out)


if __name__ == "__main__":
    main()
