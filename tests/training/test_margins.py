"""The record of each training example's margin."""

import numpy as np
import pytest
import torch
from support import Interrupt, assert_same_run
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.store import StoredRun
from boldsam.training import _margins

SMALL = {"epochs": 3, "width": 16, "train_size": 200, "quiet": True}


@pytest.mark.parametrize("settings", [{}, {"balance": True}, {"mixup": 0.4}, {"batch_parts": 2}])
def test_a_margin_is_the_mean_over_the_steps_that_held_its_example(settings, monkeypatch):
    monkeypatch.setattr(_margins, "_FULL_SHARE", 1e-9)  # So that all epochs count alike.
    monkeypatch.setattr(_margins, "_FIRST_WEIGHT", 1)
    count = 24
    part = Examples(np.eye(count, dtype=np.float32), np.arange(count) % 4 % 3)
    test = Examples(-part.inputs, part.labels)
    data, model = Data(part, test, "abc", standardize=False), nn.Linear(count, 3)
    seen = [[] for _ in range(count)]

    def watch(layer, x, outputs):
        rows = x[0].argmax(1).tolist() if layer.training else ()  # Of a blend, the larger share.
        for row, logits in zip(rows, outputs.tolist(), strict=False):
            seen[row].append(logits.pop(part.labels[row]) - max(logits))

    model.register_forward_hook(watch)
    plain = {"epochs": 3, "batch_size": 8, "validation": 0, "method": "fp", "copies": "apart"}
    run = StoredRun(boldsam.train(model=model, data=data, quiet=True, **plain, **settings))
    expected = [np.mean(seen[row] or np.nan) for row in run.split(data).train]
    np.testing.assert_allclose(run.margins(), expected, rtol=1e-3, atol=1e-5)
    assert np.nanstd(expected) > 0.01


def test_the_first_epoch_and_those_with_few_errors_count_for_less():
    class Scripted(nn.Linear):
        """Gives 3 of 10 examples a margin of −1 in the second epoch, and else all one of 9."""

        steps = 0

        def forward(self, x):
            self.steps += self.training
            margins = torch.where(x.argmax(1) < 6, -1.0, 1.0) if self.steps == 2 else 9
            return 0 * super().forward(x) + (x[:, ::2].sum(1) * 2 - 1).mul(margins).outer(half)

    half, part = torch.tensor([0.5, -0.5]), Examples(np.eye(20), np.arange(20) % 2)
    data = Data(part, Examples(-part.inputs, part.labels), "ab", standardize=False)
    plain = {"epochs": 3, "batch_size": 20, "validation": 0, "method": "fp", "copies": "apart"}
    run = StoredRun(boldsam.train(model=Scripted(20, 2), data=data, quiet=True, **plain))
    later = 1.001 * (1 / 20 / 0.2) ** 3
    expected = (np.where(run.split(data).train < 6, -1, 1) + 9 * later) / (1 + later)
    np.testing.assert_allclose(run.margins(), expected, rtol=1e-3)


def test_recording_moves_no_bit_and_a_resumed_run_has_the_same_margins(monkeypatch):
    whole = boldsam.train(out="whole", **SMALL)
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(out="broken", callbacks=[Interrupt(3)], **SMALL)
    assert StoredRun("broken").margins().shape == (200,)
    boldsam.train(out="broken", resume=True, callbacks=[Interrupt()], quiet=True)
    np.testing.assert_array_equal(StoredRun("broken").margins(), StoredRun(whole).margins())
    assert (whole.path / "margins.safetensors").stat().st_size < 2 * 200 + 400

    monkeypatch.setattr(_margins.Margins, "on_step_end", lambda self, state: None)
    without = boldsam.train(out="whole", overwrite=True, **SMALL)
    assert_same_run(without, boldsam.Run("broken"))
    assert StoredRun(without).margins() is None


def test_a_model_that_ends_in_a_softmax_gets_the_margins_of_its_logits():
    found = []
    for last in (nn.Identity(), nn.Softmax(1)):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), last)
        run = boldsam.train(model=model, method="fp", epochs=1, train_size=128, quiet=True)
        found.append(StoredRun(run).margins())
    np.testing.assert_allclose(*found, atol=0.01)
