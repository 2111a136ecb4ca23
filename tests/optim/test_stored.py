"""Optimizers and states that an earlier release stored."""

import lzma
import pickle

import pytest
from optimizer_cases import Case
from support import FIXTURES, assert_same

from boldsam._core.formats import MIGRATIONS
from boldsam.errors import InputError
from boldsam.optim import BOLDSAM

NAMES = "bold bop bold-sam single own-rule rho-decay previous sam asam steered"


@pytest.fixture(scope="module")
def released():
    """Each case's optimizer, model and state after two steps, as the first release pickled them."""
    path = FIXTURES / "pickles-v1" / "optimizers.pickle.xz"
    return pickle.loads(lzma.decompress(path.read_bytes()))


@pytest.mark.parametrize("name", NAMES.split())
def test_an_old_pickle_goes_on_as_a_new_optimizer_with_its_state(name, released):
    old, new = (Case("bold" if name == "steered" else name) for _ in range(2))
    if name == "steered":
        new.optimizer = BOLDSAM(new.model)
    old.optimizer, old.model, state = released[name]
    assert_same(old.state(), state)
    assert (old.optimizer.last_step.sharpness is None) == (name in ("bold", "bop", "previous"))
    new.model.load_state_dict(state[0])
    new.optimizer.load_state_dict(state[1])
    assert_same(old.train(4).state(), new.train(4).state())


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
