"""Rewrite pools without `ceil_mode`, which ONNX reads otherwise, or `divisor_override`."""

import math
import re
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ARGUMENTS = {
    "avg": ("ceil_mode", "count_include_pad", "divisor_override"),
    "max": ("dilation", "ceil_mode", "return_indices"),
}


class PlainPools(TorchFunctionMode):
    """A context that turns pools with `ceil_mode` or `divisor_override` into equal plain ones.

    ONNX reads the first otherwise and lacks the second, so a model is traced inside it.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").removesuffix("_with_indices")
        if found := re.fullmatch("(avg|max)_pool([123])d", name):
            names = ("input", "kernel_size", "stride", "padding", *_ARGUMENTS[found[1]])
            given = dict(zip(names, args, strict=False)) | (kwargs or {})
            if given.get("ceil_mode") or given.get("divisor_override"):
                return _pooled(func, found[1], int(found[2]), given)
        return func(*args, **(kwargs or {}))


def _pooled(pool: Any, kind: str, rank: int, given: dict[str, Any]) -> Any:
    x, lengths = given["input"], np.array(given["input"].shape[-rank:], int)
    size = np.broadcast_to(given["kernel_size"], rank)
    stride = np.broadcast_to(given.get("stride") or size, rank)
    side = np.broadcast_to(given.get("padding", 0), rank)
    dilation = np.broadcast_to(given.get("dilation", 1), rank)
    span = dilation * (size - 1) + 1
    last = lengths + side - span + (stride - 1) * bool(given.get("ceil_mode"))
    # As in torch, a window may hang over the end, but not start in the padding there.
    starts = list(map(np.arange, -side, np.minimum(last + 1, lengths), stride))
    ends = np.maximum([own[-1] for own in starts] + span - lengths, 0)
    if any(widths := np.stack([side, ends], 1)[::-1].ravel().tolist()):
        x = F.pad(x, widths, value=-math.inf if kind == "max" else 0)
    if kind == "max":
        found = pool(x, size.tolist(), stride.tolist(), 0, dilation.tolist())
        if isinstance(found, Tensor):
            return found
        # Each place in the padded input, as one in the input itself.
        places = np.pad(np.arange(lengths.prod()).reshape(lengths), np.stack([side, ends], 1))
        return found[0], torch.tensor(places.ravel().tolist())[found[1]]
    counted = side * given.get("count_include_pad", True)
    counts = (
        (own + k).clip(max=length + more) - own.clip(min=-more)
        for own, k, length, more in zip(starts, size, lengths, counted, strict=True)
    )
    factor = size.prod() / (given.get("divisor_override") or reduce(np.multiply.outer, counts))
    means = pool(x, size.tolist(), stride.tolist())
    return means if np.all(factor == 1) else means * torch.tensor(factor.tolist())
