"""What holds for every posterior, plain and flat, on a convolution, a norm and a linear layer."""

import copy
import json
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import FIXTURES, assert_same
from torch import nn

from boldsam import bayes, create_model
from boldsam.errors import InputError, TrainingError
from boldsam.migrations.formats import MIGRATIONS
from boldsam.nn import BoolConv2d, BoolLinear
from boldsam.optim import BOLD, SAM, EuclideanBall, HammingBall, passes

SOURCE = torch.Generator().manual_seed(1)
X, Y = torch.randn(16, 2, 4, 4, generator=SOURCE), torch.arange(16) % 3


def network(boolean=False):
    conv, linear = (BoolConv2d, BoolLinear) if boolean else (nn.Conv2d, nn.Linear)
    layers = [conv(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), linear(16, 8), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(8, 3))


KINDS = {
    "sgvb": partial(bayes.SGVB, data_weight=16),
    "sgvb-lrt": partial(bayes.SGVB, data_weight=16, local=True),
    "sgvb-geometry": partial(bayes.SGVB, data_weight=16, geometry=True),
    "sgld": partial(bayes.SGLD, data_weight=1000, thin=2),
    "swag": partial(bayes.SWAG, thin=2, refresh=[X]),
    "swag-diag": partial(bayes.SWAG, thin=2, rank=0, refresh=[(X, Y)]),
    "mc-dropout": partial(bayes.MCDropout, rate=0.3),
    "ensemble": bayes.Ensemble,
    "boolean ensemble": bayes.Ensemble,
    "bernoulli": partial(bayes.Bernoulli, data_weight=1000, lr=0.1),
}
every_posterior = pytest.mark.parametrize("kind", KINDS)


def build(kind, size=1, seed=0):
    """`size` scales the radius, and None leaves the probe out."""
    torch.manual_seed(seed)
    boolean = kind.startswith("b")
    probe = size if size is None else HammingBall(5 * size) if boolean else EuclideanBall(size / 5)
    return KINDS[kind](network(boolean), probe=probe)


def train(posterior, steps=range(6), with_passes=False):
    def closure():
        posterior.zero_grad()
        loss = F.cross_entropy(posterior.model(X), Y)
        loss.backward()
        return loss

    for step in steps:
        torch.manual_seed(step)
        if with_passes:
            posterior.zero_grad()
            for _ in passes(posterior):
                F.cross_entropy(posterior.model(X), Y).backward()
        posterior.step(None if with_passes else closure)
        if isinstance(posterior, bayes.Ensemble) and step % 3 == 2:
            posterior.collect()
            if step == 2:
                posterior.restart()
    return posterior


def predicted(posterior):
    return torch.tensor(posterior.predict(X, 4).probabilities)


@every_posterior
def test_radius_0_is_the_plain_posterior_and_a_radius_is_not(kind):
    plain, zero, flat = (predicted(train(build(kind, size))) for size in (None, 0, 1))
    assert_same(zero, plain)
    assert not torch.allclose(flat, plain, atol=1e-6)


@every_posterior
def test_both_ways_to_step_agree_and_statistics_advance_once(kind):
    one, other = train(build(kind)), train(build(kind), with_passes=True)
    assert_same(one.state_dict(), other.state_dict())
    assert one.model[1].num_batches_tracked == (3 if "ensemble" in kind else 6)


@every_posterior
@pytest.mark.parametrize("way", ["file", "state_dict", "pickle"])
def test_a_stored_posterior_continues_bit_for_bit(kind, way):
    half = train(build(kind), range(2))
    if way == "file":
        again = build(kind, seed=9).load(half.save("folder/posterior.safetensors"))
    elif way == "pickle":
        again = pickle.loads(pickle.dumps(half))
    else:
        torch.save(half.state_dict(), "state.pt")
        (again := build(kind, seed=9)).load_state_dict(torch.load("state.pt"))
    whole = train(build(kind))
    assert_same(train(again, range(2, 6)).state_dict(), whole.state_dict())
    assert_same(predicted(again), predicted(whole))


@every_posterior
def test_a_file_of_format_1_opens(kind):
    posterior = build(kind, seed=9).load(
        FIXTURES / "posteriors-v1" / f"{kind}.safetensors".replace(" ", "-")
    )
    expected = json.loads((FIXTURES / "posteriors-v1" / "means.json").read_text())[kind]
    found = posterior.predict(X[:2], 100).probabilities
    np.testing.assert_allclose(found, expected, atol=0.03)
    train(posterior, range(1))


@pytest.mark.parametrize("way", ["file", "state_dict"])
def test_an_older_format_is_migrated_once_and_a_newer_refused(way, monkeypatch):
    def later(stored):
        return stored | {"state": stored["state"] | {"steps": stored["state"]["steps"] + 100}}

    old, new = train(build("sgld"), range(2)), build("sgld")
    state, path = old.state_dict(), old.save("file")
    with monkeypatch.context() as patch:
        patch.setitem(MIGRATIONS, "posterior", [*MIGRATIONS["posterior"], later])
        new.load(path) if way == "file" else new.load_state_dict(state)
        newer = new.state_dict()
    assert newer["posterior"]["state"]["steps"] == 102
    with pytest.raises(InputError, match="newer boldsam"):
        old.load_state_dict(newer)


@every_posterior
def test_drawing_is_seeded_and_leaves_no_trace(kind):
    posterior = train(build(kind))
    before, random_state = copy.deepcopy(posterior.state_dict()), torch.get_rng_state()
    outputs = []
    for index in (0, 1, 0):
        with pytest.raises(KeyError), posterior.draw(index) as model:
            assert model is posterior.model and not model[1].training
            outputs.append(model(X).softmax(1).detach())
            raise KeyError
    assert_same(outputs[2], outputs[0])
    assert not torch.equal(outputs[1], outputs[0])
    assert posterior.sharpness(lambda: F.cross_entropy(model(X), Y), EuclideanBall(0.1)) > 0
    assert_same(posterior.state_dict(), before)
    assert_same(torch.get_rng_state(), random_state)
    assert all(module.training for module in model.modules()) and not model[5]._forward_pre_hooks


@every_posterior
def test_predict_averages_the_draws_probabilities(kind):
    posterior, outputs = train(build(kind)), []
    found = posterior.predict([(X[:9], Y[:9]), (X[9:], Y[9:])], 3)
    for index in range(found.draws):
        with posterior.draw(index) as model, torch.no_grad():
            outputs.append(torch.cat([model(X[:9]), model(X[9:])]).softmax(1))
    np.testing.assert_allclose(found.probabilities, torch.stack(outputs).mean(0), atol=1e-6)
    assert found.draws == (2 if "ensemble" in kind else 3) and found.epistemic.max() > 0


@every_posterior
def test_an_error_in_a_pass_leaves_the_weights_in_place(kind):
    posterior = build(kind)
    before = [p.detach().clone() for p in posterior.model.parameters()]
    for number in passes(posterior):
        posterior.model(X).sum().backward()
        if number:
            break
    assert_same([p.detach() for p in posterior.model.parameters()], before)
    with pytest.raises(TrainingError, match="missing a pass"):
        posterior.step()


@pytest.mark.parametrize("kind", ["sgvb", "sgvb-lrt", "mc-dropout", "bernoulli"])
def test_a_gradient_taken_outside_the_draw_is_refused(kind):
    posterior = build(kind, None)
    posterior.model(X).sum().backward()
    with pytest.raises(TrainingError, match="missing a pass"):
        posterior.step()


@every_posterior
def test_a_scaler_changes_nothing(kind):
    def stepped(scaler):
        posterior = build(kind)
        for _ in range(2):
            posterior.zero_grad()
            for _ in passes(posterior):
                scaler.scale(F.cross_entropy(posterior.model(X), Y)).backward()
            scaler.step(posterior.optimizer)
            scaler.update()
        return posterior.state_dict()

    assert_same(*(stepped(torch.amp.GradScaler("cpu", enabled=on)) for on in (True, False)))


@pytest.mark.parametrize("kind", ["sgld", "swag", "ensemble"])
def test_predicting_before_any_sample_is_an_error(kind):
    with pytest.raises(TrainingError, match="has been collected yet"):
        train(build(kind), range(1)).predict(X)


@pytest.mark.parametrize("kind", ["sgld", "swag"])
def test_a_diverged_chain_is_an_error(kind):
    posterior = build(kind)
    posterior.optimizer.param_groups[0].update(lr=1000, weight_decay=1)
    with pytest.raises(TrainingError, match=r"chain has diverged by step .* lower lr"):
        train(posterior, range(100))


def test_memory_does_not_grow_with_the_draws():
    posterior, x, peaks = build("sgvb"), X.repeat(64, 1, 1, 1), []
    for draws in (2, 4, 64):
        tracemalloc.start()
        posterior.predict(x, draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_each_draw_gets_running_statistics_of_its_own():
    posterior = train(build("bernoulli"))
    posterior.refresh = iter([X])
    for model in posterior.models(2):
        torch.testing.assert_close(model[1].running_mean, model[0](X).mean((0, 2, 3)))


def test_a_norm_that_trained_in_eval_mode_keeps_its_statistics():
    posterior = build("swag")
    posterior.model[1].eval()
    again = build("swag").load(train(posterior).save("file"))
    assert not next(again.models()).get_buffer("1.running_mean").any()


def test_a_failed_refresh_leaves_the_norm_as_it_was():
    posterior = train(build("swag"))
    posterior.refresh = X[:, :1]
    with pytest.raises(RuntimeError):
        posterior.predict(X)
    assert posterior.model[1].momentum == 0.1 and posterior.model[1].num_batches_tracked == 6


def test_a_model_that_ends_in_a_softmax_gets_no_second_one():
    plain, ending = (train(build("sgvb")) for _ in range(2))
    ending.model.append(nn.Softmax(1))
    torch.testing.assert_close(predicted(ending), predicted(plain), atol=1e-6, rtol=0)


def test_the_models_zero_grad_is_enough():
    usual, other = (build("sgvb-lrt", None) for _ in range(2))
    other.zero_grad = other.model.zero_grad
    assert_same(train(other).std, train(usual).std)


def test_a_models_own_dropout_stays_on():
    model = nn.Sequential(nn.Linear(3, 50), nn.Dropout(0.5), nn.Linear(50, 2))
    assert bayes.MCDropout(model).predict(torch.ones(1, 3)).epistemic[0] > 1e-4


def test_an_ensemble_takes_models_trained_elsewhere_and_keeps_them_as_bits():
    members = [network(True).eval() for _ in range(3)]
    ensemble = bayes.Ensemble(network(True))
    for member in members:
        ensemble.collect(member)
    expected = torch.stack([member(X).softmax(1) for member in members]).mean(0).detach()
    np.testing.assert_allclose(ensemble.predict(X).probabilities, expected, atol=1e-6)
    assert (
        ensemble.state_dict()["posterior"]["state"]["samples"][0]["3.weight"]["packed"].nbytes == 16
    )
    with pytest.raises(InputError, match="does not fit"):
        ensemble.collect(network())


def test_a_restart_draws_new_weights_and_keeps_frozen_ones():
    model = network()
    model[0].weight.requires_grad_(False)
    ensemble, start = bayes.Ensemble(model), copy.deepcopy(model)
    train(ensemble, range(3))
    assert torch.equal(model[0].weight, start[0].weight) and not ensemble.optimizer.state
    assert (model[3].weight - start[3].weight).abs().mean() > 0.05


def test_a_restart_draws_attention_and_positions_anew():
    vit = create_model("vit", input_shape=(1, 4, 4), width=8)
    model = nn.ModuleList([vit, nn.MultiheadAttention(4, 1)])
    before = [vit.position.clone(), model[1].in_proj_weight.clone()]
    bayes.Ensemble(model).restart()
    assert not any(map(torch.equal, before, [vit.position, model[1].in_proj_weight]))


def attention():
    model = nn.MultiheadAttention(4, 1)
    posterior, x = bayes.SGVB(model, 1, local=True), torch.randn(3, 4)
    posterior.step(lambda: model(x, x, x)[0].sum().backward())


def cyclic():
    posterior = build("sgld")
    torch.optim.lr_scheduler.CyclicLR(posterior.optimizer, 0.01, 0.02)
    train(posterior)


def twice():
    optimizer = BOLD(model := network(True))
    return [bayes.Ensemble(model, optimizer) for _ in range(2)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bayes.SGVB(network(True), 1), "use Bernoulli"),
        (lambda: bayes.SWAG(network(True)), "use Bernoulli"),
        (lambda: bayes.Bernoulli(network(), 1), "no trainable Boolean"),
        (lambda: bayes.SGLD(network().parameters(), 1), "model itself"),
        (lambda: bayes.SGLD(network(), 0), "data_weight"),
        (lambda: bayes.SGLD(network(), 1, probe=0.05), "must be a Probe"),
        (lambda: bayes.SGLD(network(), 1, probe=HammingBall(3)), "use EuclideanBall"),
        (lambda: bayes.Bernoulli(network(True), 1, probe=HammingBall(999)), "above the model's"),
        (lambda: bayes.Bernoulli(network(True), 1, prior=1.0), "between 0 and 1"),
        (lambda: bayes.MCDropout(network()), "no Dropout"),
        (lambda: bayes.MCDropout(network(True), rate=0.1), "pass BOLD"),
        (lambda: build("mc-dropout").models(), "masks, not weights"),
        (lambda: train(bayes.SWAG(network(), thin=1)).predict(X), "posterior.refresh"),
        (lambda: build("sgld").load(build("swag").save("file")), "saved by SWAG"),
        (lambda: build("swag-diag").load(build("swag").save("file")), "rank=20"),
        (lambda: bayes.SGVB(nn.Linear(2, 1), 1).predict(torch.ones(1, 2)), "each class"),
        (
            lambda: bayes.SWAG(
                m := network(), SAM(m, torch.optim.SGD(m.parameters())), probe=EuclideanBall()
            ),
            "own probing",
        ),
        (attention, "without local"),
        (twice, "already serves"),
        (cyclic, "cycle_momentum=False"),
        (lambda: build("sgvb").predict((X, Y)), "one tensor, or as batches"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.gpu
@every_posterior
def test_on_cuda(kind):
    model = network(kind.startswith("b")).cuda()
    posterior = KINDS[kind](model, probe=HammingBall(5) if kind[0] == "b" else EuclideanBall())
    for _ in range(4):
        posterior.zero_grad()
        for _ in passes(posterior):
            F.cross_entropy(model(X.cuda()), Y.cuda()).backward()
        posterior.step()
    if isinstance(posterior, bayes.Ensemble):
        posterior.collect()
    assert posterior.predict(X).probabilities.shape == (16, 3)
