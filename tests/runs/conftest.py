import pytest


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """Drawing takes longer than these runs do. The command's tests draw."""
    monkeypatch.setattr("boldsam.runs._folder.draw_history", lambda history: b"")
