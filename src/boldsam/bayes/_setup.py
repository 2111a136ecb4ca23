"""Check the model and optimizer that a posterior is given, and wrap the optimizer in its probe."""

import torch
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import binary_weights
from boldsam.optim import Probe
from boldsam.optim.hooks import StepHooks
from boldsam.optim.probing import ProbingOptimizer
from boldsam.optim.sam import Probed, refuse_boolean_weights


def trainable(model: nn.Module, posterior: str) -> dict[str, nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise InputError(f"{posterior} takes the model itself, not its parameters")
    if not (parameters := {n: p for n, p in model.named_parameters() if p.requires_grad}):
        raise InputError(f"{posterior} found no trainable parameter in the model")
    return parameters


def real_parameters(model: nn.Module, posterior: str) -> dict[str, nn.Parameter]:
    parameters = trainable(model, posterior)
    if name := next((name for name in binary_weights(model) if name in parameters), None):
        raise InputError(
            f"{posterior} is for real weights, and {name!r} is binary: use Bernoulli for Boolean "
            "weights, Ensemble for any, or freeze the bits"
        )
    return parameters


def users_optimizer(
    model: nn.Module, optimizer: torch.optim.Optimizer | None, probe: Probe | None, posterior: str
) -> ProbingOptimizer:
    parameters = trainable(model, posterior)
    if optimizer is None:
        optimizer = torch.optim.AdamW(parameters.values())
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"{posterior} takes a model and a torch optimizer, not {optimizer!r}")
    if not isinstance(optimizer, ProbingOptimizer):
        refuse_boolean_weights(model, optimizer, "pass BOLD or BOLDSAM")
        return Probed(model, optimizer, probe)
    if probe is not None:
        raise InputError(
            f"{type(optimizer).__name__} does its own probing: leave out probe=, and give the "
            "radius to SAM or BOLDSAM"
        )
    if type(optimizer._hooks) is not StepHooks:
        raise InputError("this optimizer already serves a posterior: make another")
    return optimizer
