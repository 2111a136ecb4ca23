"""Each of two ranks runs this, in a folder of its own, as if on another machine."""

import copy
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import Interrupt, assert_same, scores

import boldsam
from boldsam.errors import InputError, TrainingError
from boldsam.recipe.presets import METHODS, POSTERIORS
from boldsam.store import StoredRun
from boldsam.training import Callback, _plot

SMALL = {"epochs": 2, "width": 16, "train_size": 192, "crop": 1}


def train(out, **settings):
    return boldsam.train(out=out, quiet=True, distributed=True, **settings)


def check_every_kind():
    """The loop itself compares the ranks' weights after each epoch."""
    kinds = [{"method": method} for method in METHODS]
    kinds += [{"posterior": name} for name in POSTERIORS]
    kinds += [{"k": "search"}, {"k": "auto"}, {"probe": "previous"}, {"batch_parts": 2}]
    rounded = {"model": "resnet-tiny", "gradients": "rounded"}
    kinds += [rounded, rounded | {"rule": "single", "epochs": 1}]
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
        resumed, whole = (StoredRun(run).margins() for run in runs)
        assert (resumed == whole).all()  # So none is NaN: both ranks' examples have a margin.


class Watch(Callback):
    """Keeps each epoch's weights, and may stop the run."""

    def __init__(self, last=None):
        self.last, self.weights = last, []

    def on_epoch_end(self, state):
        self.weights.append(copy.deepcopy(state.model.state_dict()))
        if state.epoch == self.last:
            state.stop()

    def on_end(self, state):
        self.model = state.model


def check_patience_and_keeping_the_best():
    """A rate this high makes the validation accuracy jump about."""
    settings = SMALL | {"method": "fp", "epochs": 40, "lr": 1, "schedule": "constant"}
    run = train("patient", patience=2, keep="best", callbacks=[watch := Watch()], **settings)
    merits = [(e["validation_accuracy"], -e["validation_nll"]) for e in run.history]
    assert run.kept_epoch == merits.index(max(merits)) + 1 == len(watch.weights) - 2 < 38
    assert_same(watch.model.state_dict(), watch.weights[run.kept_epoch - 1])
    if rank == 0:
        assert_same(boldsam.load(run).state_dict(), watch.model.state_dict())


def check_that_one_rank_stops_both():
    for stopper in (0, 1):
        watch = Watch(2 if rank == stopper else None)
        run = train(f"stopped{stopper}", callbacks=[watch], **SMALL | {"epochs": 5})
        assert len(run.history) == len(watch.weights) == 2 and run.result["examples"] == 355


dist.init_process_group("gloo")
rank = dist.get_rank()
os.mkdir(f"machine{rank}")
os.chdir(f"machine{rank}")
_plot.draw_history = lambda history: b""
check_every_kind()
check_accuracy()
check_errors()
check_resuming()
check_patience_and_keeping_the_best()
check_that_one_rank_stops_both()
assert rank == 0 or not any(Path().iterdir())
print("checked")
