"""One step on one batch."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from boldsam.errors import TrainingError
from boldsam.optim import StepReport, passes
from boldsam.optim.internal import ProbingOptimizer
from boldsam.runs._factories import blaming
from boldsam.runs._objective import Teacher, objective
from boldsam.runs._settings import Settings


class Outcome(NamedTuple):
    """Nothing here has been read from the device yet."""

    loss: Tensor
    accuracy: Tensor
    report: Callable[[], StepReport | None]


class _Part:
    """Some examples, and the loss of each pass over them."""

    def __init__(
        self, model: nn.Module, x: Tensor, y: Tensor, recipe: Settings, *more: Any
    ) -> None:
        self._model, self._y, self._recipe = model, y, recipe
        self._x, self._loss_of = objective(x, y, recipe, *more)
        self.losses: list[Tensor] = []

    def run_pass(self, share: float = 1) -> Tensor:
        with torch.autocast(self._x.device.type, torch.bfloat16, self._recipe["autocast"]):
            logits = self._model(self._x)
            loss = self._loss_of(logits)
        (loss if share == 1 else loss * share).backward()
        if not self.losses:
            self.accuracy = (logits.argmax(dim=1) == self._y).float().mean()
        self.losses.append(loss.detach())
        return loss


def take_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    x: Tensor,
    y: Tensor,
    recipe: Settings,
    teacher: Teacher | None,
    mixer: np.random.Generator,
) -> Outcome:
    count = recipe.get("batch_parts", 1)
    pairs = zip(x.chunk(count), y.chunk(count), strict=True)
    parts = [_Part(model, *pair, recipe, teacher, mixer) for pair in pairs]
    with blaming(recipe["method"]):
        if count == 1:
            _step_whole(optimizer, parts[0])
        else:
            _step_in_parts(model, optimizer, parts)
    losses = [torch.stack(own).mean() for own in zip(*(p.losses for p in parts), strict=False)]
    accuracy = torch.stack([part.accuracy for part in parts]).mean()
    if not isinstance(optimizer, ProbingOptimizer):
        report = getattr(optimizer, "last_step", None)
        return Outcome(losses[0], accuracy, lambda: report)
    tally = optimizer._tally._replace(losses=tuple(losses) if len(losses) == 2 else ())
    return Outcome(losses[0], accuracy, tally.read)


def _step_whole(optimizer: torch.optim.Optimizer, part: _Part) -> None:
    def closure() -> Any:
        optimizer.zero_grad()
        return part.run_pass()

    optimizer.step(closure)
    if not part.losses:
        raise TrainingError("the optimizer's step(closure) must call the closure")


def _step_in_parts(model: nn.Module, optimizer: torch.optim.Optimizer, parts: list[_Part]) -> None:
    """Each part gets a probe of its own, and their last gradients add up."""
    optimizer.zero_grad()
    for part in parts:
        is_held_back = isinstance(model, DistributedDataParallel) and part is not parts[-1]
        with model.no_sync() if is_held_back else nullcontext():  # type: ignore[operator]
            for _ in passes(optimizer):
                part.run_pass(1 / len(parts))
    optimizer.step()
