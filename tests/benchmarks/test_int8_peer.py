from argparse import Namespace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from boldsam.data import Examples


@pytest.fixture
def peer(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("int8_peer")


def options(budget, inverted=None, bits=8):
    fixed = {"stride": 2, "growth": 1.5, "expansion": 2, "seed": 0}
    return Namespace(budget=budget, inverted=inverted, bits=bits, **fixed)


def test_the_recorded_resnet8_keeps_its_size(peer):
    widths, model = peer.sized(3, 10, options(32768))
    assert (widths, peer.bytes_of(model)) == ([15, 23, 34], 32134)


@pytest.mark.parametrize(("bits", "pointwise"), [(8, 256), (4, 128)])
def test_inverted_residuals_fill_their_budget(peer, bits, pointwise):
    stem, filters, head, scales = 27 * 8, 9 * 16, 8 * 10, 4 * (8 + 16 + 16 + 8 + 10)
    size = stem + pointwise + filters + head + scales
    widths, model = peer.sized(3, 10, options(size, "1,1d", bits))
    assert (widths, peer.bytes_of(model)) == ("8,8d", size)
    assert peer.sized(3, 10, options(size - 1, "1,1d", bits))[0].startswith("4,")
    with pytest.raises(SystemExit, match="larger --budget"):
        peer.sized(3, 10, options(100, "1,1d", bits))


def test_four_bit_weights_learn_and_keep_fifteen_levels(peer):
    layer = import_module("inverted_residuals").Pointwise(200, 1, 4)
    (latent,) = layer.parameters()
    latent.data.copy_(torch.linspace(-7, 7, 200).view_as(latent))
    layer(torch.ones(1, 200, 1, 1)).backward()
    assert latent.grad.eq(1).all()
    peer.fix_rounding(layer)
    assert layer.state_dict()["weight"].unique().tolist() == list(range(-7, 8))


def test_int8_sums_do_not_saturate(peer, tmp_path):
    """Class 0 has the larger sum, unless pairs of products are capped at 16 bits."""
    conv = nn.Conv2d(16, 2, 1, bias=False)
    conv.weight.data.copy_(torch.tensor([[1.0, 1.0], [1.6, 0.0]]).repeat(1, 8)[..., None, None])
    x = torch.ones(50, 16, 1, 1)
    path = peer.quantised_onnx(nn.Sequential(conv, nn.Flatten()).eval(), x, tmp_path)
    assert peer.accuracy(path, Examples(x.numpy(), np.zeros(50, int)), np.asarray) == 1


def test_quantising_may_cost_one_point(peer):
    peer.check_quantising(0.89, 0.88)
    with pytest.raises(SystemExit, match=r"from 89\.00% to 87\.90%"):
        peer.check_quantising(0.89, 0.879)
