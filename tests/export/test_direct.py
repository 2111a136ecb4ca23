"""A model of stock layers is lowered while it runs, and gets the graph that a trace gives."""

import pytest
import torch
from operation_cases import BINARY, CASES, IMAGE
from support import assert_computes, packed, settled, slow
from torch import nn

from boldsam import Recipe
from boldsam.engine.format.file import encode
from boldsam.errors import InputError
from boldsam.export._trace import traced_graph
from boldsam.export.direct import direct_graph
from boldsam.export.saving import graph_of
from boldsam.models import MODELS
from boldsam.models.building import built_in

SIZED = [
    ({"model": "resnet-budget", "stages": "16x1,16x2"}, (3, 9, 8), 3),
    ({"model": "resnet-1d", "stages": "16x1,32x1", "time_axis": 1}, (40, 3), 3),
    ({"model": "mlp", "width": 48}, (20,), 3),
    ({"model": "mlp-binary", "width": 48, "task": "regression"}, (200,), 1),
]
LAYERS = CASES | {name: (IMAGE, build) for name, build in BINARY.items()}
STOCK = ("depthwise", "conv1d", "norms", "log softmax", "cropping", "circular", "two bits")


def assert_traced_alike(model, shape):
    model = settled(model, *shape).requires_grad_(False)
    assert encode(direct_graph(model, shape)) == encode(traced_graph(model, shape))


@pytest.mark.parametrize(
    ("settings", "shape", "outputs"), [SIZED[0], *(slow(*case) for case in SIZED[1:])]
)
def test_a_budgets_models_get_the_traced_graph(settings, shape, outputs):
    assert_traced_alike(built_in(Recipe(**settings), outputs, shape, "boolean"), shape)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("weights", ["boolean", "latent", "float"])
@pytest.mark.usefixtures("two_block_vit")
def test_every_model_gets_the_traced_graph(name, weights):
    shape = (3, 14, 11)
    assert_traced_alike(built_in(Recipe(model=name, width=12), 7, shape, weights), shape)


@pytest.mark.parametrize("name", STOCK)
def test_a_layer_gets_the_traced_graph(name):
    shape, build = LAYERS[name]
    assert_traced_alike(build(), shape)


def test_stock_layers_need_no_trace(monkeypatch):
    monkeypatch.delattr(torch.export, "export")
    model, x = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), torch.randn(8, 4)
    assert_computes(packed(model, x)(x), model, x)


@pytest.mark.parametrize(
    "attach",
    [
        lambda layer, own: layer.register_forward_pre_hook(lambda _, given: own(*given)),
        lambda layer, own: layer.register_forward_hook(lambda *given: own(given[-1])),
        lambda layer, own: setattr(layer, "forward", own),
    ],
)
def test_a_users_code_on_a_stock_layer_is_still_checked(attach):
    attach(layer := nn.ReLU(), lambda x: x / x.size(0))
    with pytest.raises(InputError, match="depends on the batch size"):
        graph_of(nn.Sequential(layer), (4,))
