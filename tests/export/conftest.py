import functools

import pytest


@pytest.fixture(autouse=True, scope="session")
def one_onnx_registry():
    """For each export, torch would parse the source of all its ONNX functions again."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    once = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", once)
        yield


@pytest.fixture
def two_block_vit(monkeypatch):
    """Further blocks would add nothing but time to trace them."""
    monkeypatch.setattr("boldsam.families.vit._DEPTH", 2)
