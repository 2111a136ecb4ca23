"""How the first release treated a user's model, for resuming a run that began under it."""

import warnings
from glob import escape
from typing import Any

from torch import Tensor, nn

from boldsam.nn.conversion.subclasses import has_own_forward
from boldsam.nn.conversion.twins import stock_kind
from boldsam.nn.layers import BINARY
from boldsam.nn.outputs import are_probabilities


def rules_for_own_models(version: int) -> dict[str, Any]:
    """Return the fields of a `Plan` that differ under this version of the rules."""
    is_first_call = True

    def unchanged(outputs: Tensor) -> Tensor:
        nonlocal is_first_call
        if is_first_call and are_probabilities(outputs):
            warnings.warn(
                "the model ends in a softmax, and this run began by taking its probabilities for "
                "logits. It goes on that way: train anew for the right loss and scores",
                stacklevel=2,
            )
        is_first_call = False
        return outputs

    return {"read_outputs": unchanged, "kept_real": _layers_kept_real} if version == 1 else {}


def _layers_kept_real(model: nn.Module) -> list[str]:
    """Return patterns for `keep` that name each layer with its own `forward`."""
    layers = ((name, m, stock_kind(m)) for name, m in model.named_modules())
    return [
        escape(name)
        for name, layer, kind in layers
        if kind and not isinstance(layer, BINARY) and has_own_forward(layer, kind)
    ]
