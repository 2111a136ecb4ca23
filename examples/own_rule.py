"""A flip rule of your own, which BOLDSAM makes flat."""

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


run = boldsam.train(epochs=10, optimizer=lambda model: BOLDSAM(model, lr=0.1, rule=Votes()))
accuracy = run.result["accuracy"]
print(f"test accuracy {accuracy:.1%}")
