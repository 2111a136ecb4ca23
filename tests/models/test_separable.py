"""The family `separable`, whose file has filters of four bits and per-channel values of eight."""

from pathlib import Path

import torch
from support import settled

import boldsam
from boldsam import Recipe, engine
from boldsam.backends.modes import rounded_gradients
from boldsam.engine.describing import describe
from boldsam.engine.exporting import write_graph
from boldsam.export.direct import direct_graph
from boldsam.models.budget import cost_of
from boldsam.models.narrowing import narrow_reals
from boldsam.nn.blocks import Block, is_all_fused
from boldsam.nn.coarse import CoarseConv2d

SHAPE, STAGES = (3, 9, 8), "16x1,48x1"


def small():
    return settled(boldsam.create_model("separable", 3, SHAPE, stages=STAGES), *SHAPE)


def test_a_coarse_filter_is_whole_and_passes_its_gradient():
    layer = CoarseConv2d(1, 1, (1, 3), bias=False)
    layer.weight.data = torch.tensor([-0.5, 0.2, 0.02]).view(1, 1, 1, 3)
    result = layer(torch.tensor([1.0, 10, 100]).view(1, 1, 1, 3))
    result.backward()
    assert result.item() == -7 + 30 and layer.weight.grad.flatten().tolist() == [14, 140, 1400]


def test_the_file_has_a_byte_for_each_channels_value_and_answers_as_the_model_does():
    narrow_reals(model := small().eval())
    path = write_graph(direct_graph(model, SHAPE), Path("m.safetensors"), "packed", "int8")
    parts = describe(path)["bytes_of"]
    assert parts["boolean_weights"] == (9 * 16 * 16 + 48 * 48) // 8
    assert parts["real_weights"] == 27 * 16 + 9 * (16 + 48) // 2 + 48 * 3
    assert parts["per_channel_values"] == 2 * 16 + 6 * (16 + 48) + 2 * 48 + 2 * 2 * 3
    recipe = Recipe(model="separable", stages=STAGES, budget=10**6)
    assert path.stat().st_size - 100 < cost_of(recipe, SHAPE, 3).bytes
    x = torch.randn(9, *SHAPE)
    errors = (torch.tensor(engine.load(path)(x.numpy())) - model(x)).abs().amax(1)
    assert errors.median() < 1e-4  # An activation on an edge may round either way.


def test_every_block_is_one_fused_step():
    model, steps = small().train(), []
    x = model.layout(torch.randn(4, *SHAPE))
    for layer in [model.stem, *model.stage1, *model.stage2]:
        plain = layer(x)
        with rounded_gradients():
            x = layer(x)
        torch.testing.assert_close(x, plain, atol=1e-4, rtol=1e-4)
        steps += [x.grad_fn.name()] * isinstance(layer, Block)
    assert is_all_fused(model)
    assert steps == ["_StemBackward", *["_ResidualBackward", "_DepthwiseBackward"] * 2]
