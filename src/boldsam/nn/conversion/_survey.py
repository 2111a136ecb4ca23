"""How a float model uses its layers: their order, their outputs, and weights read from outside."""

import ast
import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from boldsam._core.user_code import reported_as

_NOT_FORWARD = ("init", "reset", "prune", "load", "tie", "resize", "repr")
_METADATA = ("dtype", "device", "shape", "size", "ndim")


def moments(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return each channel's standard deviation and mean."""
    rows = x.detach().movedim(dim, -1).reshape(-1, x.shape[dim])
    return torch.std_mean(rows.to(torch.promote_types(x.dtype, torch.float32)), 0, correction=0)


def channel_dim(layer: Any) -> int:
    return 1 - layer.weight.dim()


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` copy a computed tensor, such as a pruned weight, by detaching it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_of(model: nn.Module) -> nn.Module:
    """Return a deep copy of a model, without `torch.compile`'s wrapper."""
    with _Detaching():
        return copy.deepcopy(getattr(model, "_orig_mod", model))


def run_example(model: nn.Module, example: Any) -> None:
    """Run a model once on an example in eval mode, and put back its modes and the random state."""
    with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        with reported_as("the model cannot take the example"):
            if isinstance(example, Mapping):
                model(**example)
            else:  # A copy, since a model may change its input in place.
                given = example if isinstance(example, tuple) else (example,)
                model(*(x.clone() if isinstance(x, Tensor) else x for x in given))


class Survey(TorchFunctionMode):
    """Records the order of a model's layers, their outputs' moments, and outside reads of weights.

    With no example, the order is that of definition, and only the source code shows reads.
    """

    def __init__(self, model: nn.Module, layers: list[nn.Module], example: Any) -> None:
        self.order = layers if example is None else []
        self.unreadable: set[str] = set()
        self.read_outside = set(read_in_code(model, "weight", self.unreadable))
        self.outputs: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._owners = {layer.weight: layer for layer in layers}  # A freed one's id can recur.
        self._running: list[nn.Module] = []
        if example is not None:
            with ExitStack() as stack, self:
                for layer in layers:
                    stack.enter_context(layer.register_forward_pre_hook(self._enter, prepend=True))
                    stack.enter_context(layer.register_forward_hook(self._leave))
                run_example(model, example)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            used = {leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
            used -= {own for layer in self._running[-1:] for own in layer.parameters(False)}
            self.read_outside.update(self._owners[x] for x in used if x in self._owners)
        return result

    def _enter(self, layer: nn.Module, arguments: Any) -> None:
        self._running.append(layer)

    def _leave(self, layer: nn.Module, arguments: Any, output: Any) -> None:
        self.order.append(layer)
        has_twin = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
        if has_twin and isinstance(output, Tensor) and output.numel():
            self.outputs.setdefault(layer, moments(output, channel_dim(layer)))
        self._running.pop()


def read_in_code(model: nn.Module, attribute: str, unreadable: set[str]) -> Iterator[nn.Module]:
    """Yield each module NAME for which the code of a module above it reads `NAME.attribute`."""
    for parent in (module for module in model.modules() if module._modules):
        reads: set[Any] = set().union(*map(_reads_of, type(parent).__mro__))
        try:
            inspect.getsource(type(parent).forward)
        except (OSError, TypeError):
            reads |= set(_traced_reads(parent, unreadable))
        for path, child in parent.named_modules():
            if (path.rpartition(".")[2], attribute) in reads:
                yield child


def _traced_reads(module: nn.Module, unreadable: set[str]) -> Iterator[tuple[str, ...]]:
    """Yield the attributes that a module's forward reads, for a class that has no source file.

    It traces the module on symbols, in each mode, down each side of an `if`.
    """
    finished = False
    for training, answer in product((True, False), repeat=2):
        tracer: Any = fx.Tracer()
        answers = [answer] * 1000  # They run out, which ends a `while`.
        tracer.is_leaf_module, tracer.to_bool = lambda *_: True, lambda _, a=answers: a.pop()
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            tracer.trace(copy_of(module).train(training))
            finished = True
        for node in tracer.graph.find_nodes(op="get_attr") if hasattr(tracer, "graph") else ():
            uses = (user.args[1] if user.target is getattr else user.target for user in node.users)
            if any(use not in _METADATA for use in uses):
                yield tuple(node.target.split(".")[-2:])
    if not finished:
        unreadable.add(type(module).__name__)


@cache
def _reads_of(kind: type) -> set[tuple[str, str]]:
    """Find each (a, b) for which a method of the class, other than its set-up, reads `….a.b`."""
    if kind.__module__ in (nn.Module.__module__, nn.TransformerEncoderLayer.__module__):
        return set()  # The latter read only on a fused path, which binary layers switch off.
    dots: list[ast.Attribute] = []
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and not any(word in name for word in _NOT_FORWARD):
            with suppress(OSError, SyntaxError):
                source = inspect.getsource(method)  # Under an `if`, it parses though indented.
                tree = ast.parse("if True:\n" + source if source[0].isspace() else source)
                dots += [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    only_described: set[Any] = {dot.value for dot in dots if dot.attr in _METADATA}
    return {  # Python puts the class's name before a private one.
        (re.sub("^__", f"_{kind.__name__.lstrip('_')}__", dot.value.attr), dot.attr)
        for dot in set(dots) - only_described
        if isinstance(dot.ctx, ast.Load) and isinstance(dot.value, ast.Attribute)
    }
