"""Train an int8 network, sized to a budget, to compare our models with.

It is a ResNet-8 like MLPerf Tiny's or, with --inverted, a network of inverted residuals, whose 1×1
weights may have 4 bits. It trains for so many seconds of CPU, on our split, and ONNX Runtime then
quantises it. Only its weights and their scales count as its bytes: no bias, header or graph does.
Each call adds a line to --out. A --trial gets no test figure, so that test data cannot choose a
setting.
"""

import argparse
import json
import math
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from inference_peers import quantised_onnx
from inverted_residuals import (
    fix_rounding,
    inverted_residuals,
    normed,
    scaled_shapes,
    with_wider_ends,
)
from torch import Tensor, nn

import boldsam
from boldsam._core.allocator import ask_for_huge_pages, keep_freed_memory
from boldsam._core.cpu import cpu_features
from boldsam.data import Examples, augment
from boldsam.evaluation._bit_flips import LEAST_DRAWS, RATES
from boldsam.inputs.images.augmentation import exposed
from boldsam.inputs.images.standardization import Standardization
from boldsam.nn.whitened import WhitenedConv2d
from boldsam.splits.dealing import stratified_rows
from boldsam.splits.division import parts_of
from boldsam.store import describe_environment

WARM_UP = 0.1
CALIBRATION_EXAMPLES = 500
FAULT_EXAMPLES = 5000
MOST_QUANTISING_COST = 0.01


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = normed(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False))
        self.second = normed(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False))
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = normed(nn.Conv2d(inputs, outputs, 1, stride, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def resnet8(channels: int, classes: int, widths: list[int], stride: int) -> nn.Sequential:
    """Its stem is whitened, as ours is."""
    first, second, third = widths
    return nn.Sequential(
        normed(WhitenedConv2d(channels, first, 3, stride, 1, bias=False)),
        nn.ReLU(),
        Block(first, first, 1),
        Block(first, second, 2),
        Block(second, third, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(third, classes),
    )


def bytes_of(model: nn.Module) -> int:
    """Count the weights, at their layer's bits, and four bytes for each output channel."""
    layers = [m for m in model.modules() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Linear)]
    bits = sum(m.weight.numel() * getattr(m, "bits", 8) + 32 * len(m.weight) for m in layers)
    return math.ceil(bits / 8)


def last_to_fit(shapes: Iterable[Any], build: Callable[[Any], nn.Module], budget: int) -> Any:
    fitting = list(takewhile(lambda shape: bytes_of(build(shape)) <= budget, shapes))
    if not fitting:
        sys.exit(f"no such network fits in {budget} bytes: give a larger --budget")
    return fitting[-1]


def sized(channels: int, classes: int, options: argparse.Namespace) -> tuple[Any, nn.Sequential]:
    """Return the widths of the widest network that fits the budget, and that network, seeded."""
    if options.inverted:
        settings = {key: getattr(options, key) for key in ("stride", "expansion", "bits")}
        build = partial(inverted_residuals, channels, classes, **settings)
        shapes = with_wider_ends(
            last_to_fit(scaled_shapes(options.inverted), build, options.budget)
        )
    else:
        build = partial(resnet8, channels, classes, stride=options.stride)
        shapes = ([round(last / options.growth**n) for n in (2, 1, 0)] for last in count(8))
    widths = last_to_fit(shapes, build, options.budget)
    torch.manual_seed(options.seed)
    return widths, build(widths).to(memory_format=torch.channels_last)


def train(
    model: nn.Module, x: Tensor, y: Tensor, standard: Standardization, options: argparse.Namespace
) -> float:
    """Train until the CPU seconds are spent, and return the epochs that they allowed."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1]},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=options.decay, fused=True)
    size, started, pixels = options.batch_size, time.process_time(), x.permute(0, 2, 3, 1)
    batches = (rows for _ in count() for rows in torch.randperm(len(x)).split(size)[:-1])
    steps = 0
    while (done := (time.process_time() - started) / options.seconds) < 1:
        for group in optimizer.param_groups:
            group["lr"] = options.lr * min(1, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2
        rows, steps = next(batches), steps + 1
        batch = augment(pixels[rows].permute(0, 3, 1, 2), crop=options.crop, flip=options.flip)
        if options.exposure:
            batch = exposed(batch, standard, options.exposure, torch.default_generator)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=options.bfloat16):
            F.cross_entropy(model(batch), y[rows]).backward()
        optimizer.step()
    fix_rounding(model)
    return round(steps * size / len(x), 1)


def accuracy(path: Path | bytes, examples: Examples, standardize: Standardization) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, the default kernels add pairs of products in 16 bits, which saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    parts = np.array_split(np.asarray(examples.inputs), 50)
    outputs = [session.run(None, {"input": standardize(part).copy()})[0] for part in parts]
    return float((np.concatenate(outputs).argmax(1) == examples.labels).mean())


def under_faults(
    path: Path, test: Examples, standardize: Standardization
) -> list[dict[str, float]]:
    """Score the model with bits of its int8 weights flipped. Its scales and biases are spared."""
    rows, points = np.array_split(stratified_rows(test.labels)[:FAULT_EXAMPLES], LEAST_DRAWS), []
    for rate in (0.0, *RATES):
        scores = []
        for draw, part in enumerate(rows):
            model, draws = onnx.load(path), np.random.default_rng(draw)
            matrices = (t for t in model.graph.initializer if len(t.dims) > 1)
            for tensor in (t for t in matrices if t.data_type == onnx.TensorProto.INT8):
                weights = onnx.numpy_helper.to_array(tensor)
                flips = np.packbits(draws.random(8 * weights.size) < rate).view(weights.dtype)
                struck = weights ^ flips.reshape(weights.shape)
                tensor.CopyFrom(onnx.numpy_helper.from_array(struck, tensor.name))
            scores.append(accuracy(model.SerializeToString(), test.take(part), standardize))
        points.append({"rate": rate, "accuracy": float(np.mean(scores))})
    return points


def check_quantising(in_float: float, quantised: float) -> None:
    if round(in_float - quantised, 6) > MOST_QUANTISING_COST:
        sys.exit(
            f"quantising took the validation accuracy from {in_float:.2%} to {quantised:.2%}, so "
            "this peer would be unfairly weak: check its calibration and ONNX Runtime's kernels"
        )


def measure(options: argparse.Namespace) -> dict[str, Any]:
    data = boldsam.data.load(options.data)
    known, validation = parts_of(data, boldsam.Recipe(seed=options.seed))
    standardize, sizes = Standardization.fit(known.inputs), (data.input_shape[0], len(data.classes))
    x, (widths, model) = torch.from_numpy(standardize(known.inputs)), sized(*sizes, options)
    model[0][0].fit_basis(x[:128])
    epochs = train(model, x, torch.tensor(known.labels), standardize, options)
    parts = {"validation": validation} | ({} if options.trial else {"test": data.test})
    with tempfile.TemporaryDirectory() as folder:
        path = quantised_onnx(model.eval(), x[:CALIBRATION_EXAMPLES].contiguous(), Path(folder))
        stored = [t for t in onnx.load(path).graph.initializer if len(t.dims) > 1]
        assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in stored}
        scores = {name: accuracy(path, part, standardize) for name, part in parts.items()}
        scores["float validation"] = accuracy(Path(folder, "float.onnx"), validation, standardize)
        check_quantising(scores["float validation"], scores["validation"])
        more = {"faults": under_faults(path, data.test, standardize)} if options.bit_flips else {}
    return {"widths": widths, "bytes": bytes_of(model), "epochs": epochs} | scores | more


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--budget", type=int, required=True, help="in bytes")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--stride", type=int, default=1, help="the stem's")
    parser.add_argument("--growth", type=float, default=2, help="of ResNet-8's width, each stage")
    parser.add_argument(
        "--inverted",
        metavar="SHAPE",
        help="the proportions of the stem's width and each block's, such as 16,16,24d,24,24,32, "
        "where d halves the image",
    )
    parser.add_argument("--expansion", type=float, default=2, help="inside an inverted residual")
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8, help="of its 1×1 weights")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--decay", type=float, default=0.05)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--crop", type=int, default=1)
    parser.add_argument("--exposure", type=float, default=0, help="in stops")
    parser.add_argument("--seed", type=int, default=0)
    for switch in ("--flip", "--bfloat16", "--trial", "--bit-flips"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("--out", type=Path, help="int8-peer.jsonl or inverted-peer.jsonl")
    options = parser.parse_args()
    if options.bits < 8 and (options.bit_flips or not options.inverted):
        parser.error("--bits 4 needs --inverted, and does not go with --bit-flips")
    if options.bfloat16 and not cpu_features() & {"avx512bf16", "bf16"}:
        parser.error("this CPU has no bfloat16, so the peer would train slowly: drop --bfloat16")
    name = "inverted-peer.jsonl" if options.inverted else "int8-peer.jsonl"
    keep_freed_memory()
    ask_for_huge_pages()
    torch.set_num_threads(1)
    line = {"command": shlex.join(["python", *sys.argv]), "budget": options.budget}
    line |= {"seconds": options.seconds, **measure(options), "environment": describe_environment()}
    with (options.out or Path(__file__).with_name(name)).open("a") as file:
        print(json.dumps(line), file=file)
    print(line)


if __name__ == "__main__":
    main()
