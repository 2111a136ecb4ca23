"""ONNX through torch's own exporter, and QONNX by marking the signs and ±1 weights in that."""

import json
import logging
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam._core.version import __version__
from boldsam.errors import InputError
from boldsam.export._trace import capture, failing_clearly

try:
    from onnxscript import ir, optimizer
except ImportError as error:
    raise InputError("ONNX export needs more packages: pip install onnx onnxscript") from error

_OPSET = 18
_QONNX_DOMAIN = "qonnx.custom_op.general"
_NO_LIMITS: dict[str, Any] = {"input_size_limit": 1 << 31, "output_size_limit": 1 << 31}


def to_onnx(model: nn.Module, example: Tensor, metadata: dict[str, Any], quantised: bool) -> bytes:
    """QONNX tools need fixed shapes, so there the batch is the example's."""
    captured = capture(model, example, any_batch=not quantised)
    names: dict[str, Any] = {"input_names": ["input"], "output_names": ["output"]}
    with ExitStack() as stack, failing_clearly("the model has no ONNX form"):
        logger = logging.getLogger("torch.onnx")  # It logs each torchvision operation it lacks.
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        # Its optimiser would fold the norms into the weights, which would then not be ±1.
        program = torch.onnx.export(
            captured, opset_version=_OPSET, optimize=False, verbose=False, **names
        )
    assert program is not None
    converted = program.model
    optimizer.inline(converted)
    ir.passes.common.ShapeInferencePass()(converted)  # QONNX needs the shape of every value.
    optimizer.fold_constants(converted, should_fold=lambda _: True, **_NO_LIMITS)
    if quantised:
        _mark_bipolar(converted)
    optimizer.remove_unused_nodes(converted)
    ir.passes.common.LiftConstantsToInitializersPass(True, size_limit=0)(converted)
    ir.passes.common.NameFixPass()(converted)
    # These hold stack traces, with the paths of the machine that exported.
    ir.passes.common.ClearMetadataAndDocStringPass()(converted)
    _tidy_values(converted.graph)
    converted.producer_name, converted.producer_version = "boldsam", __version__
    converted.metadata_props.update(
        {k: json.dumps(v) for k, v in metadata.items() if v is not None}
    )
    return ir.to_proto(converted).SerializeToString()


def _tidy_values(graph: Any) -> None:
    """Drop the exporter's notes on each value, and give the batch's size a name."""
    batch = graph.inputs[0].shape[0]
    results = (value for node in graph for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *results):
        value.metadata_props.clear()
        if value.shape is not None and not isinstance(batch, int):
            value.shape = ir.Shape(["batch" if size == batch else size for size in value.shape])


def _array(value: Any) -> np.ndarray:
    tensor = ir.convenience.get_const_tensor(value)
    return np.array(np.nan) if tensor is None else tensor.numpy()


def _signed_value(node: Any) -> Any:
    """x, if the node is Where(x >= 0, 1, −1)."""
    test = node.inputs[0].producer() if node.op_type == "Where" else None
    if test is None or test.op_type != "GreaterOrEqual":
        return None
    constants = [_array(value).tolist() for value in (test.inputs[1], *node.inputs[1:])]
    return test.inputs[0] if constants == [0, 1, -1] else None


def _mark_bipolar(model: Any) -> None:
    graph = model.graph
    one = ir.Value(name="bipolar_scale", const_value=ir.tensor(np.ones(1, np.float32)))
    graph.register_initializer(one)
    graph.opset_imports[_QONNX_DOMAIN] = 1

    def bipolar(x: Any, before: Any) -> Any:
        node = ir.Node(_QONNX_DOMAIN, "BipolarQuant", [x, one])
        graph.insert_before(before, node)
        node.outputs[0].type, node.outputs[0].shape = x.type, x.shape
        return node.outputs[0]

    for node in list(graph):
        if (x := _signed_value(node)) is not None:
            signs, old = bipolar(x, node), node.outputs[0]
            signs.name, old.name = old.name, f"{old.name}_replaced"
            ir.convenience.replace_all_uses_with(old, signs, replace_graph_outputs=True)
        elif (
            node.op_type in ("Conv", "Gemm", "MatMul") and (abs(_array(node.inputs[1])) == 1).all()
        ):
            node.replace_input_with(1, bipolar(node.inputs[1], node))
