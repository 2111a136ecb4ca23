"""A model's weights as they are stored, with the Boolean ones packed."""

from typing import Any

from torch import nn

from boldsam.errors import InputError
from boldsam.nn.tensors import Bits
from boldsam.nn.weights import boolean_weights, require_bits


def stored_weights(model: nn.Module) -> dict[str, Any]:
    weights = boolean_weights(model)
    require_bits(weights)
    packed = {id(weight) for weight in weights.values()}
    state = model.state_dict(keep_vars=True)
    return {name: Bits(value) if id(value) in packed else value for name, value in state.items()}


def restore_weights(model: nn.Module, stored: dict[str, Any]) -> None:
    """Checks everything first, so that a model that does not fit is left as it was."""
    model.load_state_dict(fitting_state(model, stored))


def fitting_state(model: nn.Module, stored: dict[str, Any]) -> dict[str, Any]:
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
