"""The loop's hooks, stopping early, and keeping the best epoch."""

import copy
from pathlib import Path

import pytest
import torch
from support import Interrupt, assert_same, scores
from torch import nn

import boldsam
from boldsam.errors import InputError
from boldsam.training import Callback

pytestmark = pytest.mark.filterwarnings("ignore:for 3 epochs")

SMALL = {"epochs": 2, "width": 16, "train_size": 128, "quiet": True}
HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


def train(**settings):
    return boldsam.train(**SMALL | settings)


def weights(run, model=None):
    return boldsam.load(run, model).state_dict()


class Calls(Callback):
    def __init__(self):
        self.seen = []
        for hook in HOOKS:
            setattr(self, hook, lambda s, hook=hook: self.seen.append((hook, s.epoch, s.step)))

    def close(self):
        self.seen.append("close")


class Snapshots(Callback):
    def __init__(self):
        self.weights = {}

    def on_epoch_end(self, state):
        self.weights[state.epoch] = copy.deepcopy(state.model.state_dict())


@pytest.fixture
def validation(monkeypatch):
    """Gives each epoch the validation accuracy that the test chooses."""

    def script(*accuracies):
        def scripted(self, state, callbacks):
            epoch(self, state, callbacks)
            if state.metrics["validation_accuracy"] is not None:
                state.metrics["validation_accuracy"] = accuracies[state.epoch - 1]
                state.metrics["validation_nll"] = 1.0

        monkeypatch.setattr("boldsam.training.loop.Trainer._epoch", scripted)

    epoch = boldsam.training.loop.Trainer._epoch
    return script


def test_the_hooks_come_in_order_and_change_no_bit():
    run = train(callbacks=[calls := Calls()])
    expected = [("on_start", 0, 0)]
    for epoch, first in [(1, 0), (2, 2)]:
        expected.append(("on_epoch_start", epoch, first))
        for step in (first, first + 1):
            expected += [("on_step_start", epoch, step), ("on_step_end", epoch, step + 1)]
        expected += [("on_validation_start", epoch, first + 2), ("on_epoch_end", epoch, first + 2)]
    assert calls.seen == [*expected, ("on_end", 2, 4), "close"]
    assert_same(weights(run), weights(train()))


def test_a_callback_is_closed_after_an_error():
    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[calls := Calls(), Interrupt(2)])
    assert calls.seen[-2:] == [("on_epoch_start", 2, 2), "close"]


def test_a_callback_can_override_the_schedule():
    class Still(Callback):
        def on_step_start(self, state):
            for group in state.optimizer.param_groups:
                group["lr"] = 0

    assert_same(weights(train(callbacks=[Still()])), weights(train(lr=0, real_lr=0)))


class Total(Callback):
    total = 0.0

    def on_step_end(self, state):
        self.total += state.loss

    def on_epoch_end(self, state):
        state.metrics |= {"total": self.total, "undefined": torch.nan}

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state_dict):
        self.total = state_dict["total"]


def test_a_callbacks_metrics_are_stored_and_its_state_resumes():
    with pytest.raises(KeyboardInterrupt):
        train(out="cut", callbacks=[Total(), Interrupt(2)])
    run = train(out="cut", resume=True, callbacks=[Total(), Interrupt()])
    assert run.history[1]["total"] == pytest.approx(2 * sum(e["train_loss"] for e in run.history))
    assert run.history[1]["undefined"] is None


def test_resuming_without_the_callbacks_gets_a_warning():
    with pytest.raises(KeyboardInterrupt, match="repeat the call, with resume=True"):
        train(out="cut", callbacks=[Interrupt(2)])
    with pytest.warns(UserWarning, match="with other callbacks"):
        train(out="cut", resume=True)


class Stop(Callback):
    def __init__(self, epoch, dies=False):
        self.epoch, self.dies = epoch, dies

    def on_step_end(self, state):
        if state.epoch == self.epoch:
            state.stop()

    def on_end(self, state):
        if self.dies:
            raise KeyboardInterrupt


def test_a_stopped_run_is_finished_and_stays_stopped():
    with pytest.raises(KeyboardInterrupt):
        train(epochs=5, out="run", callbacks=[Stop(2, dies=True)])
    run = train(epochs=5, out="run", resume=True, callbacks=[Stop(None)])
    assert len(run.history) == 2 and scores(run) == run.result


def test_an_ensemble_that_is_stopped_keeps_the_member_in_hand():
    assert train(posterior="ensemble", callbacks=[Stop(3)]).result["draws"] == 2


def test_a_chain_is_not_stopped_before_its_first_sample():
    with pytest.warns(UserWarning, match="no sample yet"):
        assert len(train(posterior="sgld", epochs=4, callbacks=[Stop(1)]).history) == 4


@pytest.mark.parametrize("faults", [{"fault_rate": 0.05}, {"harden": True}], ids=str)
@pytest.mark.parametrize("epoch", [1, 9])
def test_a_stop_does_not_cut_short_the_training_for_faults(faults, epoch):
    with pytest.warns(UserWarning, match="need the last fifth"):
        stopped = train(epochs=10, callbacks=[Stop(epoch)], **faults)
    assert_same(weights(stopped), weights(train(epochs=10, **faults)))


def test_a_run_that_was_interrupted_before_its_faults_is_not_exported():
    with pytest.raises(KeyboardInterrupt):
        train(epochs=5, fault_rate=0.05, out="cut", callbacks=[Interrupt(2)])
    with pytest.raises(InputError, match="finish it with --resume"):
        boldsam.Run("cut").export("model.safetensors")


def test_neither_patience_nor_the_best_epoch_leaves_out_the_faults(validation):
    validation(*[0.9] * 9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
    run = train(epochs=15, patience=1, keep="best", fault_rate=0.05)
    assert (len(run.history), run.kept_epoch) == (15, 15)


def test_a_stop_at_the_start_leaves_one_epoch():
    callback = Callback()
    callback.on_start = lambda state: state.stop()
    assert len(train(callbacks=[callback]).history) == 1


def test_each_radius_of_a_search_gets_the_callback_as_it_was():
    run = train(k="search", callbacks=[total := Total()])
    last = train(k=run.search[-1]["k"], callbacks=[Total()])
    assert total.total == last.history[-1]["total"]


@pytest.mark.parametrize(
    ("settings", "accuracies", "last", "best"),
    [
        ({"patience": 2}, [0.1, 0.3, 0.2, 0.4, 0.4, 0.3, 0.9, 0.9], 6, 4),
        ({"patience": 1}, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8], 8, 8),
        ({"patience": 1, "validate_every": 2}, [0, 0.5, 0, 0.6, 0, 0.2, 0, 0.9], 6, 4),
        ({"patience": 1, "real_epochs": 2}, [0.9, 0.8, 0.3, 0.4, 0.1, 0, 0, 0], 5, 4),
    ],
    ids=["ties", "rising", "rare validation", "real epochs"],
)
def test_patience_stops_and_the_best_epoch_is_kept(settings, accuracies, last, best, validation):
    validation(*accuracies)
    run = train(epochs=8, keep="best", callbacks=[snapshots := Snapshots()], **settings)
    assert (len(run.history), run.kept_epoch) == (last, best)
    assert_same(weights(run), snapshots.weights[best])
    assert scores(run) == run.result


def test_patience_alone_keeps_the_last_epoch(validation):
    validation(0.5, 0.4, 0.9)
    run = train(epochs=3, patience=1, callbacks=[snapshots := Snapshots()])
    assert run.kept_epoch is None
    assert_same(weights(run), snapshots.weights[2])


def test_the_best_epoch_survives_a_resume(validation):
    validation(0.2, 0.5, 0.4, 0.3, 0.9)
    settings = {"epochs": 5, "patience": 2, "keep": "best"}
    with pytest.raises(KeyboardInterrupt):
        train(out="cut", callbacks=[Interrupt(4)], **settings)
    resumed = boldsam.train(out="cut", resume=True, quiet=True, callbacks=[Interrupt()])
    assert (len(resumed.history), resumed.kept_epoch) == (4, 2)
    assert_same(weights(resumed), weights(train(**settings)))


def test_a_search_compares_the_kept_epochs(validation):
    validation(0.7, 0.1)
    run = train(k="search", keep="best")
    assert {row["validation_accuracy"] for row in run.search} == {0.7} and run.kept_epoch == 1
    assert_same(weights(run), weights(train(k=run.search[0]["k"], keep="best")))


FACTORY = """
from collections import OrderedDict
from torch import nn

def net(middle="middle"):
    names = ["flat", "first", "a", middle, "b", "other", "c", "head"]
    layers = [nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU()]
    layers += [nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 10)]
    return nn.Sequential(OrderedDict(zip(names, layers)))
"""


@pytest.mark.parametrize(
    ("middle", "keep", "is_real", "keeps_best"),
    [
        ("middle", "best", False, True),
        ("middle", "best,middle", True, True),
        ("best", "best", True, False),
        ("last", "last", True, False),
    ],
)
def test_keep_still_names_layers(middle, keep, is_real, keeps_best, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("net.py").write_text(FACTORY)
    run = train(model="net.py:net", middle=middle, keep=keep, width=None)
    assert (type(getattr(boldsam.load(run, "net.py:net"), middle)) is nn.Linear) == is_real
    assert bool(run.kept_epoch) == keeps_best
    child = train(model="net.py:net", init=run, width=None)
    assert (type(getattr(boldsam.load(child, "net.py:net"), middle)) is nn.Linear) == is_real
    assert child.kept_epoch is None


def test_a_built_in_model_keeps_its_best_epoch_and_no_layer():
    with pytest.warns(UserWarning, match="does not use keep"):
        assert train(keep="Best, head").recipe["keep"] == "best"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patience": 2, "validation": 0}, "patience chooses on validation data"),
        ({"keep": "best", "validation": 0}, "keep = best chooses on validation data"),
        ({"keep": "best", "posterior": "swag"}, "a posterior is scored only at its end"),
        ({"callbacks": [print]}, "is no callback"),
        ({"callbacks": [Callback]}, "pass an instance"),
    ],
)
def test_a_mistake_is_found_before_a_folder_is_made(settings, message):
    with pytest.raises(InputError, match=message):
        train(out="run", **settings)
    assert not Path("run").exists()


def test_a_certificate_needs_the_users_word_for_a_callback():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Callback, "on_epoch_start", lambda _, s: s.epoch == 2 and 1 / 0)
        train(holdout=0.5, out="run")
    with pytest.warns(UserWarning, match="with other callbacks"):
        run = train(out="run", resume=True, callbacks=[Callback()])
    with pytest.raises(InputError, match="fresh_start"):
        run.certify()
    assert "vouches" in run.certify(fresh_start=True)["assumes"]
