"""Optimizer states of another format or another optimizer."""

import pytest
from optimizer_cases import Case

from boldsam.errors import InputError
from boldsam.migrations.formats import MIGRATIONS


@pytest.mark.parametrize("name", ["bold-sam", "sam"])
def test_an_older_format_is_migrated_and_a_newer_refused(name, monkeypatch):
    def later(state):
        groups = [group | {"lr": 7} for group in state["param_groups"]]
        return state | {"param_groups": groups, "boldsam": state["boldsam"] | {"steps": 100}}

    optimizer = Case(name).optimizer
    older = optimizer.state_dict()
    with monkeypatch.context() as patch:
        patch.setitem(MIGRATIONS, "optimizer", [*MIGRATIONS["optimizer"], later])
        optimizer.load_state_dict(older)
        newer = optimizer.state_dict()
    assert newer["boldsam"]["steps"] == 100 and optimizer.param_groups[0]["lr"] == 7
    with pytest.raises(InputError, match="newer boldsam"):
        optimizer.load_state_dict(newer)


def test_another_optimizers_state_is_refused():
    bold, sam = Case("bold").optimizer, Case("sam").optimizer
    for optimizer, other in [(bold, sam), (sam, bold), (sam, sam.base)]:
        with pytest.raises(InputError, match=f"not saved by {type(optimizer).__name__}"):
            optimizer.load_state_dict(other.state_dict())
