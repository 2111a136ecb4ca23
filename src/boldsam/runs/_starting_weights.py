"""Copying the weights of the `init` run into a new model."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boldsam._core.text import listed
from boldsam.backends.signs import hard_sign
from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.inputs.kind import require_same_columns
from boldsam.nn import binary_weights, boolean_weights
from boldsam.nn.layers import as_latent
from boldsam.nn.tensors import Bits
from boldsam.store import StoredRun


@torch.no_grad()
def start_from(run: StoredRun, model: nn.Module, data: Data) -> None:
    """Copy a run's weights into a model, by name. Only the last layer may differ in shape."""
    require_same_columns(run, data)
    stored, own = run.weights(), model.state_dict(keep_vars=True)
    values = {name: v.values if isinstance(v, Bits) else v for name, v in stored.items()}
    fitting = {
        name: value
        for name, value in values.items()
        if isinstance(value, Tensor) and value.shape == getattr(own.get(name), "shape", None)
    }
    *inner, last = [name for name, p in model.named_parameters() if p.dim() > 1] or [""]
    if misfit := next((name for name in inner or [last] if name not in fitting), None):
        theirs = list(values[misfit].shape) if misfit in values else "absent"
        raise InputError(
            f"cannot start from {run.path}: {misfit} is {theirs} there and "
            f"{list(own[misfit].shape)} here. Use the same model, width and kind of input"
        )
    if inner and list(data.classes) != run.classes:
        head = last.removesuffix("weight")
        for name in (name for name in own if name.startswith(head) and name in values):
            if own[name].shape[:1] == (len(data.classes),):
                fitting[name] = _by_class(values[name], run.classes, own[name], data.classes)
    new = [name for name in data.classes if name not in run.classes]
    if new or last not in fitting:
        which = f" for the classes {listed(new)}" if new else ""
        warnings.warn(
            f"{last} does not fit that of {run.path}, so it starts anew{which}", stacklevel=2
        )
    bits, binary = ({*map(id, find(model).values())} for find in (boolean_weights, binary_weights))
    if lost := [n for n in fitting if isinstance(stored[n], Bits) and id(own[n]) not in binary]:
        raise InputError(f"cannot start from {run.path}: {lost[0]} is binary there and real here")
    for name, value in fitting.items():
        if id(own[name]) in bits:
            value = hard_sign(value)
        elif isinstance(stored[name], Bits):
            value = as_latent(value)
        own[name].copy_(value)


def _by_class(theirs: Tensor, names: list[str], ours: Tensor, classes: Sequence[str]) -> Tensor:
    """Return our last layer's rows, with the earlier run's row for each class that it knew."""
    rows = ours.detach().clone()
    if theirs.shape == (len(names), *ours.shape[1:]):
        for at, name in enumerate(classes):
            rows[at] = theirs[names.index(name)] if name in names else rows[at]
    return rows
