"""CIFAR-10 models of known accuracy, ours and int8, timed in one run on one thread.

    python benchmarks/equal_accuracy.py FOLDER

FOLDER holds MLPerf Tiny's pretrainedResnet_quant.tflite and pretrainedResnet_large_int8.tflite.
The other peers are rebuilt with random weights, as only shapes take time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import inference_peers as peers
import numpy as np
import torch
from inference import SHAPE, images
from int8_peer import resnet8
from inverted_residuals import inverted_residuals
from timing import report, steady_ms

from boldsam import engine

ROOT = Path(__file__).parent.parent
MLPERF = {"pretrainedResnet_quant": [16, 32, 64], "pretrainedResnet_large_int8": [40, 80, 160]}
INVERTED = {"inverted 32k": "24,24,28d,28,28,44d,62"}

Rivals = Iterator[tuple[str, Callable[[], object]]]


def ours(pixels: np.ndarray) -> Rivals:
    for name in ("cifar10-16k", "cifar10-32k", "cifar10-fast"):
        packed = engine.load(ROOT / f"results/models/{name}.safetensors", threads=1)
        yield f"{name}: engine", partial(packed.outputs, pixels)


def rebuilt(name: str, model: torch.nn.Module, pixels: np.ndarray, folder: Path) -> Rivals:
    planes = pixels.transpose(0, 3, 1, 2).copy()
    path = peers.taking_bytes(peers.quantised_onnx(model.eval(), torch.randn(8, *SHAPE), folder))
    yield f"{name}: onnxruntime", peers.in_onnxruntime(path, planes, 1).run
    yield f"{name}: openvino", peers.in_openvino(path, planes, 1).run


def int8(pixels: np.ndarray, folder: Path, mlperf: Path) -> Rivals:
    for name, widths in INVERTED.items():
        yield from rebuilt(name, inverted_residuals(3, 10, widths, 2, 2, 8), pixels, folder)
    for name, widths in MLPERF.items():
        signed = (pixels ^ 128).view(np.int8)
        yield f"{name}: litert", peers.in_litert(mlperf / f"{name}.tflite", signed, 1).run
        yield from rebuilt(name, resnet8(3, 10, widths, 1), pixels, folder)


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
            pixels = images(batch)
            rivals = dict([*ours(pixels), *int8(pixels, Path(folder), options.folder)])
            figures[f"ms at batch {batch}"] = steady_ms(rivals, 7, min, time.process_time)
    report(figures, options.out)


if __name__ == "__main__":
    main()
