"""Devices, logs, and the settings that shape the probe."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import ROOT, assert_same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import boldsam
from boldsam.errors import InputError
from boldsam.optim import HammingBall
from boldsam.runs import _devices
from boldsam.runs.internal import full_recipe


def train(**settings):
    return boldsam.train(quiet=True, **{"width": 32, "epochs": 4} | settings)


def test_tensorboard_reads_each_epoch_once():
    train(tensorboard=True, out="run", epochs=1)
    run = train(tensorboard=True, out="run", overwrite=True)
    log = EventAccumulator("run/tensorboard").Reload()
    for tag in ("train/loss", "validation/accuracy", "flips"):
        expected = [epoch[tag.replace("/", "_")] for epoch in run.history]
        assert [event.step for event in log.Scalars(tag)] == [1, 2, 3, 4]
        assert [event.value for event in log.Scalars(tag)] == pytest.approx(expected)
    assert [e.value for e in log.Scalars("test/nll")] == pytest.approx([run.result["nll"]])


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
    monkeypatch.setattr(_devices, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setenv("LOCAL_RANK", local_rank or "")
    world = SimpleNamespace(gathered=lambda own: [(*own[:2], theirs), own])
    if outcome.startswith("cuda"):
        assert _devices._gpu_of_rank(name, world) == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            _devices._gpu_of_rank(name, world)


def test_rarer_validation_changes_no_weight():
    often, rarely = train(), train(validate_every=3)
    assert [e["validation_nll"] is not None for e in rarely.history] == [False, False, True, True]
    assert_same(*(boldsam.load(run).state_dict() for run in (often, rarely)))


def test_the_defaults_for_few_images_are_the_searchs_choices():
    chosen = json.loads((ROOT / "results/cpu/report.json").read_text())["groups"][0]["methods"]
    data = boldsam.data.load()
    for settings in (method["settings"] for method in chosen if method["search"]):
        given = {"model": "resnet-tiny", "method": settings["method"]}
        few, many = (
            full_recipe(boldsam.Recipe(**given, train_size=n), data).to_dict() for n in (5000, 5001)
        )
        assert few | settings | {"batch_parts": 1} == few | {"batch_parts": 1}
        assert many["weight_decay"] < few["weight_decay"]


def test_k_warms_up_in_a_line():
    assert [epoch["k"] for epoch in train(k=40, k_warmup=0.5).history] == [20, 40, 40, 40]


def test_k_is_split_in_proportion_to_the_layers_sizes():
    weights = [torch.nn.Parameter(torch.ones(1, size)) for size in (4, 2)]
    weights[0].grad = -torch.tensor([[5.0, 8, 6, 7]])
    weights[1].grad = -torch.tensor([[1.0, 2]])
    found = [sorted(HammingBall(3, split=s).bits(weights).tolist()) for s in ("global", "layers")]
    assert found == [[1, 2, 3], [1, 3, 5]]
