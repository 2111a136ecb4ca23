from pathlib import Path

import pytest
import torch
from support import assert_same

from boldsam.errors import InputError
from boldsam.migrations.formats import MIGRATIONS
from boldsam.nn.tensors import read_state, write_state


def test_a_migration_reaches_older_state_files_alone(monkeypatch):
    old, new, weight = Path("old"), Path("new"), torch.arange(3.0)
    write_state(old, {"weight": weight})
    with monkeypatch.context() as patch:
        further = [*MIGRATIONS["checkpoint"], lambda state: {"weight": 2 * state["weight"]}]
        patch.setitem(MIGRATIONS, "checkpoint", further)
        write_state(new, {"weight": weight})
        assert_same(read_state(old), {"weight": 2 * weight})
        assert_same(read_state(new), {"weight": weight})
    with pytest.raises(InputError, match=r"from a newer boldsam.*upgrade"):
        read_state(new)
