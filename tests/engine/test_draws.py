"""Packed files of several draws."""

import json
import pickle
from dataclasses import astuple

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import FIXTURES, assert_close, clear_of_thresholds, random_images, settled
from torch import nn

import boldsam
from boldsam import bayes, engine, export, metrics
from boldsam.engine.format.file import checksum
from boldsam.errors import InputError

SHAPE = (3, 8, 8)
RAW = {"mean": 0.5, "std": 0.25}


def resnet(width=8):
    return settled(boldsam.create_model("resnet-tiny", 4, SHAPE, width=width), *SHAPE)


def saved(models, path="draws.safetensors"):
    return export.save(models, path, torch.zeros(1, *SHAPE), preprocessing=RAW)


def test_the_engine_averages_a_posteriors_draws_in_one_workspace():
    posterior, images = bayes.Bernoulli(resnet(), 1), random_images(40, 8, 8, 3)
    x = (torch.tensor(images).movedim(-1, 1) / 255 - 0.5) / 0.25
    packed = engine.load(saved(posterior.models(3)), threads=1)
    found, expected = packed.uncertainty(images), posterior.predict(x, 3)
    assert packed.draws == found.draws == 3
    clear = np.all([clear_of_thresholds(draw.eval(), x) for draw in posterior.models(3)], axis=0)
    assert clear.sum() >= 20
    assert_close(*(np.column_stack(astuple(one)[:4])[clear] for one in (found, expected)))
    assert_close(np.exp(packed(x.numpy()))[clear], expected.probabilities[clear])
    assert len({id(space) for program in packed._programs for space in program._idle}) == 1
    assert pickle.loads(pickle.dumps(packed)).predict(images) == packed.predict(images)
    # The draws differ in their bits alone, so the real stem and head are stored once.
    one = len(load_file(saved(posterior.models(1), "one.safetensors"))["values"])
    bits = sum(weight.numel() for weight in boldsam.nn.boolean_weights(posterior.model).values())
    assert len(load_file("draws.safetensors")["values"]) == one + 2 * bits // 8


def test_members_may_differ_in_shape():
    members, images = [resnet(8), resnet(4)], random_images(5, 8, 8, 3)
    each = (engine.load(saved(member)).probabilities(images) for member in members)
    expected = metrics.average(each).probabilities
    np.testing.assert_allclose(engine.load(saved(members)).probabilities(images), expected)


def test_a_file_of_format_1_opens():
    packed = engine.load(FIXTURES / "packed-draws-v1.safetensors")
    test = boldsam.data.load("digits").test
    found = packed.uncertainty(test.inputs)
    assert packed.draws == 3 and found.epistemic.mean() > 0.01
    assert metrics.accuracy(found.probabilities, test.labels) > 0.85


@pytest.mark.parametrize(
    "spoil",
    [
        lambda draws: 5,
        lambda draws: [[]],
        lambda draws: [draws[0][:2]],
        lambda draws: [draws[0][1:]],
        lambda draws: draws * 200,
    ],
)
def test_every_draw_is_checked(spoil):
    path = FIXTURES / "packed-draws-v1.safetensors"
    with safe_open(path, "np") as file:
        header = file.metadata()
    arrays, graph = load_file(path), json.loads(header["graph"])
    text = json.dumps(graph | {"further_draws": spoil(graph["further_draws"])})
    save_file(arrays, "bad.safetensors", header | {"graph": text, "sha256": checksum(text, arrays)})
    with pytest.raises(InputError, match="damaged"):
        engine.load("bad.safetensors")


def test_what_cannot_be_averaged_is_refused():
    def head(classes, *more):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, classes), *more)

    for models, message in [
        ([], "at least one"),
        ([head(2), head(3)], "one shape"),
        ([head(1), head(1)], "each class"),
        ([head(2), head(2, nn.Softmax(1))], "softmax"),
    ]:
        with pytest.raises(InputError, match=message):
            saved(models)
    with pytest.raises(InputError, match="holds one model"):
        saved([head(2), head(2)], "two.onnx")
