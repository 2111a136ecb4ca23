"""A user's model need not end in one tensor of logits."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import Interrupt, assert_same, packed
from torch import nn

import boldsam
from boldsam.data import Data, Examples

ENDINGS = {
    "logits": lambda x, training: x,
    "softmax": lambda x, training: x.softmax(1),
    "log-softmax": lambda x, training: x.log_softmax(1),
    "softmax in eval mode": lambda x, training: x if training else x.softmax(1),
    "mean of softmaxes": lambda x, training: (x.softmax(1) + (x + 1).softmax(1)) / 2,
    "with features": lambda x, training: {"features": x[:, :2], "out": x} if training else x,
    "auxiliary": lambda x, training: (x, -x) if training else x,
}
ROWS = np.random.default_rng(0).normal(size=(160, 6)).astype("f")
ALL = Examples(ROWS, ROWS[:, :3].argmax(1))
DATA = Data(ALL.take(np.arange(120)), ALL.take(np.arange(120, 160)), "abc")


class Net(nn.Module):
    def __init__(self, ending="logits"):
        super().__init__()
        self.ending, self.layer = ending, nn.Linear(6, 3, bias=False)
        self.layer.weight.data = torch.linspace(-1, 1, 18).view(3, 6)

    def forward(self, x):
        return ENDINGS[self.ending](self.layer(x), self.training)


def train(out, ending="logits", **settings):
    model = Net(ending)
    shared = {"method": "fp", "epochs": 3, "lr": 0.05, "batch_size": 16, "quiet": True}
    return model, boldsam.train(model=model, data=DATA, out=out, **shared | settings)


@pytest.mark.parametrize("ending", list(ENDINGS)[1:-1])
def test_the_loss_the_scores_and_the_packed_file_are_those_of_the_logits(ending):
    (plain, expected), (model, run) = train("plain"), train("own", ending)
    torch.testing.assert_close(model.layer.weight, plain.layer.weight, atol=1e-4, rtol=0)
    assert run.result == pytest.approx(expected.result, abs=1e-4)
    scored = boldsam.evaluate(run, DATA, model=Net(ending))
    assert scored["nll"] == pytest.approx(expected.result["nll"], abs=1e-4)
    engine = packed(model, ROWS, preprocessing={"mean": 0, "std": 1, "columns": None})
    wanted = plain(torch.tensor(ROWS)).softmax(1).detach()
    np.testing.assert_allclose(engine.probabilities(ROWS), wanted, atol=1e-4)


def test_an_auxiliary_output_adds_its_share_to_the_loss():
    def by_hand(x, y):
        return F.cross_entropy(x, y) + 0.3 * F.cross_entropy(-x, y)

    (model, _), (plain, _) = train("own", "auxiliary", label_smoothing=0), train("b", loss=by_hand)
    assert_same(model.state_dict(), plain.state_dict())


def test_a_teacher_and_a_student_may_both_end_in_a_softmax():
    Path("nets.py").write_text(
        "from torch import nn\n\ndef make(soft=False):\n"
        "    return nn.Sequential(nn.Linear(6, 3), nn.Softmax(1) if soft else nn.Identity())\n"
    )
    students = []
    for soft in (False, True):
        settings = {"method": "fp", "epochs": 2, "soft": soft, "quiet": True}
        teacher = boldsam.train(model="nets.py:make", data=DATA, out=f"t{soft}", **settings)
        taught = {"teacher": teacher.path, "teacher_model": "nets.py:make"}
        students.append(train(f"s{soft}", "softmax" if soft else "logits", **taught)[0])
    torch.testing.assert_close(*(one.layer.weight for one in students), atol=1e-4, rtol=0)


def test_a_run_of_the_first_release_goes_on_with_the_loss_that_it_began_with():
    with pytest.raises(KeyboardInterrupt):
        train("old", "softmax", callbacks=[Interrupt(1)], label_smoothing=0)
    record = json.loads(Path("old/run.json").read_text())
    del record["own_model_rules"]
    Path("old/run.json").write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="began by taking its probabilities for logits"):
        resumed, _ = train("old", "softmax", callbacks=[Interrupt()], resume=True)
    twice_softmaxed, _ = train("then", "softmax", loss=F.cross_entropy)
    assert_same(resumed.state_dict(), twice_softmaxed.state_dict())
