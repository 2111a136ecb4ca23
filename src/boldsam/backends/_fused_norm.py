"""The batch norm inside a fused step, with the shortcut and the PReLU that may follow it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from boldsam.backends._rounded import empty
from boldsam.kernels.fused import norm
from boldsam.kernels.fused.stage import Runner


class NormGradients(NamedTuple):
    weight: Tensor
    bias: Tensor
    slopes: Tensor | None
    peaks: Tensor | None  # For int16 values, a bound on the size of their gradient.
    inner: Tensor  # The gradient before the PReLU. Without one, it is the gradient that came in.


class Norm:
    """Runs one pass through a batch norm, and through any shortcut and PReLU behind it.

    The norm's input is `values` times `unit`.
    """

    def __init__(self, run: Runner, module: Any, values: Tensor, unit: float = 1.0) -> None:
        self._run, self._module, self._by_batch, self._unit = run, module, module.training, unit
        self._examples, height, width, self._channels = values.shape
        self._pixels = height * width
        self._kind = {"channels": self._channels, "narrow": values.dtype == torch.int16}

    def forward(
        self,
        values: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None = None,
        slopes: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the output, and the per-channel terms that the backward pass needs."""
        run, module, sums, sizes = self._run, self._module, None, (self._examples, self._pixels)
        kept = module.running_mean, module.running_var, module.num_batches_tracked
        if self._by_batch:
            sums = empty(self._examples, norm.SUMS, self._channels)
            run(norm.sum_moments, self._examples, values, sums, self._pixels, **self._kind)
            torch.autograd.graph.increment_version(kept)
        momentum = 1 / (int(kept[2]) + 1) if module.momentum is None else module.momentum
        terms, out = empty(norm.TERMS, self._channels), empty(*values.shape)
        arguments = values, sums, weight, bias, *kept, terms, *sizes, momentum, module.eps
        run(norm.find_terms, 1, *arguments, self._unit, **self._kind)
        operands = values, terms, shortcut, slopes, out, self._pixels
        after = {"adds": shortcut is not None, "rectifies": slopes is not None}
        run(norm.normalise, self._examples, *operands, **self._kind, **after)
        return out, terms

    def backward(
        self,
        grad: Tensor,
        values: Tensor,
        terms: Tensor,
        shortcut: Tensor | None = None,
        slopes: Tensor | None = None,
    ) -> NormGradients:
        """Return the gradients, and add backward's rows to `terms`."""
        run, examples, channels = self._run, self._examples, self._channels
        sums, rectifies = empty(examples, norm.SUMS, channels), slopes is not None
        inner, to_slopes = (empty(*grad.shape), empty(channels)) if rectifies else (grad, None)
        arguments = grad, values, terms, shortcut, slopes, inner, sums, self._pixels
        run(norm.sum_gradient, examples, *arguments, **self._kind, rectifies=rectifies)
        peaks = empty(examples, channels) if self._kind["narrow"] else None
        found = empty(channels), empty(channels), to_slopes, peaks
        share = self._by_batch / (examples * self._pixels)
        run(norm.find_gradient_terms, 1, sums, terms, *found, examples, share, channels=channels)
        return NormGradients(*found, inner)
