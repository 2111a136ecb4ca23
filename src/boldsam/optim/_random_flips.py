"""A probe that goes to a random neighbour, as faulty memory does."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from boldsam._core.checks import real
from boldsam.optim.probes import Probe


@dataclass
class RandomFlips(Probe):
    """Flips each bit with the chance `rate`, anew in every step, by torch's own generator.

    It reads no gradient, so a step takes one pass unless `mix` is below 1.
    """

    rate: float = 0.02

    def __post_init__(self) -> None:
        self.rate = real("rate", self.rate, 1)

    @property
    def has_radius(self) -> bool:
        return self.rate > 0

    @property
    def needs_gradient(self) -> bool:
        return False

    def bits(self, weights: Sequence[Tensor]) -> Tensor:
        draws = torch.rand(sum(weight.numel() for weight in weights), device="cpu")
        return (draws < self.rate).nonzero().flatten()
