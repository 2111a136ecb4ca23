"""Real values in few bytes: the forms that store them, and the rounding that fits them to those."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import FIXTURES, settled
from torch import nn

import boldsam
from boldsam import engine
from boldsam.engine.describing import describe
from boldsam.engine.exporting import export_file
from boldsam.engine.format.file import encode, read
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.storage import Stream, stored
from boldsam.engine.plan.narrow import narrowed
from boldsam.errors import InputError
from boldsam.export import save

FILE = Path("model.safetensors")


@pytest.mark.parametrize(
    ("values", "form", "size"),
    [
        ([-128, 0, 127], "int8", 3),
        ([-128, 0, 128], "int16", 6),
        ([0.5, -31.75, 0], "int8", 3),
        ([0.5, -1024.0, 2**-12], "float16", 6),
        ([2.0**-100, 1.5 * 2**-110, 0], "float16", 6),
        ([2.0**100, -(2.0**90), 0], "float16", 6),
        ([0.5, np.inf, -np.inf], "float16", 6),
        ([0.1, 0, 1], "float32", 12),
        ([np.nan, 0, 1], "float32", 12),
        ([2.0**40, 2.0**-40, 1], "float32", 12),
    ],
)
def test_a_tensor_takes_the_narrowest_form_that_holds_it_exactly(values, form, size):
    about, content = stored(tensor := np.array(values, "f"))
    stream = Stream(np.frombuffer(content, np.uint8))
    assert (about["form"], len(content)) == (form, size)
    found = stream.take("it", "float32", [3], form, about.get("exponent", 0))
    np.testing.assert_array_equal(found, tensor, strict=True)


def test_weights_from_minus_seven_to_seven_take_half_a_byte_and_are_not_rounded_again():
    weight = np.array([-7, 1, 0, 7, -1], "f").reshape(1, 1, 1, 5)
    about, content = stored(weight)
    assert (about, content) == ({"form": "int4"}, bytes([0x19, 0x70, 0x0F]))
    found = Stream(np.frombuffer(content, np.uint8)).take("it", "float32", [1, 1, 1, 5], "int4")
    np.testing.assert_array_equal(found, weight, strict=True)
    (conv,) = narrowed(
        Graph((5,), [Node("conv", (0,), {}, {"weight": weight})], (1,)), "int8"
    ).nodes
    np.testing.assert_array_equal(conv.tensors["weight"], weight)


def floats(**tensors):
    return {role: np.array(values, "f") for role, values in tensors.items()}


def test_a_filter_gets_its_own_scale_which_joins_the_norms():
    settings = {"stride": [1, 1], "dilation": [1, 1], "groups": 1, "padding": [0] * 4}
    weight = np.reshape([[254, -100.9, 3.1], [0.127, 0.0014, 0]], (2, 1, 1, 3))
    nodes = [
        Node("conv", (0,), settings, floats(weight=weight)),
        Node("affine", (1,), {}, floats(scale=[3, 1000], bias=[0.1, 0])),
    ]
    conv, affine = narrowed(Graph((3,), nodes, (2,)), "int8").nodes
    assert conv.tensors["weight"].reshape(2, 3).tolist() == [[127, -50, 2], [127, 1, 0]]
    assert affine.tensors["scale"].tolist() == [6, 1]
    assert affine.tensors["bias"].tolist() == [np.float16(0.1), 0]


def test_a_sign_needs_one_number_a_channel_and_a_sum_one_bias():
    nodes = [
        Node("affine", (0,), {}, floats(scale=[4, -0.5, 0], bias=[1, 1, -3])),
        Node("sign", (1,)),
        Node("affine", (2,), {}, floats(scale=[1, 2, 3], bias=[1, 1, 1])),
        Node("affine", (0,), {}, floats(scale=[4, 5, 6], bias=[2, 3, 4])),
        Node("add", (3, 4)),
    ]
    graph = Graph((3,), nodes, (3,))
    threshold, _, first, second, _ = (narrow := narrowed(graph, "float16")).nodes
    assert threshold.tensors["scale"].tolist() == [1, -1, 0]
    assert first.tensors["bias"].tolist() == [3, 4, 5] and list(second.tensors) == ["scale"]
    x, outputs = np.random.default_rng(0).integers(-20, 20, (200, 3)).astype("f") / 4, []
    for one in (graph, narrow):
        FILE.write_bytes(encode(one))
        outputs.append(engine.load(FILE)(x))
    np.testing.assert_array_equal(*outputs)


def test_each_type_of_reals_has_its_size_and_its_error():
    model = nn.Sequential(nn.Linear(200, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))
    model, x = settled(model, 200), torch.randn(50, 200)
    expected, weights = model(x).detach().numpy(), 200 * 64 + 64 * 10
    for reals, size, errors in [
        (None, 4, (0, 1e-5)),
        ("float16", 2, (1e-5, 2e-3)),
        ("int8", 1, (2e-3, 0.03)),
    ]:
        save(model, FILE, x, reals=reals)
        error = np.linalg.norm(engine.load(FILE)(x) - expected) / np.linalg.norm(expected)
        assert errors[0] <= error < errors[1]
        assert size * weights < describe(FILE)["bytes"] < size * weights + 1500


def test_a_file_narrows_as_its_run_does_and_only_once():
    run = boldsam.Run(FIXTURES / "run-v1")
    direct = run.export("direct.safetensors", reals="int8")
    export_file(exact := run.export("exact.safetensors"), FILE, None, "int8")
    for path in (FILE, export_file(FILE, Path("again.safetensors"), None, "int8")):
        np.testing.assert_equal(load_file(path), load_file(direct))
    assert direct.stat().st_size < exact.stat().st_size


def test_each_draw_is_narrowed():
    export_file(source := FIXTURES / "packed-draws-v1.safetensors", FILE, None, "int8")
    assert len(read(FILE).draws()) == len(read(source).draws()) > 1
    for node in (node for draw in read(FILE).draws() for node in draw.nodes if node.op == "conv"):
        assert stored(node.tensors["weight"])[0]["form"] in ("bits", "int8")


def test_what_cannot_be_narrowed_is_refused():
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    with pytest.raises(InputError, match="unknown type of reals 'int4'"):
        save(model, FILE, x, reals="int4")
    with pytest.raises(InputError, match="leave out reals"):
        save(model, "model.onnx", x, reals="int8")
    with pytest.raises(InputError, match="another name"):
        export_file(save(model, FILE, x), FILE, None, "int8")
    with pytest.raises(InputError, match="export the run"):
        export_file(FILE, Path("model.onnx"), None, None)
