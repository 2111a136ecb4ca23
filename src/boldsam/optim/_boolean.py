"""The optimizers that flip Boolean weights, and train the real parameters with AdamW."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from boldsam._core.checks import check_name, check_non_negative, real
from boldsam.backends.modes import is_queued, is_rounding, use_kernels
from boldsam.errors import InputError, TrainingError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.nn.weights import masks_by_layer, require_bits, split_by_layer
from boldsam.optim._report import Losses
from boldsam.optim._rules import Accumulate, FlipRule, LayerStep, Momentum, Single
from boldsam.optim.ascent import gradient, gradients
from boldsam.optim.probes import SPLITS, EuclideanBall, HammingBall, Probe, check_probe
from boldsam.optim.probing import ProbingOptimizer
from boldsam.optim.radius import (
    Radius,
    TargetSharpness,
    bits_in,
    from_plain_data,
    to_plain_data,
    trainable_bits,
)
from boldsam.optim.targets import BoundProbe, Target


class BOLDSAM(ProbingOptimizer):
    """An optimizer that flips bits by the gradient at the worst neighbour within k flips.

    Group 0 holds the Boolean weights. Group 1 holds the real parameters, which take AdamW from
    the same pass.

    Args:
        model: A model with Boolean layers.
        k: The radius. An int counts bits, a float below 1 is a share of the trainable bits, and a
            function, such as `ExponentialDecay`, gives either from the number of steps taken.
            `"auto"` is `TargetSharpness()`.
        lr: The flip rule's rate, which is η for the default accumulator.
        real_lr: Adam's rate for the real parameters.
        normalize: Divide each layer's gradient by its running root mean square, so that one η
            fits every layer. False is the published accumulator, which needs η from about 10 to
            1000.
        rule: `"accumulate"`, `"single"` (one bit a step), or a `FlipRule`.
        probe: `"fresh"` takes two passes a step. `"previous"` takes one, aimed by the last step's
            gradient: refresh the running statistics before evaluating. A `Probe` takes two passes,
            and stands in for `k`, `rho` and `split`.
        rho: Above 0, the probe also moves the real parameters this far up their gradient.
        split: `"global"` picks the k bits from all layers together. `"layers"` gives each layer a
            part of k in proportion to its size.
        mix: The share of the update's gradient that comes from the probed pass. The rest comes
            from the first one, at the true weights.
        betas: The decay rates of Adam's two running means.
        eps: The term that Adam adds to its denominator.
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
        probe: str | Probe = "fresh",
        rho: float = 0.0,
        split: str = "global",
        mix: float = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        bits = _claim_bits(model, type(self).__name__)
        # If this is None, each step's probe is a `HammingBall` with the radius from `_radius`.
        self._own_probe: Probe | None = None
        if isinstance(probe, str):
            check_name("probe", probe, ("fresh", "previous"))
        else:
            check_probe(probe, list(bits.values()))
            if (k, rho, split) != (0.001, 0, "global"):
                raise InputError("a Probe sets its own radius: leave out k, rho and split")
            if type(probe) is HammingBall:
                k, rho, split = probe.k, probe.rho, probe.split
            else:  # Loading a state writes to it, and a frozen ball may be shared.
                self._own_probe = copy.copy(probe) if type(probe) is EuclideanBall else probe
        check_name("split", split, SPLITS)
        if real("mix", mix, 1) < 1 and probe == "previous":
            raise InputError('mix blends the gradients of two passes: use probe = "fresh"')
        check_non_negative(lr=lr, real_lr=real_lr, rho=rho, eps=eps, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise InputError(f"betas must be two numbers from 0 to below 1, not {betas}")
        if not isinstance(rule, FlipRule):
            check_name("rule", rule, ("accumulate", "single"))
            rule = Single() if rule == "single" else Accumulate(normalize)
        rest = [p for name, p in model.named_parameters() if name not in bits]
        groups: list[dict[str, Any]] = [{"params": list(bits.values()), "lr": lr}, {"params": rest}]
        super().__init__(
            groups, {"lr": real_lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        self._attach(model, probe if isinstance(probe, str) else "fresh")
        self._rule, self._rho, self._split, self._mix = rule, rho, split, float(mix)
        self._radius: Radius = 0
        if self._own_probe is None:
            self.k = k

    @property
    def k(self) -> int:
        """The next probe's radius, in bits. Assign a count, a share or a schedule to change it.

        With a probe of your own, it is the number of bits that the probe flipped last.
        """
        if self._own_probe is not None:
            return self.last_step.probe_flips
        return self._bits_of(self._radius)

    @k.setter
    def k(self, radius: Radius | str) -> None:
        if self._own_probe is not None:
            raise InputError("a Probe sets its own radius: change the probe, and not k")
        if isinstance(radius, str):
            check_name("k", radius, ("auto",))
            radius = TargetSharpness()
        if isinstance(radius, TargetSharpness) and self._timing != "fresh":
            raise InputError('k = "auto" steers by the losses of two passes: use probe = "fresh"')
        self._bits_of(radius)
        self._radius = radius

    def _bits_of(self, radius: Radius) -> int:
        amount = radius(int(self._steps)) if callable(radius) else radius
        return bits_in(amount, trainable_bits(self._bits()))

    def _bits(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _bound_probe(self) -> BoundProbe:
        if (probe := self._own_probe) is None:
            probe = HammingBall(self.k, rho=self._rho, split=self._split)
        return BoundProbe(probe, self._bits(), self._parameters()[len(self._bits()) :], self._mix)

    def _shares_target(self) -> bool:
        return isinstance(self._rule, Single)

    def _can_undo_update(self) -> bool:
        # A rule of the user's may count its steps in attributes.
        return not callable(self._radius) and type(self._rule) in (Accumulate, Momentum, Single)

    def _steer(self, losses: Losses) -> None:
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
        self._radius = self._radius._steered(loss, probed_loss, trainable_bits(self._bits()))

    def _ranks_probe_alike(self) -> bool:
        """Say whether every distributed process probes the same bits in a step.

        If they do not, keeping the probed bits out of the update would leave them with different
        weights.
        """
        may_differ_in_k = self._ranks.wrapper is None and isinstance(self._radius, TargetSharpness)
        may_differ = may_differ_in_k or self._own_probe is not None or not self._shares_target()
        return not (self._ranks.are_many and may_differ)

    def _update(self, target: Target | None, losses: Losses) -> int | Tensor:
        self._steer(losses)
        none = torch.zeros(0, dtype=torch.int64)
        ascent = target["bits"] if target and self._ranks_probe_alike() else none
        split = masks_by_layer if is_queued(self._bits()[0]) else split_by_layer
        layers = [
            LayerStep(weight.detach(), grad, self.state[weight], probed)
            for weight, probed in zip(self._bits(), split(ascent, self._bits()), strict=True)
            if (grad := gradient(weight)) is not None
        ]
        flips = self._rule._apply(layers, float(self.param_groups[0]["lr"]))
        for group in self.param_groups[1:]:
            self._adam(group)
        return flips

    def _adam(self, group: dict[str, Any]) -> None:
        grads = gradients(group["params"])
        parameters = list(grads)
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
            [grad.to_dense() for grad in grads.values()],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=(is_rounding() and _are_dense_floats(grads, states)) or None,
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
        own = super()._own_state() | {"k": to_plain_data(self._radius), "rho": self._rho}
        own |= {"split": self._split} | ({"mix": self._mix} if self._mix < 1 else {})
        for role, part in self._parts().items():
            if part is not None:
                plain = {n: v for n, v in vars(part).items() if isinstance(v, int | float | str)}
                own |= {role: type(part).__name__, f"{role}_settings": plain}
        return own

    def _parts(self) -> dict[str, FlipRule | Probe | None]:
        """Return the flip rule and the user's probe, by their keys in the `state_dict`."""
        return {"rule": self._rule, "own_probe": self._own_probe}

    def state_dict(self) -> dict[str, Any]:
        """Return everything that the next step depends on, as tensors and plain data."""
        return super().state_dict() | {"boldsam": self._own_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`, so that training continues bit for bit."""
        state, own = self._read(state_dict, "split", "mix", "own_probe", "own_probe_settings")
        for role, part in self._parts().items():
            theirs = own.get(role, "HammingBall")
            if theirs != (ours := "HammingBall" if part is None else type(part).__name__):
                kind = role.removeprefix("own_")
                raise InputError(f"this state was saved with the {kind} {theirs}, not {ours}")
        radius = from_plain_data(own["k"], self._radius)
        super().load_state_dict(state)
        # torch has cast each tensor to its parameter's type, which ruins a rule's counters.
        for index, weight in zip(state["param_groups"][0]["params"], self._bits(), strict=True):
            if saved := state["state"].get(index):
                self.state[weight] = {n: _beside(weight, v) for n, v in saved.items()}
        self._load_own_state(own)
        self._radius, self._rho, self._split = radius, own["rho"], own.get("split", "global")
        self._mix = own.get("mix", 1.0)
        for role, part in self._parts().items():
            if part is not None:
                vars(part).update(own.get(f"{role}_settings", {}))


class BOLD(BOLDSAM):
    """An optimizer that flips bits by the gradient at the current weights: `BOLDSAM` with k = 0.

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
    """An optimizer that flips a bit once its mean gradient passes a threshold.

    It keeps a ← (1 − γ)·a + γ·g, and flips where a·w > τ (Helwegen et al., 2019). `lr` is γ, so
    that a scheduler drives it, and `threshold` is τ. The rest is as in `BOLDSAM`.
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


def _are_dense_floats(grads: dict[Tensor, Tensor], states: list[dict[str, Any]]) -> bool:
    """Say whether these gradients and Adam states can go through torch's fused Adam.

    That is far quicker, but it rounds otherwise, so training with exact gradients avoids it.
    """
    tensors = [*grads, *grads.values(), *(value for state in states for value in state.values())]
    return use_kernels(*tensors) and all(not t.is_sparse and t.is_contiguous() for t in tensors)


def _claim_bits(model: nn.Module, optimizer: str) -> dict[str, nn.Parameter]:
    """Return the model's Boolean weights by name, or raise if it has none or one is not ±1."""
    if not isinstance(model, nn.Module):
        raise InputError(f"{optimizer} takes the model itself, not its parameters")
    bits = boolean_weights(model)
    if not bits:
        hint = " (latent layers train with a stock optimizer or SAM)"
        raise InputError(
            f"{optimizer} found no Boolean weights{hint if latent_weights(model) else ''}: use "
            'boldsam.convert(model), or call create_model with weights="boolean"'
        )
    require_bits(bits)
    return bits


def _beside(weight: Tensor, value: Any) -> Any:
    """Return a loaded state value on the weight's device and, if shaped alike, in its layout."""
    if not isinstance(value, Tensor):
        return value
    if value.shape == weight.shape:
        return torch.empty_like(weight, dtype=value.dtype).copy_(value)
    return value.to(weight.device)
