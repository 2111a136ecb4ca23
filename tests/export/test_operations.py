"""Users' own models: each supported operation against torch, and clear words for the rest."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import packed, settled, signs
from torch import nn

from boldsam.engine._describe import describe
from boldsam.errors import InputError
from boldsam.nn import BoolConv2d, BoolLinear, LatentConv2d, Scale, Shift, Sign

IMAGE = (4, 7, 6)
TOKENS = (5, 8)


class Own(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def in_place(x, conv):
    out = conv(x)
    out += x
    out *= 0.5
    return out.relu_()


def squeeze_and_excite(x, reduce, expand):
    return x * expand(reduce(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]


def with_class_token(x, token):
    return torch.cat([token.weight.expand(x.shape[0], -1, -1), x], dim=1)[:, :2]


def every_function(x):
    functions = [F.relu6, F.silu, F.gelu, torch.tanh, F.hardswish, F.hardsigmoid, F.hardtanh]
    functions += [F.leaky_relu, torch.abs, torch.neg, torch.square, torch.sign]
    functions += [lambda x: F.gelu(x, approximate="tanh"), lambda x: (3 - x) / 7 - x**3]
    functions += [lambda x: x.clamp(max=0.3), lambda x: torch.where(x > 0.2, 2.0, -1.0)]
    return torch.stack([function(x) for function in functions], dim=2)


def every_pool(x):
    pooled = [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, (2, 4), ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_max_pool2d(x, (4, 1)),
        F.max_pool1d(x.flatten(2), 4, 3, 1),
        F.avg_pool1d(x.flatten(2), 5),
        F.adaptive_avg_pool1d(x.flatten(2), 5),
        x.amax((1, 3)),
        x.max(dim=2).values,
        x.sum(-1, keepdim=True),
    ]
    return torch.cat([part.flatten(1) for part in pooled], dim=1)


def every_move(x):
    moved = [
        F.pad(x, (1, 2, 0, 1), value=3.0),
        F.pad(x, (2, 1, 1, 2), mode="reflect"),
        F.pad(x, (1, -2, 0, 0, 1, 2)),
        F.pad(x.flatten(2), (1, 2), mode="replicate"),
        F.interpolate(x, scale_factor=2),
        F.pixel_shuffle(x, 2),
        x.flip(2).roll(1, 3)[:, [3, 0, 0], ::2],
        torch.cat(x.chunk(2, dim=1)[::-1], dim=3),
        x.permute(0, 3, 1, 2).reshape(x.size(0), -1),
    ]
    return torch.cat([part.flatten(1) for part in moved], dim=1)


def attention(x):
    plain = (x @ x.mT * 0.3).softmax(-1) @ x
    return plain + F.scaled_dot_product_attention(x, x.flip(1), x, is_causal=True)


CASES = {
    "in place": (IMAGE, lambda: Own(in_place, nn.Conv2d(4, 4, 3, padding=1))),
    "squeeze and excite": (
        IMAGE,
        lambda: Own(squeeze_and_excite, nn.Linear(4, 3), nn.Linear(3, 4)),
    ),
    "class token": (TOKENS, lambda: Own(with_class_token, nn.Linear(8, 1))),
    "functions": (TOKENS, lambda: Own(every_function)),
    "pools": (IMAGE, lambda: Own(every_pool)),
    "moves": (IMAGE, lambda: Own(every_move)),
    "attention": (TOKENS, lambda: Own(attention)),
    "encoder": (TOKENS, lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
    "depthwise": (IMAGE, lambda: nn.Conv2d(4, 4, (5, 3), padding="same", groups=4)),
    "conv1d": (TOKENS, lambda: nn.Sequential(nn.Conv1d(5, 3, 3, 2, 1), nn.BatchNorm1d(3))),
    "norms": (IMAGE, lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm([7, 6]), nn.PReLU(4))),
    "shift and scale": (TOKENS, lambda: nn.Sequential(Shift(5), Scale(8, -1), nn.Dropout())),
    "log softmax": (IMAGE, lambda: nn.LogSoftmax(dim=1)),
    "in place first": (IMAGE, lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(4, 2, 1))),
    "no upper limit": (TOKENS, lambda: Own(lambda x: x.clamp(0, float("inf")))),
    "constant padding": (
        IMAGE,
        lambda: nn.Sequential(nn.ConstantPad2d(1, 0.3), nn.Conv2d(4, 2, 3)),
    ),
    "cropping": (IMAGE, lambda: nn.Sequential(nn.ZeroPad2d((1, -1, 0, 2)), nn.Conv2d(4, 2, 3))),
    "casts": (TOKENS, lambda: Own(lambda x: (x > 0).bool().float() + x.double().float())),
    "identity": (TOKENS, nn.Identity),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_gives_torchs_result(name):
    shape, build = CASES[name]
    model, x = settled(build(), *shape), 2 * torch.randn(5, *shape)
    np.testing.assert_allclose(packed(model, x[:1])(x), model(x).detach(), rtol=1e-4, atol=2e-5)


BINARY = {
    "strided": lambda: BoolConv2d(4, 5, (3, 2), (2, 1), (0, 2), (1, 2)),
    "grouped": lambda: LatentConv2d(4, 6, 3, padding=1, groups=2),
    "same": lambda: BoolConv2d(4, 5, 4, padding="same"),
    "circular": lambda: BoolConv2d(4, 5, 3, padding=1, padding_mode="circular"),
    "reflected": lambda: BoolConv2d(4, 5, 3, padding=2, padding_mode="reflect"),
    "real input": lambda: BoolConv2d(4, 5, 3, padding=1, binarize_input=False),
    "summed": lambda: nn.Sequential(Sign(), Own(lambda x: x.flatten(2)[..., :41].sum(2))),
    "on rows": lambda: nn.Sequential(Sign(), BoolLinear(6, 40), BoolLinear(40, 3)),
    "flattened": lambda: nn.Sequential(BoolConv2d(4, 3, 3), nn.Flatten(), BoolLinear(60, 3)),
}


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_layer_gives_torchs_counts_exactly(name):
    model, x = BINARY[name]().eval(), signs(5, *IMAGE) * torch.randint(3, (5, *IMAGE))
    assert np.array_equal(packed(model, x)(x), model(x).detach())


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
    np.testing.assert_array_equal(packed(Own(of_each), x)(x), of_each(x))


def test_the_operations_of_recent_transformers():
    def block(x, norm):
        return torch.addcmul(x, norm(x), x.tanh().type_as(x), value=2)

    model, x = settled(Own(block, nn.RMSNorm(8, 0.1)), *TOKENS), torch.randn(4, *TOKENS) + 1
    np.testing.assert_allclose(packed(model, x)(x), model(x).detach(), atol=1e-5)
