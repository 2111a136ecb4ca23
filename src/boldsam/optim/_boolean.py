"""Optimizers that flip Boolean weights, and give the real parameters Adam."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from boldsam._core.checks import check_name
from boldsam.errors import InputError, TrainingError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.nn.internal import is_queued, masks_by_layer, require_bits, split_by_layer
from boldsam.optim._balls import SPLITS, HammingBall, aim, visiting
from boldsam.optim._probes import gradient
from boldsam.optim._probing import ProbingOptimizer, Target
from boldsam.optim._radius import (
    Radius,
    TargetSharpness,
    bits_at,
    check_non_negative,
    from_plain_data,
    to_plain_data,
)
from boldsam.optim._rules import Accumulate, FlipRule, LayerStep, Momentum, Single


class BOLDSAM(ProbingOptimizer):
    """Flips bits by the gradient at the worst neighbour within Hamming distance k.

    Group 0 holds the Boolean weights. Group 1 holds the real parameters, which take AdamW from
    the same pass.

    Args:
        model: A model with Boolean layers.
        k: The radius. An int counts bits, a float below 1 is a share of the trainable bits, and a
            function, such as `ExponentialDecay`, gives either from the number of steps taken.
            `"auto"` is `TargetSharpness()`.
        lr: η of the accumulator, or whatever the rule makes of it.
        real_lr: Adam's rate.
        normalize: Divide each layer's gradient by its running root mean square, so that one η
            fits every layer. False is the published accumulator, which needs η from about 10 to
            1000.
        rule: `"accumulate"`, `"single"` (one bit a step), or a `FlipRule`.
        probe: `"fresh"` takes two passes a step. `"previous"` takes one, aimed by the last step's
            gradient: refresh the running statistics before evaluating.
        rho: Above 0, the probe also moves the real parameters this far up their gradient.
        split: `"global"` picks the k bits from all layers together. `"layers"` gives each layer a
            part of k in proportion to its size.
        betas: Adam's.
        eps: Adam's.
        weight_decay: Decoupled decay of the real parameters.
    """

    def __init__(
        self,
        model: nn.Module,
        k: Radius | str = 0.001,
        lr: float = 0.2,
        real_lr: float = 1e-2,
        *,
        normalize: bool = True,
        rule: str | FlipRule = "accumulate",
        probe: str = "fresh",
        rho: float = 0.0,
        split: str = "global",
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        bits = _claim_bits(model, type(self).__name__)
        check_name("probe", probe, ("fresh", "previous"))
        check_name("split", split, SPLITS)
        check_non_negative(lr=lr, real_lr=real_lr, rho=rho, eps=eps, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise InputError(f"betas must be two numbers from 0 to below 1, not {betas}")
        if not isinstance(rule, FlipRule):
            check_name("rule", rule, ("accumulate", "single"))
            rule = Single() if rule == "single" else Accumulate(normalize)
        real = [p for name, p in model.named_parameters() if name not in bits]
        groups: list[dict[str, Any]] = [{"params": list(bits.values()), "lr": lr}, {"params": real}]
        super().__init__(
            groups, {"lr": real_lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        self._attach(model, probe)
        self._rule, self._rho, self._split = rule, rho, split
        self.k = k

    @property
    def k(self) -> int:
        """The next probe's radius, in bits. Assign a count, a share or a schedule to change it."""
        return self._bits_of(self._radius)

    @k.setter
    def k(self, radius: Radius | str) -> None:
        if isinstance(radius, str):
            check_name("k", radius, ("auto",))
            radius = TargetSharpness()
        if isinstance(radius, TargetSharpness) and self._probe != "fresh":
            raise InputError('k = "auto" steers by the losses of two passes: use probe = "fresh"')
        self._bits_of(radius)
        self._radius = radius

    def _bits_of(self, radius: Radius) -> int:
        return bits_at(radius, int(self._steps) if callable(radius) else 0, self._trainable_bits())

    def _trainable_bits(self) -> int:
        return sum(weight.numel() for weight in self._bits() if weight.requires_grad)

    def _bits(self) -> list[nn.Parameter]:
        return self.param_groups[0]["params"]

    def _reals(self) -> list[nn.Parameter]:
        return self._parameters()[len(self._bits()) :]

    def _has_radius(self) -> bool:
        return self.k > 0 or self._rho > 0

    def _aim(self) -> Target:
        ball = HammingBall(self.k, rho=self._rho, split=self._split)
        return aim(ball, self._bits(), self._reals())

    def _visit(self, target: Target) -> AbstractContextManager[Any]:
        return visiting(self._model, self._reals(), target, is_trusted=True)

    def _probe_flips(self, target: Target) -> int:
        return len(target["bits"])

    def _shares_target(self) -> bool:
        return isinstance(self._rule, Single)

    def _must_read_step(self) -> bool:
        # A rule of the user's may count its steps in attributes, which cannot be taken back.
        return callable(self._radius) or type(self._rule) not in (Accumulate, Momentum, Single)

    def _steer(self, losses: Sequence[float | Tensor]) -> None:
        if not (isinstance(self._radius, TargetSharpness) and self.k):
            return
        if not losses:
            raise TrainingError(
                "steering k needs the loss of both passes: call `optimizer.step(closure)` with a "
                "closure that returns the loss, or give a fixed k"
            )
        means = torch.tensor(list(map(float, losses)), dtype=torch.float64)
        self._ranks.average([means])
        loss, probed_loss = means.tolist()
        self._radius = self._radius._steered(loss, probed_loss, self._trainable_bits())

    def _bars_ascent(self) -> bool:
        """Ranks that held back different bits would end the step on different weights."""
        may_differ_in_k = self._ranks.wrapper is None and isinstance(self._radius, TargetSharpness)
        return not self._ranks.are_many or (self._shares_target() and not may_differ_in_k)

    def _update(self, target: Target | None) -> int | Tensor:
        none = torch.zeros(0, dtype=torch.int64)
        ascent = target["bits"] if target and self._bars_ascent() else none
        split = masks_by_layer if is_queued(self._bits()[0]) else split_by_layer
        layers = [
            LayerStep(weight.detach(), grad, self.state[weight], barred)
            for weight, barred in zip(self._bits(), split(ascent, self._bits()), strict=True)
            if (grad := gradient(weight)) is not None
        ]
        flips = self._rule._apply(layers, float(self.param_groups[0]["lr"]))
        for group in self.param_groups[1:]:
            self._adam(group)
        return flips

    def _adam(self, group: dict[str, Any]) -> None:
        parameters = [p for p in group["params"] if gradient(p) is not None]
        states = [self.state[p] for p in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
            if is_queued(parameter):
                state["step"] = state["step"].to(parameter.device)
        adam(
            parameters,
            [p.grad.to_dense() for p in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            capturable=any(map(is_queued, parameters)),
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )

    def _own_state(self) -> dict[str, Any]:
        plain = bool | int | float | str
        return super()._own_state() | {
            "k": to_plain_data(self._radius),
            "rho": self._rho,
            "split": self._split,
            "rule": type(self._rule).__name__,
            "rule_settings": {n: v for n, v in vars(self._rule).items() if isinstance(v, plain)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_split": "global"} | vars(self) | state)

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next step depends on, as tensors and plain data."""
        return super().state_dict() | {"boldsam": self._own_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue, bit for bit, from a `state_dict`."""
        own = self._own_state_in(state_dict, split="global")
        if own["rule"] != type(self._rule).__name__:
            raise InputError(
                f"this state was saved with the rule {own['rule']}, not {type(self._rule).__name__}"
            )
        radius = from_plain_data(own["k"], self._radius)
        saved = copy.deepcopy(state_dict["state"])
        super().load_state_dict(state_dict | {"state": saved})
        # torch has cast each tensor to its parameter's type, which ruins a rule's counters.
        for index, weight in zip(
            state_dict["param_groups"][0]["params"], self._bits(), strict=True
        ):
            if index in saved:
                self.state[weight] = {n: _beside(weight, v) for n, v in saved[index].items()}
        self._load_own_state(own)
        self._radius, self._rho, self._split = radius, own["rho"], own["split"]
        vars(self._rule).update(own["rule_settings"])


class BOLD(BOLDSAM):
    """Flips bits by the gradient at the current weights: `BOLDSAM` with no probe.

    It takes one pass a step, so a plain `backward()` and `step()` work too.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 0.2,
        real_lr: float = 1e-2,
        *,
        normalize: bool = True,
        rule: str | FlipRule = "accumulate",
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        adam: dict[str, Any] = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(model, 0, lr, real_lr, normalize=normalize, rule=rule, **adam)


class Bop(BOLD):
    """Keeps a ← (1 − γ)·a + γ·g, and flips where a·w > τ (Helwegen et al., 2019).

    `lr` is γ, so that a scheduler drives it, and `threshold` is τ. The rest is as in `BOLDSAM`.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 1e-3,
        real_lr: float = 1e-2,
        *,
        threshold: float = 1e-6,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        check_non_negative(threshold=threshold)
        if lr > 1:
            raise InputError(f"Bop's lr is the weight γ of a running mean, so at most 1, not {lr}")
        adam: dict[str, Any] = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(model, lr, real_lr, rule=Momentum(threshold), **adam)


def _claim_bits(model: nn.Module, optimizer: str) -> dict[str, nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise InputError(f"{optimizer} takes the model itself, not its parameters")
    bits = boolean_weights(model)
    if not bits:
        latent = " (latent layers train with a stock optimizer or SAM)" * bool(
            latent_weights(model)
        )
        raise InputError(
            f"{optimizer} found no Boolean weights{latent}: use boldsam.convert(model), "
            'or call create_model with weights="boolean"'
        )
    require_bits(bits)
    return bits


def _beside(weight: Tensor, value: Any) -> Any:
    """A stored tensor on the weight's device and, for the fused kernel, in its memory layout."""
    if not isinstance(value, Tensor):
        return value
    if value.shape == weight.shape:
        return torch.empty_like(weight, dtype=value.dtype).copy_(value)
    return value.to(weight.device)
