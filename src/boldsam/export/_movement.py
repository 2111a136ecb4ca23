"""Lower the torch operations that only move elements, such as views, `cat` and `pad`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map

from boldsam.engine.format.graph import as_three, sign_values
from boldsam.engine.format.shapes import require
from boldsam.engine.plan.simplify import simplified
from boldsam.export._builder import EXAMPLES, MIXES_EXAMPLES, Traced, as_image, image_value
from boldsam.export._pointwise import add

# Torch runs these on the positions, so they need no code of their own.
VIEWS = (
    *("_unsafe_view", "alias", "channel_shuffle", "clone", "detach", "expand", "flip", "index"),
    *("index_select", "permute", "pixel_shuffle", "pixel_unshuffle", "repeat", "roll", "select"),
    *("slice", "split", "split_with_sizes", "squeeze", "t", "transpose", "unbind", "unfold"),
    *("unsqueeze", "upsample_nearest1d", "upsample_nearest2d", "view"),
    *("contiguous", "flatten", "reshape", "unflatten"),
)


def view(operation: Callable[..., Any], x: Traced, *arguments: Any, **options: Any) -> Any:
    # As floats, which every one of these operations takes.
    moved = operation(x.index.contiguous().double(), *arguments, **options)
    return tree_map(lambda part: replace(x, index=part.long()), moved)


def cat(tensors: Sequence[Any], dim: int = 0) -> Traced:
    first = next(part for part in tensors if isinstance(part, Traced))
    builder, rank = first.builder, len(first.shape)
    dim %= rank
    require(dim > 0 and first.shape[0] == EXAMPLES, "the batch is not the first dimension")

    def in_three(tensor: Tensor) -> Tensor:
        if rank == 4:
            return tensor.movedim(1, -1)
        front = math.prod(tensor.shape[1:dim])
        ends = (1, front, -1) if dim == rank - 1 else (front, tensor.shape[dim], -1)
        return tensor.reshape(EXAMPLES, *ends)

    values, parts = [], [part for part in tensors if math.prod(part.shape)]
    for part in parts:
        if isinstance(part, Traced):
            positions = part.per_example(in_three(part.index))
            values.append(builder.taken(part.value, positions, as_three(tuple(positions.shape))))
        else:
            require(torch.equal(part[0], part[1]), MIXES_EXAMPLES)
            values.append(builder.add("constant", value=in_three(part)[0].float()))
    if rank == 4:
        return as_image(builder, builder.add("concat", *values, axis=(dim + 1) % 3))
    shape = (*first.shape[1:dim], -1, *first.shape[dim + 1 :])
    return builder.traced(builder.add("concat", *values, axis=2 if dim == rank - 1 else 1), *shape)


def _stack(tensors: Sequence[Any], dim: int = 0) -> Traced:
    return cat(
        [x.moved("unsqueeze", dim) if isinstance(x, Traced) else x.unsqueeze(dim) for x in tensors],
        dim,
    )


def pad(x: Traced, widths: Sequence[int], mode: str = "constant", value: Any = None) -> Traced:
    if not any(widths):
        return x
    if len(x.shape) == 4 and len(widths) <= 4:
        padded = _pad_image(x, [*widths, 0, 0], mode)
    elif mode != "constant":
        return view(F.pad, x, widths, mode)
    else:
        padded = _pad_with_zeros(x, widths)
    if value in (-1, 1) and _holds_signs(x):
        return add(padded, value / 2).whole().then("sign")  # Still signs, for a binary product.
    return add(padded, F.pad(torch.zeros(x.shape), widths, value=value)) if value else padded


def _holds_signs(x: Traced) -> bool:
    nodes = simplified(x.builder.nodes, x.value, x.builder.shapes[0])
    return len(nodes) in sign_values(nodes)


def _pad_image(x: Traced, widths: list[int], mode: str) -> Traced:
    rows, columns = (
        (F.pad(torch.arange(1.0, size + 1)[None], own, mode)[0].long() - 1).tolist()
        for size, own in [(x.shape[2], widths[2:4]), (x.shape[3], widths[:2])]
    )
    return as_image(x.builder, x.builder.add("remap", image_value(x), rows=rows, columns=columns))


def _pad_with_zeros(x: Traced, widths: Sequence[int]) -> Traced:
    x = view(F.pad, x, [min(width, 0) for width in widths])
    for back, sides in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        dim = len(x.shape) - 1 - back
        if max(sides) > 0:
            before, after = (
                torch.zeros(*x.shape[:dim], max(side, 0), *x.shape[dim + 1 :]) for side in sides
            )
            x = cat([before, x, after], dim)
    return x


MOVEMENT: dict[str, Callable[..., Any]] = {
    "cat": cat,
    "concat": cat,
    "constant_pad_nd": lambda x, widths, value=0: pad(x, widths, "constant", value),
    "pad": pad,
    "stack": _stack,
}
