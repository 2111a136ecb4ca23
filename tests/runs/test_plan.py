"""A run is decided once, before anything is built."""

import dataclasses
from unittest import mock

import pytest

import boldsam
from boldsam.inputs.images.kind import Images
from boldsam.runs import plan


def test_a_budget_splits_fits_and_hashes_the_data_once(monkeypatch):
    spies = {name: mock.Mock(wraps=getattr(plan, name)) for name in ("divided", "digest_of")}
    for name, spy in spies.items():
        monkeypatch.setattr(plan, name, spy)
    spies["fit"] = mock.Mock(wraps=Images().fit)
    monkeypatch.setattr(Images, "fit", spies["fit"])
    boldsam.train(budget="4KiB", model="mlp", epochs=1)
    assert [spy.call_count for spy in spies.values()] == [1, 1, 1]


def test_a_run_stores_its_plans_recipe_and_cannot_change_it():
    given, data = boldsam.Recipe(width=8, epochs=1), boldsam.data.load()
    planned = plan.plan_for(given, data)
    assert boldsam.train(given, quiet=True).recipe == planned.recipe.to_dict()
    with pytest.raises(dataclasses.FrozenInstanceError):
        planned.recipe = given
