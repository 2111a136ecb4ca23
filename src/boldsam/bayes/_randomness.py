"""Finding the modules whose own `forward` is random in training, by running the model."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from boldsam.landscape.internal import undisturbed


class StoredStatistics(TorchFunctionMode):
    """`F.batch_norm` uses the running statistics that it is given, whatever its caller's mode."""

    def __init__(self, model: nn.Module) -> None:
        # Torch's own layers are in the right mode already, which is training for a refresh.
        self._stock = {id(m.running_mean) for m in model.modules() if isinstance(m, _NormBase)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and args[1] is not None and id(args[1]) not in self._stock:
            kwargs = kwargs | {"training": False}
        return func(*args, **(kwargs or {}))


def to_switch_on(model: nn.Module, call: Callable[[], Any]) -> set[nn.Module]:
    """The modules to put in training mode, so that all that is random in training is so in `call`.

    The others stay in eval mode, since their training may differ in other ways.
    """
    modules = [module for module in model.modules() if not isinstance(module, _NormBase)]
    random = _random_ones(model, modules, call)
    with suppress(Exception):  # One may now give its caller what only training expects.
        if _random_ones(model, random, call) >= random:
            return random
    # A caller switches one of them on.
    return {module for module in modules if not random.isdisjoint(module.modules())}


def _random_ones(
    model: nn.Module, training: Collection[nn.Module], call: Callable[[], Any]
) -> set[nn.Module]:
    device = next(model.parameters()).device

    def state() -> Tensor:
        others = [] if device.type == "cpu" else [torch.get_device_module(device)]
        return torch.cat([torch.get_rng_state(), *(own.get_rng_state(device) for own in others)])

    found: set[nn.Module] = set()
    running, states = [model], [state()]

    def look() -> None:
        states.append(state())
        if not torch.equal(states.pop(0), states[0]):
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
