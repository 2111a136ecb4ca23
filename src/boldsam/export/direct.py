"""Lowering a model while it runs, which takes a small part of the time of a trace.

It gives the graph that a trace gives, for a model that changes no tensor in place and needs no
operation decomposed. Models of stock layers are exported so, and a budget lowers each size so.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from boldsam.backends.modes import stock_operations
from boldsam.engine.format.graph import Graph, as_three
from boldsam.engine.format.shapes import GraphError
from boldsam.engine.plan.simplify import simplified
from boldsam.errors import InputError
from boldsam.export._builder import EXAMPLES, Builder, Traced
from boldsam.export._trace import lower_operation, on_copies, output_value


class _Lowering(TorchDispatchMode):
    def __init__(self, builder: Builder, x: Tensor) -> None:
        super().__init__()
        self.builder, self.traced = builder, {x: builder.traced(0, *x.shape[1:])}
        self.paths = [""]  # Of the modules that are running.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = tree_map_only(Tensor, lambda x: self.traced.get(x, x), (args, kwargs or {}))
        if any(isinstance(leaf, Traced) for leaf in tree_leaves(given)):
            self.builder.name = self.paths[-1]
            lowered = lower_operation(func, given[0], given[1], result, tree_leaves(args)[0])
            self.traced.update(zip(tree_leaves(result), tree_leaves(lowered), strict=False))
        return result


def has_stock_layers(model: nn.Module) -> bool:
    """Tell whether only our own and torch's layers run in this model.

    Other code could read a tensor's values or the batch size, which `direct_graph` would not see.
    """
    return all(
        type(module).__module__.startswith(("boldsam.", "torch.nn.modules."))
        and not any(map(callable, vars(module).values()))
        and not module._forward_hooks
        and all(hook is on_copies for hook in module._forward_pre_hooks.values())
        for module in model.modules()
    )


def direct_graph(model: nn.Module, shape: Sequence[int]) -> Graph:
    """Return the graph of a float32 model on the CPU, which must be in eval mode."""
    # In inference mode a dispatch mode sees whole operations, such as `linear`, as a trace does.
    with torch.inference_mode(), torch.autocast("cpu", enabled=False), ExitStack() as stack:
        x = torch.zeros(EXAMPLES, *shape)
        mode = _Lowering(builder := Builder(tuple(shape)), x)
        for path, module in model.named_modules():
            enter = module.register_forward_pre_hook(lambda *_, at=path: mode.paths.append(at))
            stack.enter_context(enter)
            stack.enter_context(module.register_forward_hook(lambda *_: mode.paths.__delitem__(-1)))
        try:
            with stock_operations(), mode:
                result = model(x)
            output = output_value(mode.traced.get(result))
        except GraphError as error:
            raise InputError(f"the engine cannot run {mode.paths[-1]}: {error}") from error
    nodes = simplified(builder.nodes, output, as_three(tuple(shape)))
    return Graph(tuple(shape), nodes, tuple(result.shape[1:]))
