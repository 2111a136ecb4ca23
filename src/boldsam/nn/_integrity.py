"""Catching a Boolean weight that something has moved off ±1."""

import sys
from types import FrameType

from torch import Tensor, nn

from boldsam.errors import InputError
from boldsam.kernels.packing import all_unit
from boldsam.nn._backend import in_memory_order


def holds_bits(weight: Tensor) -> bool:
    views = in_memory_order(weight)
    return all_unit(views[0]) if views else bool((weight.detach().abs() == 1).all())


def not_bits(name: str, weight: Tensor) -> InputError:
    strays = weight.detach()[weight.abs() != 1]
    return InputError(
        f"Boolean weight {name} must hold only ±1, but {len(strays)} of its {weight.numel()} "
        f"values do not (such as {strays[0].item():.7g}). A stock optimizer, weight averaging, an "
        "initialiser or a float checkpoint does this: train it with BOLD, BOLDSAM or Bop, or use "
        "latent layers"
    )


def require_bits(weights: dict[str, nn.Parameter]) -> None:
    for name, weight in weights.items():
        if not holds_bits(weight):
            raise not_bits(repr(name), weight)


def name_in_running_model(layer: nn.Module) -> str:
    """A layer does not know its own name, but the models that called it are on the stack."""
    name = f"of {layer}"
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        caller = frame.f_locals.get("self")
        if isinstance(caller, nn.Module):
            paths = [path for path, module in caller.named_modules() if path and module is layer]
            name = f"'{paths[0]}.weight'" if paths else name
        frame = frame.f_back
    return name
