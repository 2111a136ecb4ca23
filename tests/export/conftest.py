import pytest


@pytest.fixture
def two_block_vit(monkeypatch):
    """Further blocks would add nothing but time to trace them."""
    monkeypatch.setattr("boldsam.families.vit._DEPTH", 2)
