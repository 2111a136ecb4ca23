import pytest


@pytest.fixture
def two_block_vit(monkeypatch):
    """Further blocks would add nothing but time to trace them."""
    monkeypatch.setattr("boldsam.models._vit._DEPTH", 2)
