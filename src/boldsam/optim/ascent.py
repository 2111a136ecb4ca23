"""Find, from gradients, the bits to flip or the offsets to add that raise the loss most."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from boldsam.backends.modes import in_memory_order, kernel_threads
from boldsam.kernels.selection import MAX_POSITION, Layer, top_variation
from boldsam.optim.snapshots import holding


def gradient(parameter: Tensor) -> Tensor | None:
    """Return the parameter's gradient, or None if it is frozen or took no part in the loss."""
    return parameter.grad if parameter.requires_grad else None


def gradients(parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    return {p: grad for p in parameters if (grad := gradient(p)) is not None}


def worst_bits(weights: Sequence[Tensor], k: int) -> Tensor:
    """Return the ascending positions of the k bits whose flips raise the loss most.

    Each bit is scored by its variation −2·w·g. Ties go to the lower position.
    """
    live = _with_gradients(weights)
    k = min(k, sum(weight.numel() for weight, _, _ in live))
    if k == 0:
        return torch.zeros(0, dtype=torch.int64)
    layers = [layer for item in live if (layer := _kernel_layer(*item))]
    if len(layers) == len(live) and sum(map(torch.numel, weights)) <= MAX_POSITION:
        return torch.from_numpy(top_variation(layers, k, kernel_threads()))
    return largest(torch.cat(list(map(_variation, weights))), k)


def worst_bits_by_layer(weights: Sequence[Tensor], k: int) -> Tensor:
    """Return the positions of each layer's most harmful bits, with k shared out by layer size."""
    live = _with_gradients(weights)
    ends = [0, *accumulate(weight.numel() for weight, _, _ in live)]
    parts = [
        worst_bits([weight], own) + offset
        for (weight, _, offset), (start, stop) in zip(live, pairwise(ends), strict=True)
        if (own := k * stop // ends[-1] - k * start // ends[-1])
    ]
    return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.int64)


def _with_gradients(weights: Sequence[Tensor]) -> list[tuple[Tensor, Tensor, int]]:
    """List each weight that has a gradient, with that gradient and its first bit's position."""
    starts = zip(weights, accumulate(map(torch.numel, weights), initial=0), strict=False)
    return [(w, grad, start) for w, start in starts if (grad := gradient(w)) is not None]


def _variation(weight: Tensor) -> Tensor:
    """Score each bit by half the loss that its flip would add, or −∞ if it has no gradient."""
    if (grad := gradient(weight)) is None:
        return weight.new_full((weight.numel(),), -torch.inf)
    return -(weight.detach() * grad).flatten().nan_to_num()


def _kernel_layer(weight: Tensor, grad: Tensor, offset: int) -> Layer | None:
    views = in_memory_order(weight.detach(), grad)
    if views is None:
        return None
    if weight.is_contiguous():
        return Layer(views[0], views[1], offset)
    return Layer(views[0], views[1], offset, weight.shape[1], weight.shape[2] * weight.shape[3])


def largest(scores: Tensor, k: int) -> Tensor:
    """Return the ascending positions of the k ≥ 1 largest scores. Ties go to the lower one."""
    least = scores.topk(k, sorted=False).values.min()
    above, tied = scores > least, scores == least
    chosen = above | (tied & (tied.cumsum(0) <= k - above.sum()))
    # `nonzero` would make the host wait for a count that is known to be k.
    return torch.searchsorted(chosen.cumsum(0), torch.arange(1, k + 1, device=scores.device))


def ascent_offsets(
    parameters: Sequence[Tensor], rho: float, scales: Sequence[Tensor] | None = None
) -> dict[int, Tensor]:
    """Return SAM's step of length `rho` up the gradient, by each parameter's index.

    It is δ = ρ·g/‖g‖, or ρ·T²g/‖Tg‖ with T = `scales`.
    """
    grads = {at: grad for at, p in enumerate(parameters) if (grad := gradient(p)) is not None}
    if not (rho and grads):
        return {}
    directions = {at: grad if scales is None else grad * scales[at] for at, grad in grads.items()}
    norm = torch.nn.utils.get_total_norm([_stored_values(d) for d in directions.values()])
    # No epsilon: δ must not depend on the scale that a GradScaler has put on the gradient.
    factor = torch.where(norm > 0, rho / norm, 0)
    return {
        at: direction * (factor if scales is None else scales[at] * factor)
        for at, direction in directions.items()
    }


def carrying(values: Iterable[Tensor], grads: Iterable[Tensor]) -> list[Tensor]:
    """Return detached aliases of `values` whose `.grad` are `grads`, to show to a probe.

    The model's own `.grad` then stay as they are.
    """
    copies = [value.detach().requires_grad_() for value in values]
    for copy, grad in zip(copies, grads, strict=True):
        copy.grad = grad
    return copies


def sign_changes(
    parameters: Sequence[Tensor], offsets: dict[int, Tensor], latent: Iterable[Tensor]
) -> int | Tensor:
    """Count the latent weights whose sign would change if the offsets were added."""
    own = set(map(id, latent))
    moves = ((parameters[i].detach(), d) for i, d in offsets.items() if id(parameters[i]) in own)
    return sum(((w + offset >= 0) != (w >= 0)).count_nonzero() for w, offset in moves)


def _stored_values(tensor: Tensor) -> Tensor:
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def displaced(parameters: Sequence[Tensor], offsets: dict[int, Tensor]) -> AbstractContextManager:
    """Add the offsets to the parameters inside a `with` block, and restore them exactly after."""
    moves = ((parameters[index], offset) for index, offset in offsets.items())
    return holding((p, p.detach() + offset.to(p.device)) for p, offset in moves if p.requires_grad)
