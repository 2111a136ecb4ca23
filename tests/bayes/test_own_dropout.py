"""Every dropout that is on in training is on in a draw, and nothing else of training is."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from boldsam.bayes import MCDropout
from boldsam.nn.conversion._attention import SplitAttention


class Own(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.register_buffer("mean", torch.ones(8))

    def forward(self, x):
        return self.function(self.training, x, *self.layers)


def skipping(on, x):
    return x * x.new_empty(len(x), 1).bernoulli_(0.5) * 2 if on else x


def attending(on, x):
    x = x.view(-1, 1, 4, 2)
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5 * on).flatten(1)


def by_attention(on, x, layer):
    return layer(x, x, x)[0]


KINDS = {
    "functional": lambda: Own(lambda on, x: F.dropout(x, 0.5, on)),
    "stochastic depth": lambda: Own(skipping),
    "attention": lambda: Own(attending),
    "split attention": lambda: Own(by_attention, SplitAttention(nn.MultiheadAttention(8, 2, 0.5))),
    "rnn": lambda: Own(lambda on, x, rnn: rnn(x)[0], nn.GRU(8, 8, 2, dropout=0.5)),
    "called in training": lambda: Own(lambda on, x, drop: drop(x) if on else x, nn.Dropout()),
}


def drawn(posterior, x):
    with posterior.draw(0) as model:
        torch.manual_seed(1)
        return model(x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_a_draw_is_the_model_in_training_but_for_its_norms(kind):
    model, x = nn.Sequential(nn.Linear(8, 8), KINDS[kind](), nn.BatchNorm1d(8)), torch.randn(9, 8)
    posterior = MCDropout(model)
    first, second = drawn(posterior, x), drawn(posterior, x)
    assert not torch.equal(first, model.eval()(x))
    model[1].train()
    torch.manual_seed(1)
    assert torch.equal(first, model(x)) and torch.equal(first, second)


def test_a_module_that_drops_keeps_its_stored_statistics_and_gives_its_main_output():
    def forward(on, x, layer):
        x = F.batch_norm(layer(x), model.mean, model.mean, training=on)
        return (F.dropout(x, 0.5), -x) if on else x

    model, x = Own(forward, nn.Linear(8, 8)), torch.randn(9, 8)
    found, expected = drawn(MCDropout(model), x), model.eval()(x)
    assert 0.3 < (found == 0).float().mean() < 0.7
    assert torch.equal(found[found != 0], 2 * expected[found != 0])


def test_a_module_that_only_holds_a_dropout_stays_in_eval_mode():
    inner = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
    model, x = Own(lambda on, x, layer: layer(x) + (0 if on else 99), inner), torch.randn(9, 8)
    assert drawn(MCDropout(model), x).min() > 90


def test_dropout_is_found_in_a_block_that_the_first_call_skipped():
    def forward(on, x, block, layer):
        return x if on and torch.rand(()) < chance else block(x)

    chance, x = 1, torch.ones(9, 8)
    posterior = MCDropout(Own(forward, KINDS["functional"](), nn.Linear(8, 8)))
    assert torch.equal(drawn(posterior, x), x)
    chance = 0
    assert drawn(posterior, x).unique().tolist() == [0, 2]


def test_a_draw_has_the_softmax_of_eval_mode():
    def forward(on, x, layer):
        logits = layer(F.dropout(x, 0.5, on))
        return logits if on else logits.softmax(1)

    model, x = Own(forward, nn.Linear(8, 3)), torch.randn(9, 8)
    found = drawn(MCDropout(model), x)
    torch.manual_seed(1)
    assert torch.equal(found, model.train()(x).softmax(1))


def test_a_module_that_draws_from_another_generator_is_named():
    depth = Own(lambda on, x: x * (not on or random.random() < 0.5))
    with pytest.warns(UserWarning, match="^Own takes random numbers from Python or NumPy"):
        drawn(MCDropout(nn.Sequential(nn.Linear(8, 8), nn.Dropout(), depth)), torch.ones(2, 8))


def test_a_model_that_turns_out_to_drop_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match="drops nothing"):
        MCDropout(Own(lambda on, x, layer: layer(x), nn.Linear(8, 3))).predict(torch.ones(2, 8), 2)
