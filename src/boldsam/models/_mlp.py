"""Two hidden layers. The first has binary weights too, on the real input."""

import math
from collections import OrderedDict

from torch import nn

from boldsam.models._parts import Parts


def mlp(parts: Parts, shape: tuple[int, ...], classes: int, width: int) -> nn.Module:
    layers = OrderedDict(
        flatten=nn.Flatten(),
        linear1=parts.linear(math.prod(shape), width, binarize_input=False),
        norm1=nn.BatchNorm1d(width),
        activation1=parts.activation(),
        linear2=parts.linear(width, width),
        norm2=nn.BatchNorm1d(width),
        activation2=nn.ReLU(),  # The real head reads this, and no sign does.
        head=nn.Linear(width, classes),
    )
    return nn.Sequential(layers)
