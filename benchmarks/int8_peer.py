"""Train an int8 ResNet-8 like MLPerf Tiny's, sized to a budget, to compare our models with.

It trains in float for so many seconds of CPU, on our split, and ONNX Runtime then quantises it.
Only its weights and their scales count as its bytes: no bias, header or graph does. Each call adds
a line to --out. A --trial gets no test figure, so that test data cannot choose a setting.
"""

import argparse
import json
import math
import shlex
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from inference_peers import quantised_onnx
from torch import Tensor, nn

import boldsam
from boldsam._core.allocator import keep_freed_memory
from boldsam.data import Examples, augment
from boldsam.data.internal import parts_of, stratified_rows
from boldsam.evaluation._bit_flips import LEAST_DRAWS, RATES
from boldsam.inputs.standardization import Standardization
from boldsam.nn.internal import WhitenedConv2d
from boldsam.store import describe_environment

WARM_UP = 0.1
CALIBRATION_EXAMPLES = 500
FAULT_EXAMPLES = 5000


def normed(conv: nn.Conv2d) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))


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
    return sum(p.numel() + 4 * len(p) for p in model.parameters() if p.dim() > 1)


def widest(channels: int, classes: int, options: argparse.Namespace) -> list[int]:
    """Each stage is `growth` times as wide as the one before it."""
    fitting: list[int] = []
    for last in count(8):
        widths = [round(last / options.growth**steps) for steps in (2, 1, 0)]
        if bytes_of(resnet8(channels, classes, widths, 1)) > options.budget:
            break
        fitting = widths
    return fitting


def train(model: nn.Module, x: Tensor, y: Tensor, options: argparse.Namespace) -> float:
    """The rate follows the clock. Returns the epochs that the time allowed."""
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
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=options.bfloat16):
            F.cross_entropy(model(batch), y[rows]).backward()
        optimizer.step()
    return round(steps * size / len(x), 1)


def accuracy(path: Path | bytes, examples: Examples, standardize: Standardization) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    parts = np.array_split(np.asarray(examples.inputs), 50)
    outputs = [session.run(None, {"input": standardize(part).copy()})[0] for part in parts]
    return float((np.concatenate(outputs).argmax(1) == examples.labels).mean())


def under_faults(
    path: Path, test: Examples, standardize: Standardization
) -> list[dict[str, float]]:
    """Only the bits of its int8 weights flip. Its scales and biases are spared."""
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


def measure(options: argparse.Namespace) -> dict[str, Any]:
    data = boldsam.data.load(options.data)
    known, validation = parts_of(data, boldsam.Recipe(seed=options.seed))
    standardize, sizes = Standardization.fit(known.inputs), (data.input_shape[0], len(data.classes))
    x, widths = torch.from_numpy(standardize(known.inputs)), widest(*sizes, options)
    torch.manual_seed(options.seed)
    model = resnet8(*sizes, widths, options.stride).to(memory_format=torch.channels_last)
    model[0][0].fit_basis(x[:128])
    epochs = train(model, x, torch.tensor(known.labels), options)
    parts = {"validation": validation} | ({} if options.trial else {"test": data.test})
    with tempfile.TemporaryDirectory() as folder:
        path = quantised_onnx(model.eval(), x[:CALIBRATION_EXAMPLES].contiguous(), Path(folder))
        stored = [t for t in onnx.load(path).graph.initializer if len(t.dims) > 1]
        assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in stored}
        scores = {name: accuracy(path, part, standardize) for name, part in parts.items()}
        scores["float validation"] = accuracy(Path(folder, "float.onnx"), validation, standardize)
        more = {"faults": under_faults(path, data.test, standardize)} if options.bit_flips else {}
    return {"widths": widths, "bytes": bytes_of(model), "epochs": epochs} | scores | more


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--budget", type=int, required=True, help="in bytes")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--stride", type=int, default=1, help="the stem's")
    parser.add_argument("--growth", type=float, default=2)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--decay", type=float, default=0.05)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--crop", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    for switch in ("--flip", "--bfloat16", "--trial", "--bit-flips"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("int8-peer.jsonl"))
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    line = {"command": shlex.join(["python", *sys.argv]), "budget": options.budget}
    line |= {"seconds": options.seconds, **measure(options), "environment": describe_environment()}
    with options.out.open("a") as file:
        print(json.dumps(line), file=file)
    print(line)


if __name__ == "__main__":
    main()
