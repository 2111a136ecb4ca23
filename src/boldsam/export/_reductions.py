"""Lower pools, sums, softmax and norms to nodes, from their ATen arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from boldsam.engine.format.shapes import require
from boldsam.export._builder import Groups, Traced, as_image, constant, image_value
from boldsam.export._movement import cat, pad
from boldsam.export._pointwise import mul, scaled

Sizes = Sequence[int]
_Windows = list[list[int]]


def pair(values: Sizes) -> list[int]:
    return [values[0], values[-1]]


def _pooled(x: Traced, kind: str, rows: _Windows, columns: _Windows) -> Traced:
    value = x.builder.add("pool", image_value(x), kind=kind, rows=rows, columns=columns)
    return as_image(x.builder, value)


def _sliding(length: int, size: int, stride: int, padding: int, ceil_mode: bool) -> _Windows:
    """Return the [start, stop] of each pooling window along one axis of the padded input.

    With `ceil_mode` a window may hang over the end, but not start in the padding there.
    """
    last = length + 2 * padding - size + (stride - 1 if ceil_mode else 0)
    starts = range(0, min(last + 1, length + padding), stride)
    return [[start, min(start + size, length + 2 * padding)] for start in starts]


def _pool2d(
    x: Traced, kind: str, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, padded: bool
) -> Traced:
    """Lower a 2-D "max" or "mean" pool. With `padded`, the zeros round the input count in it."""
    axes = list(zip(x.shape[-2:], pair(size), pair(stride or size), pair(padding), strict=True))
    windows = [_sliding(*axis, ceil_mode) for axis in axes]
    if padded:
        return _pooled(pad(x, [padding[-1]] * 2 + [padding[0]] * 2), kind, *windows)
    clipped = (
        [[max(start - side, 0), min(stop - side, length)] for start, stop in own]
        for own, (length, _, _, side) in zip(windows, axes, strict=True)
    )
    return _pooled(x, kind, *clipped)


def _max_pool2d(
    x: Traced, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Traced:
    require(max(dilation) == 1, "it is dilated")
    return _pool2d(x, "max", size, stride, padding, ceil_mode, False)


def _avg_pool2d(x: Traced, *settings: Any) -> Traced:
    require(not any(settings[5:]), "it has a divisor_override")
    return _pool2d(x, "mean", *settings[:5])


def _adaptive(kind: str, x: Traced, output_size: Sizes) -> Traced:
    windows = (
        [[at * length // count, -(-(at + 1) * length // count)] for at in range(count)]
        for length, count in zip(x.shape[-2:], output_size, strict=True)
    )
    return _pooled(x, kind, *windows)


def in_one_row(lower: Callable[..., Traced], x: Traced, *rest: Any, padding_at: int = 2) -> Traced:
    """Lower a 1-D operation by running its 2-D lowering `lower` on an image one row high.

    Each list in `rest` gets a height: 0 for the padding, which is at `padding_at`, and else 1.
    """
    widened = [
        [int(at != padding_at), *setting] if isinstance(setting, list) and setting else setting
        for at, setting in enumerate(rest)
    ]
    return lower(x.moved("unsqueeze", -2), *widened).moved("squeeze", -2)


def _reduce(kind: str, x: Traced, dim: Any = None, keepdim: bool = False, **__: Any) -> Traced:
    rank, builder = len(x.shape), x.builder
    dims = [d % rank for d in ([dim] if isinstance(dim, int) else dim or range(rank))]
    rows = x.moved("movedim", dims, list(range(-len(dims), 0))).moved("flatten", -len(dims))
    groups = Groups(rows, 1)
    value = builder.taken(x.value, groups.positions(rows).T)
    height, width, _ = builder.shapes[value]
    everything = {"rows": [[0, height]], "columns": [[0, width]]}
    result = groups.result(builder.add("pool", value, kind=kind, **everything))
    kept = [1 if d in dims else size for d, size in enumerate(x.shape)]
    return result.moved("reshape", kept) if keepdim else result


def _max(x: Traced, dim: Any = None, keepdim: bool = False) -> tuple[Traced, None]:
    require(isinstance(dim, int), "only a maximum along a dimension is supported")
    return _reduce("max", x, dim, keepdim), None


def softmax(x: Traced, dim: int, dtype: Any = None, *, log: bool = False) -> Traced:
    return x.moved("movedim", dim, -1).in_rows().then("softmax", log=log).moved("movedim", -1, dim)


def _layer_norm(x: Traced, shape: Sizes, weight: Any, bias: Any, eps: float, *_: bool) -> Traced:
    rows = x.moved("flatten", -len(shape)).in_rows().then("layer_norm", eps=eps)
    return scaled(rows.moved("reshape", x.shape), weight, bias)


def _rms_norm(x: Traced, shape: Sizes, weight: Any, eps: float | None) -> Traced:
    """Lower an RMS norm, as the layer norm of each row joined to its negative, whose mean is 0."""
    rows = x.moved("flatten", -len(shape))
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    both = _layer_norm(cat([rows, mul(rows, -1)], -1), [2 * rows.shape[-1]], None, None, eps)
    return scaled(
        both.moved("narrow", -1, 0, rows.shape[-1]).moved("reshape", x.shape), weight, None
    )


def _group_norm(x: Traced, groups: int, weight: Any, bias: Any, eps: float, *_: bool) -> Traced:
    rows = x.moved("reshape", x.shape[0], groups, -1).in_rows().then("layer_norm", eps=eps)
    along = [-1] + [1] * (len(x.shape) - 2)
    parts = (v if v is None else constant(v, "a parameter").reshape(along) for v in (weight, bias))
    return scaled(rows.moved("reshape", x.shape), *parts)


REDUCTIONS: dict[str, Callable[..., Any]] = {
    "_log_softmax": partial(softmax, log=True),
    "_softmax": softmax,
    "adaptive_avg_pool1d": partial(in_one_row, partial(_adaptive, "mean")),
    "adaptive_avg_pool2d": partial(_adaptive, "mean"),
    "adaptive_max_pool1d": lambda *given: (in_one_row(partial(_adaptive, "max"), *given), None),
    "adaptive_max_pool2d": lambda *given: (_adaptive("max", *given), None),
    "amax": partial(_reduce, "max"),
    "avg_pool1d": partial(in_one_row, _avg_pool2d),
    "avg_pool2d": _avg_pool2d,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "log_softmax": partial(softmax, log=True),
    "max": _max,
    "max_pool1d": partial(in_one_row, _max_pool2d),
    "max_pool2d": _max_pool2d,
    "mean": partial(_reduce, "mean"),
    "rms_norm": _rms_norm,
    "softmax": softmax,
    "sum": partial(_reduce, "sum"),
}
