"""Finding a model's bits, and visiting its neighbours on the hypercube."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor, nn

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.nn._integrity import holds_bits, not_bits
from boldsam.nn.layers import BooleanLayer, LatentLayer


def _weights_of(model: nn.Module, kind: type[nn.Module]) -> dict[str, nn.Parameter]:
    owned = {id(module.weight) for module in model.modules() if isinstance(module, kind)}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in owned}


def boolean_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the Boolean weights by name, in the order of `named_parameters`, a tied one once."""
    return _weights_of(model, BooleanLayer)


def latent_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the real weights behind the latent layers, by name."""
    return _weights_of(model, LatentLayer)


def binary_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return every weight that acts as ±1, by name: the Boolean ones, and then the latent ones."""
    return boolean_weights(model) | latent_weights(model)


def require_bits(weights: dict[str, nn.Parameter]) -> None:
    """Raise an error that names the first of these weights with a value other than ±1."""
    for name, weight in weights.items():
        if not holds_bits(weight):
            raise not_bits(repr(name), weight)


def checked_positions(bits: Any, size: int) -> Tensor:
    """Turn positions or a mask over `size` bits into distinct, ascending positions, or raise."""
    bits = torch.as_tensor(sorted(bits) if isinstance(bits, set | frozenset) else bits)
    if bits.dtype == torch.bool:
        if bits.numel() != size:
            raise InputError(f"a mask of {bits.numel()} bits does not fit {size} binary weights")
        return bits.flatten().nonzero().flatten()
    if bits.numel() and (bits.is_floating_point() or bits.min() < 0 or bits.max() >= size):
        raise InputError(f"bits must be whole numbers from 0 to {size - 1}")
    return bits.long().unique()


def split_by_layer(bits: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Split ascending positions over all the weights into positions within each weight."""
    starts = [0, *accumulate(weight.numel() for weight in weights[:-1])]
    parts = bits.tensor_split(torch.searchsorted(bits, bits.new_tensor(starts)).tolist()[1:])
    return [(p - start).to(w.device) for p, start, w in zip(parts, starts, weights, strict=False)]


def masks_by_layer(bits: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Turn positions over all the weights into a flat mask for each, without waiting for a GPU."""
    sizes = [weight.numel() for weight in weights]
    mask = weights[0].new_zeros(sum(sizes), dtype=torch.bool)
    masks = mask.index_fill_(0, bits.to(mask.device, non_blocking=True), True).split(sizes)
    return [part.to(weight.device) for part, weight in zip(masks, weights, strict=True)]


@contextmanager
def flipped_on_device(weights: Sequence[Tensor], bits: Tensor) -> Iterator[None]:
    """Flip Boolean weights inside a `with` block, as `flipped` does, without waiting for a GPU."""
    weights = [weight.detach() for weight in weights]
    masks = masks_by_layer(bits, weights)

    def flip() -> None:
        for weight, mask in zip(weights, masks, strict=True):
            torch.where(mask.view(weight.shape), -weight, weight, out=weight)
        torch.clear_autocast_cache()

    flip()
    try:
        yield
    finally:
        flip()


@contextmanager
def flipped(model: nn.Module, bits: Tensor | Sequence[int] | Mapping[str, Any]) -> Iterator[None]:
    """Flip some Boolean or latent weights inside a `with` block, and restore them on any exit.

    `bits` holds positions in all of `binary_weights(model)` laid end to end, each weight in
    row-major order whatever its strides. It may also be a mask, or a mapping from a weight's name
    to positions or a mask within it. A position named twice flips once.
    """
    named = binary_weights(model)
    if not named:
        raise InputError("the model has no Boolean or latent weights to flip")
    if isinstance(bits, Mapping):
        for name in bits:
            check_name("binary weight", name, named)
        weights = [named[name].detach() for name in bits]
        parts = [checked_positions(bits[n], named[n].numel()).to(named[n].device) for n in bits]
    else:
        weights = [weight.detach() for weight in named.values()]
        parts = split_by_layer(checked_positions(bits, sum(w.numel() for w in weights)), weights)
    with flipped_within(weights, parts):
        yield


@contextmanager
def flipped_within(weights: Sequence[Tensor], parts: Sequence[Tensor]) -> Iterator[None]:
    """Flip the given positions within each weight, as `flipped` does, without checking them."""
    pairs = zip(map(Tensor.detach, weights), parts, strict=True)
    visits = [(weight, part, weight.flatten()[part]) for weight, part in pairs if len(part)]
    try:
        for weight, part, original in visits:
            tiny = torch.finfo(weight.dtype).tiny  # A latent 0 counts as +1, and so would −0.0.
            _write(weight, part, torch.where(original == 0, -tiny, -original))
        torch.clear_autocast_cache()
        yield
    finally:
        for weight, part, original in visits:
            _write(weight, part, original)
        torch.clear_autocast_cache()


def _write(weight: Tensor, positions: Tensor, values: Tensor) -> None:
    # `put_` would do, but torch.use_deterministic_algorithms forbids it.
    if weight.is_contiguous():
        weight.view(-1)[positions] = values
    else:
        weight[torch.unravel_index(positions, weight.shape)] = values


def weights_of(model: nn.Module) -> Literal["boolean", "latent", "float"]:
    """Tell which kind of weights a model has."""
    return "boolean" if boolean_weights(model) else "latent" if latent_weights(model) else "float"
