"""Lower elementwise torch operations to the engine's nodes, from their ATen arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boldsam.engine.format.shapes import require
from boldsam.export._builder import MIXES_EXAMPLES, Traced, constant

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def _with_constant(op: str, x: Traced, values: Tensor) -> Traced:
    role = {"add": "bias", "mul": "scale"}[op]
    require(not values.isnan().any(), "a parameter is NaN")
    if not values.dim():  # One number needs no layout, and each sign takes several.
        x = x.whole()
        return x.then("affine", **{role: values.expand(x.builder.shapes[x.value][2])})
    x = x.moved("expand", torch.broadcast_shapes(x.shape, values.shape)).whole()
    placed = x.laid_out(values)
    require(torch.equal(placed[0], placed[1]), MIXES_EXAMPLES)
    if (placed == placed[0, 0, 0]).all():
        return x.then("affine", **{role: placed[0, 0, 0]})
    dims = [dim - values.dim() for dim, size in enumerate(values.shape) if size > 1]
    if len(dims) == 1 and (turned := x.moved("movedim", dims[0], -1)).varies_by_row():
        scaled = turned.in_rows().then("affine", **{role: values.flatten()})
        return scaled.moved("movedim", -1, dims[0])
    whole = core = placed[0]
    for axis in range(3):  # What repeats along an axis is stored once.
        core = core.narrow(axis, 0, 1) if (core == core.narrow(axis, 0, 1)).all() else core
    positions = torch.arange(core.numel()).view(core.shape).expand(whole.shape)
    stored = x.builder.add("constant", value=core)
    return x.then(op, x.builder.taken(stored, positions, x.builder.shapes[x.value]))


def _combine(op: str, a: Any, b: Any) -> Any:
    if not isinstance(a, Traced):
        a, b = b, a
    if not isinstance(a, Traced):
        return getattr(torch, op)(a, b)
    if not isinstance(b, Traced):
        return _with_constant(op, a, constant(b, ""))
    shape = torch.broadcast_shapes(a.shape, b.shape)
    # The later one has the layout that the layers before it chose, and those after it will want.
    b, a = sorted((x.moved("expand", shape) for x in (a, b)), key=lambda x: (x.is_whole(), x.value))
    a = a.whole()
    positions = b.per_example(a.laid_out(b.index))
    return a.then(op, a.builder.taken(b.value, positions, a.builder.shapes[a.value]))


def mul(a: Any, b: Any) -> Any:
    return _combine("mul", a, b)


def add(a: Any, b: Any, alpha: float = 1) -> Any:
    return _combine("add", a, b if alpha == 1 else mul(b, alpha))


def _sub(a: Any, b: Any, alpha: float = 1) -> Any:
    return add(a, b, -alpha)


def _div(a: Traced, b: Any, rounding_mode: str | None = None) -> Traced:
    require(rounding_mode is None, "it rounds")
    return mul(a, 1 / constant(b, "the divisor"))


def _pow(x: Traced, exponent: Any) -> Traced:
    require(exponent in (1, 2, 3, 4), "only powers of 1 to 4 are supported")
    return x if exponent == 1 else mul(_pow(x, exponent - 1), x)


def scaled(x: Traced, scale: Any, bias: Any) -> Traced:
    x = x if scale is None else mul(x, scale)
    return x if bias is None else add(x, bias)


def _clamp(x: Traced, min: float | None = None, max: float | None = None) -> Traced:
    return x.whole().then("clamp", min=_limit(min, -math.inf), max=_limit(max, math.inf))


def _limit(value: Any, unlimited: float) -> float | None:
    limit = constant(unlimited if value is None else value, "a limit")
    require(limit.numel() == 1, "a limit is not one number")
    return None if limit == unlimited else float(limit)


def _apply(function: str, x: Traced) -> Traced:
    return x.whole().then("apply", function=function)


def _hardsigmoid(x: Traced) -> Traced:
    return mul(_clamp(add(x, 3), 0, 6), 1 / 6)


def _prelu(x: Traced, weight: Any) -> Traced:
    slope = constant(weight, "the slope").flatten()
    if len(slope) == 1:
        x = x.whole()
        return x.then("prelu", slope=slope.expand(x.builder.shapes[x.value][2]))
    return x.moved("movedim", 1, -1).in_rows().then("prelu", slope=slope).moved("movedim", -1, 1)


def _batch_norm(x: Traced, weight: Any, bias: Any, mean: Tensor, var: Tensor, *rest: Any) -> Traced:
    """Lower an eval-mode batch norm to one scale and bias for each channel.

    They are computed in float32 and in torch's order, so that a value near 0 gets the same sign.
    """
    is_training, _momentum, eps = rest[:3]
    require(not is_training, "it uses batch statistics")
    scale = 1 / (var + eps).sqrt() * (1 if weight is None else constant(weight, "a scale").float())
    shift = (0 if bias is None else constant(bias, "a bias")) - mean.double() * scale
    require(scale.isfinite().all() and shift.isfinite().all(), "its parameters are not finite")
    rows = x.moved("movedim", 1, -1).in_rows()
    return rows.then("affine", scale=scale, bias=shift).moved("movedim", -1, 1)


def _at_least(a: Any, b: Any, if_true: float = 1, if_false: float = 0) -> Traced:
    """Lower `a >= b` to nodes that give `if_true` or `if_false`: a sign, scaled and shifted.

    A following `where` undoes that scale and shift, and the two then cancel.
    """
    signs = _sub(a, b).whole().then("sign")
    return scaled(signs, (if_true - if_false) / 2, (if_true + if_false) / 2)


def _where(condition: Any, a: Any, b: Any) -> Traced:
    a, b = constant(a, "a branch"), constant(b, "a branch")
    require(a.isfinite().all() and b.isfinite().all(), "a branch is not finite")
    rebuilt = ((a - b).float() + b.float()).double()
    require(torch.allclose(rebuilt, a, atol=1e-6), "its branches differ too much in size")
    return scaled(condition, a - b, b)


COMPARISONS: dict[str, Callable[..., Any]] = {
    "ge": _at_least,
    "le": lambda a, b: _at_least(b, a),
    "lt": lambda a, b: _at_least(a, b, 0, 1),
    "gt": lambda a, b: _at_least(b, a, 0, 1),
}

POINTWISE: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{name: partial(_apply, name) for name in ("sigmoid", "silu", "tanh")},
    "_native_batch_norm_legit_no_training": lambda *a: [_batch_norm(*a[:5], False, *a[5:])],
    "_to_copy": lambda x, **options: x,
    "abs": lambda x: _prelu(x, -1),
    "add": add,
    "addcmul": lambda x, a, b, value=1: add(x, mul(a, b), value),
    "batch_norm": _batch_norm,
    "clamp": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "clamp_min": _clamp,
    "clip": _clamp,
    "div": _div,
    "gelu": lambda x, approximate="none": _apply(_GELUS[approximate], x),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: mul(x, _hardsigmoid(x)),
    "hardtanh": _clamp,
    "leaky_relu": _prelu,
    "mul": mul,
    "neg": lambda x: mul(x, -1),
    "pow": _pow,
    "prelu": _prelu,
    "relu": lambda x: _clamp(x, 0),
    "relu6": lambda x: _clamp(x, 0, 6),
    "rsub": lambda a, b, alpha: _sub(b, a, alpha),
    "sign": lambda x: _sub(_at_least(x, 0), _at_least(0, x)),
    "square": lambda x: mul(x, x),
    "sub": _sub,
    "to": lambda x, *arguments, **options: x,
    "type_as": lambda x, other: x,
    "where": _where,
}
