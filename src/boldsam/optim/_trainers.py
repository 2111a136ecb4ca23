"""Reaching our optimizers through a trainer's wrappers."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from boldsam.errors import InputError
from boldsam.optim._probing import ProbingOptimizer
from boldsam.optim._ranks import Ranks, wrapper_in


def _unwrapped(optimizer: Any) -> Any:
    while (
        inner := vars(optimizer).get("_optimizer", vars(optimizer).get("optimizer"))
    ) is not None:
        optimizer = inner
    return optimizer


def passes(optimizer: Any) -> Iterator[int]:
    """Yield once for each forward and backward pass that the optimizer's next step needs.

    Run every micro-batch inside the loop, then unscale, clip and call `optimizer.step()`. The
    weights are back in place when the loop ends, however it ends. Lightning's and Accelerate's
    wrappers are looked through, and a stock optimizer gets one pass.
    """
    optimizer = _unwrapped(optimizer)
    return optimizer._start_passes() if isinstance(optimizer, ProbingOptimizer) else iter([0])


def distribute(optimizer: Any, model: nn.Module) -> None:
    """Show an optimizer or a posterior the `DistributedDataParallel` that now wraps its model.

    Each rank then probes its own batch, and only the last pass is reduced. An optimizer that was
    made from the wrapper knows it already. If `model` holds no such wrapper, or the optimizer is a
    stock one, this does nothing, so the same script runs in one process.
    """
    optimizer, wrapper = _unwrapped(optimizer), wrapper_in(model)
    if wrapper is None or not isinstance(optimizer, ProbingOptimizer):
        return
    if set(map(id, wrapper.parameters())).isdisjoint(map(id, optimizer._parameters())):
        raise InputError("this wrapper holds another model than the optimizer's: pass its own")
    optimizer._ranks = Ranks(wrapper)
