"""The Monte Carlo dropout posterior, which keeps dropout on in prediction."""

import inspect
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from boldsam._core.checks import below_one
from boldsam._core.user_code import one_line
from boldsam.bayes._randomness import StoredStatistics, to_switch_on
from boldsam.bayes._setup import trainable, users_optimizer
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import InputError
from boldsam.landscape.surface import undisturbed
from boldsam.nn.outputs import are_probabilities, heads_of
from boldsam.optim import Probe
from boldsam.optim.hooks import StepHooks

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# In eval mode these may take a fused path that calls none of their layers.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def _is_stock(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("torch", "boldsam", "builtins")


def _stock_rate(module: nn.Module) -> float:
    """Return the dropout rate of a torch Dropout, attention or RNN layer, and 0 for others."""
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.p
    rate = getattr(module, "dropout", 0)
    return rate if _is_stock(type(module)) and isinstance(rate, int | float) else 0


def _may_drop(module: nn.Module) -> bool:
    """Guess from a module's rate or source code whether it may be random in training."""
    try:
        source = "".join(inspect.getsource(k) for k in type(module).__mro__ if not _is_stock(k))
    except (OSError, TypeError):
        return True
    return bool(_stock_rate(module) or re.search("training|drop|rand", source, re.IGNORECASE))


class _Masks(StepHooks):
    def __init__(self, model: nn.Module, rate: float | None) -> None:
        self.rate, self.needs_passes = rate, rate is not None
        layers = [module for module in model.modules() if isinstance(module, _LAYERS)]
        # A sign would read a dropped 0 as +1.
        real = [layer for layer in layers[1:] if not getattr(layer, "binarize_input", False)]
        self.layers = [] if rate is None else real
        below_one("the dropout rate", rate or 0)
        if rate is None and not any(map(_may_drop, model.modules())):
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
    """A posterior whose draws run the model with dropout on (Gal and Ghahramani, 2016).

    Batch norm stays in eval mode.

    Each example and each call gets its own masks, so a draw is no one set of weights.

    The first call of the model in a draw shows which of your own modules are random in training,
    as by `F.dropout` or stochastic depth. Those are then in training mode in every draw.

    Args:
        model: Any model.
        optimizer: Any torch optimizer, and AdamW by default. Its weight decay stands for the prior.
        probe: An `EuclideanBall` makes the posterior flat. Both passes see the same masks.
        rate: Also drop this share of the inputs of each Linear and Conv layer but the first, in
            steps and in draws. Layers that take their input's sign are left out. With None, the
            model's own dropout is all there is.
    """

    _switched: set[nn.Module] | None = None
    _output_shape: torch.Size | None = None  # In eval mode, if that gives one tensor.
    _gives_probabilities = False  # In eval mode.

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
        with self._masks.around_passes(), ExitStack() as stack:
            for module in self.model.modules():
                module.training = isinstance(module, _FUSED) or bool(_stock_rate(module))
            if not all(_is_stock(type(module)) for module in self.model.modules()):
                model = self.model
                stack.enter_context(StoredStatistics(model))
                stack.enter_context(model.register_forward_pre_hook(self._survey, with_kwargs=True))
                stack.enter_context(model.register_forward_hook(self._main_output))
                self._switch_on()
            yield

    def _switch_on(self) -> None:
        for module in self._switched or ():
            module.training = True

    def _survey(self, model: nn.Module, arguments: Any, options: Any) -> None:
        def call() -> Any:  # On copies, since a model may change its input in place.
            given, named = tree_map_only(Tensor, Tensor.clone, (arguments, options))
            return model(*given, **named)

        if self._switched is not None:
            return
        self._switched = set()
        try:
            with undisturbed(model), torch.no_grad():
                outputs = call()
        except BaseException:
            self._switched = None
            raise
        try:
            self._switched = to_switch_on(model, call)
        except Exception as error:
            problem = f"the model cannot run in training mode on this input ({one_line(error)})"
            warnings.warn(f"{problem}, so only its Dropout layers are on in draws", stacklevel=2)
        else:
            if not self._switched:
                warnings.warn("the model drops nothing, so all draws are alike", stacklevel=2)
        if isinstance(outputs, Tensor):
            self._output_shape = outputs.shape
            is_scores = outputs.dim() == 2 and outputs.shape[1] > 1 and outputs.is_floating_point()
            self._gives_probabilities = is_scores and bool(are_probabilities(outputs))
        self._switch_on()

    def _main_output(self, model: nn.Module, arguments: Any, outputs: Any) -> Any:
        """A forward hook that turns the model's training-mode output into what eval mode gives.

        It drops any auxiliary outputs, and adds the softmax if only eval mode has one.
        """
        if self._output_shape is None:
            return outputs
        main = heads_of(outputs, self._output_shape[1:])[0]
        lacks_softmax = self._gives_probabilities and not are_probabilities(main)
        return main.softmax(1) if lacks_softmax else main

    def models(self, draws: int | None = None, *, seed: int = 0) -> Iterator[nn.Module]:
        """Always raise `InputError`, since a draw is a set of masks and no set of weights."""
        raise InputError("MCDropout draws masks, not weights, so its draws are no models")

    def _settings(self) -> dict[str, Any]:
        return {"rate": self._masks.rate}


def from_recipe(fitting: Fitting) -> MCDropout:
    return MCDropout(fitting.model, fitting.optimizer(), rate=fitting.recipe.dropout or None)
