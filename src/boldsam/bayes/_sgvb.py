"""The variational posterior: a mean-field Gaussian, fitted by stochastic gradients of the ELBO."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam._core.checks import check_non_negative, positive
from boldsam.bayes._setup import real_parameters
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import InputError
from boldsam.optim import Probe
from boldsam.optim.ascent import gradient
from boldsam.optim.hooks import StepHooks
from boldsam.optim.sam import Probed
from boldsam.optim.snapshots import holding

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# Keeps the root's derivative finite where a layer's input is all 0.
_LEAST_VARIANCE = 1e-16


class _Gaussian(StepHooks):
    """Step hooks that run each step at weights drawn from N(μ, σ²), and give σ its gradient.

    μ is the model's own parameter, and σ = softplus(r), where r is in `raw`.
    """

    needs_passes = needs_ranks = True

    def __init__(
        self,
        model: nn.Module,
        data_weight: float,
        prior_std: float,
        initial_std: float,
        geometry: bool,
    ) -> None:
        self.data_weight, self.prior_variance, self.geometry = data_weight, prior_std**2, geometry
        self.layers = [module for module in model.modules() if isinstance(module, _LAYERS)]
        owned = {id(p) for layer in self.layers for p in layer.parameters(recurse=False)}
        for module in model.modules():
            if isinstance(module, nn.MultiheadAttention):  # It holds three Linear layers' weights.
                owned.update(map(id, module.parameters(recurse=False)))
        self.means = {n: p for n, p in real_parameters(model, "SGVB").items() if id(p) in owned}
        if not self.means:
            raise InputError("SGVB found no trainable Linear or Conv layer in the model")
        start = initial_std + math.log(-math.expm1(-initial_std))
        self.raw = {n: nn.Parameter(torch.full_like(p, start)) for n, p in self.means.items()}
        self.noise: dict[str, Tensor] = {}
        self.axes: dict[str, Tensor] = {}

    def stds(self) -> dict[str, Tensor]:
        return {name: F.softplus(raw.detach()) for name, raw in self.raw.items()}

    def new_noise(self) -> dict[str, Tensor]:
        # Drawn in one order, so that a seed gives a GPU's channels-last weights the same noise.
        return {name: mean.new_empty(mean.shape).normal_() for name, mean in self.means.items()}

    def drawn(self, noise: dict[str, Tensor]) -> AbstractContextManager[Any]:
        stds = self.stds()
        return holding((p, p.detach().addcmul(stds[n], noise[n])) for n, p in self.means.items())

    def begin(self) -> None:
        self.noise = self.new_noise()

    def around_passes(self) -> AbstractContextManager[Any]:
        self._measure_axes()
        return self.drawn(self.noise)

    def _measure_axes(self) -> None:
        """With `geometry`, record the probe's axes |μ|/σ. Call it while the model holds μ."""
        if self.geometry:
            self.axes = {n: self.means[n].detach().abs() / std for n, std in self.stds().items()}

    def unprobed(self) -> Sequence[Tensor]:
        return list(self.raw.values())

    def scales(self, parameters: Sequence[Tensor]) -> list[Tensor] | None:
        if not self.geometry:
            return None
        axes = {id(self.means[name]): axis for name, axis in self.axes.items()}
        return [axes.get(id(p), p.new_ones(())) for p in parameters]

    def _raw_gradient(self, name: str, grad: Tensor, slope: Tensor) -> Tensor:
        return grad * self.noise[name] * slope

    def before_update(self) -> int:
        """Add the gradient of KL/λ to those of μ and σ, and return 0 bits flipped.

        Coming this late, that term takes no part in the probe (Eq. 20).
        """
        for name, std in self.stds().items():
            mean, raw = self.means[name], self.raw[name]
            if (grad := gradient(mean)) is not None:
                slope = raw.sigmoid()
                pull = (std / self.prior_variance).sub_(std.reciprocal()).mul_(slope)
                raw.grad = self._raw_gradient(name, grad, slope).add_(
                    pull, alpha=1 / self.data_weight
                )
                grad.add_(mean, alpha=1 / (self.data_weight * self.prior_variance))
        return 0


def _with_drawn_weight(layer: Any, x: Tensor, std: Tensor) -> Tensor:
    """Run a layer with one draw of its weight, in place of a draw of its outputs.

    A layer that turns or rounds its weight into filters has no simple variance of the outputs.
    """
    mean = layer.weight
    layer._parameters["weight"] = mean + std * torch.randn_like(mean)
    try:
        return layer.forward(x)
    finally:
        layer._parameters["weight"] = mean


class _LocalGaussian(_Gaussian):
    """SGVB's hooks for `local=True`, which add noise to each layer's outputs, not its weights.

    The second pass repeats torch's random numbers, and so sees the same noise.
    """

    def begin(self) -> None:
        for raw in self.raw.values():  # `model.zero_grad()` does not reach these.
            raw.grad = None

    @contextmanager
    def around_passes(self) -> Iterator[None]:
        self._measure_axes()
        raws = {id(mean): self.raw[name] for name, mean in self.means.items()}

        def add_noise(layer: Any, arguments: Any, options: Any, output: Tensor) -> Tensor:
            x = arguments[0] if arguments else options["input"]
            if hasattr(layer, "filters") and id(layer.weight) in raws:
                return _with_drawn_weight(layer, x, F.softplus(raws[id(layer.weight)]))
            weight, bias = (
                F.softplus(raws[id(p)]).square() if id(p) in raws else None
                for p in (layer.weight, layer.bias)
            )
            product = F.linear if isinstance(layer, nn.Linear) else layer._conv_forward
            with torch.autocast(x.device.type, enabled=False):  # σ² underflows in float16.
                weight = torch.zeros_like(layer.weight) if weight is None else weight
                variance = product(x.to(weight.dtype).square(), weight, bias)
            noise = variance.clamp_min(_LEAST_VARIANCE).sqrt() * torch.randn_like(variance)
            return output + noise.to(output.dtype)

        with ExitStack() as stack:
            for layer in self.layers:
                if id(layer.weight) in raws or id(layer.bias) in raws:
                    hook = layer.register_forward_hook(add_noise, with_kwargs=True, prepend=True)
                    stack.enter_context(hook)
            yield

    def _raw_gradient(self, name: str, grad: Tensor, slope: Tensor) -> Tensor:
        if (found := self.raw[name].grad) is None:
            raise InputError(
                f"the model reads {name!r} without calling its layer, as MultiheadAttention does, "
                "so its outputs cannot be drawn: use SGVB without local=True"
            )
        return found


class SGVB(Posterior):
    """A posterior with an independent Gaussian for each weight (Blundell et al., 2015).

    The weights of Linear, Conv and attention layers are θ = μ + σ·ε.

    Adam minimises E[L] + KL/λ. Other parameters, such as norms, get one value and no prior. A probe
    moves μ and those, not σ, and both passes see the same ε. The model holds μ.

    Args:
        model: A model with real weights.
        data_weight: λ, the weight of the mean loss. The number of examples gives Bayes's rule.
        probe: An `EuclideanBall` makes the posterior flat.
        lr: Adam's rate.
        prior_std: The prior is N(0, prior_std²).
        initial_std: The first σ.
        local: In training, draw each layer's outputs for each example instead of its weights,
            which lowers the gradient's variance (Kingma et al., 2015). In a convolution this
            treats the positions as independent. Whitened and 4-bit filters are drawn as weights.
        geometry: Stretch the probe's ball by T = |μ|/σ.
        refresh: See `Posterior`.
    """

    def __init__(
        self,
        model: nn.Module,
        data_weight: float,
        *,
        probe: Probe | None = None,
        lr: float = 3e-3,
        prior_std: float = 0.1,
        initial_std: float = 0.0067,
        local: bool = False,
        geometry: bool = False,
        refresh: Iterable[Any] | None = None,
    ) -> None:
        parameters = real_parameters(model, "SGVB")
        check_non_negative(lr=lr)
        self._gaussian = (_LocalGaussian if local else _Gaussian)(
            model,
            positive("data_weight", data_weight),
            positive("prior_std", prior_std),
            positive("initial_std", initial_std),
            geometry,
        )
        groups = [{"params": list(group.values())} for group in (parameters, self._gaussian.raw)]
        optimizer = Probed(model, torch.optim.Adam(groups, lr), probe)
        super().__init__(model, optimizer, self._gaussian, refresh)

    @property
    def std(self) -> dict[str, Tensor]:
        """Each weight's standard deviation σ, by the parameter's name."""
        return self._gaussian.stds()

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        return self._gaussian.drawn(self._gaussian.new_noise())

    def _settings(self) -> dict[str, Any]:
        return {"parameters": list(self._gaussian.raw)}

    def _state(self) -> dict[str, Any]:
        return {"raw": {name: raw.detach() for name, raw in self._gaussian.raw.items()}}

    def _load_state(self, state: dict[str, Any]) -> None:
        for name, raw in self._gaussian.raw.items():
            raw.detach().copy_(state["raw"][name])


def from_recipe(fitting: Fitting, **kind: Any) -> SGVB:
    return SGVB(fitting.model, fitting.data_weight, **fitting.gaussian(), **kind)
