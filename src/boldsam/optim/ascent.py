"""Probes: from a gradient to the first-order worst point of a ball round the weights."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from boldsam.kernels.selection import MAX_POSITION, Layer, top_variation
from boldsam.nn.internal import in_memory_order, kernel_threads
from boldsam.optim.snapshots import holding


def gradient(parameter: Tensor) -> Tensor | None:
    """None for a parameter that is frozen, or took no part in the loss."""
    return parameter.grad if parameter.requires_grad else None


def gradients(parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    return {p: grad for p in parameters if (grad := gradient(p)) is not None}


def worst_bits(weights: Sequence[Tensor], k: int) -> Tensor:
    """Positions, ascending, of the k largest variations −2·w·g. Ties go to the lower position."""
    live, offset = [], 0
    for weight in weights:
        if (grad := gradient(weight)) is not None:
            live.append((weight.detach(), grad, offset))
        offset += weight.numel()
    k = min(k, sum(weight.numel() for weight, _, _ in live))
    if k == 0:
        return torch.zeros(0, dtype=torch.int64)
    layers = [layer for item in live if (layer := _kernel_layer(*item))]
    if len(layers) == len(live) and offset <= MAX_POSITION:
        return torch.from_numpy(top_variation(layers, k, kernel_threads()))
    return largest(torch.cat(list(map(_variation, weights))), k)


def worst_bits_by_layer(weights: Sequence[Tensor], k: int) -> Tensor:
    """As `worst_bits`, with k shared among the layers in proportion to their sizes."""
    n = sum(weight.numel() for weight in gradients(weights))
    parts, offset, seen = [], 0, 0
    for weight in weights:
        if gradient(weight) is not None:
            if own := k * (seen + weight.numel()) // n - k * seen // n:
                parts.append(worst_bits([weight], own) + offset)
            seen += weight.numel()
        offset += weight.numel()
    return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.int64)


def _variation(weight: Tensor) -> Tensor:
    """Halved. A bit with no gradient ranks below all others."""
    if (grad := gradient(weight)) is None:
        return weight.new_full((weight.numel(),), -torch.inf)
    return -(weight.detach() * grad).flatten().nan_to_num()


def _kernel_layer(weight: Tensor, grad: Tensor, offset: int) -> Layer | None:
    views = in_memory_order(weight, grad)
    if views is None:
        return None
    if weight.is_contiguous():
        return Layer(views[0], views[1], offset)
    return Layer(views[0], views[1], offset, weight.shape[1], weight.shape[2] * weight.shape[3])


def largest(scores: Tensor, k: int) -> Tensor:
    """Positions, ascending, of the k ≥ 1 largest scores. Ties go to the lower position."""
    least = scores.topk(k, sorted=False).values.min()
    above, tied = scores > least, scores == least
    chosen = above | (tied & (tied.cumsum(0) <= k - above.sum()))
    # `nonzero` would make the host wait for a count that is known to be k.
    return torch.searchsorted(chosen.cumsum(0), torch.arange(1, k + 1, device=scores.device))


def ascent_offsets(
    parameters: Sequence[Tensor], rho: float, scales: Sequence[Tensor] | None = None
) -> dict[int, Tensor]:
    """δ = ρ·g/‖g‖, or ρ·T²g/‖Tg‖ with T = `scales`, by the parameter's index."""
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
    """Stand-ins that show a probe these gradients, so that no `.grad` of the model's changes."""
    copies = [value.detach().requires_grad_() for value in values]
    for copy, grad in zip(copies, grads, strict=True):
        copy.grad = grad
    return copies


def sign_changes(
    parameters: Sequence[Tensor], offsets: dict[int, Tensor], latent: Iterable[Tensor]
) -> int | Tensor:
    """How many of the latent weights the offsets would carry across 0."""
    own = set(map(id, latent))
    moves = ((parameters[i].detach(), d) for i, d in offsets.items() if id(parameters[i]) in own)
    return sum(((w + offset >= 0) != (w >= 0)).count_nonzero() for w, offset in moves)


def _stored_values(tensor: Tensor) -> Tensor:
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def displaced(parameters: Sequence[Tensor], offsets: dict[int, Tensor]) -> AbstractContextManager:
    """Add the offsets inside the block. Restores from copies, since w + δ − δ is not w."""
    moves = ((parameters[index], offset) for index, offset in offsets.items())
    return holding((p, p.detach() + offset.to(p.device)) for p, offset in moves if p.requires_grad)
