"""How the first release converted a model, for resuming a run that began under it."""

from glob import escape

from torch import nn

from boldsam.nn.conversion._subclasses import has_own_forward
from boldsam.nn.conversion._twins import stock_kind
from boldsam.nn.layers import BINARY


def layers_kept_real(model: nn.Module) -> list[str]:
    """Return patterns for `keep` that name each layer with its own `forward`."""
    layers = ((name, m, stock_kind(m)) for name, m in model.named_modules())
    return [
        escape(name)
        for name, layer, kind in layers
        if kind and not isinstance(layer, BINARY) and has_own_forward(layer, kind)
    ]
