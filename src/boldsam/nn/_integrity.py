"""Catching a Boolean weight that something has moved off ±1."""

import gc

from torch import Tensor, nn

from boldsam.backends.modes import in_memory_order
from boldsam.errors import InputError
from boldsam.kernels.packing import all_unit


def holds_bits(weight: Tensor) -> bool:
    views = in_memory_order(weight)
    return all_unit(views[0]) if views else bool((weight.detach().abs() == 1).all())


def not_bits(name: str, weight: Tensor) -> InputError:
    """Return the error for a Boolean weight that holds something other than ±1."""
    strays = weight.detach()[weight.abs() != 1]
    return InputError(
        f"Boolean weight {name} must hold only ±1, but {len(strays)} of its {weight.numel()} "
        f"values do not (such as {strays[0].item():.7g}). A stock optimizer, weight averaging, an "
        "initialiser or a float checkpoint does this: train it with BOLD, BOLDSAM or Bop, or use "
        "latent layers"
    )


def name_in_model(layer: nn.Module) -> str:
    """Find the name of a layer's weight in its model, for an error message.

    A layer knows neither its name nor its parent, so this searches every live module.
    """
    alive = [thing for thing in gc.get_objects() if issubclass(type(thing), nn.Module)]
    parents = [module for module in alive if vars(module).get("_modules")]
    paths = [path for model in parents for path, module in model.named_modules() if module is layer]
    return f"'{max(paths, key=len)}.weight'" if paths else f"of {layer}"
