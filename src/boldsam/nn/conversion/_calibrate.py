"""Fitting converted layers' thresholds and gains to what the float model did on an example."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.errors import InputError
from boldsam.nn.conversion._survey import moments, run_example
from boldsam.nn.per_channel import ABOVE_ZERO, along

_Moments = tuple[Tensor, Tensor]

# A channel that varies less than this, beside its mean, is constant up to rounding.
_LEAST_SPREAD = 1e-5
# A mean of counts is often a count. A threshold lies this far below, so rounding tips no sign.
_CLEARANCE = 2**-17


def calibrate(model: nn.Module, targets: dict[nn.Module, _Moments], example: Any) -> None:
    """Set converted layers' thresholds and gains, so that their outputs have the target moments.

    It takes one pass, so that each layer is fitted to the converted layers before it.
    """
    waiting = dict(targets)
    least: dict[Any, Tensor] = {}

    def centre(layer: Any, arguments: Any, options: Any) -> None:
        x = arguments[0] if arguments else options["input"]
        if not x.isfinite().all():
            raise InputError("the example gives a layer values that are not finite: pass another")
        if (threshold := layer.threshold) is not None and x.numel():
            if layer in waiting:
                std, mean = moments(x, threshold.dim)
                threshold.level.copy_(mean - _CLEARANCE * (mean.abs() + std))
            # A channel is free to go below 0 only if it is negative somewhere at every call.
            own = x.movedim(threshold.dim, -1).reshape(-1, len(threshold.level)).amin(0)
            least[layer] = torch.maximum(own, least.get(layer, own))
            lowest = torch.finfo(threshold.floor.dtype).min
            threshold.floor.fill_(ABOVE_ZERO).masked_fill_(least[layer] < 0, lowest)

    def match(layer: Any, arguments: Any, output: Tensor) -> Tensor:
        if layer not in waiting or not output.numel():
            return output
        gain, (goal_std, goal_mean) = layer.gain, waiting.pop(layer)
        std, mean = moments(output, gain.dim)
        varies = (std > _LEAST_SPREAD * mean.abs()) & (goal_std > 0)
        ratio = torch.where(varies, goal_std / std, 1)
        bias = 0 if layer.bias is None else layer.bias
        gain.unit.mul_(ratio)
        gain.offset.copy_(goal_mean - bias - ratio * (mean - bias))
        scale, shift = (along(v, output, gain.dim) for v in (ratio, goal_mean - ratio * mean))
        return (output * scale + shift).to(output.dtype)

    with ExitStack() as stack:
        for layer in targets:
            stack.enter_context(layer.register_forward_pre_hook(centre, with_kwargs=True))
            stack.enter_context(layer.register_forward_hook(match))
        run_example(model, example)
