"""QONNX files keep their outputs through the tools that they are for."""

import numpy as np
import onnx
import pytest
import torch
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.batchnorm_to_affine import BatchNormToAffine
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.extract_conv_bias import ExtractBiasFromConv
from qonnx.transformation.fold_constants import FoldConstants
from qonnx.transformation.gemm_to_matmul import GemmToMatMul
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.transformation.infer_shapes import InferShapes
from qonnx.transformation.lower_convs_to_matmul import LowerConvsToMatMul
from qonnx.util.cleanup import cleanup_model
from support import clear_of_thresholds, settled, slow

import boldsam


def exported(name, width, side=8, bits=1):
    """The cleaned file, inputs that rounding cannot change a sign of, and torch's outputs."""
    model = settled(boldsam.create_model(name, 3, (3, side, side), "boolean", width), 3, side, side)
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)):
        norm.weight.data[::3] *= -1
    for layer in (m for m in model.modules() if isinstance(m, boldsam.nn.BoolLinear)):
        layer.activation_bits = bits
    x = torch.randn(12, 3, side, side)
    x = x[clear_of_thresholds(model, x)][:3]
    path = boldsam.export.save(model, "model.onnx", x[:1], format="qonnx")
    onnx.checker.check_model(path, full_check=True)
    return cleanup_model(ModelWrapper(str(path))), x.numpy(), model(x).detach().numpy()


def assert_gives(graph, x, expected):
    name, output = graph.graph.input[0].name, graph.graph.output[0].name
    np.testing.assert_allclose(execute_onnx(graph, {name: x[:1]})[output], expected[:1], atol=1e-4)


def channels_last(graph, x):
    is_image = any(node.op_type == "Conv" for node in graph.graph.node)
    graph = graph.transform(ConvertToChannelsLastAndClean(make_input_channels_last=is_image))
    x = np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if is_image else x
    return cleanup_model(graph.transform(GemmToMatMul())), x


@pytest.mark.parametrize(
    "case",
    [
        ("mlp", 16),
        slow(("mlp", None)),
        *map(slow, [("resnet-tiny", 8), ("resnet-tiny", 16, 9), ("resnet-tiny", None)]),
        slow(("vgg-small", 8)),
    ],
    ids=str,
)
def test_qonnxs_transforms_keep_the_outputs(case):
    graph, x, expected = exported(*case)
    assert_gives(graph, x, expected)
    assert_gives(*channels_last(graph, x), expected)
    graph = graph.transform(FoldConstants(exclude_op_types=[]))  # The weights become plain ±1.
    as_finn_starts = [ExtractBiasFromConv, GemmToMatMul, BatchNormToAffine]
    for transform in (*as_finn_starts, InferDataTypes, LowerConvsToMatMul, InferDataTypes):
        graph = graph.transform(transform()).transform(InferShapes())
    assert not graph.get_nodes_by_op_type("Conv")
    assert_gives(graph, x, expected)


@pytest.mark.slow  # It compiles the C++ that hls4ml writes.
@pytest.mark.parametrize("case", [("mlp", 16), ("mlp", 16, 8, 2), ("resnet-tiny", 8)], ids=str)
def test_hls4ml_gives_the_outputs(case):
    import hls4ml

    graph, x, expected = exported(*case)
    (graph, x), precise = channels_last(graph, x), {"default_precision": "fixed<32,12>"}
    config = hls4ml.utils.config_from_onnx_model(graph, "name", "Vitis", **precise)
    design = hls4ml.converters.convert_from_onnx_model(graph, backend="Vitis", hls_config=config)
    design.compile()
    found = design.predict(x)
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-3)
