"""How a float model uses its layers: their order, their outputs, and weights read from outside."""

import dis
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from boldsam.errors import BoldsamError, InputError

_NOT_FORWARD = ("init", "reset", "prune", "load", "tie", "resize", "repr")
_METADATA = ("dtype", "device", "shape", "size", "ndim")


def moments(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each channel's deviation and mean."""
    rows = x.detach().movedim(dim, -1).reshape(-1, x.shape[dim])
    return torch.std_mean(rows.to(torch.promote_types(x.dtype, torch.float32)), 0, correction=0)


def channel_dim(layer: Any) -> int:
    return 1 - layer.weight.dim()


def run_example(model: nn.Module, example: Any) -> None:
    """In eval mode, which is put back, as is the random state."""
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        model.eval()
        try:
            if isinstance(example, Mapping):
                model(**example)
            else:  # A copy, since a model may change its input in place.
                given = example if isinstance(example, tuple) else (example,)
                model(*(x.clone() if isinstance(x, Tensor) else x for x in given))
        except BoldsamError:
            raise
        except Exception as error:  # The user's model may raise anything.
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"the model cannot take the example ({type(error).__name__}: {reason:.300})"
            ) from error


@dataclass
class Survey:
    order: list[nn.Module]
    read_outside: set[nn.Module]
    outputs: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)


class _Watch(TorchFunctionMode):
    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.owners = {id(layer.weight): layer for layer in layers}
        self.found = Survey([], set())
        self.running: list[nn.Module] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            used = set(map(id, tree_leaves((args, kwargs))))
            used -= {key for layer in self.running[-1:] for key in map(id, layer.parameters(False))}
            self.found.read_outside.update(self.owners[key] for key in used if key in self.owners)
        return result

    def enter(self, layer: nn.Module, arguments: Any) -> None:
        self.running.append(layer)

    def leave(self, layer: nn.Module, arguments: Any, output: Any) -> None:
        self.found.order.append(layer)
        if (
            isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
            and isinstance(output, Tensor)
            and output.numel()
        ):
            self.found.outputs.setdefault(layer, moments(output, channel_dim(layer)))
        self.running.pop()


def survey(model: nn.Module, layers: list[nn.Module], example: Any) -> Survey:
    """With no example, the order is that of definition, and only code shows direct reads."""
    by_code = set(read_in_code(model, "weight"))
    if example is None:
        return Survey(layers, by_code)
    with ExitStack() as stack:
        watch = _Watch(layers)
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(watch.enter, prepend=True))
            stack.enter_context(layer.register_forward_hook(watch.leave))
        with watch:
            run_example(model, example)
    watch.found.read_outside |= by_code
    return watch.found


def read_in_code(model: nn.Module, attribute: str) -> Iterator[nn.Module]:
    for parent in model.modules():
        names = frozenset().union(*(_owners_named_by(k, attribute) for k in type(parent).__mro__))
        for path, child in parent.named_modules() if names else ():
            if path.rpartition(".")[2] in names:
                yield child


@cache
def _owners_named_by(kind: type, attribute: str) -> frozenset[str]:
    """Each NAME for which a method of the class, other than its set-up, uses `NAME.attribute`."""
    if kind.__module__ == nn.TransformerEncoderLayer.__module__:
        return frozenset()  # Only on a fused path, which binary layers switch off.
    names = set()
    for method, function in vars(kind).items():
        if inspect.isfunction(function) and not any(word in method for word in _NOT_FORWARD):
            steps = [
                step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
                for step in dis.get_instructions(inspect.unwrap(function))
            ]
            names |= {
                name
                for name, middle, last in zip(steps, steps[1:], steps[2:], strict=False)
                if name and middle == attribute and last not in _METADATA
            }
    return frozenset(names)
