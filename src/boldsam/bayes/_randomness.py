"""Find the modules whose own `forward` is random in training, by running the model."""

import pickle
import random
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from boldsam.landscape.surface import undisturbed


class StoredStatistics(TorchFunctionMode):
    """A context in which direct calls of `F.batch_norm` use their running statistics.

    That holds even when the calling module is in training mode.
    """

    def __init__(self, model: nn.Module) -> None:
        # Torch's own layers are in the right mode already, which is training for a refresh.
        self._stock = {id(m.running_mean) for m in model.modules() if isinstance(m, _NormBase)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and args[1] is not None and id(args[1]) not in self._stock:
            kwargs = kwargs | {"training": False}
        return func(*args, **(kwargs or {}))


def to_switch_on(model: nn.Module, call: Callable[[], Any]) -> set[nn.Module]:
    """Return the modules to put in training mode so that `call` is as random as in training.

    The others stay in eval mode, since their training may differ in other ways.
    """
    modules = [module for module in model.modules() if not isinstance(module, _NormBase)]
    first = _random_ones(model, modules, call, _torchs_state)
    found = set(first)
    # Stochastic depth may have skipped some. They run when their callers are in eval mode.
    with suppress(Exception):
        while more := _random_ones(model, {*modules} - found, call, _torchs_state) - found:
            found |= more
    if unseeded := _random_ones(model, modules, call, _other_states) - found:
        warnings.warn(
            f"{min(type(module).__name__ for module in unseeded)} takes random numbers from Python "
            "or NumPy in training, which draws do not follow: take them from torch",
            stacklevel=2,
        )
    with suppress(Exception):  # One may now give its caller what only training expects.
        if _random_ones(model, found, call, _torchs_state) >= first:
            return found
    # One of them is random only when a module above it is in training mode, so add those.
    return {module for module in modules if not found.isdisjoint(module.modules())}


def _torchs_state(device: torch.device) -> bytes:
    others = [] if device.type == "cpu" else [torch.get_device_module(device)]
    states = torch.get_rng_state(), *(own.get_rng_state(device) for own in others)
    return torch.cat(states).numpy().tobytes()


def _other_states(device: torch.device) -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _random_ones(
    model: nn.Module,
    training: Collection[nn.Module],
    call: Callable[[], Any],
    state: Callable[[torch.device], bytes],
) -> set[nn.Module]:
    device = next(model.parameters()).device
    found: set[nn.Module] = set()
    running, states = [model], [state(device)]

    def look() -> None:
        states.append(state(device))
        if states.pop(0) != states[0]:
            found.add(running[-1])

    def enter(module: nn.Module, arguments: Any) -> None:
        look()
        running.append(module)

    def leave(module: nn.Module, arguments: Any, output: Any) -> None:
        look()
        running.pop()

    with undisturbed(model), torch.no_grad(), StoredStatistics(model), ExitStack() as stack:
        for module in model.modules():
            module.training = module in training
            stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
            stack.enter_context(module.register_forward_hook(leave))
        call()
    return found
