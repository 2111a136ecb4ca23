"""Taking one optimizer step on one batch."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from boldsam.errors import TrainingError
from boldsam.nn import flipped
from boldsam.nn.outputs import heads_of
from boldsam.optim import passes
from boldsam.recipe.factories import blaming
from boldsam.training.batches import Batch
from boldsam.training.objective import Objective


class Outcome(NamedTuple):
    """The losses and the score of one step, as tensors that may still be on the GPU."""

    losses: list[Tensor]  # Of each pass.
    score: Tensor  # Of the first.


class _Part:
    """A batch, or a part of one, which records the loss of each pass that is run over it."""

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        batch: Batch,
        mixer: Any,
        faults: Tensor | None,
    ) -> None:
        self._model, self._y, self._objective, self._faults = model, batch.y, objective, faults
        self._x, self._loss_of = objective.prepared(batch, mixer)
        self.losses: list[Tensor] = []

    def run_pass(self, share: float = 1) -> Tensor:
        """Run forward and backward, with the gradient scaled by `share`, and return the loss."""
        device, autocast = self._x.device.type, self._objective.recipe.autocast
        with nullcontext() if self._faults is None else flipped(self._model, self._faults):
            with torch.autocast(device, torch.bfloat16, autocast):
                heads = heads_of(self._model(self._x), self._objective.output_shape)
                loss = self._loss_of(heads)
            (loss if share == 1 else loss * share).backward()
        if not self.losses:
            self.score = self._objective.task.score_batch(heads[0], self._y)
            self.outputs = heads[0].detach()
        self.losses.append(loss.detach())
        return loss


def take_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    objective: Objective,
    batch: Batch,
    mixer: np.random.Generator | None,
    faults: Tensor | None = None,
    outputs: list[Tensor] | None = None,
) -> Outcome:
    """Update the model on one batch. `faults` are bits that are flipped in each of its passes.

    The first pass's outputs for each part of the batch are added to `outputs`.
    """
    count = objective.recipe.batch_parts
    parts = [_Part(model, objective, part, mixer, faults) for part in batch.parts(count)]
    with blaming(objective.recipe.method, "take a step with"):
        if count == 1:
            _step_whole(optimizer, parts[0])
        else:
            _step_in_parts(model, optimizer, parts)
    if outputs is not None:
        outputs += (part.outputs for part in parts)
    losses = [torch.stack(own).mean() for own in zip(*(p.losses for p in parts), strict=False)]
    return Outcome(losses, torch.stack([part.score for part in parts]).mean())


def _step_whole(optimizer: torch.optim.Optimizer, part: _Part) -> None:
    def closure() -> Any:
        optimizer.zero_grad()
        return part.run_pass()

    optimizer.step(closure)
    if not part.losses:
        raise TrainingError("the optimizer's step(closure) must call the closure")


def _step_in_parts(model: nn.Module, optimizer: torch.optim.Optimizer, parts: list[_Part]) -> None:
    """Take one step on the sum of the parts' gradients. Each part gets a probe of its own."""
    optimizer.zero_grad()
    for part in parts:
        is_held_back = isinstance(model, DistributedDataParallel) and part is not parts[-1]
        with model.no_sync() if is_held_back else nullcontext():  # type: ignore[operator]
            for _ in passes(optimizer):
                part.run_pass(1 / len(parts))
    optimizer.step()
