"""Choosing a device, on one rank and on several."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import boldsam
from boldsam.errors import InputError
from boldsam.runs import devices


def train(**settings):
    return boldsam.train(quiet=True, **{"width": 32, "epochs": 4} | settings)


@pytest.mark.parametrize("device", ["cuda:63", "tpu", "meta"])
def test_an_absent_device_is_refused_before_a_folder_is_made(device):
    with pytest.raises(InputError, match="not available here: use cpu"):
        train(device=device, out="run")
    assert not Path("run").exists()


def test_the_default_device_is_the_best_that_is_present():
    assert train(epochs=1).recipe["device"] == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    "name, local_rank, theirs, outcome",
    [
        ("cuda", "1", "0", "cuda:1"),
        ("cuda:1", None, "0", "cuda:1"),
        ("cuda", None, "0", "share a GPU"),
        ("cuda", "2", "0", "no cuda:2"),
    ],
)
def test_each_rank_gets_a_gpu_of_its_own(name, local_rank, theirs, outcome, monkeypatch):
    cuda = SimpleNamespace(current_device=lambda: 0, device_count=lambda: 2, set_device=print)
    monkeypatch.setattr(devices, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setenv("LOCAL_RANK", local_rank or "")
    world = SimpleNamespace(gathered=lambda own: [(*own[:2], theirs), own])
    if outcome.startswith("cuda"):
        assert devices._gpu_of_rank(name, world) == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            devices._gpu_of_rank(name, world)
