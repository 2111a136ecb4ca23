import json
import sys
from pathlib import Path

import pytest

import boldsam
from boldsam.nn import boolean_weights

CODE = """
from pathlib import Path
import torch
from torch import nn
from boldsam.optim import BOLD

Path("imported").touch()

def net(num_classes, input_shape, hidden=16, Bias=True):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(input_shape[1] * input_shape[2], hidden), nn.ReLU(),
        nn.Linear(hidden, hidden, Bias), nn.ReLU(), nn.Linear(hidden, num_classes),
    )

def rule(model, lr, pace=1.0):
    Path("options").write_text(repr((lr, pace)))
    return BOLD(model, lr * pace)

class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mix", torch.randn(8, 8), persistent=False)
        self.first, self.attention = nn.LazyLinear(8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x = self.first(x[:, 0] @ self.mix)
        return self.head((x + self.attention(x, x, x)[0]).flatten(1))

class Idle(torch.optim.SGD):
    def step(self, closure):
        pass

def nothing():
    pass
"""


@pytest.fixture(autouse=True)
def mine(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("mine.py").write_text(CODE)
    yield
    sys.modules.pop("mine", None)


def test_a_float_factory_is_converted_trained_and_exported(cli):
    trained = cli(
        "train --model mine:net --set hidden=48 --set model.Bias=false --epochs 6 --out r --json"
    )
    accuracy = json.loads(trained.out)["accuracy"]
    assert accuracy > 0.85 and "Converted to BoolLinear: 3" in trained.err
    model = boldsam.load("r", "mine.py:net")
    assert boolean_weights(model)["3.weight"].shape == (48, 48) and model[3].bias is None
    assert json.loads(cli("evaluate r --model mine:net --json").out)["accuracy"] == accuracy
    assert cli("export r --model mine:net --out p.safetensors").status == 0
    packed = json.loads(cli("evaluate p.safetensors --json").out)
    assert packed["accuracy"] == pytest.approx(accuracy, abs=0.01)
    again = cli("train --config r/recipe.toml --model mine:net --json")
    assert json.loads(again.out)["accuracy"] == accuracy


def test_a_lazy_model_with_unstored_random_state_loads_as_it_was():
    run = boldsam.train(model="mine:Drawn", epochs=1, seed=4, quiet=True)
    assert json.loads((run.path / "run.json").read_text())["model"]["bits"] == 4 * 64
    assert boldsam.evaluate(run, model="mine:Drawn")["nll"] == run.result["nll"]


def test_an_optimizer_that_ignores_its_closure_is_named(cli):
    assert "must call the closure" in cli("train --method mine:Idle").err


def test_a_stored_run_never_imports_its_factory(cli):
    cli("train --model mine:net --method fp --epochs 1 --out r")
    Path("imported").unlink(), sys.modules.pop("mine")
    for line in [
        "evaluate r",
        "export r --out p",
        "train --resume --out r",
        "train --init r",
        "train --teacher r",
        "train --config r/recipe.toml",
    ]:
        outcome = cli(line)
        assert outcome.status == 1 and "mine:net" in outcome.err
    assert cli("info r").status == 0 and not Path("imported").exists()
    line = "train --model mine:net --init r --teacher r --set teacher_model=mine:net --epochs 1"
    assert cli(line).status == 0


def test_an_option_that_clashes_is_refused_before_its_value_is_read(cli):
    Path("clash.py").write_text("def net(patience=0): ...")
    assert "write model.patience" in cli("train --model clash.py:net --set patience=0.5").err


def test_a_method_factory_gets_its_options(cli):
    assert cli("train --method mine:rule --set lr=0.1 --set pace=2 --epochs 1 --out r").status == 0
    assert Path("options").read_text() == "(0.1, 2)" and boldsam.Run("r").history[0]["flips"]
    line = "train --method torch.optim:SGD --set lr=0.1 --set weights=latent --epochs 3 --json"
    assert json.loads(cli(line).out)["accuracy"] > 0.8


def test_a_certificate_for_a_factory_needs_the_users_word(cli):
    assert "--fresh-start" in cli("certify --model mine:net --epochs 1 --out r").err
    assert not Path("r").exists()
    assert cli("certify --model mine:net --epochs 1 --out r --fresh-start").status == 0
    assert cli("certify --check r --model mine:net").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model yours:net", "No module named 'yours'"),
        ("--model mine:nett", "no function or class named 'nett'"),
        ("--model mine.net", "must read package.module:factory"),
        ("--model mine:nothing", "must return an nn.Module"),
        ("--model mine:net --set hiden=3", "unknown recipe key 'hiden'"),
        ("--model mine:net --set model.hiden=3", "unexpected keyword argument 'hiden'"),
        ("--set model.hidden=3", "is an option for --model"),
        ("--method mine:rule", "missing 1 required positional argument: 'lr'"),
    ],
)
def test_a_mistake_gets_one_line(cli, flags, message):
    outcome = cli(f"train {flags} --out r")
    assert outcome.status == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert not Path("r").exists()
