"""The recipe as a type, and what an old run's missing keys mean."""

import json
import runpy
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, ROOT, assert_same

import boldsam
from boldsam import Recipe
from boldsam.errors import InputError
from boldsam.migrations.recipes import FORMER_DEFAULTS
from boldsam.recipe._key import Key
from boldsam.recipe.files import to_toml
from boldsam.recipe.gathering import gather
from boldsam.recipe.keys import KEYS
from boldsam.recipe.settings import stored_recipe

RECORDS = sorted([*FIXTURES.glob("*/run.json"), *ROOT.glob("results/*/run.json")])


def test_values_are_read_as_people_type_them():
    typed = {"epochs": "1e2", "seed": np.int64(3), "lr": 1, "flip": " TRUE", "method": "BOLD "}
    typed |= {"k": "500", "image_size": "96 × 64", "ignore": "a, b", "data": Path("mnist")}
    expected = {"data": "./mnist", "image_size": "96x64", "ignore": ["a", "b"], "flip": True}
    expected |= {"method": "bold", "epochs": 100, "seed": 3, "lr": 1.0, "k": 500}
    assert repr(Recipe(**typed, width=None).to_dict()) == repr(expected)


def test_a_recipe_knows_what_was_set_and_changes_by_copy():
    recipe = Recipe(epochs=3)
    assert ("epochs" in recipe, "seed" in recipe, recipe.seed) == (True, False, 0)
    assert (recipe | {"seed": 1, "epochs": None}) == Recipe(seed=1) and recipe.epochs == 3
    run = boldsam.train(recipe | {"epochs": 1}, width=8, quiet=True)
    assert Recipe(**run.recipe).to_dict() == run.recipe


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "epochs must be a whole number from 1 to 2147483647, not 0"),
        ({"epochs": 2.5}, "epochs must be a whole number from 1 to 2147483647, not 2.5"),
        ({"epochs": True}, "epochs must be a whole number from 1 to 2147483647, not True"),
        ({"lr": "nan"}, "lr must be a number from 0 to 1e+37, not 'nan'"),
        ({"flip": "maybe"}, "flip must be true or false, not 'maybe'"),
        ({"data": 3}, "data must be a name or a path, or a list of them, not 3"),
        ({"k": 1.0}, "k must be a count of bits such as 500, a share below 1 such as 0.001, as-"),
        ({"schedule": "cosin"}, "unknown schedule 'cosin': did you mean 'cosine'?"),
        ({"posterior": "swagg"}, "unknown posterior 'swagg': did you mean 'swag'?"),
        ({"epoch": 3}, "unknown recipe key 'epoch': did you mean 'epochs'?"),
    ],
    ids=str,
)
def test_a_wrong_value_gets_one_line(settings, message):
    with pytest.raises(InputError) as caught:
        Recipe(**settings)
    assert str(caught.value).startswith(message) and "\n" not in str(caught.value)


@pytest.mark.parametrize("name", KEYS)
def test_every_key_takes_its_own_default_and_refuses_nonsense(name):
    assert getattr(Recipe(**{name: KEYS[name].default}), name) == KEYS[name].default
    with pytest.raises(InputError, match=name):
        Recipe(**{name: [{}]})


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.parent.name)
def test_a_stored_recipe_serialises_as_it_was_written(path):
    stored = json.loads(path.read_text())["recipe"]
    assert json.dumps(Recipe(**stored).to_dict()) == json.dumps(stored)
    assert to_toml(Recipe(**stored)) == (path.parent / "recipe.toml").read_text()


def test_any_name_survives_the_recipes_file():
    recipe = Recipe(label='a "b" = é', class_weights={'x": y, z': 2}, ignore=["a = b", "c"])
    assert Recipe(**tomllib.loads(to_toml(recipe))) == recipe


def test_a_key_that_format_1_left_out_still_means_what_it_did():
    """A default that changes needs a former one, or these runs would resume as other ones."""
    meant = {"holdout": 0, "validate_every": 1, "train_size": None, "balance": False, "mixup": 0}
    meant |= {"real_epochs": 0, "label_smoothing": 0, "batch_parts": 1, "k_warmup": 0, "rho": 0}
    meant |= {"k_split": "global", "weights_only": False, "rank": 0, "members": 1, "refresh": 0}
    meant |= {"adaptive": False, "keep": "last", "patience": None, "class_weights": None}
    assert {key: getattr(stored_recipe({}), key) for key in meant} == meant


def test_an_old_run_resumes_to_the_same_bits_after_a_default_changes(monkeypatch):
    def resumed(name):
        shutil.copytree(FIXTURES / "unfinished-run-v1", name)
        return boldsam.load(boldsam.train(out=name, resume=True, quiet=True)).state_dict()

    before, field = resumed("before"), KEYS["label_smoothing"]
    monkeypatch.setitem(FORMER_DEFAULTS, field.name, 0.0)
    changed = Key("", field.key.span, stored=True)
    monkeypatch.setitem(KEYS, field.name, field._replace(default=0.3, key=changed))
    assert boldsam.train(epochs=1, width=8, quiet=True).recipe["label_smoothing"] == 0.3
    assert_same(resumed("after"), before)
    assert boldsam.train("before/recipe.toml", epochs=1, quiet=True).recipe[field.name] == 0


@pytest.mark.parametrize("key", ["patience", "loss", "mixup"])
def test_an_option_that_is_a_recipe_key_too_must_name_its_factory(key, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text(f"def rule(model, seed=0, {key}=0): ...")
    method = {"method": "mine.py:rule", "seed": 3}
    Path("recipe.toml").write_text(f"{key} = -0.5")
    for source, overrides in [(method, {key: -0.5}), ("recipe.toml", method)]:
        with pytest.raises(InputError, match=f"write method.{key} for the factory's"):
            gather(source, overrides)
    both = method | {f"method.{key}": -0.5, key: "mine.py:rule" if key == "loss" else 1}
    assert gather(both, {}).to_dict() == both


def test_a_runs_own_recipe_clashes_with_no_factory(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text("def net(hidden=0, flip=0): ...")
    recipe = gather(FIXTURES / "converted-run-v1/recipe.toml", {"model": "mine.py:net"}).to_dict()
    assert recipe["model.hidden"] == 8 and "flip" in recipe and "model.flip" not in recipe


def test_a_factorys_error_keeps_its_own_mend(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text("def net(): raise ValueError('pass depth=1') from KeyError(5)")
    with pytest.raises(InputError, match="ValueError: pass depth=1"):
        boldsam.train(model="mine.py:net")


def test_only_what_was_set_leaves_a_recipe():
    recipe = Recipe(data="cifar10", ignore="a") | Recipe(seed=1)
    assert dict(recipe) == recipe.model_dump() == {"data": "cifar10", "ignore": ["a"], "seed": 1}
    assert len({recipe, recipe | {}, recipe | {"lr": recipe.lr}}) == 2
    assert Recipe.model_json_schema()["properties"]["epochs"]["description"]


def test_the_manuals_table_of_keys_is_current(capsys):
    page = ROOT / "docs" / "reference" / "recipe-keys.md"
    runpy.run_path(str(ROOT / "docs" / "recipe_keys.py"), run_name="__main__")
    assert capsys.readouterr().out == page.read_text("utf-8")
