"""The project's models, and what export folds and stores."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from support import assert_computes, assert_same, clear_of_thresholds, packed, settled, signs
from torch import nn
from torch.nn.utils import prune

import boldsam
from boldsam import engine
from boldsam.engine.describing import describe
from boldsam.engine.format.file import read
from boldsam.engine.llvm.binary import BinaryConvolution
from boldsam.errors import InputError
from boldsam.export import save
from boldsam.models import MODELS
from boldsam.nn import BoolConv2d, BoolLinear, Sign, boolean_weights

FILE = Path("model.safetensors")


def operations():
    return [node.op for node in read(FILE).nodes]


# These repeat the blocks of the others many times over, and tracing takes as much longer.
DEEP = ("vgg16", "resnet20", "resnet18")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in DEEP)) for name in MODELS]
)
@pytest.mark.parametrize("weights", ["boolean", "latent", "float"])
@pytest.mark.usefixtures("two_block_vit")
def test_every_model_gives_torchs_outputs(name, weights):
    shape = (3, 14, 11)
    model = settled(boldsam.create_model(name, 7, shape, weights, width=12), *shape)
    x = torch.randn(30, *shape)
    save(model, FILE, x)
    for kernel in engine.kernel_names()[: None if weights == "boolean" else 1]:
        assert_computes(engine.load(FILE, kernel=kernel)(x), model, x)
    layers = boolean_weights(model) | boldsam.nn.latent_weights(model)
    assert describe(FILE)["bits"] == sum(weight.numel() for weight in layers.values())


@pytest.mark.parametrize("pool", [nn.Identity(), nn.MaxPool2d(2)], ids=["plain", "pooled"])
def test_a_norm_and_a_sign_fold_into_a_threshold_for_any_scale(pool):
    norm = nn.BatchNorm2d(8, eps=0.25).eval()
    # Every value here is exact in float32, and some counts land right on a threshold.
    norm.running_var.fill_(3.75)
    norm.running_mean.copy_(torch.tensor([0, 2, -3, 1.5, 0, 0, 0, 99]))
    norm.weight.data = torch.tensor([1, -1, 0.5, -2, 0, 0, 0, 1])
    norm.bias.data = torch.tensor([0, 0, 0.25, 1, 0, 1, -1, 0])
    model = nn.Sequential(BoolConv2d(2, 8, 3, padding=1), pool, norm, Sign())
    x = signs(200, 2, 4, 4)
    assert np.array_equal(packed(model, x)(x), model(x).detach())
    assert "threshold" in operations() and "affine" not in operations()


def test_a_value_that_is_no_step_function_of_the_count_keeps_its_arithmetic():
    prelu = nn.PReLU(4, init=-1.0)
    model = nn.Sequential(BoolLinear(9, 4), prelu, boldsam.nn.Shift(4), Sign())
    nn.init.constant_(next(model[2].parameters()), -2)
    x = signs(100, 9)
    assert np.array_equal(packed(model, x)(x), model(x).detach())
    assert "threshold" not in operations()


def test_a_residual_block_is_one_stage():
    model = settled(boldsam.create_model("resnet20", width=8), 3, 8, 8)
    first_stage = model[: list(model).index(model.stage1) + 1]
    stages = dict(packed(first_stage, torch.zeros(1, 3, 32, 32))._programs[0].stages)
    stage = stages["stage1.2.conv"]
    assert isinstance(stage.source, BinaryConvolution)
    assert {"affine", "add", "prelu", "place", "store"} <= {step.op for step in stage.steps}
    assert [name for name in stages if name.startswith("stage1.2.")] == ["stage1.2.conv"]


def test_resnet18_is_a_twentieth_of_its_float_weights():
    model = settled(boldsam.create_model("resnet18", input_shape=(3, 8, 8)), 3, 4, 4)
    size = save(model, FILE, torch.zeros(1, 3, 32, 32)).stat().st_size
    assert 20 * size <= 4 * sum(parameter.numel() for parameter in model.parameters())


def test_info_counts_a_hand_worked_model():
    conv, norm = BoolConv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
    model = settled(nn.Sequential(conv, norm, nn.Flatten(), nn.Linear(100, 2)), 3, 5, 5)
    described = describe(save(model, FILE, torch.zeros(1, 3, 5, 5)))
    assert sum(own.pop("instructions") for own in described["layers"]) > 100 * 27
    assert [list(layer.values()) for layer in described["layers"]] == [
        ["0", 108, 0, 14, 100 * 27, 75, [5, 5, 4]],  # The real operations are the input's signs.
        ["1", 0, 8, 32, 0, 100, [5, 5, 4]],
        ["3", 0, 202, 808, 0, 202, [1, 1, 2]],
    ]
    assert described["bytes"] == FILE.stat().st_size


@pytest.mark.parametrize("format", boldsam.export.FORMATS)
def test_export_leaves_the_model_as_it_was_and_names_no_path(format):
    model = boldsam.create_model("mlp", 3, (5,), "latent", 8)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    name = "model.zip" if format == "arduino" else f"model.{format}"
    content = save(model, name, torch.randn(4, 5), format=format).read_bytes()
    if format == "arduino":
        with ZipFile(name) as library:
            content += b"".join(map(library.read, library.namelist()))
    assert_same(dict(model.state_dict()), before)
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    assert b".py" not in content and b"pkg.torch" not in content


def test_preprocessing_and_classes_are_stored():
    labels = {"classes": np.array([4, 7]), "preprocessing": {"mean": 0.5, "std": [1, 2, 4]}}
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 2))
    loaded = packed(model, torch.zeros(1, 3, 1, 1), **labels)
    expected = model(torch.tensor([[0.5, -0.25, 0.125]])).softmax(1).detach()
    found = loaded.probabilities(np.array([[[255, 0, 255]]], np.uint8))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert json.loads(json.dumps(describe(FILE)))["classes"] == ["4", "7"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"example": torch.zeros(1, 3, 2, 3)}, "cannot take an input of shape"),
        ({"example": torch.zeros(1, 3, 2, 2).byte()}, "one batch of floats"),
        ({"example": [torch.zeros(1, 3, 2, 2)]}, "not a list"),
        ({"classes": ["a"]}, "1 classes do not fit"),
        ({"preprocessing": {"mean": [0, 0], "std": 1}}, "one for each of 3 channels"),
        ({"preprocessing": {"mean": 0, "std": 0}}, "positive deviations"),
        ({"format": "onxx"}, "did you mean 'onnx'"),
        ({"path": "."}, "is a folder"),
    ],
)
def test_a_mistake_leaves_the_old_file(change, message):
    old = save(nn.Linear(1, 1), FILE, torch.zeros(1, 1)).read_bytes()
    model = nn.Sequential(nn.Flatten(), BoolLinear(12, 2))
    with pytest.raises(InputError, match=message):
        save(model, **{"path": FILE, "example": torch.zeros(1, 3, 2, 2)} | change)
    assert FILE.read_bytes() == old


def test_a_model_that_holds_a_computed_weight_exports():
    model, x = nn.Sequential(nn.Linear(4, 3)), torch.randn(8, 4)
    prune.l1_unstructured(model[0], "weight", 0.5)
    assert_computes(packed(model, x)(x), model, x)


def test_the_comparison_of_these_tests_spares_only_examples_at_a_threshold():
    model, x = nn.Sequential(BoolLinear(9, 4)), torch.randn(30, 9)
    x[7, 0] = 1e-8
    assert np.flatnonzero(~clear_of_thresholds(model, x)).tolist() == [7]
    outputs = model(x).detach().numpy()
    outputs[7] += 2
    assert_computes(outputs, model, x)
    outputs[8, 0] += 0.01
    with pytest.raises(AssertionError):
        assert_computes(outputs, model, x)


def test_a_weight_knocked_off_its_bit_is_named():
    model = nn.Sequential(BoolLinear(4, 2))
    model[0].weight.data[0, 0] = 0.9
    with pytest.raises(InputError, match=r"0\.weight"):
        save(model, FILE, torch.zeros(1, 4))
