"""Dropout that stays on in prediction."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from boldsam._core.checks import below_one
from boldsam.bayes._fitting import Fitting
from boldsam.bayes._posterior import Posterior
from boldsam.bayes._setup import trainable, users_optimizer
from boldsam.errors import InputError
from boldsam.optim import Probe
from boldsam.optim.internal import StepHooks

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# In eval mode these may take a fused path that calls none of their layers.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


class _Masks(StepHooks):
    def __init__(self, model: nn.Module, rate: float | None) -> None:
        self.rate, self.needs_passes = rate, rate is not None
        layers = [module for module in model.modules() if isinstance(module, _LAYERS)]
        # A sign would read a dropped 0 as +1.
        real = [layer for layer in layers[1:] if not getattr(layer, "binarize_input", False)]
        self.layers = [] if rate is None else real
        self.own = [m for m in model.modules() if isinstance(m, nn.modules.dropout._DropoutNd)]
        below_one("the dropout rate", rate or 0)
        if rate is None and not any(module.p for module in self.own):
            raise InputError("the model has no Dropout layer: pass a rate, such as rate=0.2")
        if rate is not None and not real:
            raise InputError("rate= needs a second Linear or Conv layer, with real input, to drop")

    def _drop(self, layer: nn.Module, arguments: Any, options: Any) -> Any:
        if arguments:
            return (F.dropout(arguments[0], self.rate or 0), *arguments[1:]), options
        return arguments, options | {"input": F.dropout(options["input"], self.rate or 0)}

    @contextmanager
    def around_passes(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self.layers:
                stack.enter_context(layer.register_forward_pre_hook(self._drop, with_kwargs=True))
            yield


class MCDropout(Posterior):
    """A draw is the model with dropout on and batch norm off (Gal and Ghahramani, 2016).

    Each example and each call gets its own masks, so a draw is no one set of weights.

    Args:
        model: Any.
        optimizer: Any, and AdamW by default. Its weight decay stands for the prior.
        probe: An `EuclideanBall` makes the posterior flat. Both passes see the same masks.
        rate: Also drop this share of the inputs of each Linear and Conv layer but the first, in
            steps and in draws. Layers that take their input's sign are left out. With None, the
            model's own Dropout layers are all there is.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        probe: Probe | None = None,
        rate: float | None = None,
    ) -> None:
        trainable(model, "MCDropout")
        self._masks = _Masks(model, rate)
        super().__init__(model, users_optimizer(model, optimizer, probe, "MCDropout"), self._masks)

    @contextmanager
    def _sampled(self, index: int) -> Iterator[None]:
        for module in self.model.modules():
            if isinstance(module, _FUSED) or module in self._masks.own:
                module.training = True
        with self._masks.around_passes():
            yield

    def models(self, draws: int | None = None, *, seed: int = 0) -> Iterator[nn.Module]:
        """Raises `InputError`."""
        raise InputError("MCDropout draws masks, not weights, so its draws are no models")

    def _settings(self) -> dict[str, Any]:
        return {"rate": self._masks.rate}


def from_recipe(fitting: Fitting) -> MCDropout:
    return MCDropout(fitting.model, fitting.optimizer(), rate=fitting.recipe.dropout or None)
