"""Each of two ranks runs this, in a folder of its own, as if on another machine."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import Interrupt, assert_same, scores

import boldsam
from boldsam.errors import InputError, TrainingError
from boldsam.recipe.presets import METHODS, POSTERIORS
from boldsam.training import _plot

SMALL = {"epochs": 2, "width": 16, "train_size": 192, "crop": 1}


def train(out, **settings):
    return boldsam.train(out=out, quiet=True, distributed=True, **settings)


def check_every_kind():
    """The loop itself compares the ranks' weights after each epoch."""
    kinds = [{"method": method} for method in METHODS]
    kinds += [{"posterior": name} for name in POSTERIORS]
    kinds += [{"k": "search"}, {"k": "auto"}, {"probe": "previous"}, {"batch_parts": 2}]
    for number, settings in enumerate(kinds):
        run = train(f"kind{number}", **SMALL | settings)
        assert run.result["examples"] == 355
        if rank == 0:
            assert scores(run) == run.result, settings


def check_accuracy():
    together = train("together", epochs=6)
    if rank == 0:
        alone = boldsam.train(out="alone", epochs=6, quiet=True)
        assert together.result["accuracy"] == pytest.approx(alone.result["accuracy"], abs=0.025)
        assert together.history[0]["train_loss"] != alone.history[0]["train_loss"]


def check_errors():
    with pytest.raises(InputError, match="already exists"):
        train("together")
    with pytest.raises(InputError, match="cannot give each of 2 ranks"):
        train("odd", batch_size=33)
    with pytest.raises(TrainingError, match="ranks 0 and 1 differ in seed"):
        train("seeds", seed=rank)

    def drifting(model):
        return torch.optim.SGD(model.parameters(), 0.1 + rank / 10)

    with pytest.raises(TrainingError, match="differ in their weights"):
        train("drift", optimizer=drifting, weights="float", **SMALL)


def check_resuming():
    with pytest.raises(KeyboardInterrupt):
        train("broken", posterior="sgvb-lrt", callbacks=[Interrupt(2)], **SMALL)
    runs = (
        train("broken", resume=True, callbacks=[Interrupt()]),
        train("whole", posterior="sgvb-lrt", **SMALL),
    )
    assert runs[0].result == runs[1].result
    if rank == 0:
        assert_same(*(boldsam.load(run).state_dict() for run in runs))


dist.init_process_group("gloo")
rank = dist.get_rank()
os.mkdir(f"machine{rank}")
os.chdir(f"machine{rank}")
_plot.draw_history = lambda history: b""
check_every_kind()
check_accuracy()
check_errors()
check_resuming()
assert rank == 0 or not any(Path().iterdir())
print("checked")
