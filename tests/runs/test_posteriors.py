"""Posteriors through the one training loop."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FIXTURES, assert_same, scores

import boldsam
from boldsam.errors import InputError, TrainingError
from boldsam.nn.tensors import read_state
from boldsam.recipe.presets import POSTERIORS
from boldsam.store import RunFolder

TINY = {"epochs": 2, "width": 16, "train_size": 256}


def train(**settings):
    return boldsam.train(quiet=True, **TINY | settings)


def stored(run):
    return read_state(run.path / "posterior.safetensors")["posterior"]


@pytest.mark.slow
@pytest.mark.parametrize("name", POSTERIORS)
def test_each_reaches_95_percent_on_digits_with_its_defaults(name):
    run = boldsam.train(posterior=name, quiet=True)
    assert run.result["accuracy"] >= 0.95 and run.result["epistemic"] > 0
    assert run.recipe["method"] in ("fp-sam", "bold-sam") and run.history[-1]["sharpness"] > 0
    assert scores(run) == run.result


@pytest.mark.parametrize("name", POSTERIORS)
def test_each_is_flat_by_default_and_its_stored_draws_score_the_same(name, trained):
    run = trained(posterior=name, **TINY)
    assert run.recipe["method"] in ("fp-sam", "bold-sam") and run.history[-1]["sharpness"] > 0
    assert run.result["epistemic"] > 0 and scores(run) == run.result


@pytest.mark.parametrize("name", POSTERIORS)
def test_a_resumed_run_ends_on_the_same_posterior(name, monkeypatch, trained):
    whole, save = trained(posterior=name, **TINY), RunFolder.save_epoch

    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_epoch", stop)
        for epoch in range(len(whole.history)):
            with pytest.raises(KeyboardInterrupt):
                train(posterior=name, out="run", resume=epoch > 0)
    assert scores("run") == whole.result  # From the state of an unfinished run.
    resumed = boldsam.train(out="run", resume=True, quiet=True)
    assert_same(stored(resumed), stored(whole))
    assert resumed.result == whole.result and resumed.validation == whole.validation


@pytest.mark.parametrize("name", POSTERIORS)
def test_the_flat_method_at_radius_0_is_the_plain_one(name):
    method, radius = ("bold", "k") if name in ("ensemble", "bernoulli") else ("fp", "rho")
    plain = train(posterior=name, method=method)
    assert train(posterior=name, **{radius: 0}).result == plain.result
    assert plain.history[-1]["sharpness"] is None


@pytest.mark.parametrize("method", ["bop", "ste-sam", "fp"])
def test_an_ensembles_first_member_is_the_ordinary_run(method):
    ensemble = train(posterior="ensemble", method=method, members=2)
    first, second = ensemble.posterior().models()
    assert_same(first.state_dict(), boldsam.load(train(method=method)).state_dict())
    assert_same(second.state_dict(), boldsam.load(ensemble).state_dict())
    assert (first.linear2.weight * second.linear2.weight > 0).float().mean() < 0.7
    assert [epoch["member"] for epoch in ensemble.history] == [1, 1, 2, 2]


def test_a_model_and_an_optimizer_of_the_users_own():
    def make():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))

    def sgd(model):
        return torch.optim.SGD(model.parameters(), 0.1)

    run = boldsam.train(model=make(), optimizer=sgd, posterior="swag", epochs=4, quiet=True)
    assert run.result["accuracy"] > 0.85 and scores(run, model=make()) == run.result
    with pytest.raises(InputError, match="update of its own"):
        boldsam.train(model=make(), optimizer=sgd, posterior="sgld")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"posterior": "swag", "method": "bold"}, "fp or fp-sam with sgvb, .* bernoulli"),
        ({"posterior": "bernoulli", "method": "ste"}, "any method with ensemble"),
        ({"posterior": "bernoulli", "k": "auto"}, "count or a share"),
        ({"posterior": "swagg"}, "did you mean 'swag'"),
        ({"posterior": "sgld", "temperature": 0}, "temperature must be"),
    ],
)
def test_a_senseless_recipe_is_refused_before_anything_is_written(settings, message):
    with pytest.raises(InputError, match=message):
        train(**settings)
    assert not Path("runs").exists()


def test_a_key_that_the_posterior_does_not_use_gets_a_warning():
    with pytest.warns(UserWarning, match="fp and sgvb does not use rho, rank"):
        train(posterior="sgvb", method="fp", rho=0.1, rank=3)


def test_a_diverged_chain_stops_the_run():
    with pytest.raises(TrainingError, match="diverged"):
        train(posterior="sgld", lr=1e9, prior_std=1e-4)


def test_a_stored_run_of_format_1_opens():
    run = boldsam.Run(shutil.copytree(FIXTURES / "posterior-run-v1", Path("run")))
    assert scores(run) == pytest.approx(run.result, abs=0.03)
    chances = run.posterior().marginals["linear1.weight"]
    np.testing.assert_array_equal(chances >= 0.5, boldsam.load(run).linear1.weight > 0)
