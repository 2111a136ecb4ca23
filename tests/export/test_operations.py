"""Users' own models: each supported operation against torch, and clear words for the rest."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from operation_cases import BINARY, CASES, IMAGE, TOKENS, Own
from support import packed, settled, signs
from torch import nn

from boldsam.engine.describing import describe
from boldsam.errors import InputError
from boldsam.nn import BoolConv2d, Sign


@pytest.mark.parametrize("name", CASES)
def test_an_operation_gives_torchs_result(name):
    shape, build = CASES[name]
    model, x = settled(build(), *shape), 2 * torch.randn(5, *shape)
    np.testing.assert_allclose(packed(model, x[:1])(x), model(x).detach(), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_layer_gives_torchs_counts_exactly(name):
    model, x = BINARY[name]().eval(), signs(5, *IMAGE) * torch.randint(3, (5, *IMAGE))
    assert np.array_equal(packed(model, x)(x), model(x).detach())
    if name.startswith("two bits"):  # Each multiply-add is binary, and counts once.
        fan_in = next(model.parameters())[0].numel()
        found = describe(Path("model.safetensors"))["binary_operations"]
        assert found == model(x)[0].numel() * fan_in


@pytest.mark.parametrize("value", [-1.0, 0.0, 1.0])
def test_padding_by_hand_keeps_a_convolution_binary(value):
    pad, conv = (
        nn.ConstantPad2d((1, 2, 0, 1), value),
        BoolConv2d(4, 5, 3, 1, 1, binarize_input=False),
    )
    model, x = nn.Sequential(Sign(), pad, conv), torch.randn(5, *IMAGE)
    assert np.array_equal(packed(model, x)(x), model(x).detach())
    described = describe(Path("model.safetensors"))
    assert described["binary_operations"] > 0 and described["real_parameters"] <= 4


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Softplus(), r"cannot run softplus in 1\.0 \(Softplus\): it is not supported"),
        (nn.ConvTranspose2d(4, 2, 2), r"conv_transpose2d in 1\.0 \(ConvTranspose2d\)"),
        (
            nn.BatchNorm2d(4, track_running_stats=False),
            r"in 1\.0 \(BatchNorm2d\).*batch statistics",
        ),
        (nn.MaxPool2d(2, dilation=2), r"in 1\.0 \(MaxPool2d\): it is dilated"),
        (Own(lambda x: x - x.mean(0)), r"mean in 1\.0 \(Own\): it mixes the examples"),
        (Own(lambda x: x + torch.randn(6)), "random in eval mode"),
        (Own(lambda x: x.argmax(1)), r"argmax in 1\.0"),
        (Own(lambda x: x if x.sum() > 0 else -x), "torch.export cannot trace"),
        (Own(lambda x: x / x.size(0)), "depends on the batch size"),
        (Own(lambda x: x * 2 if len(x) == 1 else x), "depends on the batch size"),
        (Own(lambda x: torch.where(x > 0, 1.0, -1e9)), "differ too much in size"),
        (Own(lambda x: (x, x)), "must return one tensor"),
    ],
)
def test_what_the_engine_cannot_run_is_named_with_its_place(layer, message):
    with pytest.raises(InputError, match=message) as caught:
        packed(nn.Sequential(nn.ReLU(), nn.Sequential(layer)), torch.zeros(1, *IMAGE))
    assert "\n" not in str(caught.value)


def test_a_nan_passes_through_maxima_and_clamps():
    def of_each(x):
        results = [F.max_pool2d(x, 2), x.amax(1), x.relu(), x.clamp(-1, 1), x.clamp(max=0)]
        return torch.cat([result.flatten(1) for result in results], 1)

    x = torch.randn(20, 3, 4, 4)
    x[torch.rand_like(x) < 0.15] = torch.nan
    (program,) = packed(Own(of_each), x)._programs  # The model itself refuses such an input.
    np.testing.assert_array_equal(program(x.numpy(), 1), of_each(x))


def test_the_operations_of_recent_transformers():
    def block(x, norm):
        return torch.addcmul(x, norm(x), x.tanh().type_as(x), value=2)

    model, x = settled(Own(block, nn.RMSNorm(8, 0.1)), *TOKENS), torch.randn(4, *TOKENS) + 1
    np.testing.assert_allclose(packed(model, x)(x), model(x).detach(), atol=1e-5)
