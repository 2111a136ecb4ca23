"""For a table whose columns have been made signs: one hidden layer, which is wholly binary."""

import math
from collections import OrderedDict

from torch import nn

from boldsam.models._parts import Parts


def mlp_binary(parts: Parts, shape: tuple[int, ...], classes: int, width: int) -> nn.Module:
    layers = OrderedDict(
        flatten=nn.Flatten(),
        linear=parts.linear(math.prod(shape), width),
        norm=nn.BatchNorm1d(width),
        activation=nn.ReLU(),
        head=nn.Linear(width, classes),
    )
    return nn.Sequential(layers)
