"""The probe classes, which choose the nearby weights at which a step takes its gradient."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from boldsam._core.checks import check_name, check_non_negative, real
from boldsam.errors import InputError
from boldsam.optim.ascent import ascent_offsets, worst_bits, worst_bits_by_layer
from boldsam.optim.radius import bits_in, checked_amount, trainable_bits

SPLITS = {"global": worst_bits, "layers": worst_bits_by_layer}


class Probe:
    """The base class of probes, which choose the nearby weights for a step's second pass.

    Subclass it, and override `bits`, `offsets` or both.

    They are called with each tensor's `.grad` from the first pass, which is None for a frozen or
    unused one, and must change no tensor. `BOLDSAM` saves a probe's attributes that are numbers,
    strings or booleans in its `state_dict`.
    """

    @property
    def has_radius(self) -> bool:
        """Whether the probe moves the weights at all. If not, a step has no second pass."""
        return True

    @property
    def needs_gradient(self) -> bool:
        """Whether the probe reads gradients. If not, `BOLDSAM` skips the first pass."""
        return True

    def bits(self, weights: Sequence[Tensor]) -> Tensor:
        """Return the positions to flip, in the ±1 `weights` laid end to end. Frozen bits stay."""
        return torch.zeros(0, dtype=torch.int64)

    def offsets(
        self, parameters: Sequence[Tensor], scales: Sequence[Tensor] | None = None
    ) -> dict[int, Tensor]:
        """Return the tensor to add to each real parameter, by its index in `parameters`.

        `scales`, if given, has a factor for each element, which stretches the ball along that axis.
        """
        return {}


@dataclass(frozen=True)
class EuclideanBall(Probe):
    """SAM's probe, which moves the real parameters a distance `rho` up their gradient.

    The step is δ = ρ·g/‖g‖, or ρ·T²g/‖Tg‖ with T = |w| if `adaptive`.
    """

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
    """BOLD-SAM's probe, which flips the k bits that raise the loss most, to first order.

    k is a count, or a share of the bits below 1. With `rho` above 0 it moves the real parameters
    too, as `EuclideanBall` does. With `split="layers"`, each layer gets a part of k in proportion
    to its size.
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
        return SPLITS[self.split](weights, bits_in(self.k, trainable_bits(weights)))

    def offsets(
        self, parameters: Sequence[Tensor], scales: Sequence[Tensor] | None = None
    ) -> dict[int, Tensor]:
        return ascent_offsets(parameters, self.rho, scales)


@dataclass
class RandomFlips(Probe):
    """A probe that flips each bit with the chance `rate`, anew in every step, like faulty memory.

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


def check_probe(probe: object, weights: Sequence[Tensor]) -> None:
    """Raise `InputError` unless `probe` is a `Probe` whose radius fits these Boolean weights."""
    if not isinstance(probe, Probe):
        raise InputError(
            f"probe must be a Probe, such as EuclideanBall(0.05) or HammingBall(500), not {probe!r}"
        )
    if isinstance(probe, HammingBall):
        if probe.k and not trainable_bits(weights):
            raise InputError("HammingBall needs trainable Boolean weights: use EuclideanBall")
        bits_in(probe.k, trainable_bits(weights))
