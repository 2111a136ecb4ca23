"""A probe of your own: the second pass meets random bit faults, and not the worst ones.

On the command line: boldsam train --method examples/own_probe.py:under_faults
"""

import torch

import boldsam
from boldsam.optim import BOLDSAM, Probe


class RandomFaults(Probe):
    """Flips each bit with chance `rate`. A probe may also read each weight's `.grad`."""

    def __init__(self, rate):
        self.rate = rate

    def bits(self, weights):
        count = sum(weight.numel() for weight in weights)
        return (torch.rand(count) < self.rate).nonzero().flatten()


def under_faults(model, lr=0.1, real_lr=0.003, rate=0.01):
    return BOLDSAM(model, lr=lr, real_lr=real_lr, probe=RandomFaults(rate))


if __name__ == "__main__":
    accuracy = boldsam.train(epochs=4, optimizer=under_faults, quiet=True).result["accuracy"]
    print(f"test accuracy {accuracy:.1%}")
