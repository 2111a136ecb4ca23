"""Layers with their own `forward`, like those of timm, and other things that real models hold."""

import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from support import assert_computes, packed
from torch import nn

from boldsam import convert
from boldsam.nn.checkpoint import restore_weights, stored_weights
from boldsam.nn.conversion import converted_like
from boldsam.nn.per_channel import Threshold


class Dense(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


class Same(nn.Conv2d):
    def filters(self):
        return self.weight

    def forward(self, x):
        (step, _), (size, _) = self.stride, self.kernel_size
        high, wide = (max(0, (math.ceil(n / step) - 1) * step + size - n) for n in x.shape[-2:])
        x = F.pad(x, [wide // 2, wide - wide // 2, high // 2, high - high // 2])
        return F.conv2d(x, self.filters(), self.bias, self.stride)


class Standardised(Same):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gain = nn.Parameter(torch.rand(self.out_channels) + 0.5)

    def filters(self):
        rows = self.weight.view(1, self.out_channels, -1)
        return F.batch_norm(rows, None, None, self.gain, training=True).view_as(self.weight)


def between_ends(layer):
    return nn.Sequential(nn.Conv2d(3, 8, 1), layer, nn.Conv2d(8, 2, 1))


@pytest.mark.parametrize(
    "build", [lambda: Dense(8, 8), lambda: Same(8, 8, 3, 2), lambda: Standardised(8, 8, 4, 2)]
)
def test_a_subclass_that_is_one_product_converts_and_exports(build):
    model, x = between_ends(layer := build()), torch.randn(20, 3, 7, 8)
    order = torch.rand_like(layer.weight).flatten(1).argsort(1).view_as(layer.weight)
    layer.weight.data = order % 2 * 2.0 - 1  # As many of each sign, so that nothing is lost.
    torch.testing.assert_close(convert(model, weights_only=True, quiet=True)(x), model(x))
    binary = convert(model, example=x, quiet=True)
    assert list(binary.conversion_report.converted) == ["1"]
    assert_computes(packed(binary, x)(x), binary, x)
    again = converted_like(between_ends(build()), stored_weights(binary), "boolean", False)
    restore_weights(again, stored_weights(binary))
    assert torch.equal(again(x), binary(x))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: F.linear(x, self.weight, self.bias).relu_(),
        lambda self, x: F.linear(x.clamp(-99, 99), self.weight, self.bias),
        lambda self, x: F.linear(x, self.weight.tril(), self.bias),
        lambda self, x: F.linear(x, self.weight),
        lambda self, x: F.linear(x.relu_(), self.weight, self.bias),
        lambda self, x: F.linear(x, self.weight, self.bias).clamp_(-99, 99),
        lambda self, x: F.linear(x, self.weight.clamp_(-9, 9), self.bias),
        lambda self, x: F.linear(x.flatten(1), self.weight, self.bias),
        lambda self, x: F.linear(x.mean((2, 3)) if x.dim() == 4 else x, self.weight, self.bias),
        lambda self, x, weight=None: F.linear(x, weight or self.weight, self.bias),
        lambda self, x: F.linear(F.dropout(x, 0.5, self.training), self.weight, self.bias),
    ],
)
def test_a_subclass_that_does_more_is_kept(forward):
    layer = type("More", (nn.Linear,), {"forward": forward})(8, 8)
    report = convert(between_ends(layer).eval(), keep_ends=False, quiet=True).conversion_report
    assert report.kept == {"1": "a subclass with its own forward (More)"}


def test_a_converted_subclass_keeps_its_attributes():
    model = between_ends(Dense(8, 8))
    model[1].temperature = 3
    binary = convert(model, quiet=True)
    assert list(binary.conversion_report.converted) == ["1"] and binary[1].temperature == 3


def test_a_computed_tensor_may_be_held_anywhere():
    model, x = between_ends(nn.Conv2d(8, 8, 1)), torch.randn(12, 3, 2, 2)
    model.seen = [{"last": SimpleNamespace(features=model(x))}]
    binary = convert(model, quiet=True)
    binary.seen.append(binary(x))
    assert_computes(packed(binary, x)(x), binary, x)


def test_no_threshold_starts_on_a_value_that_counts_can_give():
    """The mean of two counts is a count half of the time."""
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(6)))
    binary, margins = convert(model, example=torch.randn(2, 32), quiet=True), []
    for module in binary[2:].modules():
        if isinstance(module, Threshold):
            module.register_forward_hook(lambda _, x, y: margins.append((y / x[0]).abs().min()))
    binary(x := torch.randn(200, 32))
    assert len(margins) == 3 and min(margins) > 2e-6
    torch.testing.assert_close(torch.tensor(packed(binary, x)(x)), binary(x))
