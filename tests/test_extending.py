"""What is defined here alone, such as a family or a task, works like the built-in ones."""

import json
from collections import OrderedDict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_computes
from torch import nn

import boldsam
from boldsam.cli import main
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.kind import InputKind
from boldsam.inputs.kinds import KINDS
from boldsam.inputs.preprocessing import FileInput
from boldsam.nn import rounded_gradients
from boldsam.nn.blocks import Block, ChannelsLast, Shortcut, depthwise, is_all_fused, stem
from boldsam.recipe.families import FAMILIES, Family, register
from boldsam.sources.files import FileType
from boldsam.tasks import TASKS
from boldsam.tasks.regression import Regression


def mixer(parts, channels):
    """The toy block: a binary 1×1 layer with no threshold, and a norm after the activation."""
    layers = OrderedDict(
        conv=replace(parts, window=(1, 1)).conv(channels, channels),
        norm=parts.norm(channels, of_counts=True),
        shortcut=Shortcut(),
        activation=parts.rectifier(channels),
        last=parts.norm(channels),
    )
    return Block(layers)


def toy_net(parts, shape, outputs, width):
    first = stem(parts, nn.Conv2d(shape[0], width, 2, 2, bias=False))
    body = first, depthwise(parts, width), mixer(parts, width)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs)
    return nn.Sequential(ChannelsLast(), *body, *head)


@pytest.fixture
def toy_family():
    defaults = {"schedule": "linear", "tuned": {"bold": {"real_lr": 0.03}}}
    family = Family("toy", 16, lambda budget: budget.largest(range(16, 257, 16)), **defaults)
    register(family)(toy_net)
    yield
    del FAMILIES["toy"]


def dark_and_light():
    labels = np.arange(60) % 2
    noise = np.random.default_rng(0).integers(80, size=(60, 8, 8, 3))
    examples = Examples((noise + 170 * labels[:, None, None, None]).astype(np.uint8), labels)
    return Data(examples.take(np.arange(44)), examples.take(np.arange(44, 60)), ["dark", "light"])


@pytest.mark.parametrize(("budget", "width"), [(None, 16), (3500, 48)])
def test_a_toy_family_trains_exports_and_predicts(toy_family, budget, width, capsys):
    data = dark_and_light()
    run = boldsam.train(data=data, model="toy", budget=budget, epochs=5, batch_size=8, quiet=True)
    expected = {"width": width, "schedule": "linear", "real_lr": 0.03}
    assert expected.items() <= run.recipe.items() and run.result["accuracy"] == 1

    path, x = run.export("toy.safetensors"), run.preprocess(data.test.inputs)
    exact = boldsam.engine.load(boldsam.export.save(boldsam.load(run), "exact.safetensors", x))(x)
    assert_computes(exact, boldsam.load(run), x)
    np.testing.assert_allclose(boldsam.engine.load(path)(x), exact, atol=0.2)
    assert not budget or 0.75 * budget < path.stat().st_size <= budget
    Image.fromarray(data.test.inputs[1]).save("one.png")
    with pytest.raises(SystemExit):
        main(["predict", "toy.safetensors", "one.png", "--json"])
    assert json.loads(capsys.readouterr().out)["predictions"][0]["class"] == "light"


def test_a_new_arrangement_of_known_layers_is_fused(toy_family):
    model, x = boldsam.create_model("toy", 2, (3, 8, 8)), torch.randn(4, 3, 8, 8)
    exact = model(x)
    with rounded_gradients():
        fused = model(x)
    steps, step = [], fused.grad_fn
    while step:
        steps.append(step.name())
        inputs = [earlier for earlier, _ in step.next_functions if earlier]
        step = next((one for one in inputs if "Accumulate" not in one.name()), None)
    assert steps[-3:] == ["_ResidualBackward", "_DepthwiseBackward", "_StemBackward"]
    assert is_all_fused(model)

    torch.testing.assert_close(fused, exact, rtol=1e-3, atol=1e-4)
    found = (torch.autograd.grad(y.square().sum(), model[3].conv.weight)[0] for y in (fused, exact))
    assert torch.cosine_similarity(*(gradient.flatten() for gradient in found), dim=0) > 0.99


def test_a_family_is_unknown_until_it_is_registered():
    with pytest.raises(InputError, match="toy"):
        boldsam.Recipe(model="toy")


class Ceiling(Regression):
    """The toy task: a value that nine labels in ten stay below."""

    name, epoch_scores = "ceiling", ("covered", "pinball")

    def loss(self, functional, outputs, labels, smoothing, weights):
        excess = (labels - outputs[:, 0]) / self.spread
        return torch.maximum(0.9 * excess, -0.1 * excess).mean().float()

    def scores(self, prediction, labels):
        pinball = float(
            self.loss(None, torch.tensor(prediction)[:, None], torch.tensor(labels), 0, 0)
        )
        covered = float((labels < prediction).mean())
        return {"covered": covered, "pinball": pinball, "examples": len(labels)}

    def mean_loss(self, scores, prefix=""):
        return scores[f"{prefix}pinball"]

    def score_line(self, scores):
        return f"cover {scores['covered']:.0%}"

    def answers(self, prediction, names, top=None):
        return [{"ceiling": value} for value in prediction.tolist()]


def test_a_toy_task_trains_exports_and_predicts(monkeypatch, capsys):
    monkeypatch.setitem(TASKS, "ceiling", Ceiling())
    x, spread = np.random.default_rng(0).uniform(size=(2, 1500))
    np.savetxt("t.csv", np.c_[x, x + spread], "%.4f", ",", header="x,label", comments="")

    def printed(line):
        with pytest.raises(SystemExit):
            main(line.split())
        return capsys.readouterr().out

    assert "test cover" in printed("train --data t.csv --task ceiling --epochs 4 --out run")
    path = boldsam.Run("run").export("m.safetensors")
    assert boldsam.evaluate(path)["covered"] == pytest.approx(0.9, abs=0.07)
    answers = json.loads(printed("predict m.safetensors t.csv --json"))["predictions"]
    assert np.mean([answer["ceiling"] for answer in answers] - x) == pytest.approx(0.9, abs=0.07)


TALLIES = FileType("a tally", "tallies", frozenset({".tally"}))


def counts_in(path):
    return np.array([line.count("|") for line in path.read_text().split(",")], np.float32)


@dataclass(frozen=True)
class Shares(FileInput):
    """The toy preprocessing: each count of a tally, as a share of the largest in training."""

    largest: float
    files = TALLIES

    def __call__(self, inputs):
        return np.asarray(inputs, np.float32) / np.float32(self.largest) - np.float32(0.5)

    def fits(self, shape):
        return self.largest > 0

    def example(self, given, shape, lost):
        return counts_in(given) if isinstance(given, Path) else given


class Tallies(InputKind):
    name, files, preprocessings = "tallies", TALLIES, (Shares,)

    def read_files(self, files, train_size, reading):
        counts = np.array(list(map(counts_in, files)))
        return counts, np.ones(len(files), bool), {"kind": self.name}

    def fit(self, data, train, recipe, earlier):
        return Shares(float(np.max(train.inputs)))

    def in_words(self, data, fitted, recipe):
        return [f"The longest tally has {fitted.largest:g} strokes."]


def test_a_toy_kind_of_input_is_read_trains_exports_and_predicts(capsys, request):
    for at, counts in enumerate(np.random.default_rng(0).integers(9, size=(60, 3))):
        (folder := Path("marks", ("few", "many")[at % 2])).mkdir(parents=True, exist_ok=True)
        (folder / f"{at}.tally").write_text(",".join("|" * (n + 30 * (at % 2)) for n in counts))
    with pytest.raises(InputError, match="found no data"):
        boldsam.data.load("marks")
    KINDS.append(Tallies())
    request.addfinalizer(KINDS.pop)

    run = boldsam.train(data="marks", epochs=5, batch_size=8, width=16)
    assert "The longest tally has 38 strokes." in "".join(capsys.readouterr())
    assert run.result["accuracy"] == 1 == boldsam.evaluate(run.path)["accuracy"]
    path = run.export("toy.safetensors")
    assert boldsam.evaluate(path)["accuracy"] == 1
    assert boldsam.engine.load(path).predict(np.float32([[1, 2, 3]])) == ["few"]
    Path("new.tally").write_text(",".join(["|" * 35] * 3))
    with pytest.raises(SystemExit):
        main(["predict", "toy.safetensors", "new.tally", "--json"])
    assert json.loads(capsys.readouterr().out)["predictions"][0]["class"] == "many"
    with pytest.raises(InputError, match="C has no front end"):
        run.export("toy.c")
