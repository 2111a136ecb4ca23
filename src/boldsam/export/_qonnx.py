"""Rewrite an ONNX model as QONNX, in the few operations that qonnx and hls4ml read rightly."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnxscript import ir

from boldsam._core.levels import EDGE

_DOMAIN = "qonnx.custom_op.general"
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_ON_ELEMENTS = (*_ARITHMETIC, "Identity", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh")


def to_qonnx(model: Any) -> None:
    """Rewrite an ONNX model in place as QONNX, with BipolarQuant for signs and binary weights.

    An operation whose rewrite needs a shape stays as it is where that shape is unknown.
    """
    graph = model.graph
    graph.opset_imports[_DOMAIN] = 1
    first = _idle, _levels, _signs, _dense, _slopes, _pools
    for rewrite in (*first, _constants, _borders, _weights, _forks):
        ir.passes.common.RemoveUnusedNodesPass()(model)
        for node in list(graph):
            if (new := rewrite(node)) is not None:
                old = node.outputs[0]
                if old.is_graph_output():
                    new.name, old.name = old.name, f"{old.name}_replaced"
                ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
                graph.remove(node, safe=True)


def _array(value: Any) -> Any:
    """Return an ONNX value's contents as a NumPy array, or None if it is not a constant."""
    tensor = value and ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _rank(value: Any) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _settings(node: Any) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def _before(node: Any, op: str, *inputs: Any, shape: Any = None, **attributes: Any) -> Any:
    """Insert a new ONNX node before `node`, and return its output.

    Arrays among `inputs` become constants. By default the output has the shape of `node`'s.
    """
    given = [_constant(node, x) if isinstance(x, np.ndarray) else x for x in inputs]
    new = ir.node(op, given, attributes, domain=_DOMAIN * op.endswith("Quant"))
    node.graph.insert_before(node, new)
    new.outputs[0].type = node.outputs[0].type
    new.outputs[0].shape = node.outputs[0].shape if shape is None else ir.Shape(shape)
    return new.outputs[0]


def _constant(node: Any, array: np.ndarray) -> Any:
    tensor = ir.tensor(
        np.array(array, np.int64 if array.dtype.kind == "i" else np.float32, order="C")
    )
    value = _before(node, "Constant", shape=array.shape, value=tensor)
    value.type = ir.TensorType(tensor.dtype)
    return value


def _bipolar(node: Any, x: Any) -> Any:
    return _before(node, "BipolarQuant", x, np.ones(()), shape=x.shape)


def _idle(node: Any) -> Any:
    if node.op_type not in ("Reshape", "Identity") or node.outputs[0].is_graph_output():
        return None
    x = node.inputs[0]
    return x if _rank(x) and x.shape == node.outputs[0].shape else None


def _signed(node: Any) -> Any:
    """Return the x of a Where(x >= 0, 1, −1) node, or None for any other node."""
    test = node.inputs[0].producer() if node is not None and node.op_type == "Where" else None
    if test is None or test.op_type != "GreaterOrEqual":
        return None
    constants = [np.array(_array(value)).tolist() for value in (test.inputs[1], *node.inputs[1:])]
    return test.inputs[0] if constants == [0, 1, -1] else None


def _signs(node: Any) -> Any:
    """Return a BipolarQuant to replace a sign, or None for any other node."""
    if (x := _signed(node)) is None:
        return None
    if _rank(x) == 2 and _has_falling_scale(x.producer()):
        # Without this, hls4ml would make a threshold of it, as if every scale were positive.
        x = _before(node, "Reshape", x, np.array([-1, x.shape[1]]))
    return _bipolar(node, x)


def _levels(node: Any) -> Any:
    """Return Quant nodes to replace sign(x + EDGE) + sign(x) + sign(x − EDGE), or else None.

    That sum is 2·⌊1.5·x⌋ + 1, within ±3. hls4ml would add signs as if they were 0 and 1.
    """
    inner = node.inputs[0].producer() if node.op_type == "Add" else None
    if inner is None or inner.op_type != "Add":
        return None
    up, x, down = (_signed(term.producer()) for term in (*inner.inputs, node.inputs[1]))
    for moved, op in [(up, "Add"), (down, "Sub")]:
        shift = moved and moved.producer()
        if shift is None or shift.op_type != op or shift.inputs[0] is not x:
            return None
        if np.array(_array(shift.inputs[1])).tolist() != EDGE:
            return None
    for scale, bias, bits in [(1.5, 0, 2), (2, 1, 3)]:
        x, grid = _norm(node, x, scale, bias), map(np.array, (1.0, 0.0, float(bits)))
        x = _before(node, "Quant", x, *grid, signed=1, narrow=0, rounding_mode="FLOOR")
    return x


def _has_falling_scale(node: Any) -> bool:
    """Say whether the chain of scales and shifts that ends in `node` has a scale of 0 or less."""
    if node is None or node.op_type not in (*_ARITHMETIC, "BatchNormalization"):
        return False
    operands = node.inputs[:2] if node.op_type not in ("Add", "Sub") else ()
    scales = [array for array in map(_array, operands) if array is not None]
    return any((s <= 0).any() for s in scales) or _has_falling_scale(node.inputs[0].producer())


def _dense(node: Any) -> Any:
    """Return a MatMul and Add to replace a Gemm node, or None for any other node.

    qonnx's own `GemmToMatMul` fails on a Gemm with no bias.
    """
    if node.op_type != "Gemm" or (weight := _array(node.inputs[1])) is None:
        return None
    settings = _settings(node)
    if settings.get("transA") or {settings.get("alpha", 1), settings.get("beta", 1)} != {1}:
        return None
    x, _, bias = (*node.inputs, None)[:3]
    product = _before(node, "MatMul", x, weight.T if settings.get("transB") else weight)
    return product if bias is None else _before(node, "Add", product, bias)


def _slopes(node: Any) -> Any:
    """Return Relu nodes and arithmetic to replace a PRelu, which hls4ml cannot read, or None."""
    if node.op_type != "PRelu" or (slope := _array(node.inputs[1])) is None:
        return None
    x = node.inputs[0]
    below = _before(node, "Relu", _before(node, "Mul", x, np.full_like(slope, -1)))
    return _before(node, "Add", _before(node, "Relu", x), _before(node, "Mul", below, -slope))


def _pools(node: Any) -> Any:
    """Replace an average pool by a depthwise Conv, and a global maximum by a MaxPool.

    Returns the new value, or None for any other node. With the channels last, qonnx has only
    MaxPool.
    """
    kinds = ("AveragePool", "ReduceMean", "ReduceMax")
    if node.op_type not in kinds or _rank(x := node.inputs[0]) != 4:
        return None
    settings = _settings(node)
    batch, channels, *size = x.shape
    if node.op_type == "AveragePool":
        size = list(settings["kernel_shape"])
        if any(settings.get("pads", ())) and not settings.get("count_include_pad"):
            return None
    elif list(node.outputs[0].shape) != [batch, channels, 1, 1]:
        return None
    geometry = {
        "strides": settings.get("strides", [1, 1] if "kernel_shape" in settings else size),
        "pads": settings.get("pads", [0] * 4),
    }
    if node.op_type == "ReduceMax":
        return _before(node, "MaxPool", x, kernel_shape=size, **geometry)
    weight = np.full((channels, 1, *size), 1 / math.prod(size))
    return _before(node, "Conv", x, weight, group=channels, dilations=[1, 1], **geometry)


def _borders(node: Any) -> Any:
    """Replace a zero-padded Conv on signs by one that pads with +1 and subtracts the excess.

    Returns the new value, or None for any other node. A bit cannot hold the 0 of padding.
    """
    sign = node.inputs[0].producer() if node.op_type == "Conv" else None
    if sign is None or sign.op_type != "BipolarQuant" or _rank(node.inputs[0]) != 4:
        return None
    settings, weight = _settings(node), _array(node.inputs[1])
    if weight is None or not any(settings["pads"]):
        return None
    (top, left, bottom, right), x = settings["pads"], sign.inputs[0]
    border = F.pad(torch.zeros(1, *x.shape[1:]), (left, right, top, bottom), value=1)
    geometry = settings["strides"], 0, settings["dilations"], settings["group"]
    added = F.conv2d(border, torch.tensor(weight), None, *geometry)[0].permute(1, 2, 0).numpy()

    def turned(value: Any, *order: int) -> Any:
        return _before(node, "Transpose", value, shape=[value.shape[i] for i in order], perm=order)

    # hls4ml pads and adds with the channels last. qonnx cancels the transposes.
    widths = np.array([0, top, left, 0, 0, bottom, right, 0])
    shape = x.shape[0], *border.shape[2:], x.shape[1]
    signs = _bipolar(node, _before(node, "Pad", turned(x, 0, 2, 3, 1), widths, shape=shape))
    inputs = turned(signs, 0, 3, 1, 2), *node.inputs[1:]
    counts = turned(_before(node, "Conv", *inputs, **settings | {"pads": [0] * 4}), 0, 2, 3, 1)
    counts = _before(node, "Add", counts, -added, shape=counts.shape)
    # Without this, hls4ml would fuse that sum into a batch norm, and keep its first pixel's alone.
    counts = _before(node, "Reshape", counts, np.array([-1, *added.shape]), shape=counts.shape)
    return turned(counts, 0, 3, 1, 2)


def _weights(node: Any) -> Any:
    weight = _array(node.inputs[1]) if node.op_type in ("Conv", "Gemm", "MatMul") else None
    if weight is None:
        return None
    if (abs(weight) == 1).all():
        node.replace_input_with(1, _bipolar(node, _constant(node, weight)))
    if node.op_type != "Conv":
        return None
    # The exporter adds a bias of zeros, and leaves out a size that the tools need.
    x, filters, *rest = node.inputs
    kept = [bias for bias in rest if bias and (_array(bias) is None or _array(bias).any())]
    settings = _settings(node) | {"kernel_shape": weight.shape[2:]}
    return _before(node, "Conv", x, filters, *kept, **settings)


def _norm(node: Any, x: Any, scale: Any = 1, bias: Any = 0) -> Any:
    """Insert a BatchNormalization before `node` that gives exactly x·scale + bias, by channel."""
    parts = (np.full(x.shape[1], part, np.float32) for part in (scale, bias, 0, 1))
    return _before(node, "BatchNormalization", x, *parts, shape=x.shape, epsilon=0.0)


def _constants(node: Any) -> Any:
    """Rewrite arithmetic between an image and a constant so that both tools read it rightly.

    A constant for each channel becomes a batch norm, whose value is returned, and any other gets
    the image's rank. qonnx mislays a constant of fewer dimensions, and hls4ml one of as many.
    """
    if node.op_type not in _ARITHMETIC or _rank(node.outputs[0]) not in (3, 4):
        return None
    for at, array in enumerate(map(_array, node.inputs)):
        if array is not None and array.ndim and array.dtype == np.float32:
            x, array = node.inputs[1 - at], np.array(array, ndmin=len(node.outputs[0].shape))
            by_channel = array.size == array.shape[1] and x.shape == node.outputs[0].shape
            if by_channel and node.op_type == "Mul":
                return _norm(node, x, scale=array.ravel())
            if by_channel and (node.op_type == "Add" or (node.op_type, at) == ("Sub", 1)):
                return _norm(node, x, bias=array.ravel() * (1 if node.op_type == "Add" else -1))
            node.replace_input_with(at, _constant(node, array))
    return None


def _forks(node: Any) -> None:
    """Put an idle batch norm before an elementwise node whose image input others read too.

    It stops qonnx from wrongly moving a transpose past that node, and is fused away later.
    """
    for at, x in enumerate(node.inputs if node.op_type in _ON_ELEMENTS else ()):
        is_image = _rank(x) in (3, 4) and x.producer() and _array(x) is None
        if is_image and len(x.uses()) > 1 and x.dtype == ir.DataType.FLOAT:
            node.replace_input_with(at, _norm(node, x))
