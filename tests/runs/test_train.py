import shutil

import pytest
import torch
from support import FIXTURES, assert_same, contents
from torch import nn

import boldsam
from boldsam.errors import InputError
from boldsam.nn import BoolLinear, boolean_weights
from boldsam.optim import BOLD


def train(**settings):
    return boldsam.train(quiet=True, **settings)


def weights(run, model=None):
    return boldsam.load(run, model).state_dict()


def own_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), BoolLinear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 10))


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
        (lambda: {"k": 500, "freeze_bits": True}, "above the model's 0 bits"),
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


@pytest.mark.gpu
def test_a_run_on_cuda_loads_on_the_cpu():
    run = train(model="resnet-tiny", epochs=6, device="cuda", autocast=True)
    assert boldsam.evaluate(run)["accuracy"] > 0.9
