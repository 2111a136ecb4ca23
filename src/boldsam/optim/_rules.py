"""The flip rules, which decide from a gradient which Boolean weights flip."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boldsam.backends.modes import in_memory_order, is_queued, kernel_threads
from boldsam.errors import InputError
from boldsam.kernels.accumulation import accumulate_and_flip
from boldsam.nn.weights import masks_by_layer

_MEMORY = 0.99


class LayerStep(NamedTuple):
    weight: Tensor
    grad: Tensor
    state: dict[str, Any]
    # The bits that the probe flipped, which the update must not: row-major positions, or a mask.
    probed: Tensor

    def without_probed(self, values: Tensor) -> Tensor:
        """Return a row-major copy of `values` in which the bits that the probe flipped are 0."""
        values = values.clone(memory_format=torch.contiguous_format)
        if self.probed.dtype == torch.bool:
            values.view(-1).masked_fill_(self.probed, 0)
        else:
            values.view(-1)[self.probed] = 0
        return values


class FlipRule:
    """The base class of rules that decide which bits flip. Pass a subclass's instance as `rule=`.

    `BOLD` gives the rule the gradient at the current weights. `BOLDSAM` gives it the gradient at
    the worst neighbour, which makes any rule seek flat minima. Attributes that are numbers,
    strings or booleans are saved in the optimizer's `state_dict`.
    """

    def propose(self, weight: Tensor, grad: Tensor, state: dict[str, Any], lr: float) -> Tensor:
        """Return a mask, shaped like `weight`, of the bits to flip. Leave `weight` unchanged.

        A flip lowers the loss, to first order, where `weight * grad > 0`. `state` belongs to this
        layer, starts empty and is saved with the optimizer. `lr` is the Boolean group's rate.
        """
        raise NotImplementedError

    def settle(self, flips: Tensor, state: dict[str, Any]) -> None:
        """Update `state` after a step, given the mask of the bits that really flipped. Optional.

        Those are the proposed bits, less any that the probe had flipped.
        """

    def _apply(self, layers: Sequence[LayerStep], lr: float) -> int | Tensor:
        return sum(self._apply_to_layer(layer, lr) for layer in layers)

    def _apply_to_layer(self, layer: LayerStep, lr: float) -> int | Tensor:
        weight, grad, state, _ = layer
        flips = self.propose(weight, grad, state, lr)
        is_mask = isinstance(flips, Tensor) and flips.dtype == torch.bool
        if not is_mask or flips.shape != weight.shape:
            raise InputError(
                f"{type(self).__name__}.propose must return a torch.bool mask of shape "
                f"{tuple(weight.shape)}"
            )
        flips = layer.without_probed(flips)
        weight.copy_(torch.where(flips, -weight, weight))
        self.settle(flips, state)
        return flips.count_nonzero()


class Accumulate(FlipRule):
    """BOLD's flip rule, which adds up each bit's gradient, and flips the bit at a threshold.

    a ← β·a + η·g/r; flip and reset where a·w ≥ 1; β ← 1 − the layer's share that flipped.
    """

    def __init__(self, normalize: bool) -> None:
        self.normalize = normalize

    def propose(self, weight: Tensor, grad: Tensor, state: dict[str, Any], lr: float) -> Tensor:
        gain = self._gain(weight, grad, state, lr)
        accumulator = state["accumulator"]
        accumulator.mul_(state["beta"]).add_(grad.to(accumulator.dtype) * gain)
        return accumulator * weight >= 1

    def settle(self, flips: Tensor, state: dict[str, Any]) -> None:
        state["accumulator"].masked_fill_(flips, 0)
        count = flips.count_nonzero()
        state["beta"].fill_(
            1 - (count.double() if is_queued(count) else int(count)) / flips.numel()
        )

    def _gain(self, weight: Tensor, grad: Tensor, state: dict[str, Any], lr: float) -> Tensor:
        """Return the factor η/r for the layer's gradient, and update r. Without `normalize`, r = 1.

        r² is the bias-corrected running mean of the layer's mean g².
        """
        if not state:
            accumulator = _zeros_for(weight)
            state.update(accumulator=accumulator, beta=accumulator.new_ones(()))
            state.update(mean_square=accumulator.new_zeros(()), steps=0)
        mean_square = state["mean_square"]
        if is_queued(weight) and not isinstance(state["steps"], Tensor):
            state["steps"] = weight.new_full((), state["steps"], dtype=torch.float64)
        if not self.normalize:
            return torch.full_like(mean_square, lr)
        state["steps"] += 1
        norm = torch.linalg.vector_norm(grad.to(mean_square.dtype))
        mean_square.lerp_(norm.square() / grad.numel(), 1 - _MEMORY)
        root = (mean_square / (1 - _MEMORY ** state["steps"])).to(mean_square.dtype).sqrt()
        return torch.where(root > 0, lr / root, 0)

    def _apply_to_layer(self, layer: LayerStep, lr: float) -> int | Tensor:
        weight, grad, state, probed = layer
        if in_memory_order(weight, grad, state.get("accumulator", weight)) is None:
            return super()._apply_to_layer(layer, lr)
        gain = self._gain(weight, grad, state, lr)
        views = in_memory_order(weight, grad, state["accumulator"])
        assert views is not None
        weights, grads, sums = views
        positions = probed.numpy()
        if not weight.is_contiguous():
            indices = np.unravel_index(positions, weight.shape)
            positions = np.dot(weight.stride(), indices)
        beta, threads = float(state["beta"]), kernel_threads()
        flips = accumulate_and_flip(weights, grads, sums, beta, float(gain), positions, threads)
        torch.autograd.graph.increment_version((weight, state["accumulator"]))
        state["beta"].fill_(1 - flips / weight.numel())
        return flips


class Single(FlipRule):
    """The rule of the paper's Algorithm 1, which flips at most one bit of the model in a step.

    Of the bits that the probe did not flip, it takes the one that lowers the loss most, if any
    does.
    """

    def _apply(self, layers: Sequence[LayerStep], lr: float) -> int | Tensor:
        if not layers:
            return 0
        gains = [layer.without_probed(layer.weight * layer.grad).view(-1) for layer in layers]
        gain, best = torch.cat([part.to(gains[0].device) for part in gains]).max(dim=0)
        weights = [layer.weight for layer in layers]
        for weight, mask in zip(weights, masks_by_layer(best[None], weights), strict=True):
            weight.copy_(
                torch.where(mask.view(weight.shape) & (gain > 0).to(mask), -weight, weight)
            )
        return (gain > 0).long()


class Momentum(FlipRule):
    """Bop's flip rule: keep a mean a ← (1 − γ)·a + γ·g, and flip where a·w > τ, with no reset."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def propose(self, weight: Tensor, grad: Tensor, state: dict[str, Any], lr: float) -> Tensor:
        if not state:
            state["accumulator"] = _zeros_for(weight)
        accumulator = state["accumulator"]
        accumulator.lerp_(grad.to(accumulator.dtype), lr)
        return accumulator * weight > self.threshold


def _zeros_for(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight, dtype=torch.promote_types(weight.dtype, torch.float32))
