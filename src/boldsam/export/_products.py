"""Lower convolutions, dense layers and attention to nodes, from their ATen arguments."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boldsam.engine.format.graph import as_three
from boldsam.engine.format.shapes import require
from boldsam.export._builder import Builder, Groups, Traced, as_image, constant, image_value
from boldsam.export._pointwise import add, mul, scaled
from boldsam.export._reductions import Sizes, in_one_row, pair, softmax


def _filtered(builder: Builder, value: int, weight: Tensor, bias: Any, **geometry: Any) -> int:
    """Add a convolution and its bias to the graph, and return the resulting value.

    `weight` is [filters, height, width, channels]. If each filter has one magnitude, they are
    stored as bits.
    """
    require(weight.isfinite().all(), "its weights are not finite")
    defaults = {"stride": [1, 1], "dilation": [1, 1], "padding": [0] * 4, "groups": 1}
    sizes = weight.flatten(1).abs()
    affine = {} if bias is None else {"bias": constant(bias, "the bias")}
    if (sizes == 1).all():
        weight = weight > 0
    elif sizes.shape[1] > 1 and (sizes == sizes[:, :1]).all():
        weight, affine["scale"] = weight > 0, sizes[:, 0]
    value = builder.add("conv", value, weight=weight, **defaults | geometry)
    return builder.add("affine", value, **affine) if affine else value


def _conv2d(
    x: Traced, weight: Any, bias: Any, stride: Sizes, padding: Any, dilation: Sizes, groups: int
) -> Traced:
    weight = constant(weight, "the weight").movedim(1, -1)
    if padding == "same":
        spans = [d * (size - 1) for d, size in zip(pair(dilation), weight.shape[1:], strict=False)]
        sides = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    else:
        sides = 2 * pair([0] if isinstance(padding, str) else padding)
    geometry = {"stride": pair(stride), "dilation": pair(dilation), "groups": groups}
    value = _filtered(x.builder, image_value(x), weight, bias, padding=sides, **geometry)
    return as_image(x.builder, value)


def _conv1d(x: Traced, weight: Tensor, bias: Tensor | None = None, *settings: Any) -> Traced:
    filters = constant(weight, "the weight").unsqueeze(-2)
    return in_one_row(_conv2d, x, filters, bias, *settings, padding_at=3)


def _linear(x: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
    weight, builder, rows = constant(weight, "the weight"), x.builder, Groups(x, 1)
    positions = rows.positions(x)
    order = positions[0].argsort()
    if len(positions) == 1 and builder.is_all_of(x.value, positions[0, order]):
        # After a flatten: the weights are put in the value's order, and not the reverse.
        value, filters = x.value, weight[:, order].reshape(-1, *builder.shapes[x.value])
    else:
        value, filters = builder.taken(x.value, positions), weight[:, None, None]
    return rows.result(_filtered(builder, value, filters, bias), len(weight))


def _matmul(a: Any, b: Any) -> Traced:
    require(min(len(a.shape), len(b.shape)) >= 2, "a factor is a vector")
    if not isinstance(b, Traced):
        require(b.dim() == 2, "a fixed factor has over two dimensions")
        return _linear(a, b.T)
    if not isinstance(a, Traced):
        return _matmul(b.moved("transpose", -1, -2), a.mT).moved("transpose", -1, -2)
    front = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    factors = [x.moved("expand", *front, -1, -1) for x in (a, b)]
    groups, values = Groups(factors[0], 2), []
    for x in factors:
        positions = groups.positions(x)
        values.append(x.builder.taken(x.value, positions, as_three(tuple(positions.shape))))
    return groups.result(a.builder.add("matmul", *values), a.shape[-2], b.shape[-1])


def _addmm(term: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Traced:
    return add(scaled(_matmul(a, b), alpha, None), term, beta)


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any, dropout_p: float, is_causal: bool, **more: Any
) -> Traced:
    require(all(isinstance(x, Traced) for x in (query, key, value)), "an input is fixed")
    require(dropout_p == 0, "it has dropout in eval mode")
    if more.get("enable_gqa"):
        repeats = query.shape[-3] // key.shape[-3]
        key, value = (x.moved("repeat_interleave", repeats, -3) for x in (key, value))
    scores = _matmul(query, key.moved("transpose", -1, -2))
    scores = mul(scores, query.shape[-1] ** -0.5 if more.get("scale") is None else more["scale"])
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        mask = constant(attn_mask, "the mask")
        mask = mask.log() if attn_mask.dtype == torch.bool else mask
        require(mask.amax(-1).min() > -math.inf, "the mask hides a whole row")
        scores = add(scores, mask)
    return _matmul(softmax(scores, -1), value)


PRODUCTS: dict[str, Callable[..., Any]] = {
    "addmm": _addmm,
    "baddbmm": _addmm,
    "bmm": _matmul,
    "conv1d": _conv1d,
    "conv2d": _conv2d,
    "linear": _linear,
    "matmul": _matmul,
    "mm": _matmul,
    "scaled_dot_product_attention": _attention,
}
