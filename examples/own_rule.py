"""A flip rule of your own, which BOLDSAM makes flat, set against BOLD-SAM's.

On the command line: boldsam train --method examples/own_rule.py:flat_votes --set lr=0.05
"""

import torch

import boldsam
from boldsam.optim import BOLDSAM, FlipRule


class Votes(FlipRule):
    """Each batch votes for or against flipping a bit, and a clear lead flips it."""

    def propose(self, weight, grad, state, lr):
        lead = state.setdefault("lead", torch.zeros_like(weight))
        lead.add_((weight * grad).sign(), alpha=lr).clamp_(min=0)
        return lead >= 1

    def settle(self, flips, state):
        state["lead"][flips] = 0


def flat_votes(model, lr=0.1, k=0.0001, real_lr=0.003):
    return BOLDSAM(model, k, lr, real_lr, rule=Votes())


def compare():
    """One seed gives both the same first signs, split and batches."""
    for name, optimizer in [("bold-sam", None), ("votes", flat_votes)]:
        result = boldsam.train(epochs=8, optimizer=optimizer, quiet=True).result
        print(f"{name}: test accuracy {result['accuracy']:.1%}, NLL {result['nll']:.3f}")
    return result["accuracy"]


if __name__ == "__main__":
    accuracy = compare()
