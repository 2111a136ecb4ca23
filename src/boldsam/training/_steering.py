"""Callbacks that set the rates and the radius, and keep the model fit to be scored."""

import math
import zlib
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import nn

from boldsam.bayes import Ensemble
from boldsam.nn import binary_weights
from boldsam.nn.statistics import fixed_norms, refresh_statistics, running_norms
from boldsam.optim.trainers import runs_only_probed
from boldsam.recipe.families import family_of
from boldsam.recipe.presets import AS_NEEDED
from boldsam.training._as_needed import ProbeAsNeeded
from boldsam.training._callback import Callback, State, progress_of
from boldsam.training._toughening import Toughening, usual_steps
from boldsam.training.batches import Batches
from boldsam.training.loop import Trainer
from boldsam.training.world import World

_BATCHES_AFTER_PROBES, _BATCHES_FOR_THE_MODE = 100, 10
_WARM_UP = 0.05
_TOUGHENING_BITS, _TOUGHENING_REALS = 0.15, 0.2  # Shares of the rates, in the last fifth.


_SCHEDULES: dict[str, Callable[[int, int], float]] = {
    "cosine": lambda step, steps: (1 + math.cos(math.pi * (step / steps))) / 2,
    "linear": lambda step, steps: (1 - step / steps) * min(1, (step + 1) / (_WARM_UP * steps)),
    "constant": lambda step, steps: 1,
}


class Schedule(Callback):
    """Sets the learning rates before each step.

    A run that trains for faults ends the schedule before its last fifth, which has a short cosine
    of its own.
    """

    def on_start(self, state: State) -> None:
        self._bits = {*map(id, binary_weights(state.model).values())}

    def on_step_start(self, state: State) -> None:
        step, steps = progress_of(state)
        usual = usual_steps(state)
        for group in state.optimizer.param_groups:
            if step < usual:
                factor = _SCHEDULES[state.recipe.schedule](step, usual)
            else:
                has_bits = any(id(parameter) in self._bits for parameter in group["params"])
                factor = _SCHEDULES["cosine"](step - usual, steps - usual)
                factor *= _TOUGHENING_BITS if has_bits else _TOUGHENING_REALS
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor


def _set_share_of_k(state: State, share: float) -> None:
    """Set the optimizer's k to this share of the recipe's. A count of bits is rounded up."""
    k = float(whole := state.recipe.k) * share
    state.optimizer.k = math.ceil(k) if isinstance(whole, int) else k  # type: ignore[attr-defined]


class RadiusWarmup(Callback):
    """Raises k from 0 to the recipe's over the share `k_warmup` of the steps."""

    def on_step_start(self, state: State) -> None:
        step, steps = progress_of(state)
        _set_share_of_k(state, min(1, (step + 1) / (state.recipe.k_warmup * steps)))


class HardeningRadius(Callback):
    """Sets a numeric k under `harden`: off in some early steps, and smaller in the last fifth."""

    def on_start(self, state: State) -> None:
        self._hardening = family_of(state.recipe.model).hardening
        self._optimizer: Any = state.optimizer
        self._paused_k = 0

    def on_step_start(self, state: State) -> None:
        if state.step >= usual_steps(state):
            _set_share_of_k(state, self._hardening.share_of_k)
        elif state.step % self._hardening.period:
            self._paused_k, self._optimizer.k = self._optimizer.k, 0

    def on_step_end(self, state: State) -> None:
        if self._paused_k:  # Checkpoints and metrics read it between steps.
            self._optimizer.k, self._paused_k = self._paused_k, 0


class RefreshStatistics(Callback):
    """Recomputes batch norm's running statistics before each validation.

    Some optimizers run every pass at changed weights, whose statistics do not suit the model's own.
    """

    def __init__(self, batches: Batches, count: int) -> None:
        self._batches, self._count = batches, count

    def on_validation_start(self, state: State) -> None:
        inputs = (batch.x for batch in islice(self._batches.epoch(state._generator), self._count))
        refresh_statistics(state.model, inputs, fixed_norms(running_norms(state.model)))


class AlignRanks(Callback):
    """Averages the ranks' running statistics before validation, and checks that weights agree."""

    def __init__(self, world: World) -> None:
        self._world = world

    def on_validation_start(self, state: State) -> None:
        self._world.share_buffers(state.model)
        self._world.require_same(
            {"their weights": _checksum(state.model)},
            "give all ranks the same kind of device and number of threads, and an optimizer that "
            "draws no numbers of its own. Finished epochs are kept",
        )


def _checksum(model: nn.Module) -> int:
    checksum = 0
    for parameter in model.parameters():
        values = parameter.detach().cpu().flatten().view(torch.uint8)
        checksum = zlib.crc32(values.numpy().data, checksum)
    return checksum


class Members(Callback):
    """Trains an ensemble's members one after another."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble

    def on_epoch_start(self, state: State) -> None:
        member, done = divmod(state.epoch - 1, state.recipe.epochs)
        state.metrics["member"] = member + 1
        if member and not done:
            self._ensemble.restart()

    def on_validation_start(self, state: State) -> None:
        if state.epoch % state.recipe.epochs == 0:
            self._ensemble.collect()

    def on_end(self, state: State) -> None:
        if len(state.history) % state.recipe.epochs:  # It was stopped within a member.
            self._ensemble.collect()


def steering(trainer: Trainer) -> list[Callback]:
    """Return the built-in callbacks that set this run's rates, radius, faults and statistics."""
    recipe = trainer.recipe
    callbacks: list[Callback] = [Schedule()]
    if recipe.k_warmup:
        callbacks.append(RadiusWarmup())
    if recipe.k == AS_NEEDED:
        callbacks.append(ProbeAsNeeded(trainer.task))
    if recipe.fault_rate or recipe.harden:
        callbacks.append(Toughening())
    if recipe.harden and not isinstance(recipe.k, str):
        callbacks.append(HardeningRadius())
    if runs_only_probed(trainer.optimizer):
        callbacks.append(RefreshStatistics(trainer.batches, _BATCHES_AFTER_PROBES))
    elif recipe.posterior == "bernoulli" and recipe.refresh:  # Its steps run at drawn weights.
        callbacks.append(RefreshStatistics(trainer.batches, _BATCHES_FOR_THE_MODE))
    if trainer.world.size > 1:
        callbacks.append(AlignRanks(trainer.world))
    if isinstance(trainer.posterior, Ensemble):
        callbacks.append(Members(trainer.posterior))
    return callbacks
