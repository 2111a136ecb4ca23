"""A run is scored as its integer model, and that is what it exports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from report_cases import clips, houses, log, maps, photos, trained_on
from support import full_recipe, scores

import boldsam
from boldsam import Recipe, engine
from boldsam.data import load as load_data
from boldsam.engine.describing import describe
from boldsam.engine.exporting import export_file
from boldsam.engine.format.shapes import GraphError
from boldsam.errors import InputError

SMALL = {"epochs": 2, "width": 32}


@pytest.mark.parametrize("write", [photos, clips, log, houses, maps])
def test_what_train_prints_is_what_the_run_and_its_file_score(write):
    run = trained_on(write, Path())
    file = run.export("model.safetensors")
    assert run.recipe["arithmetic"] == describe(file)["arithmetic"] == "integer"
    assert run.result == scores(run) == scores(file)


def test_reals_export_the_torch_model_which_the_integers_follow(trained):
    run, test = trained(**SMALL), load_data("digits").test
    exact = boldsam.load(run)(x := run.preprocess(test.inputs)).detach().numpy()
    floats = engine.load(run.export("floats.safetensors", reals="float32"))
    assert np.median(np.abs(floats(x) - exact)) < 1e-5
    whole = engine.load(run.export("whole.safetensors")).outputs(test.inputs)
    assert 1e-5 < np.median(np.abs(whole - exact)) < 0.02
    with pytest.raises(InputError, match="an integer model has no reals"):
        export_file(Path("whole.safetensors"), Path("x.safetensors"), None, "int8")


def test_a_run_may_keep_its_floats(trained):
    run = trained(**SMALL, arithmetic="float")
    assert describe(run.export("model.safetensors"))["arithmetic"] == "float"
    assert run.history[-1]["train_loss"] == trained(**SMALL).history[-1]["train_loss"]


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "fp"},
        {"model": "vit"},
        {"posterior": "ensemble"},
        {"holdout": 0.3},
        {"fault_rate": 0.01},
        {"unknown": "10%"},
    ],
)
def test_what_needs_floats_gets_them(keys):
    data = load_data("digits")
    keys = keys | {"augment": "none"}
    assert full_recipe(Recipe(**keys), data).arithmetic == "float"
    with pytest.warns(UserWarning, match="needs floats"):
        assert full_recipe(Recipe(**keys, arithmetic="integer"), data).arithmetic == "float"


def test_a_lost_integer_model_is_not_replaced_by_another(trained):
    run = Path(shutil.copytree(trained(**SMALL), "run"))
    (run / "integers.safetensors").unlink()
    with pytest.raises(InputError, match=r"integers\.safetensors is missing"):
        boldsam.Run(run).export("model.safetensors")


def test_a_model_that_cannot_be_integer_keeps_its_training(monkeypatch):
    def refuse(*_):
        raise GraphError("it is too wide")

    monkeypatch.setattr("boldsam.models.integers.made_integer", refuse)
    with pytest.warns(UserWarning, match="stays in floats: it is too wide"):
        run = boldsam.train(**SMALL, quiet=True)
    assert run.result == scores(run)
    assert describe(run.export("model.safetensors"))["arithmetic"] == "float"


@pytest.mark.parametrize("arithmetic", ["integer", "float"])
@pytest.mark.parametrize(("write", "budget"), [(photos, 4000), (clips, 9000), (houses, 1500)])
def test_a_budget_holds_for_the_file_and_for_the_data_in_flash(write, budget, arithmetic):
    def sized(root):
        keys = {k: v for k, v in write(root).items() if k not in ("width", "model")}
        return keys | {"budget": budget, "epochs": 1, "arithmetic": arithmetic}

    about = describe(trained_on(sized, Path()).export("model.safetensors"))
    assert budget / 2 < max(about["bytes"], about["flash_bytes"]) <= budget
