"""Measuring how long a trainer takes, by timing a few real steps."""

import time
from itertools import chain, islice, repeat
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

from boldsam.nn.outputs import outputs_of
from boldsam.training.loop import Trainer
from boldsam.training.step import take_step

_MOST_STEPS, _ENOUGH_SECONDS = 20, 1


class Pace(NamedTuple):
    """The seconds for one training step on a batch of so many examples, and to score one."""

    batch: int
    step: float
    example: float


def pace_of(trainer: Trainer) -> Pace:
    """Time a few training steps and their augmentation. They change the model, so pass a spare."""
    mixer, times = np.random.default_rng(0), list[float]()
    batches = chain.from_iterable(map(trainer.batches.epoch, repeat(torch.Generator())))
    with trainer.arithmetic():
        trainer.model.train()
        started = time.monotonic()
        for batch in islice(batches, 1 + _MOST_STEPS):
            step = take_step(trainer.model, trainer.optimizer, trainer.objective, batch, mixer)
            getattr(trainer.optimizer, "last_step", None)  # On a GPU, these wait for the step.
            float(step.losses[0])
            times.append(time.monotonic() - started)
            started = time.monotonic()
            if sum(times[1:]) > _ENOUGH_SECONDS:  # The first step also compiles the kernels.
                break
    inputs = trainer.batches.train.inputs[: trainer.batches.size]
    for _ in range(2):
        started = time.monotonic()
        outputs_of(trainer.model, inputs, trainer.preprocess)
    return Pace(len(inputs), median(times[1:]), (time.monotonic() - started) / len(inputs))
