"""The training loop, which all methods share. What is particular to a method is a callback."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.backends.modes import is_queued
from boldsam.bayes import Posterior
from boldsam.data import Examples
from boldsam.errors import TrainingError
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.nn import real_activations, rounded_gradients
from boldsam.nn.blocks import is_all_fused
from boldsam.nn.outputs import BATCH, outputs_of
from boldsam.optim import distribute
from boldsam.optim.snapshots import seed_generators
from boldsam.recipe import Recipe
from boldsam.tasks import Scores, Task
from boldsam.training._callback import Callback, State, progress_of
from boldsam.training.batches import Batches
from boldsam.training.objective import Objective
from boldsam.training.step import take_step
from boldsam.training.world import World

# Reading a loss makes a GPU wait, so it is looked at this seldom there.
_STEPS_BETWEEN_READS = 100
# Mixed examples vary less than real ones, so the norms and the confidence need the last few steps.
_MIXED_PERCENT = 95
NOT_FINITE_MEND = "train with a lower lr or real_lr. Finished epochs are kept"


@dataclass
class Trainer:
    """Holds a model with its optimizer, loss and data, and trains it epoch by epoch.

    Each epoch's randomness follows from the seed and its number alone. So a resumed run needs no
    generator state, and all methods see the same batches.
    """

    recipe: Recipe
    task: Task
    model: nn.Module
    wrapped: nn.Module  # The model, in DistributedDataParallel if there are several ranks.
    optimizer: torch.optim.Optimizer
    posterior: Posterior | None  # It owns the optimizer. The loop itself does not use it.
    objective: Objective
    batches: Batches
    validation: Examples
    preprocessing: Preprocessing
    world: World
    teachers_digest: str | None = None  # Of a pretrained teacher's weights, for the record.

    def __post_init__(self) -> None:
        self.model.zero_grad()  # A leftover gradient would be taken for a lost micro-batch.
        distribute(self.optimizer, self.wrapped)

    def run(self, state: State, callbacks: Sequence[Callback]) -> None:
        """Train until the last epoch or a stop, and call the callbacks' hooks on the way."""
        with ExitStack() as stack:
            for callback in callbacks:
                stack.callback(callback.close)
            _call(callbacks, "on_start", state)
            while len(state.history) < state.epochs and not (state.history and state._is_stopped):
                is_real = len(state.history) % self.recipe.epochs < self.recipe.real_epochs
                with real_activations(self.model, is_real), self.arithmetic(is_real):
                    self._epoch(state, callbacks)
                state.history.append(state.metrics)
                _call(callbacks, "on_epoch_end", state)
            _call(callbacks, "on_end", state)

    def arithmetic(self, is_real: bool = False) -> AbstractContextManager[None]:
        """Return a context in which gradients are rounded or exact, as the recipe says.

        A fully fused model also gives all threads to our kernels, since torch's would only get in
        their way.
        """
        is_rounded = self.recipe.gradients == "rounded"
        is_fused = is_rounded and self.recipe.kernels and not (is_real or self.objective.teacher)
        threads = torch.get_num_threads() if is_fused and is_all_fused(self.model) else None
        return rounded_gradients(is_rounded, threads=threads)

    def _epoch(self, state: State, callbacks: Sequence[Callback]) -> None:
        started, started_on_cpu = time.monotonic(), time.process_time()
        state.epoch = epoch = len(state.history) + 1
        state.metrics = {"epoch": epoch}
        seeds = np.random.SeedSequence([self.recipe.seed, epoch]).generate_state(3).tolist()
        state._generator.manual_seed(seeds[0])
        device = next(self.model.parameters()).device
        seed_generators(device, seeds[1])
        self.model.train()
        _call(callbacks, "on_epoch_start", state)
        if self.world.rank:  # Each rank draws its own dropout masks.
            seed_generators(device, seeds[1] + self.world.rank)
        self._steps(state, callbacks, np.random.default_rng(seeds[2] + self.world.rank))
        _call(callbacks, "on_validation_start", state)
        is_due = epoch % self.recipe.epochs == 0 or epoch % self.recipe.validate_every == 0
        scores = self.score(self.validation) if is_due and len(self.validation) else {}
        state.metrics |= {f"validation_{name}": scores.get(name) for name in self.task.epoch_scores}
        state.metrics["seconds"] = time.monotonic() - started
        state.metrics["cpu_seconds"] = time.process_time() - started_on_cpu

    def _steps(self, state: State, callbacks: Sequence[Callback], mixer: Any) -> None:
        outcomes = []
        for index, batch in enumerate(self.batches.epoch(state._generator), 1):
            _call(callbacks, "on_step_start", state)
            learner = self.wrapped, self.optimizer, self.objective
            state._rows, state._outputs = batch.rows, []
            taken, whole = progress_of(state)
            own = mixer if 100 * taken < _MIXED_PERCENT * whole else None
            outcome = take_step(*learner, batch, own, state._faults, state._outputs)
            outcomes.append(outcome)
            if not is_queued(batch.x) or index % _STEPS_BETWEEN_READS == 0:
                _require_finite(float(outcome.losses[0]), state)
            state.step, state._losses = state.step + 1, outcome.losses
            state.loss = outcome.losses[0]
            _call(callbacks, "on_step_end", state)
        steps = self.world.joined([(float(o.losses[0]), float(o.score)) for o in outcomes])
        loss, score = map(fmean, zip(*steps, strict=True))
        _require_finite(loss, state)
        state.metrics |= {"train_loss": loss, f"train_{self.task.step_score}": score}

    def preprocess(self, inputs: np.ndarray) -> Tensor:
        return torch.from_numpy(self.preprocessing(inputs))

    def score(self, examples: Examples) -> Scores:
        return self.task.scores(self.predict(examples), examples.labels)

    def predict(self, examples: Examples) -> Any:
        """Return the task's prediction for these examples, in eval mode.

        The ranks share the work in whole batches, so no example is padded or repeated.
        """
        batches, world = -(-len(examples) // BATCH), self.world
        first, end = (batches * rank // world.size * BATCH for rank in (world.rank, world.rank + 1))
        inputs = examples.inputs[first:end]
        read = self.objective.read
        own = [outputs_of(self.model, inputs, self.preprocess, read)] if len(inputs) else []
        self.model.eval()  # Also on a rank that had no batch.
        return self.task.read(np.concatenate(world.joined(own)))


def _call(callbacks: Sequence[Callback], hook: str, state: State) -> None:
    with rounded_gradients(False):  # A gradient that a callback takes is exact.
        for callback in callbacks:
            getattr(callback, hook)(state)


def _require_finite(loss: float, state: State) -> None:
    if not math.isfinite(loss):
        raise TrainingError(f"the loss is not finite in epoch {state.epoch}: {NOT_FINITE_MEND}")
