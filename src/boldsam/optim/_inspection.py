"""What a training loop may ask of any torch optimizer, ours or not."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.optim import Optimizer

from boldsam.optim._probing import ProbingOptimizer
from boldsam.optim._report import StepReport
from boldsam.optim._sam import SAM


def pending_report(
    optimizer: Optimizer, losses: Sequence[Tensor]
) -> Callable[[], StepReport | None]:
    """The latest step's report, given each pass's loss. Only calling it waits for the device."""
    if not isinstance(optimizer, ProbingOptimizer):
        report = getattr(optimizer, "last_step", None)
        return lambda: report
    return optimizer._tally._replace(losses=tuple(losses) if len(losses) == 2 else ()).read


def runs_only_probed(optimizer: Optimizer) -> bool:
    """Whether no pass is at the true weights, so that the running statistics are not theirs."""
    return isinstance(optimizer, ProbingOptimizer) and optimizer._probe == "previous"


def euclidean_radius(optimizer: Optimizer) -> float:
    return optimizer._ball.rho if isinstance(optimizer, SAM) else 0.0
