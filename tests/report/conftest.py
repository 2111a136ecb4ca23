from functools import cache

import pytest
from report_cases import trained_on


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """A run on one of `report_cases`, trained once. Copy it before you change it."""
    return cache(lambda write: trained_on(write, tmp_path_factory.mktemp(write.__name__)))


@pytest.fixture(autouse=True)
def no_curves(request, monkeypatch):
    """Drawing takes longer than all the rest of a small report."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("boldsam.report.model_page.training_curves", lambda history: [])
