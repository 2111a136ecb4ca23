"""The default probe, which waits until a model memorises, and training for faults."""

from pathlib import Path

import pytest
import torch
from support import Interrupt, assert_same, assert_same_run, write_image_folders

import boldsam
from boldsam.nn import boolean_weights
from boldsam.training import Callback
from boldsam.training._as_needed import _Losses, share_after

NOISY = {"label_noise": 0.5, "train_size": 300, "epochs": 24, "validation": 0.3, "threads": 1}


def shares(train, validation, epochs=18):
    points = list(map(_Losses, range(1, 99), train, validation))
    return [share_after(points[:seen], epochs) for seen in range(1, len(points) + 1)]


def test_a_hand_worked_start_and_steering():
    train = [1, 1, 1, 0.8, 0.8, 0.8, 0.7, 0.7, 0.9]
    assert shares(train, [1] * 9) == pytest.approx([0] * 5 + [0.006, 0.0075, 0.009375, 0.0075])
    assert not any(shares(train, [1, 1, 1] + [0.99] * 6))  # Validation still gains.
    assert not any(shares([1, 1, 1] + [0.95] * 6, [1] * 9))  # Training has stalled too.
    assert not any(shares(train, [1] * 9, epochs=7))  # It is too late to help.


def test_until_then_it_is_bold_to_the_bit():
    default, plain = (
        boldsam.train(epochs=3, width=32, quiet=True, **keys) for keys in ({}, {"method": "bold"})
    )
    assert default.recipe["k"] == "as-needed"
    assert_same(boldsam.load(default).state_dict(), boldsam.load(plain).state_dict())


@pytest.mark.parametrize("keys", [{"k": 7}, {"method": "bold-sam"}])
def test_a_named_probe_is_on_from_the_start(keys):
    run = boldsam.train(epochs=1, width=128, quiet=True, **keys)
    assert run.history[0]["k"] > 0 and run.recipe.get("mix", 1) == 1


def test_under_noise_it_starts_says_so_and_resumes_exactly(capsys):
    run = boldsam.train(out="whole", **NOISY)
    first = next(epoch["epoch"] for epoch in run.history if epoch["k"])
    assert f"on from epoch {first}" in " ".join("".join(capsys.readouterr()).split())
    assert first > 6 and len({epoch["k"] for epoch in run.history}) > 2
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(out="cut", callbacks=[Interrupt(first + 2)], quiet=True, **NOISY)
    assert_same_run(boldsam.train(out="cut", resume=True, quiet=True), run)


def test_a_callback_that_sets_k_keeps_it():
    class Own(Callback):
        def on_start(self, state):
            state.optimizer.k = 20

    run = boldsam.train(epochs=2, width=32, mix=0.7, callbacks=[Own()], quiet=True)
    assert [epoch["k"] for epoch in run.history] == [20, 20] and run.recipe["k"] == "as-needed"


def test_hardening_is_not_left_waiting():
    with pytest.raises(boldsam.BoldsamError, match="harden probes from the start"):
        boldsam.train(harden=True, k="as-needed")


class Watch(Callback):
    """In each pass: the share of a layer's bits that are flipped, and whether a norm learns."""

    def on_start(self, state):
        self.seen, self.weight = [], next(iter(boolean_weights(state.model).values()))
        norm = next(m for m in state.model.modules() if hasattr(m, "running_mean"))

        def look(model, inputs):
            if torch.is_grad_enabled():
                self.seen.append(((self.weight != self.true).float().mean(), norm.training))

        state.model.register_forward_pre_hook(look)

    def on_step_start(self, state):
        self.true = self.weight.detach().clone()


def test_a_fault_rate_flips_bits_in_the_last_fifth_against_fixed_norms():
    keys = {"epochs": 5, "fault_rate": "10%", "width": 64, "quiet": True}
    run = boldsam.train(out="whole", callbacks=[watch := Watch()], **keys)
    usual = len(watch.seen) * 4 // 5
    assert all(learns and not share for share, learns in watch.seen[:usual])
    rates, learn = torch.tensor(watch.seen[usual:]).T
    assert not learn.any() and 0.04 < rates.mean() < 0.1 < rates.max() < 0.16
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(out="cut", callbacks=[Interrupt(5)], **keys)
    assert_same_run(boldsam.train(out="cut", resume=True, quiet=True), run)


def test_hardening_probes_throughout_and_less_against_fixed_norms():
    run = boldsam.train(epochs=5, harden=True, width=64, quiet=True, callbacks=[watch := Watch()])
    radii = [epoch["k"] for epoch in run.history]
    assert radii[0] == radii[3] == pytest.approx(3 * radii[4], abs=3) and radii[0] > 100
    assert watch.seen[0][1] and not watch.seen[-1][1]


def test_the_budget_model_is_hardened_in_every_other_step_until_its_norms_are_fixed():
    write_image_folders(Path("all"))
    keys = {"data": "all", "model": "resnet-budget", "stages": "16x1", "validation": 0}
    keys |= {"harden": True, "epochs": 5, "batch_size": 4, "quiet": True}
    run = boldsam.train(out="whole", callbacks=[watch := Watch()], **keys)
    usual = [0, 0.06, 0] * 6  # Three steps an epoch. A probed one has two passes.
    shares = [float(share) for share, _ in watch.seen]
    assert shares == pytest.approx(usual + [0, 0.015] * 3, abs=1e-3)
    assert [epoch["k"] for epoch in run.history] == [138] * 4 + [34]  # Of 2,304 bits.
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(out="cut", callbacks=[Interrupt(3)], **keys)
    assert_same_run(boldsam.train(out="cut", resume=True, quiet=True), run)
