"""Detect a model that uses a binary weight other than by calling its layer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from boldsam.nn.layers import has_stock_forward


class CannotCorrect(Exception):
    """Raised when bit faults cannot be simulated by correcting each binary layer's output."""


class _Watch(TorchFunctionMode):
    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.weights, self.is_inside = {id(layer.weight) for layer in layers}, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # Asking for a weight's shape or type gives no tensor.
        if (
            not self.is_inside
            and not self.weights.isdisjoint(map(id, tree_leaves((args, kwargs))))
            and any(isinstance(leaf, Tensor) for leaf in tree_leaves(result))
        ):
            raise CannotCorrect
        return result

    def enter(self, *_: Any) -> None:
        self.is_inside = True

    def leave(self, *_: Any) -> None:
        self.is_inside = False


@contextmanager
def only_through(layers: list[nn.Module]) -> Iterator[None]:
    """Inside the block, raise `CannotCorrect` if a layer's weight is used outside that layer.

    A forward hook that is prepended within the block counts as inside the layer.
    """
    if not all(map(has_stock_forward, layers)):
        raise CannotCorrect
    with _Watch(layers) as watch, ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(watch.enter))
            stack.enter_context(layer.register_forward_hook(watch.leave, prepend=True))
        yield
