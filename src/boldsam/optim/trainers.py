"""Functions for training loops, which work on any torch optimizer, ours or not."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from boldsam.errors import InputError
from boldsam.optim._ranks import Ranks, wrapper_in
from boldsam.optim._report import StepReport
from boldsam.optim.probing import ProbingOptimizer
from boldsam.optim.sam import SAM


def _unwrapped(optimizer: Any) -> Any:
    inner = vars(optimizer).get("_optimizer", vars(optimizer).get("optimizer"))
    return optimizer if inner is None else _unwrapped(inner)


def passes(optimizer: Any) -> Iterator[int]:
    """Yield once for each forward and backward pass that the optimizer's next step needs.

    Run every micro-batch inside the loop, then unscale, clip and call `optimizer.step()`. The
    weights are back in place when the loop ends, however it ends. Lightning's and Accelerate's
    wrappers are looked through, and a stock optimizer gets one pass.
    """
    optimizer = _unwrapped(optimizer)
    return optimizer._start_passes() if isinstance(optimizer, ProbingOptimizer) else iter([0])


def distribute(optimizer: Any, model: nn.Module) -> None:
    """Tell an optimizer or a posterior of the `DistributedDataParallel` that wraps its model.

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


def pending_report(
    optimizer: Optimizer, losses: Sequence[Tensor]
) -> Callable[[], StepReport | None]:
    """Return a function that gives the latest step's report, with the passes' `losses` in it.

    Nothing waits for the device until that function is called.
    """
    if not isinstance(optimizer, ProbingOptimizer):
        report = getattr(optimizer, "last_step", None)
        return lambda: report
    return optimizer._report._replace(losses=tuple(losses) if len(losses) == 2 else ()).read


def runs_only_probed(optimizer: Optimizer) -> bool:
    """Say whether every pass is at probed weights, so batch norm's statistics need a refresh."""
    return isinstance(optimizer, ProbingOptimizer) and optimizer._timing == "previous"


def euclidean_radius(optimizer: Optimizer) -> float:
    return optimizer._ball.rho if isinstance(optimizer, SAM) else 0.0
