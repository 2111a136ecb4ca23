"""Making an epoch's batches, preprocessed and augmented on the device that trains."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boldsam.backends.modes import is_queued
from boldsam.data import Examples
from boldsam.errors import InputError
from boldsam.examples.rows import chunks
from boldsam.inputs.kind import InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.splits.dealing import balanced
from boldsam.training.world import World

_SHARE_OF_FREE_MEMORY = 0.25


def _free_bytes(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0]


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    taught: Tensor | None = None  # A teacher's logits, if they were found beforehand.
    rows: Tensor | None = None  # Which of the training examples these are. It stays on the CPU.

    def parts(self, count: int) -> list["Batch"]:
        """Cut the batch into `count` equal batches."""
        pieces: Any = ([None] * count if whole is None else whole.chunk(count) for whole in self)
        return [Batch(*part) for part in zip(*pieces, strict=True)]


class Batches:
    """Deals the training examples into batches for the model.

    `batch_size` counts the examples of all ranks, and each rank takes its share of a batch.
    """

    def __init__(
        self,
        train: Examples,
        kind: InputKind,
        preprocessing: Preprocessing,
        recipe: Recipe,
        like: Tensor,
        world: World,
        taught: np.ndarray | None = None,
    ) -> None:
        self.train, self._preprocessing, self._balance = train, preprocessing, recipe.balance
        self._like, self._world, self._taught = like, world, taught
        self._augmented = kind.batches(train.inputs, preprocessing, recipe, self._plain)
        # Whole batches only: a last batch of one or two would wreck the running statistics.
        self.steps = max(1, len(train) // recipe.batch_size)
        shares = world.size * recipe.batch_parts
        self.size = min(recipe.batch_size, len(train) // shares * shares)
        if recipe.batch_size % shares or self.size < 2 * shares:
            raise InputError(
                f"a batch of {min(recipe.batch_size, len(train))} cannot give each of {shares} "
                f"{'ranks' if shares == world.size else 'parts'} the same number of examples, and "
                f"at least two: set batch_size to a multiple of {shares}"
            )

    def epoch(self, generator: torch.Generator) -> Iterator[Batch]:
        """Yield this rank's batches of one epoch. All ranks must pass equal generators."""
        order = torch.randperm(len(self.train), generator=generator).numpy()
        if self._balance:
            order = balanced(order, self.train.labels)
            order = order[torch.randperm(len(order), generator=generator).numpy()]
        rank, ranks = self._world.rank, self._world.size
        if ranks > 1:
            seed = int(torch.randint(2**31, (), generator=generator))
            generator = torch.Generator().manual_seed(seed + rank)
        for step in range(self.steps):
            rows = order[step * self.size : (step + 1) * self.size][rank::ranks]
            taught = None if self._taught is None else self._sent(self._taught[rows])
            x = self._augmented(rows, generator).to(self._like, non_blocking=True)
            yield Batch(x, self._sent(self.train.labels[rows]), taught, torch.from_numpy(rows))

    def _plain(self, rows: np.ndarray) -> Tensor:
        return self._inputs(rows).to(self._like, non_blocking=True)

    def _sent(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).to(self._like.device, non_blocking=True)

    @cached_property
    def _inputs(self) -> Callable[[np.ndarray], Tensor]:
        """Return a function from row numbers to those examples, preprocessed.

        A GPU keeps all of the examples, if they leave most of its memory free.
        """
        inputs, preprocessing = self.train.inputs, self._preprocessing
        size = np.prod(inputs.shape) * inputs.dtype.itemsize
        device = self._like.device
        if not is_queued(self._like) or size > _SHARE_OF_FREE_MEMORY * _free_bytes(device):
            return lambda rows: torch.from_numpy(preprocessing(inputs[rows]))
        before, after = preprocessing.on_device(self._sent)
        kept = torch.cat([self._sent(before(chunk)) for chunk in chunks(inputs)])
        return lambda rows: after(kept[self._sent(rows)])
