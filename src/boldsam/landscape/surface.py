"""Evaluate a model's loss and gradients on fixed data, with chosen bits flipped."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.backends.signs import hard_sign
from boldsam.errors import InputError
from boldsam.nn import binary_weights, flipped
from boldsam.nn.outputs import full_precision
from boldsam.optim import Probe
from boldsam.optim.ascent import carrying, displaced
from boldsam.optim.probes import check_probe
from boldsam.optim.snapshots import SavedBuffers, save_random_state
from boldsam.optim.targets import BoundProbe

LossFn = Callable[..., Any]
Bits = Tensor | Sequence[int]

# The default limit on evaluations of the loss, for whatever visits neighbours one by one.
LIMIT = 1_000_000


def required_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise InputError(f"pass the model itself, not a {type(model).__name__}")
    if not (weights := binary_weights(model)):
        raise InputError(
            "the model has no binary weights: it needs Boolean or latent layers, such as BoolLinear"
        )
    return weights


def bit_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in required_weights(model).values())


def refuse_above(limit: int, what: str, log_size: float, mend: str) -> None:
    if limit < 1 or log_size > math.log(limit + 0.5):
        digits = log_size / math.log(10)
        size = f"{round(10**digits):,}" if digits < 12 else f"about 10^{digits:.1f}"
        raise InputError(f"{what} takes {size} evaluations, above the limit of {limit:,}: {mend}")


@contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Run a block with the model in eval mode and full precision, and leave no trace of it.

    The modes, buffers and random state come back on any exit.
    """
    with ExitStack() as stack, full_precision():
        stack.callback(save_random_state(next(model.parameters()).device))
        stack.callback(SavedBuffers(model.modules()).restore)
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        yield


def _size(batch: Any) -> int:
    """Count a batch's examples by the length of its first array. Return 0 if it has none."""
    if getattr(batch, "shape", ()):
        return len(batch)
    parts = batch.values() if isinstance(batch, Mapping) else batch
    if not isinstance(batch, Mapping | list | tuple):
        return 0
    return next(filter(None, map(_size, parts)), 0)


class Surface:
    """A model's loss on fixed data, as a function of which of its bits are flipped.

    Use it inside `undisturbed`. Every evaluation sees the same random numbers.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFn,
        batches: Iterable[Any] | None = None,
        score_fn: LossFn | None = None,
        *,
        needs_bits: bool = True,
    ) -> None:
        self.model = model
        self.weights = required_weights(model) if needs_bits else binary_weights(model)
        self.n = sum(weight.numel() for weight in self.weights.values())
        self._loss_fn, self._score_fn = loss_fn, score_fn or loss_fn
        # A loader that shuffles or augments would give each evaluation other data.
        self._rewind = save_random_state(next(model.parameters()).device)
        self._batches = None if batches is None else list(batches)
        self._rewind()

    def _losses(self, function: LossFn) -> Iterator[tuple[Any, int]]:
        self._rewind()
        if self._batches is None:
            yield _checked(function()), 1
        elif not self._batches:
            raise InputError("batches is empty: give at least one")
        else:
            yield from ((_checked(function(batch)), _size(batch) or 1) for batch in self._batches)

    def score(self, bits: Bits = ()) -> float:
        with flipped(self.model, bits) if len(bits) else nullcontext(), torch.no_grad():
            scores = [(float(loss), size) for loss, size in self._losses(self._score_fn)]
        return math.fsum(loss * size for loss, size in scores) / sum(size for _, size in scores)

    def gradients(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """Return the mean loss's gradient for each parameter, and leave `.grad` as it is.

        Frozen parameters get one too.
        """
        if torch.is_inference_mode_enabled():
            raise InputError("this needs gradients: call it outside torch.inference_mode()")
        totals, examples = [torch.zeros_like(p) for p in parameters], 0
        with ExitStack() as stack, torch.enable_grad():
            for parameter in parameters:
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                parameter.requires_grad_()
            for loss, size in self._losses(self._loss_fn):
                if not getattr(loss, "requires_grad", False):
                    raise InputError(
                        "loss_fn must return a tensor that has a gradient. A loss without one, "
                        "such as 0-1, goes in score_fn, or needs a search that takes no gradient"
                    )
                grads = torch.autograd.grad(loss, parameters, materialize_grads=True)
                for total, grad in zip(totals, grads, strict=True):
                    total.add_(grad, alpha=size)
                examples += size
        if not all(total.isfinite().all() for total in totals):
            raise InputError("the gradient of loss_fn is not finite: check the model and the data")
        return [total.div_(examples) for total in totals]

    def gains(self, taken: Bits = ()) -> Tensor:
        """Score each bit by the loss that its flip would add, to first order: −2·w·g.

        The gradient is taken with the bits `taken` flipped, and those score −∞.
        """
        weights = list(self.weights.values())
        with flipped(self.model, taken):
            pairs = zip(weights, self.gradients(weights), strict=True)
            gains = torch.cat([(-2 * hard_sign(w.detach()) * grad).flatten() for w, grad in pairs])
        return gains.index_fill_(0, torch.as_tensor(taken).long().to(gains.device), -torch.inf)

    def rise(self, probe: Probe) -> float:
        """Return how much higher the loss is at the point that the probe chooses, or 0 if lower."""
        weights = list(self.weights.values())
        binary = set(map(id, weights))
        reals = [p for p in self.model.parameters() if p.requires_grad and id(p) not in binary]
        grads = self.gradients([*weights, *reals])
        shown = carrying([*(hard_sign(weight.detach()) for weight in weights), *reals], grads)
        check_probe(probe, shown[: len(weights)])
        target = BoundProbe(probe, shown[: len(weights)], shown[len(weights) :]).aim()
        with displaced(reals, target["offsets"]):
            probed = self.score(target["bits"])
        return max(0.0, probed - self.score())


def _checked(loss: Any) -> Any:
    if loss is None or math.prod(getattr(loss, "shape", ())) != 1:
        raise InputError("the loss must be one number: return the mean over the batch")
    if math.isnan(loss.detach() if isinstance(loss, Tensor) else loss):
        raise InputError("the loss is NaN: check the model and the data")
    return loss
