"""Subclasses of a linear layer or convolution whose own `forward` is still that one product."""

import inspect
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from boldsam.nn.conversion._survey import copy_of

_PRODUCTS = (F.linear, F.conv1d, F.conv2d)
# Any other may leave a trial's values as they are and change later ones, as a clamp does.
_OPERATIONS = (
    *("linear", "conv1d", "conv2d", "pad", "batch_norm", "mul", "contiguous"),
    *("view", "view_as", "reshape", "reshape_as"),
)


class PlainForm(NamedTuple):
    """Describes the stock layer that computes the same as a subclass."""

    weight: Tensor
    is_standardised: bool  # Each filter was centred and scaled, perhaps by a parameter.
    pads_same: bool  # `pad_same` comes first.


def pad_same(layer: Any, arguments: tuple[Tensor, ...]) -> Tensor:
    """Pad a layer's input as TensorFlow's SAME does, with any odd pixel last. It is a pre-hook."""
    (x,), widths = arguments, []
    for axis in range(-1, -1 - len(layer.stride), -1):
        span = layer.dilation[axis] * (layer.kernel_size[axis] - 1)
        total = max(0, span - (x.shape[axis] - 1) % layer.stride[axis])
        widths += [total // 2, total - total // 2]
    return F.pad(x, widths)


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        self.seen: list[tuple[Any, Any, Any]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen.append((func, args, result))
        return result

    def of(self, *functions: Any) -> list[tuple[Any, Any]]:
        return [(args, result) for func, args, result in self.seen if func in functions]

    def do_more(self) -> bool:
        return any(
            func.__name__ not in _OPERATIONS
            for func, _, result in self.seen
            if isinstance(result, Tensor) or func.__name__.startswith("__set")
        )


def has_own_forward(layer: nn.Module, stock: type) -> bool:
    methods = ("forward", "_conv_forward")
    return "forward" in vars(layer) or any(
        getattr(type(layer), name, None) is not getattr(stock, name, None) for name in methods
    )


def plain_form(layer: Any) -> PlainForm | None:
    """Return the stock layer's form if a subclass computes just that one product, or else None.

    It watches the layer run, in both modes, on several ranks or sizes of input.
    """
    if len(inspect.signature(layer.forward).parameters) != 1:
        return None
    for pads_same in (False, True):
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
            trials = [(training, extra) for training in (True, False) for extra in (1, 2, 3)]
            forms = [_tried(copy_of(layer).train(mode), more, pads_same) for mode, more in trials]
            if forms[0] and all(f and torch.equal(f.weight, forms[0].weight) for f in forms):
                return forms[0]
    return None


def _tried(layer: Any, extra: int, pads_same: bool) -> PlainForm | None:
    own, is_dense = layer.weight, isinstance(layer, nn.Linear)
    spans = [] if is_dense else zip(layer.dilation, layer.kernel_size, strict=True)
    channels = own.shape[1] * getattr(layer, "groups", 1)
    batch = [2] * (extra if is_dense else 1)
    x = torch.randn(*batch, channels, *(d * size + extra for d, size in spans)).to(own)
    with _Calls() as calls:
        output = layer(x)
    ((arguments, product),) = calls.of(*_PRODUCTS)
    given, weight = arguments[:2]
    inputs = [x, *(padded for args, padded in calls.of(F.pad) if args[0] is x)]
    if calls.do_more() or output is not product or not any(given is one for one in inputs):
        return None
    standardised = [result for args, result in calls.of(F.batch_norm) if _same(args[0], own)]
    if weight is not own and not any(_same(weight, one) for one in standardised):
        return None
    x = pad_same(layer, (x,)) if pads_same else x
    kind: Any = nn.Conv1d if isinstance(layer, nn.Conv1d) else nn.Conv2d
    operands = x, weight, layer.bias
    stock = F.linear(*operands) if is_dense else kind._conv_forward(layer, *operands)
    is_equal = stock.shape == output.shape and torch.allclose(stock, output, 1e-3, 1e-4)
    return PlainForm(weight.detach(), weight is not own, pads_same) if is_equal else None


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.flatten(), b.flatten())
