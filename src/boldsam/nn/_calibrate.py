"""Fitting converted layers' thresholds and gains to what the float model did on an example."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.nn._per_channel import along
from boldsam.nn._survey import moments, run_example

_Moments = tuple[Tensor, Tensor]

# A channel that varies less than this, beside its mean, is constant up to rounding.
_LEAST_SPREAD = 1e-5


def calibrate(model: nn.Module, targets: dict[nn.Module, _Moments], example: Any) -> None:
    """In one pass, so that each layer is fitted to the converted layers before it."""
    waiting = dict(targets)

    def centre(layer: Any, arguments: Any, options: Any) -> None:
        if layer in waiting and layer.threshold is not None:
            x = arguments[0] if arguments else options["input"]
            layer.threshold.level.copy_(moments(x, layer.threshold.dim)[1])
            if x.min() < 0:
                layer.threshold.floor.fill_(torch.finfo(layer.threshold.floor.dtype).min)

    def match(layer: Any, arguments: Any, output: Tensor) -> Tensor:
        if layer not in waiting:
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
