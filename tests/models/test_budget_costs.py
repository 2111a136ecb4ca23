"""A budget's choice, which reads no data: the costs of sizes, and which size it takes."""

from dataclasses import replace

import pytest
import torch
from integer_cases import PHOTOS
from support import ROOT, settled, slow
from torch import nn

import boldsam
from boldsam import Recipe
from boldsam.engine.describing import multiply_adds, on_a_device
from boldsam.engine.format.deflating import compressed
from boldsam.engine.format.file import encode, read
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.narrow import narrowed
from boldsam.errors import InputError
from boldsam.export.direct import direct_graph
from boldsam.export.saving import graph_of
from boldsam.models.budget import Spare, cost_of, within_budget
from boldsam.models.building import built_in
from boldsam.models.narrowing import narrow_reals
from boldsam.nn.blocks import Parts, residual
from boldsam.recipe.families import Budget

SMALL = [
    ({"model": "resnet-budget", "stages": "16x1,16x2"}, (3, 9, 8), 3),
    ({"model": "separable", "stages": "16x1,32x1"}, (3, 9, 8), 3),
    ({"model": "resnet-1d", "stages": "16x1,32x1", "time_axis": 1}, (40, 3), 3),
    ({"model": "mlp", "width": 48}, (20,), 3),
    ({"model": "mlp-binary", "width": 48, "task": "regression"}, (200,), 1),
]


def picked(shape, outputs=10, header=300, **settings):
    bare = Graph(shape, [], (outputs,))
    if settings.get("arithmetic") == "integer":
        bare = replace(bare, preprocessing=PHOTOS, exponents=(PHOTOS.exponent, -15))
    return within_budget(Recipe(**settings), bare, header, Spare())


def node_bytes(graph):
    return len(encode(graph)) - len(compressed(graph.interface(), {}))


@pytest.mark.parametrize("reals", ["int8", "protected"])
@pytest.mark.parametrize(("settings", "shape", "outputs"), SMALL)
def test_the_bytes_bound_a_model_whose_layers_differ_in_scale(settings, shape, outputs, reals):
    recipe = Recipe(**settings, budget=10**6, fault_rate=0.01 * (reals == "protected"))
    model = built_in(recipe, outputs, shape, "boolean").eval()
    for values in (p.data for p in model.parameters() if p.dim() == 1):
        values.uniform_(0.5, 1).mul_(2.0 ** torch.randint(-6, 6, ()))
    narrow_reals(model, reals)
    size = node_bytes(narrowed(direct_graph(model, shape), reals))
    assert size <= cost_of(recipe, shape, outputs).bytes < size + 300


def test_blocks_with_two_bits_are_lowered_alike_and_keep_their_rounded_values():
    parts, shape = Parts("boolean", (1, 1), activation_bits=2), (16, 4, 4)
    model = settled(nn.Sequential(residual(parts, 16, 16), residual(parts, 16, 16)), *shape).eval()
    narrow_reals(model)
    graph = direct_graph(model, shape)
    assert encode(graph) == encode(graph_of(model, shape))
    assert multiply_adds(graph) == (2 * 16**3, 0)
    for node, rounded in zip(graph.nodes, narrowed(graph, "int8").nodes, strict=True):
        torch.testing.assert_close(node.tensors, rounded.tensors, rtol=2e-6, atol=1e-6)


def test_the_bytes_bound_the_trained_cifar_model():
    graph = read(ROOT / "results/models/cifar10.safetensors")
    recipe = Recipe(model="resnet-budget", budget=10**6, arithmetic="integer")
    bound = cost_of(recipe, (3, 32, 32), 10).bytes
    assert bound - 400 < node_bytes(graph) <= bound


def test_the_cost_counts_the_models_multiply_adds():
    recipe, counted = Recipe(model="resnet-budget", stages="8x2,9x3,5x1"), [0, 0]
    model = built_in(recipe, 7, (2, 50, 61), "boolean")

    def count(layer, _, out):
        is_real = not isinstance(layer, boldsam.nn.BoolConv2d)
        counted[is_real] += layer.weight[0].numel() * out[0].numel()

    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.register_forward_hook(count)
    model(torch.randn(2, 2, 50, 61))
    assert list(cost_of(recipe, (2, 50, 61), 7)[1:]) == counted


@pytest.mark.parametrize(
    ("shape", "settings", "stages"),
    [
        ((3, 32, 32), {"budget": "16KiB"}, "32x1,96x3,144x1"),
        ((3, 32, 32), {"budget": "16KiB", "harden": True}, "32x1,64x2"),
        ((100, 6), {"budget": "16KiB", "model": "resnet-1d", "time_axis": 1}, "32x1,48x2,48x2"),
        slow((3, 32, 32), {"budget": "32KiB"}, "32x1,128x3,208x2"),
        slow((3, 32, 32), {"budget": "96KiB"}, "48x1,176x4,368x3"),
        slow((3, 32, 32), {"budget": "96KiB", "model": "resnet-budget"}, "64x1,112x2,128x2"),
    ],
)
def test_a_budget_picks_the_size_that_was_measured(shape, settings, stages):
    before = torch.get_rng_state()
    arithmetic = "integer" if len(shape) == 3 else "float"
    assert picked(shape, **settings, arithmetic=arithmetic).stages == stages
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("shape", "rooms"),
    [
        ((3, 32, 32), [16_000, 24_000]),
        *(
            slow(shape, [16_000, 24_000, 32_000, 50_000, 96_000, 250_000, 1_000_000])
            for shape in [(3, 32, 32), (1, 28, 28), (3, 64, 48), (3, 96, 96), (3, 224, 224)]
        ),
    ],
)
def test_four_fifths_of_the_work_are_binary_and_most_of_the_room_is_used(shape, rooms):
    for room in rooms:
        cost = cost_of(recipe := picked(shape, header=0, budget=room), shape, 10)
        narrow_reals(model := built_in(recipe, 10, shape, "boolean").eval())
        flash = on_a_device(narrowed(direct_graph(model, shape), "int8"))["flash_bytes"]
        assert 0.75 * room < max(cost.bytes, flash) <= room and cost.binary >= 4 * cost.real


def test_the_least_ram_is_named_and_is_that_of_the_export():
    shape, settings = (3, 8, 8), {"budget": "16KiB", "model": "resnet-budget"}
    with pytest.raises(InputError, match="bytes of RAM") as refusal:
        picked(shape, **settings, ram=10)
    least = int(str(refusal.value).split("--ram ")[1].split()[0])
    recipe = picked(shape, **settings, ram=least)
    model = settled(built_in(recipe, 10, shape, "boolean"), *shape).eval()
    assert on_a_device(narrowed(direct_graph(model, shape), "int8"))["ram_bytes"] == least


def test_a_limit_on_instructions_picks_a_smaller_model_for_its_target():
    shape, settings = (3, 16, 16), {"budget": "8KiB", "model": "separable"}

    def work(recipe):
        model = settled(built_in(recipe, 10, shape, "boolean"), *shape).eval()
        return on_a_device(narrowed(direct_graph(model, shape), "int8"))["instructions"]

    limited = picked(shape, **settings, instructions="0.7M")
    assert 500_000 < work(limited) <= 700_000 < work(picked(shape, **settings))
    with pytest.raises(InputError, match="700,000 instructions on cortex-m0") as refusal:
        picked(shape, **settings, instructions="700,000", target="cortex-m0")
    least = int(str(refusal.value).split("--instructions ")[1].split()[0])
    assert work(picked(shape, **settings, instructions=least, target="cortex-m0")) < least / 10


@pytest.mark.parametrize("room", range(12))
def test_the_search_finds_the_last_rung_that_fits_and_tries_none_far_above(room):
    tried = []
    budget = Budget((), None, lambda size: tried.append(size) or size <= room)
    assert budget.largest(range(1, 11)) == min(max(room, 1), 10)
    assert max(tried) <= max(1, 2 * room)
