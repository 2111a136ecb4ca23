"""The engine against the same architecture in float32 and in int8. Run it on a quiet machine.

Started through avx2_only.py, it holds every runtime to AVX2.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import inference_peers as peers
import numpy as np
import torch
from PIL import Image
from timing import median_ms, ratios, report, steady_ms
from torch import Tensor, nn

import boldsam
from boldsam import engine
from boldsam.engine.exporting import write_graph
from boldsam.engine.plan.integer import made_integer
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.models.narrowing import keeps_bytes
from boldsam.nn.coarse import CoarseConv2d
from boldsam.nn.per_channel import Repeat
from boldsam.nn.whitened import WhitenedConv2d

SHAPE = (3, 32, 32)
PREPROCESSING = Standardization([0.5] * 3, [0.25] * 3)
MODELS = (
    "resnet18",
    "cifar10-fast",
    "resnet-budget",
    "resnet20",
    "resnet-tiny",
    "vgg-small",
    "vgg16",
    "vit",
    "mlp",
)
SHAPED = {"cifar10-fast": ("separable", "32x1,128x4,368x3")}
PACKAGES = ("llvmlite", "onnxruntime", "openvino")


def like_trained(name: str, weights: str, stages: str | None = None) -> nn.Module:
    """No threshold or bias is still 0, which export would leave out. Norms have seen `images`."""
    name, stages = SHAPED.get(name, (name, stages))
    model = boldsam.create_model(name, weights=weights, stages=stages)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    for norm in (layer for layer in model.modules() if hasattr(layer, "running_mean")):
        norm.momentum = 1.0
    model(torch.tensor(PREPROCESSING(images(16))))
    return model.eval()


class _Copies(nn.Module):
    """A `Repeat` that knows its input's channels, so that torch can trace it."""

    def __init__(self, copies: int, rest: int) -> None:
        super().__init__()
        self.copies, self.rest = copies, rest

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.copies + ([x[:, : self.rest]] if self.rest else []), 1)


def as_stock_layers(model: nn.Module) -> None:
    """Replace the layers that torch cannot quantise by others of the same shape."""
    channels = SHAPE[0]
    for name, layer in list(model.named_modules()):
        if isinstance(layer, WhitenedConv2d | CoarseConv2d):
            layer.__class__ = nn.Conv2d
        elif isinstance(layer, Repeat):
            model.set_submodule(name, _Copies(*divmod(layer.channels, channels)))
        channels = getattr(layer, "out_channels", channels)


def packed_file(model: nn.Module, folder: Path, is_integer: bool = True) -> Path:
    """As a run's own file is: in whole numbers, or else with its real weights in 8 bits."""
    graph = graph_of(model, SHAPE, None, PREPROCESSING)
    if is_integer:
        graph = made_integer(graph, PREPROCESSING(images(16)), keeps_bytes(model))
    return write_graph(graph, folder / "packed", "packed", None if is_integer else "int8")


def images(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, *SHAPE[1:], 3), dtype=np.uint8)


def race(
    file: Path, floats: nn.Module, int8: Path, batch: int, threads: int, rounds: int
) -> dict[str, Any]:
    torch.set_num_threads(threads)
    x, pixels = torch.randn(batch, *SHAPE), images(batch)
    planes, kernels = pixels.transpose(0, 3, 1, 2).copy(), engine.kernel_names()
    quantised = {"openvino int8": peers.in_openvino(int8, planes, threads)}
    for library in ("x86", "onednn"):
        quantised[f"torch {library} int8"] = peers.in_torch(
            floats, torch.randn(8, *SHAPE), x, library
        )
    quantised["onnxruntime int8"] = peers.in_onnxruntime(int8, planes, threads)
    kernels = kernels[: 1 + (kernels[0] == "amx")]
    rivals: dict[str, Callable[[], object]] = {
        kernel: partial(engine.load(file, kernel=kernel, threads=threads).outputs, pixels)
        for kernel in kernels
    }
    rivals["torch float32"] = partial(floats, x)
    rivals |= {name: peer.run for name, peer in quantised.items()}
    ms = steady_ms(rivals, rounds, min, time.process_time if threads == 1 else time.perf_counter)
    fastest = min(quantised, key=ms.__getitem__)
    pairs = [(peer, kernel) for peer in ("torch float32", fastest) for kernel in kernels]
    return {
        "batch_size": batch,
        "threads": threads,
        "ms": ms,
        "ratios": ratios(ms, *pairs),
        "products in int8 and in float": {name: peer[1:] for name, peer in quantised.items()},
    }


def start_up(file: Path) -> dict[str, Any]:
    Image.new("RGB", SHAPE[1:]).save(image := file.with_name("one.png"))
    commands = {"predict": ["-m", "boldsam", "predict", file, image]}
    commands["import torch"] = ["-c", "import torch"]
    run = partial(subprocess.run, check=True, capture_output=True)
    ms = median_ms({name: partial(run, [sys.executable, *a]) for name, a in commands.items()}, 5)
    return {"ms": ms, "ratios": ratios(ms, ("predict", "import torch"))}


def measure(name: str, folder: Path, rounds: int, cases: list[tuple[int, int]]) -> dict[str, Any]:
    model, floats = like_trained(name, "boolean"), like_trained(name, "float")
    as_stock_layers(floats)
    file = packed_file(model, folder, name != "vit")
    int8 = peers.taking_bytes(peers.quantised_onnx(floats, torch.randn(8, *SHAPE), folder))
    floats.to(memory_format=torch.channels_last)
    sizes = {
        "float32": 4 * sum(p.numel() for p in model.parameters()),
        "packed": file.stat().st_size,
    }
    figures = {
        "size": {"bytes": sizes, "ratios": ratios(sizes, ("float32", "packed"))},
        "races": [race(file, floats, int8, batch, threads, rounds) for batch, threads in cases],
    }
    if name == "resnet18":
        figures["start_up"] = start_up(file)
    return figures


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    cases = [(batch, threads) for batch in options.batch_sizes for threads in options.threads]
    figures: dict[str, Any] = {package: version(package) for package in PACKAGES}
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            figures[name] = measure(name, Path(folder), options.rounds, cases)
    report(figures, options.out)


if __name__ == "__main__":
    main()
