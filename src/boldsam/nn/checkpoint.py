"""A model's weights as they are stored, with the Boolean ones packed."""

from typing import Any

from torch import nn

from boldsam.errors import InputError
from boldsam.nn.tensors import Bits
from boldsam.nn.weights import boolean_weights, require_bits


def stored_weights(model: nn.Module) -> dict[str, Any]:
    """Return a model's state dict, with each Boolean weight marked for storage as bits."""
    weights = boolean_weights(model)
    require_bits(weights)
    packed = {id(weight) for weight in weights.values()}
    state = model.state_dict(keep_vars=True)
    return {name: Bits(value) if id(value) in packed else value for name, value in state.items()}


def restore_weights(model: nn.Module, stored: dict[str, Any]) -> None:
    """Load stored weights into a model. One that they do not fit is left as it was."""
    model.load_state_dict(fitting_state(model, stored))


def fitting_state(model: nn.Module, stored: dict[str, Any]) -> dict[str, Any]:
    """Return stored weights as a state dict, or raise if they do not fit this model."""
    own = stored_weights(model)
    for name in sorted(stored.keys() | own.keys()):
        if (ours := _described(own, name)) != (other := _described(stored, name)):
            raise InputError(f"the model does not fit those weights: {name} is {ours}, not {other}")
    return {name: v.values if isinstance(v, Bits) else v for name, v in stored.items()}


def _described(weights: dict[str, Any], name: str) -> str:
    if name not in weights:
        return "absent"
    value = weights[name]
    if isinstance(value, Bits):
        return f"Boolean {list(value.values.shape)}"
    return f"real {list(value.shape)}" if hasattr(value, "shape") else "extra state"
