"""Choosing k: the search, steering, and the warning."""

import math
import warnings

import pytest
import torch
from support import Interrupt, assert_same, contents, slow

import boldsam
from boldsam.errors import InputError, TrainingError
from boldsam.nn import BoolLinear
from boldsam.optim import BOLDSAM, HammingBall, TargetSharpness, passes
from boldsam.training import fit


def train(**settings):
    return boldsam.train(**{"quiet": True, "width": 32, "epochs": 2} | settings)


def short(**settings):
    return train(train_size=256, arithmetic="float", **settings)


def weights(run):
    return boldsam.load(run).state_dict()


def test_a_search_keeps_the_run_that_is_best_on_validation_data(monkeypatch):
    tested = []
    predict = fit._final_prediction
    monkeypatch.setattr(fit, "_final_prediction", lambda *a: tested.append(1) or predict(*a))
    run = short(k="search")
    assert [row["k"] for row in run.search] == [1, 3, 9, 30] and tested == [1]
    plain = {row["k"]: short(k=row["k"]) for row in run.search}
    for row in run.search:
        assert row["validation_nll"] == plain[row["k"]].history[-1]["validation_nll"]
    (best,) = (row for row in run.search if row["chosen"])
    assert best["validation_accuracy"] == max(row["validation_accuracy"] for row in run.search)
    assert_same(weights(run), weights(plain[best["k"]]))
    assert contents(run.path).keys() == contents(plain[1].path).keys()


@pytest.mark.parametrize(("k", "done"), [("search", 5), ("auto", 1)])
def test_a_resumed_run_repeats_no_epoch_and_ends_alike(k, done):
    whole, interrupt = short(k=k), Interrupt(done + 1)
    with pytest.raises(KeyboardInterrupt):
        short(k=k, out="cut", callbacks=[interrupt])
    resumed = boldsam.train(out="cut", resume=True, quiet=True, callbacks=[interrupt])
    assert_same([weights(resumed), resumed.search], [weights(whole), whole.search])
    assert interrupt.seen == 1 + 2 * max(1, len(whole.search))


@pytest.mark.parametrize(
    ("relative", "target"), [slow(False, 0.03), slow(False, 0.15), (True, 0.2)]
)
def test_auto_holds_the_sharpness_at_its_target(relative, target):
    run = train(k="auto", target_sharpness=target, relative_target=relative, width=64, epochs=14)
    late = run.history[-4:]
    goal = target * (sum(epoch["train_loss"] for epoch in late) if relative else len(late))
    assert sum(epoch["sharpness"] for epoch in late) == pytest.approx(goal, rel=0.25)


@pytest.mark.parametrize(("target", "error"), [(400, 0.5), (10, -1)])
def test_one_steering_step_by_hand(target, error):
    """Flipping 100 bits raises this loss by 200."""
    layer = BoolLinear(10_000, 1)
    optimizer = BOLDSAM(layer, TargetSharpness(target, relative=False, start=0.01, gain=1))
    start = layer.weight.detach().clone()

    def closure():
        optimizer.zero_grad()
        (loss := -(layer.weight * start).sum()).backward()
        return loss

    optimizer.step(closure)
    assert optimizer.k == math.floor(100 * math.exp(error))


def test_steering_without_the_losses_is_an_error():
    layer = BoolLinear(8, 8)
    optimizer = BOLDSAM(layer, "auto")
    for _ in passes(optimizer):
        layer(torch.ones(1, 8)).sum().backward()
    with pytest.raises(TrainingError, match="closure that returns the loss"):
        optimizer.step()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": "auto", "probe": "previous"}, "two passes"),
        ({"k": "auto", "k_decay": 0.1}, "keep one"),
        ({"k": "auto", "target_sharpness": 0}, "above 0"),
        ({"k": "search", "validation": 0}, "chooses on validation data"),
        ({"k": "automatic"}, "auto or search"),
    ],
)
def test_a_mistake_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train(**settings)


@pytest.mark.parametrize(("k", "advice"), [(1, ["raise k"]), (40, []), (2000, ["lower k"])])
def test_training_warns_once_outside_the_band(k, advice):
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(k=k, width=128, epochs=5, lr=0.01, real_lr=0.001)
    assert len(caught) == len(advice)
    assert all(text in str(w.message) for text, w in zip(advice, caught, strict=True))


def test_a_latent_sam_run_records_its_probe():
    run = train(method="ste-sam", rho=0.05)
    first, last = run.history
    assert first["probe_flips"] > 0 and first["expected_flips"] > first["equivalent_radius"]
    assert last["confident_share"] == boldsam.landscape.confident_share(boldsam.load(run), 0.05)
    assert "probe_flips" not in train(method="ste").history[0]


def test_k_warms_up_in_a_line():
    assert [epoch["k"] for epoch in short(epochs=4, k=40, k_warmup=0.5).history] == [20, 40, 40, 40]


def test_k_is_split_in_proportion_to_the_layers_sizes():
    layers = [torch.nn.Parameter(torch.ones(1, size)) for size in (4, 2)]
    layers[0].grad = -torch.tensor([[5.0, 8, 6, 7]])
    layers[1].grad = -torch.tensor([[1.0, 2]])
    found = [sorted(HammingBall(3, split=s).bits(layers).tolist()) for s in ("global", "layers")]
    assert found == [[1, 2, 3], [1, 3, 5]]
