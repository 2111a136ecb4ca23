"""Probes as objects, which the optimizers and the posteriors share."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from boldsam._core.checks import check_name, check_non_negative
from boldsam.errors import InputError
from boldsam.optim.ascent import ascent_offsets, worst_bits, worst_bits_by_layer
from boldsam.optim.radius import bits_at, checked_amount, trainable_bits

SPLITS = {"global": worst_bits, "layers": worst_bits_by_layer}


class Probe:
    """Says where a step's second pass goes. Subclass it, and override either method or both.

    They are called with each tensor's `.grad` from the first pass, which is None for a frozen or
    unused one, and must change no tensor. `BOLDSAM` saves a probe's attributes that are numbers,
    strings or booleans in its `state_dict`.
    """

    @property
    def has_radius(self) -> bool:
        """If not, there is no second pass."""
        return True

    @property
    def needs_gradient(self) -> bool:
        """If not, `BOLDSAM` asks the probe before any pass, and takes only the one that it aims."""
        return True

    def bits(self, weights: Sequence[Tensor]) -> Tensor:
        """The positions to flip, in the ±1 `weights` laid end to end. Frozen bits stay."""
        return torch.zeros(0, dtype=torch.int64)

    def offsets(
        self, parameters: Sequence[Tensor], scales: Sequence[Tensor] | None = None
    ) -> dict[int, Tensor]:
        """What to add to real `parameters`, by index. `scales` stretches the ball's axes."""
        return {}


@dataclass(frozen=True)
class EuclideanBall(Probe):
    """SAM's probe: δ = ρ·g/‖g‖, or ρ·T²g/‖Tg‖ with T = |w| if `adaptive`."""

    rho: float = 0.05
    _: KW_ONLY
    adaptive: bool = False

    def __post_init__(self) -> None:
        check_non_negative(rho=self.rho)

    @property
    def has_radius(self) -> bool:
        return self.rho > 0

    def offsets(
        self, parameters: Sequence[Tensor], scales: Sequence[Tensor] | None = None
    ) -> dict[int, Tensor]:
        if scales is None and self.adaptive:
            scales = [parameter.detach().abs() for parameter in parameters]
        return ascent_offsets(parameters, self.rho, scales)


@dataclass(frozen=True)
class HammingBall(Probe):
    """BOLD-SAM's probe: the k bits of largest variation, with k a count or a share below 1.

    With `rho` above 0 it moves the real parameters too, as `EuclideanBall` does. With
    `split="layers"`, each layer gets a part of k in proportion to its size.
    """

    k: int | float = 0.001
    _: KW_ONLY
    rho: float = 0.0
    split: str = "global"

    def __post_init__(self) -> None:
        check_name("split", self.split, SPLITS)
        checked_amount(self.k)
        check_non_negative(rho=self.rho)

    @property
    def has_radius(self) -> bool:
        return self.k > 0 or self.rho > 0

    def bits(self, weights: Sequence[Tensor]) -> Tensor:
        return SPLITS[self.split](weights, bits_at(self.k, 0, trainable_bits(weights)))

    def offsets(
        self, parameters: Sequence[Tensor], scales: Sequence[Tensor] | None = None
    ) -> dict[int, Tensor]:
        return ascent_offsets(parameters, self.rho, scales)


def check_probe(probe: object, weights: Sequence[Tensor]) -> None:
    if not isinstance(probe, Probe):
        raise InputError(
            f"probe must be a Probe, such as EuclideanBall(0.05) or HammingBall(500), not {probe!r}"
        )
    if isinstance(probe, HammingBall):
        if probe.k and not trainable_bits(weights):
            raise InputError("HammingBall needs trainable Boolean weights: use EuclideanBall")
        bits_at(probe.k, 0, trainable_bits(weights))
