"""The files run in their real runtimes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.util.cleanup import cleanup_model
from support import assert_computes, settled
from torch import nn

import boldsam
from boldsam.export import save
from boldsam.nn import BoolLinear, Sign, boolean_weights, latent_weights

pytestmark = pytest.mark.usefixtures("two_block_vit")

SHAPE = (3, 8, 8)
every_kind = pytest.mark.parametrize(
    ("name", "weights"),
    [("mlp", "latent"), ("resnet-tiny", "boolean"), ("vgg-small", "boolean"), ("vit", "boolean")],
)


def in_onnxruntime(path, x):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(["output"], {"input": x.numpy()})[0]


def in_qonnx(model, x):
    return execute_onnx(model, {model.graph.input[0].name: x.numpy()})[model.graph.output[0].name]


@every_kind
def test_onnx_runs_at_any_batch_size(name, weights):
    model = settled(boldsam.create_model(name, 3, SHAPE, weights, 8), *SHAPE)
    labels = {"classes": list("abc"), "preprocessing": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    x = torch.randn(30, *SHAPE)
    path = save(model, "model.onnx", x[:1], **labels)
    assert_computes(found := in_onnxruntime(path, x), model, x)
    assert in_onnxruntime(path, x[:1]).shape == found[:1].shape
    stored = onnx.load(path)
    assert {entry.key: json.loads(entry.value) for entry in stored.metadata_props} == labels
    assert stored.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@every_kind
def test_qonnx_runs_and_its_tools_see_the_bits(name, weights):
    model = settled(boldsam.create_model(name, 3, SHAPE, weights, 8), *SHAPE)
    x = torch.randn(20, *SHAPE)
    stored = ModelWrapper(str(save(model, "model.onnx", x, format="qonnx")))
    assert_computes(in_qonnx(stored, x), model, x)
    cleaned = cleanup_model(stored).transform(InferDataTypes())
    products = [node for node in cleaned.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    bipolar = [
        sum(cleaned.get_tensor_datatype(node.input[side]).name == "BIPOLAR" for node in products)
        for side in (0, 1)
    ]
    layers = len(boolean_weights(model) | latent_weights(model))
    assert bipolar == [layers - (name == "mlp"), layers]


def test_both_zeros_are_positive_in_both_formats():
    model, x = nn.Sequential(Sign(), BoolLinear(3, 1)), torch.tensor([[0.0, -0.0, -1.0]])
    nn.init.ones_(model[1].weight)
    assert np.array_equal(in_onnxruntime(save(model, "a.onnx", x), x), [[1]])
    assert np.array_equal(
        in_qonnx(ModelWrapper(str(save(model, "b", x, format="qonnx"))), x), [[1]]
    )
