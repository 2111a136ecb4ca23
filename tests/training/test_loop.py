"""Every method and model learns, and each setting of the loop does what it says."""

import pytest
import torch
from sklearn.datasets import load_wine
from support import assert_same, scores, slow
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.models import MODELS
from boldsam.nn import BoolLinear
from boldsam.recipe.presets import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:for 3 epochs")


def train(**settings):
    return boldsam.train(quiet=True, **settings)


def weights(run):
    return boldsam.load(run).state_dict()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_its_checkpoint_scores_the_same(method):
    run = train(method=method, epochs=6)
    assert run.result["accuracy"] > 0.9
    assert scores(run.path) == run.result
    assert (run.history[0]["sharpness"] is not None) == method.endswith("-sam")
    assert bool(run.history[0]["flips"]) == (not method.startswith("fp"))


@pytest.mark.parametrize("model", [m if m in ("mlp", "resnet-tiny") else slow(m) for m in MODELS])
def test_every_model_learns_through_its_bits(model):
    """With the real parameters held still, only flips can lower the loss."""
    settings = {"method": "bold", "width": 16, "epochs": 4, "crop": 0, "real_lr": 0}
    if model == "mlp-binary":
        load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
        settings |= {"data": "wine.csv", "label": "target", "epochs": 20}
    learning, frozen = (
        train(model=model, freeze_bits=freeze, **settings).history[-1] for freeze in (False, True)
    )
    assert frozen["flips"] == 0
    assert learning["train_loss"] < frozen["train_loss"] - 0.1


def test_test_data_changes_no_weight():
    digits = boldsam.data.load()
    other = Examples(255 - digits.test.inputs, digits.test.labels[::-1])
    runs = [
        train(data=Data(digits.train, t, digits.classes), epochs=2) for t in (digits.test, other)
    ]
    assert_same(*map(weights, runs))


def test_the_plain_path_trains_the_same_mlp():
    assert_same(*(weights(train(epochs=2, kernels=on)) for on in (True, False)))


@pytest.mark.filterwarnings("ignore:this CPU has no bfloat16")
@pytest.mark.parametrize(
    "setting",
    [
        {"autocast": True},
        {"probe": "previous"},
        {"k_decay": 0.1},
        {"k_split": "layers"},
        {"batch_parts": 2},
        {"rho": 0.1},
        {"schedule": "constant"},
        {"cutout": 2},
        {"weight_decay": 0.1},
        {"normalize": False},
        {"seed": 1},
        {"label_noise": 0.2},
        {"train_size": 1000},
    ],
    ids=str,
)
def test_a_setting_takes_effect(setting, trained):
    base = {"epochs": 2, "width": 64, "lr": 0.1, "k": 20}
    plain, changed = trained(**base), train(**base, **setting)
    assert not torch.equal(weights(plain)["linear1.weight"], weights(changed)["linear1.weight"])
    assert changed.result["accuracy"] > 0.6


def test_the_previous_probe_leaves_the_statistics_of_the_true_weights():
    run = train(probe="previous", k=0.1, epochs=3, validation=0, batch_size=721)
    model, inputs = boldsam.load(run), run.preprocess(boldsam.data.load().train.inputs)
    expected = model.linear1(inputs.flatten(1)).mean(0)
    torch.testing.assert_close(model.norm1.running_mean, expected, rtol=0, atol=1e-3)


def test_rarer_validation_changes_no_weight():
    often, rarely = (
        train(width=32, epochs=4, train_size=256, validate_every=every) for every in (1, 3)
    )
    assert [e["validation_nll"] is not None for e in rarely.history] == [False, False, True, True]
    assert_same(*(boldsam.load(run).state_dict() for run in (often, rarely)))


@pytest.mark.parametrize("members", [{}, {"posterior": "ensemble", "members": 2}], ids=str)
def test_mixup_leaves_out_the_last_twentieth_of_the_steps(members):
    def loss(outputs, labels):
        calls[-1] += 1
        return nn.functional.cross_entropy(outputs, labels)

    class Steps(boldsam.training.Callback):
        def on_step_start(self, state):
            calls.append(0)

    calls, settings = [0], {"epochs": 4, "train_size": 160, "batch_size": 16, "validation": 0}
    train(method="bold", width=16, mixup=9, loss=loss, callbacks=[Steps()], **settings, **members)
    assert calls[1:] == ([2] * 38 + [1] * 2) * members.get("members", 1)  # A blend has two labels.


def test_activations_are_real_for_the_first_stage_alone():
    model = nn.Sequential(nn.Flatten(), BoolLinear(64, 10), nn.BatchNorm1d(10))
    are_counts = []
    model[1].register_forward_hook(
        lambda layer, _, y: are_counts.append(y.equal(y.round())) if layer.training else None
    )
    boldsam.train(model=model, method="bold", epochs=3, real_epochs=2, train_size=64, quiet=True)
    assert are_counts == [False, False, True]
    with pytest.raises(InputError, match="fewer than"):
        train(epochs=1, real_epochs=1)
