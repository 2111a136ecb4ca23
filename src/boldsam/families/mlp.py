"""Dense networks: `mlp` for any real input, and `mlp-binary` for a table encoded as signs."""

import math
from collections import OrderedDict

from torch import nn

from boldsam.nn.blocks import LANES, Parts
from boldsam.recipe.families import Budget, Family, Shape, Tuned, register

_WIDEST = 512
_TUNED: Tuned = {
    "bold": {"lr": 0.1, "real_lr": 3e-3},
    "bold-sam": {"k": 0.0001},
    "ste-sam": {"rho": 0.2},
    "fp": {"lr": 1e-3, "weight_decay": 0.5},
    "swag": {"lr": 3e-3},
    "swag-diag": {"lr": 3e-3},
}


def _widest(budget: Budget) -> int:
    return budget.largest(range(LANES, _WIDEST + 1, LANES))


@register(Family("mlp", 256, _widest, takes="any", is_dense=True, epochs=15, tuned=_TUNED))
def mlp(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    """Build two hidden layers and a real head. The first has binary weights on the real input."""
    layers = OrderedDict(
        flatten=nn.Flatten(),
        linear1=parts.linear(math.prod(shape), width, binarize_input=False),
        norm1=nn.BatchNorm1d(width),
        activation1=parts.activation(),
        linear2=parts.linear(width, width),
        norm2=nn.BatchNorm1d(width),
        activation2=nn.ReLU(),  # The real head reads this, and no sign does.
        head=nn.Linear(width, outputs),
    )
    return nn.Sequential(layers)


@register(
    Family(
        "mlp-binary",
        128,
        _widest,
        takes="signs",
        is_dense=True,
        epochs=15,
        examples_shown=550_000,
        most_epochs=33,
        batch_size=256,
        schedule="linear",
        tuned={
            "bold": {"lr": 0.05, "real_lr": 0.01, "weight_decay": 0.2},
            "bold-sam": {"k": 0.0001},
        },
        on_few_examples={"bold": {"lr": 0.1, "real_lr": 5e-3, "weight_decay": 0.0}},
    )
)
def mlp_binary(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    """Build one hidden layer, whose weights and inputs are both binary, and a real head."""
    layers = OrderedDict(
        flatten=nn.Flatten(),
        linear=parts.linear(math.prod(shape), width),
        norm=nn.BatchNorm1d(width),
        activation=nn.ReLU(),
        head=nn.Linear(width, outputs),
    )
    return nn.Sequential(layers)
