"""Ask a probe which point it chooses, check its answer, and move the model to that point."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boldsam._core.user_code import reported_as
from boldsam.backends.modes import is_queued
from boldsam.errors import InputError
from boldsam.nn.weights import checked_positions, flipped_on_device, flipped_within, split_by_layer
from boldsam.optim.ascent import displaced
from boldsam.optim.probes import EuclideanBall, HammingBall, Probe
from boldsam.optim.snapshots import SavedTensors

# The point that a probe chose: "bits" to flip, and "offsets" to add to real parameters.
Target = dict[str, Any]


class BoundProbe(NamedTuple):
    """A probe, with the ±1 weights and the real parameters that it may move."""

    probe: Probe
    weights: Sequence[Tensor]
    reals: Sequence[Tensor]
    mix: float = 1.0  # The share of the update that comes from the probed pass.

    @property
    def has_radius(self) -> bool:
        return self.probe.has_radius

    @property
    def is_ours(self) -> bool:
        """Whether the probe is one of the two built-in balls.

        Those give valid answers, bear non-finite gradients, and draw no random number.
        """
        return type(self.probe) in (EuclideanBall, HammingBall)

    @property
    def needs_first_pass(self) -> bool:
        return self.mix < 1 or self.probe.needs_gradient

    @property
    def reads_bits_alone(self) -> bool:
        """Whether the first pass's gradients of the real parameters go unused."""
        return type(self.probe) is HammingBall and not self.probe.rho and self.mix == 1

    def aim(self, scales: Sequence[Tensor] | None = None) -> Target:
        bits, offsets = self.probe.bits(self.weights), self.probe.offsets(self.reals, scales)
        if not self.is_ours:
            bits, offsets = self._checked_bits(bits), self._checked_offsets(offsets)
        return {"bits": bits, "offsets": offsets}

    def _checked_bits(self, bits: Any) -> Tensor:
        """Check the bits that a user's probe chose, and return the unfrozen ones, sorted."""
        sizes = torch.tensor([weight.numel() for weight in self.weights], dtype=torch.int64)
        try:
            bits = checked_positions(bits, int(sizes.sum())).cpu()
        except (InputError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{type(self.probe).__name__}.bits must return whole positions among the "
                f"{int(sizes.sum())} bits of `weights`, counted from 0, or a mask of them"
            ) from error
        is_trainable = torch.tensor([w.requires_grad for w in self.weights], dtype=torch.bool)
        return bits[is_trainable[torch.bucketize(bits, sizes.cumsum(0), right=True)]]

    def _checked_offsets(self, offsets: Any) -> dict[int, Tensor]:
        with reported_as(
            f"{type(self.probe).__name__}.offsets must return a dict from indices among the "
            f"{len(self.reals)} `parameters` to tensors of their shapes"
        ):
            return {i: d.detach().to_dense().expand_as(self.reals[i]) for i, d in offsets.items()}

    @contextmanager
    def visiting(self, target: Target) -> Iterator[None]:
        with self._flipping(target["bits"]), displaced(self.reals, target["offsets"]):
            yield

    def _flipping(self, bits: Tensor) -> AbstractContextManager[None]:
        if not len(bits):
            return nullcontext()
        if is_queued(bits):
            return flipped_on_device(self.weights, bits)
        return flipped_within(self.weights, split_by_layer(bits, self.weights))


def new_unless_skipped(
    is_made: bool | Tensor, new: Target | None, old: Target | None
) -> Target | None:
    """Return the `new` target if the step was made, and the `old` one if it was skipped.

    Where the two have the same shapes, the device chooses, and the host need not wait.
    """
    if isinstance(is_made, Tensor) and new and old:
        fresh, stale = ([target["bits"], *target["offsets"].values()] for target in (new, old))
        if [(t.shape, t.device) for t in fresh] == [(t.shape, t.device) for t in stale]:
            start = 0 if len(new["bits"]) else 1
            SavedTensors(fresh[start:], stale[start:]).restore_unless(is_made)
            return new
    return new if new is None or is_made else old
