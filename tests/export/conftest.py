import gc

import pytest


@pytest.fixture(scope="session", autouse=True)
def imports_are_not_collected():
    """Tracing sets off many full collections, and each would visit all that was ever imported."""
    gc.freeze()


@pytest.fixture
def two_block_vit(monkeypatch):
    """Further blocks would add nothing but time to trace them."""
    monkeypatch.setattr("boldsam.models._vit._DEPTH", 2)
