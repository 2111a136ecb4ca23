"""Every optimizer, on a small model."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from boldsam.nn import (
    BoolConv2d,
    BoolLinear,
    LatentConv2d,
    LatentLinear,
)
from boldsam.optim import BOLD, BOLDSAM, SAM, Bop, ExponentialDecay, FlipRule, Probe, passes


class Votes(FlipRule):
    """A user's rule, with whole-number state that a cast to float would show up in."""

    def propose(self, weight, grad, state, lr):
        votes = state.setdefault("votes", torch.zeros_like(weight, dtype=torch.int8))
        votes.copy_((votes + 1) * (weight * grad > 0))
        return votes >= 2


class Loudest(Probe):
    """A user's probe: each layer's bits of largest |g|, in no order, and a step for one real."""

    def __init__(self, count=2):
        self.count = count

    def bits(self, weights):
        found, start = [], 0
        for weight in weights:
            if weight.grad is not None:
                order = weight.grad.abs().flatten().argsort(descending=True, stable=True)
                found += (order[: self.count] + start).tolist()
            start += weight.numel()
        return found[::-1] + found[:1]

    def offsets(self, parameters, scales=None):
        live = [at for at, parameter in enumerate(parameters) if parameter.grad is not None]
        return {live[-1]: parameters[live[-1]].grad.sign() / 64}


# Name: (passes a step, how to make it).
OPTIMIZERS = {
    "bold": (1, BOLD),
    "bop": (1, lambda model: Bop(model, 0.1)),
    "bold-sam": (2, lambda model: BOLDSAM(model, 5)),
    "single": (2, lambda model: BOLDSAM(model, 5, rule="single")),
    "own-rule": (2, lambda model: BOLDSAM(model, 5, rule=Votes())),
    "own-probe": (2, lambda model: BOLDSAM(model, probe=Loudest())),
    "rho-decay": (2, lambda model: BOLDSAM(model, ExponentialDecay(20, 0.2), rho=0.05)),
    "previous": (1, lambda model: BOLDSAM(model, 5, probe="previous", rho=0.05)),
    "sam": (2, lambda model: SAM(model, torch.optim.AdamW(model.parameters(), 0.01), 0.5)),
    "asam": (2, lambda m: SAM(m, torch.optim.SGD(m.parameters(), 0.1, 0.9), 0.5, adaptive=True)),
}


class Case:
    def __init__(self, name, norm=True, dropout=0.0):
        torch.manual_seed(0)
        latent = name in ("sam", "asam")
        conv, linear = (LatentConv2d, LatentLinear) if latent else (BoolConv2d, BoolLinear)
        self.model = nn.Sequential(
            conv(3, 4, 3, binarize_input=False),
            nn.BatchNorm2d(4) if norm else nn.Identity(),
            nn.Flatten(),
            linear(16, 12),
            nn.Dropout(dropout),
            nn.Linear(12, 3),
        )
        self.name = name
        self.passes, make = OPTIMIZERS[name]
        self.optimizer = make(self.model)
        # Eighths, so that a batch's first counts do not depend on how it is divided.
        self.x, self.y = torch.randint(-8, 8, (16, 3, 4, 4)) / 8, torch.randint(3, (16,))

    def loss(self, rows=slice(None)):
        return F.cross_entropy(self.model(self.x[rows]), self.y[rows])

    def closure(self):
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        return loss

    def run_passes(self, factors=(1,)):
        """One loop over the passes for each factor of the loss."""
        self.optimizer.zero_grad()
        for factor in factors:
            for _ in passes(self.optimizer):
                (self.loss() * factor).backward()

    def train(self, steps):
        for _ in range(steps):
            self.optimizer.step(self.closure)
        return self

    def state(self):
        return copy.deepcopy([self.model.state_dict(), self.optimizer.state_dict()])
