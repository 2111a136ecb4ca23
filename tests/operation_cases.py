"""Small models that together use each operation that can be exported."""

import torch
import torch.nn.functional as F
from torch import nn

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
    "repeated channels": (
        IMAGE,
        lambda: Own(lambda x, conv: torch.cat([y := conv(x), y, y[:, 1:3]], 1), nn.Conv2d(4, 4, 1)),
    ),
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
    "two bits": lambda: BoolConv2d(4, 5, 3, padding=1, activation_bits=2),
    "two bits of a slice": lambda: Own(
        lambda x, dense: dense(x[:, 0] / 3), BoolLinear(6, 3, activation_bits=2)
    ),
}
