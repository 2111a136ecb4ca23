"""The files run in their real runtimes."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.util.cleanup import cleanup_model
from support import assert_computes, settled, slow
from torch import nn

import boldsam
from boldsam.engine.exporting import format_of
from boldsam.errors import InputError
from boldsam.export import _onnx, save
from boldsam.nn import BoolConv2d, BoolLinear, Sign, boolean_weights, latent_weights

pytestmark = pytest.mark.usefixtures("two_block_vit")

SHAPE = (3, 8, 8)
every_kind = pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("mlp", "latent"),
        ("resnet-tiny", "boolean"),
        ("vgg-small", "boolean"),
        ("vit", "boolean"),
        slow("resnet-budget", "boolean"),
    ],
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


def test_two_bits_are_exact_in_both_formats_and_qonnx_sees_small_integers():
    model = BoolConv2d(3, 4, 3, padding=1, activation_bits=2)
    x = torch.randint(-6, 7, (2, *SHAPE)) / 6
    x[0] = x[0].nextafter(x[0] - 1)  # Just below the edges that the other example lies on.
    expected = (3 * model(x).detach()).round() / 3
    assert np.array_equal(in_onnxruntime(save(model, "a.onnx", x), x), expected)
    stored = cleanup_model(ModelWrapper(str(save(model, "b", x, format="qonnx"))))
    assert np.array_equal(in_qonnx(stored, x), expected)
    typed = stored.transform(InferDataTypes())
    (conv,) = typed.get_nodes_by_op_type("Conv")
    assert [typed.get_tensor_datatype(name).name for name in conv.input] == ["INT3", "BIPOLAR"]


class Pools(nn.Module):
    def forward(self, x):
        return (
            F.avg_pool2d(x, 3, 3, 1, ceil_mode=True),
            F.avg_pool2d(x, (3, 2), 2, (1, 0), True, count_include_pad=False),
            F.avg_pool2d(x, 4, 3, 1, ceil_mode=True),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.avg_pool1d(x[:, 0], 3, 2, ceil_mode=True),
            F.avg_pool3d(x[:, None], 2, ceil_mode=True),
            F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
            F.max_pool2d(x, 2, 3, dilation=3, ceil_mode=True),
            torch.max_pool1d(x[:, 0], 3, 3, 1, 1, True),
            *F.max_pool2d(x, 2, 2, 1, ceil_mode=True, return_indices=True),
        )


def test_pools_with_ceil_mode_or_a_divisor_are_torchs(capfd):
    x = torch.randn(3, 3, 5, 8)
    session = onnxruntime.InferenceSession(save(Pools(), "pools.onnx", x))
    for found, expected in zip(session.run(None, {"input": x.numpy()}), Pools()(x), strict=True):
        torch.testing.assert_close(torch.tensor(found), expected)
    onnx.checker.check_model("pools.onnx", full_check=True)
    assert capfd.readouterr().err == ""


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), BoolLinear(4, 3)

    def forward(self, words, weights, scale=1.0):
        features = (self.embed(words) * weights[..., None]).sum(1)
        return {"logits": self.head(features) * scale, "features": features}


@pytest.mark.parametrize("by_name", [False, True])
def test_onnx_holds_several_inputs_and_outputs_at_any_batch_size(by_name):
    model, words, weights = Tagger(), torch.randint(9, (5, 6)), torch.rand(5, 6)
    example = {"words": words[:1], "weights": weights[:1].numpy(), "scale": 2.0}
    path = save(model, "model.onnx", example if by_name else tuple(example.values()))
    given = {"input": words.numpy(), "input_1": weights.numpy()}
    found = onnxruntime.InferenceSession(path).run(["output", "output_1"], given)
    for one, expected in zip(found, model(words, weights, 2.0).values(), strict=True):
        torch.testing.assert_close(torch.tensor(one), expected)
    with pytest.raises(InputError, match="for several inputs, export to ONNX"):
        save(model, "model.safetensors", example)


def test_indices_may_come_alone_in_a_tuple():
    model, words = nn.Embedding(9, 4), torch.randint(9, (5, 6))
    found = in_onnxruntime(save(model, "model.onnx", (words,)), words)
    assert np.array_equal(found, model(words).detach())


def test_qonnx_takes_group_norm():
    model, x = (
        settled(nn.Sequential(nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4)), *SHAPE),
        torch.randn(2, *SHAPE),
    )
    found = in_qonnx(ModelWrapper(str(save(model, "model.qonnx", x))), x)
    torch.testing.assert_close(torch.tensor(found), model(x), atol=1e-4, rtol=0)


class Eigenvalues(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x)


def test_an_operation_that_onnx_lacks_is_named():
    with pytest.raises(InputError, match=r"no ONNX form.*linalg_eig"):
        save(Eigenvalues(), "model.onnx", torch.ones(2, 3, 3))


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_model_that_cannot_be_traced_gets_one_line_and_nothing_more(capfd):
    with pytest.raises(InputError, match=r"^torch.export cannot trace the model \(.*\)$"):
        save(Branches(), "model.onnx", torch.ones(2, 3))
    assert capfd.readouterr() == ("", "")


def test_an_old_package_is_named_and_the_model_is_not_blamed(monkeypatch):
    monkeypatch.setattr(_onnx, "version", {"onnx": "1.99.0", "onnxscript": "0.5.7"}.get)
    with pytest.raises(InputError, match=r"^onnxscript 0.5.7 is too old.*pip install --upgrade"):
        save(nn.Linear(2, 2), "model.onnx", torch.ones(1, 2))


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *[(name, None) for name in ("m.tflite", "m.PT", "m.h5", "m.pb")],
        ("m.tflite", "onnx"),
        ("m.c", "packed"),
    ],
)
def test_a_suffix_that_promises_another_format_is_refused(name, format):
    with pytest.raises(InputError, match=f"{name} promises another format.*name it m"):
        save(nn.Linear(2, 2), name, torch.ones(1, 2), format=format)
    assert not Path(name).exists()


def test_other_names_keep_their_formats():
    names = ("m", "m.bin", "m.v1.2", "m.packed", "m.safetensors", "m.ONNX", "m.qonnx")
    assert [format_of(Path(name), None) for name in names] == [*["packed"] * 5, "onnx", "qonnx"]
    assert {format_of(Path(name), "qonnx") for name in ("m.pb", "m.bin", "m.onnx")} == {"qonnx"}
    with pytest.warns(UserWarning, match="m.onnx will hold packed"):
        save(nn.Linear(2, 2), "m.onnx", torch.ones(1, 2), format="packed")
