"""`BOLDSAM(probe=...)` with a `Probe`. The contract suite runs one too."""

import pytest
import torch
from optimizer_cases import Case, Loudest
from support import assert_same
from torch import nn

from boldsam.bayes import Ensemble
from boldsam.errors import InputError
from boldsam.nn import BoolLinear
from boldsam.optim import BOLDSAM, EuclideanBall, HammingBall, Probe, passes


class Fixed(Probe):
    def __init__(self, bits=(), offsets=()):
        self.answers = bits, {} if offsets == () else offsets

    def bits(self, weights):
        return self.answers[0]

    def offsets(self, parameters, scales=None):
        return self.answers[1]


def with_options(**options):
    case = Case("bold")
    case.optimizer = BOLDSAM(case.model, **options)
    return case


def ones():
    """Two layers of three bits, and two real weights."""
    model = nn.ModuleList([BoolLinear(3, 1), BoolLinear(3, 1), nn.Linear(2, 1, bias=False)])
    for parameter in model.parameters():
        parameter.data.fill_(1)
    return model


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters())


def probed_point(model, optimizer):
    """One step on the sum of the weights, in which every bit wants to flip."""
    optimizer.zero_grad()
    for _ in passes(optimizer):
        seen = flat(model).tolist()
        flat(model).sum().backward()
    optimizer.step()
    return seen


@pytest.mark.parametrize("options", [{"k": 5}, {"k": 0.1, "rho": 0.05, "split": "layers"}])
def test_a_hamming_ball_is_its_k_rho_and_split(options):
    class Subclass(HammingBall):
        pass

    plain = with_options(**options).train(8)
    ball, own = (with_options(probe=kind(**options)).train(8) for kind in (HammingBall, Subclass))
    assert_same(ball.state(), plain.state())
    assert_same(own.model.state_dict(), plain.model.state_dict())
    assert ball.optimizer.k == own.optimizer.k == plain.optimizer.k
    ball.optimizer.k = 3
    assert ball.train(1).optimizer.last_step.probe_flips == 3


def test_a_euclidean_ball_moves_the_real_parameters_alone():
    ball, plain = with_options(probe=EuclideanBall(0.1)), with_options(k=0, rho=0.1)
    assert_same(ball.train(4).model.state_dict(), plain.train(4).model.state_dict())


@pytest.mark.parametrize(
    "bits",
    [
        [4, 0, 4],
        {0, 4},
        torch.tensor([[4], [0]], dtype=torch.int32),
        torch.tensor([4, 0]).numpy(),
        torch.arange(6) % 4 == 0,
    ],
)
def test_its_bits_flip_for_the_pass_and_are_held_back_in_the_step(bits):
    model = ones()
    optimizer = BOLDSAM(model, lr=5, real_lr=0, probe=Fixed(bits, {0: torch.tensor(0.5)}))
    assert probed_point(model, optimizer) == [-1, 1, 1, 1, -1, 1, 1.5, 1.5]
    assert flat(model).tolist() == [1, -1, -1, -1, 1, -1, 1, 1]
    assert optimizer.k == optimizer.last_step.probe_flips == 2


def test_frozen_weights_are_not_probed():
    model = ones()
    optimizer = BOLDSAM(model, probe=Fixed([2, 3], {0: torch.ones(1, 2)}))
    model[0].requires_grad_(False), model[2].requires_grad_(False)
    assert probed_point(model, optimizer) == [1, 1, 1, -1, 1, 1, 1, 1] and optimizer.k == 1


def test_a_random_probe_draws_anew_in_each_step():
    class Random(Probe):
        def bits(self, weights):
            return torch.randperm(6)[:3]

    model = ones()
    optimizer = BOLDSAM(model, lr=0, real_lr=0, probe=Random())
    assert len({tuple(probed_point(model, optimizer)) for _ in range(6)}) > 2


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        *(
            (Fixed(bits), r"Fixed\.bits .* 6 bits")
            for bits in ([6], [-1], [0.5], [True], None, "0")
        ),
        *(
            (Fixed(offsets=offsets), r"Fixed\.offsets .* 1 `parameters`")
            for offsets in (None, [1], {1: torch.ones(2)}, {0: torch.ones(3)}, {0: 0.5})
        ),
    ],
)
def test_a_wrong_answer_gets_one_line_and_moves_nothing(probe, message):
    model = ones()
    with pytest.raises(InputError, match=message) as caught:
        probed_point(model, BOLDSAM(model, probe=probe))
    assert "\n" not in str(caught.value) and flat(model).tolist() == [1] * 8


def test_its_plain_attributes_are_stored():
    probe, ball = Loudest(1), EuclideanBall(0.1)
    for stored, own in [(Loudest(3), probe), (EuclideanBall(0.3), ball)]:
        state, again = with_options(probe=stored).train(1).state()[1], with_options(probe=own)
        again.optimizer.load_state_dict(state)
        assert_same(again.state()[1], state)
    assert probe.count == 3 and ball.rho == 0.1


def test_an_ensemble_of_boolean_members_takes_it():
    model = ones()
    assert probed_point(model, Ensemble(model, probe=Fixed([1])))[:3] == [1, -1, 1]


def load(saved_by, loaded_by):
    BOLDSAM(ones(), probe=loaded_by).load_state_dict(BOLDSAM(ones(), probe=saved_by).state_dict())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: BOLDSAM(ones(), 2, probe=Fixed()), "leave out k, rho and split"),
        (lambda: BOLDSAM(ones(), rho=0.1, probe=HammingBall(1)), "leave out k, rho and split"),
        (lambda: BOLDSAM(ones(), split="layers", probe=Fixed()), "leave out k, rho and split"),
        (lambda: BOLDSAM(ones(), probe=Fixed), "must be a Probe"),
        (lambda: BOLDSAM(ones(), probe=HammingBall(7)), "above the model's 6"),
        (lambda: setattr(BOLDSAM(ones(), probe=Fixed()), "k", 2), "change the probe"),
        (lambda: load(Fixed(), "fresh"), "the probe Fixed, not HammingBall"),
        (lambda: load("previous", Fixed()), "the probe HammingBall, not Fixed"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
