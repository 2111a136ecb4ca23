import json
import shutil
from pathlib import Path

import pytest
import torch
from support import FIXTURES, assert_same, contents, scores, write_image_folders
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.models import MODELS
from boldsam.nn import BoolLinear, boolean_weights
from boldsam.optim import BOLD
from boldsam.recipe.presets import METHODS


def train(**settings):
    return boldsam.train(quiet=True, **settings)


def weights(run, model=None):
    return boldsam.load(run, model).state_dict()


def own_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), BoolLinear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 10))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_its_checkpoint_scores_the_same(method):
    run = train(method=method, epochs=6)
    assert run.result["accuracy"] > 0.9
    assert scores(run.path) == run.result
    assert (run.history[0]["sharpness"] is not None) == method.endswith("-sam")
    assert bool(run.history[0]["flips"]) == (not method.startswith("fp"))


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_through_its_bits(model):
    """With the real parameters held still, only flips can lower the loss."""
    settings = {"method": "bold", "width": 16, "epochs": 4, "crop": 0, "real_lr": 0}
    learning, frozen = (
        train(model=model, freeze_bits=freeze, **settings).history[-1] for freeze in (False, True)
    )
    assert frozen["flips"] == 0
    assert learning["train_loss"] < frozen["train_loss"] - 0.1


def test_methods_share_their_first_signs_split_and_batches():
    seen = []

    def record(module, inputs):
        if isinstance(module, nn.Flatten) and not (seen and torch.equal(seen[-1], inputs[0])):
            seen.append(inputs[0])

    found = []
    with nn.modules.module.register_module_forward_pre_hook(record):
        for method in ("bold-sam", "ste", "fp"):
            run = train(method=method, epochs=2, lr=0, crop=1, label_noise=0.1, seed=5)
            found.append([seen.copy(), weights(run)["linear2.weight"] >= 0])
            seen.clear()
    assert_same(found[1], found[0])
    assert_same(found[2], found[0])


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
def test_a_setting_takes_effect(setting):
    base = {"epochs": 2, "width": 64, "lr": 0.1, "k": 20}
    plain, changed = train(**base), train(**base, **setting)
    assert not torch.equal(weights(plain)["linear1.weight"], weights(changed)["linear1.weight"])
    assert changed.result["accuracy"] > 0.6


def test_the_previous_probe_leaves_the_statistics_of_the_true_weights():
    run = train(probe="previous", k=0.1, epochs=3, validation=0, batch_size=721)
    model, inputs = boldsam.load(run), run.preprocess(boldsam.data.load().train.inputs)
    expected = model.linear1(inputs.flatten(1)).mean(0)
    torch.testing.assert_close(model.norm1.running_mean, expected, rtol=0, atol=1e-3)


def test_the_folder_holds_what_repeats_the_run():
    run = train(epochs=2, k=7, out="first")
    assert set(contents("first")) - {".lock"} == {
        *("run.json", "recipe.toml", "metrics.json", "metrics.png", "checkpoint.safetensors")
    }
    assert [epoch["k"] for epoch in run.history] == [7, 7]
    record = json.loads(Path("first/run.json").read_text())
    assert torch.__version__.startswith(record["environment"]["torch"])
    assert_same(weights(train(recipe="first/recipe.toml")), weights(run))


def test_a_run_is_never_overwritten_unasked():
    first = train(epochs=1, width=8)
    before = contents(first.path)
    assert train(epochs=1, width=8).path != first.path
    with pytest.raises(InputError, match="already exists"):
        train(epochs=2, out=first.path)
    with pytest.raises(InputError, match="is above"):
        train(k=10**9, out=first.path, overwrite=True)
    assert contents(first.path) == before
    assert len(train(epochs=2, out=first.path, overwrite=True).history) == 2


def test_a_model_and_an_optimizer_of_ones_own():
    model = own_model()
    start = model[1].weight.clone()
    run = train(model=model, optimizer=BOLD(model, lr=0.1), epochs=4)
    assert run.result["accuracy"] > 0.8 and not torch.equal(model[1].weight, start)
    assert_same(weights(run, own_model()), model.state_dict())
    with pytest.raises(InputError, match="or model= in Python"):
        boldsam.load(run)
    with pytest.raises(InputError, match="does not fit those weights"):
        boldsam.load(run, nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: {"k": 500, "freeze_bits": True}, "above the model's 0 trainable"),
        (lambda: {"model": nn.Sequential(own_model(), nn.Linear(10, 3))}, "each of 10 classes"),
        (lambda: {"model": nn.Sequential(nn.Linear(5, 10))}, "cannot take inputs of shape"),
        (lambda: {"model": own_model(), "optimizer": BOLD(own_model())}, "none of this model's"),
        (lambda: {"data": [1, 2]}, r"must be an \(input, label\) pair"),
        (lambda: {"data": (torch.ones(4, 2), torch.ones(4))}, "boldsam.data.Data"),
    ],
)
def test_a_mistake_is_found_before_a_run_is_overwritten(mistake, message):
    before = contents(shutil.copytree(FIXTURES / "run-v1", "old"))
    with pytest.raises(InputError, match=message):
        train(out="old", overwrite=True, **mistake())
    assert contents("old") == before


def test_a_run_of_ones_own_model_repeats_from_its_recipe_and_unfreezes_it():
    model = own_model()
    first = train(model=model, method="bold", freeze_bits=True, epochs=1)
    assert model[1].weight.requires_grad and first.history[0]["flips"] == 0
    assert train(recipe=first.path / "recipe.toml", model=own_model()).recipe == first.recipe


def test_training_leaves_the_callers_generator_and_threads_alone():
    state = torch.get_rng_state()
    assert boolean_weights(boldsam.load(train(epochs=1, width=8, threads=2)))
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == 1


def test_other_data_is_matched_by_class_name():
    write_image_folders(Path("pets"))
    run, pets = train(data="pets", epochs=1, width=8), boldsam.data.load("pets")
    swapped = Examples(pets.test.inputs, 1 - pets.test.labels)
    assert scores(run, Data(swapped, swapped, ["dog", "cat"])) == run.result
    with pytest.raises(InputError, match="knows no class 'bird'"):
        boldsam.evaluate(run, Data(swapped, swapped, ["dog", "bird"]))


@pytest.mark.gpu
def test_a_run_on_cuda_loads_on_the_cpu():
    run = train(model="resnet-tiny", epochs=6, device="cuda", autocast=True)
    assert boldsam.evaluate(run)["accuracy"] > 0.9
