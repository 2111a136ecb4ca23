"""Count a model's errors on held-out examples, to make a certificate or to check one."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from boldsam.certify.certificate import Certificate, Plan
from boldsam.errors import InputError
from boldsam.landscape.faults import Preprocess, as_batch, outputs_in_batches
from boldsam.landscape.surface import Surface, bit_count, undisturbed
from boldsam.nn import flipped
from boldsam.nn.outputs import as_logits
from boldsam.optim.ascent import largest
from boldsam.splits.marks import fingerprints

_BATCH = 256
_GRADIENT_EXAMPLES = 10_000
_LEAST_DRAWS = 10_000
# Another CPU's rounding may change one prediction in this many.
_TRIALS_A_DISAGREEMENT = 2000
# Each use of the seed has its own stream. Training takes [seed, epoch], with epochs from 1.
_ONE_EACH, _SAMPLE, _SAMPLE_FAULTS = (0, 2), (0, 3), (0, 4)


@dataclass
class HeldOut:
    """A model with its held-out examples, on which it counts errors. Use inside `undisturbed`."""

    model: nn.Module
    inputs: Any
    labels: Any
    preprocess: Preprocess | None
    _counted: dict[Any, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        labels = self.labels.cpu() if isinstance(self.labels, Tensor) else self.labels
        labels = np.asarray(labels)
        fits = labels.shape == (len(self.inputs),) and labels.dtype.kind in "iu"
        if not (fits and labels.size and labels.min() >= 0):
            raise InputError("give at least one input, and one class number from 0 for each")
        self.labels = torch.from_numpy(labels.astype(np.int64))

    @torch.no_grad()
    def _count(self, flips: tuple[int, ...], rate: float, seed: list[int], rows: np.ndarray) -> int:
        with flipped(self.model, flips):
            batches = outputs_in_batches(self.model, self.inputs, rate, seed, self.preprocess, rows)
            predictions = torch.cat([self._classes(outputs) for outputs in batches])
        return int((predictions != self.labels[rows]).sum())

    def _classes(self, outputs: Tensor) -> Tensor:
        if outputs.dim() != 2 or outputs.shape[1] <= max(1, self.labels.max()):
            raise InputError(
                f"the model must give a score for each class, but its outputs have shape "
                f"{list(outputs.shape[1:])} and the labels reach {int(self.labels.max())}"
            )
        return outputs.argmax(dim=1).masked_fill(outputs.isnan().any(dim=1), -1)

    def once_each(self, flips: tuple[int, ...], rate: float, seed: int) -> int:
        """Count the errors when each example is tried once, with `flips` and its own faults."""
        if (key := (flips, rate, seed)) not in self._counted:
            rows = np.arange(len(self.labels))
            self._counted[key] = self._count(flips, rate, [seed, *_ONE_EACH], rows)
        return self._counted[key]

    def sampled(self, flips: tuple[int, ...], rate: float, plan: Plan) -> int:
        """Count the errors in `plan.draws` examples drawn with replacement, with fresh faults.

        The choice of `flips` never saw these draws. At rate 0, each example is simply tried once.
        """
        if not rate:
            return self.once_each(flips, rate, plan.seed)
        uniform = np.random.Generator(np.random.PCG64([plan.seed, *_SAMPLE])).random(plan.draws)
        rows = (uniform * plan.examples).astype(np.int64)
        return self._count(flips, rate, [plan.seed, *_SAMPLE_FAULTS], rows)

    def certificate(self, plan: Plan, flips: tuple[int, ...]) -> Certificate:
        errors = tuple(
            (self.once_each((), rate, plan.seed), self.sampled(flips, rate, plan))
            for rate in plan.fault_rates
        )
        return Certificate(plan, flips, errors)

    def best_flips(self, plan: Plan) -> tuple[int, ...]:
        """Choose the few bits, if any, whose flipping should give the lowest PAC-Bayes bound.

        The candidates are the sets of 1, 4, 16… bits that lower the loss most, to first order.
        """
        rate = plan.fault_rates[0]
        harm = self.once_each((), rate, plan.seed) - self.once_each((), 0, plan.seed)

        def expected(errors: int, distance: int) -> float:
            share = min(1, max(0, (errors + harm) / plan.examples))
            trials = plan.draws if rate else plan.examples
            return float(plan.pac_bayes(share * trials, rate, distance)["bound"])

        def loss_fn(rows: Tensor) -> Tensor:
            logits = self.model(as_batch(self.model, self.inputs[rows.numpy()], self.preprocess))
            return F.cross_entropy(as_logits(logits), self.labels[rows].to(logits.device))

        batches = torch.arange(min(plan.examples, _GRADIENT_EXAMPLES)).split(_BATCH)
        gains = -Surface(self.model, loss_fn, batches).gains()
        candidates = [(), *(tuple(largest(gains, d).tolist()) for d in plan.distances)]
        return min(candidates, key=lambda c: expected(self.once_each(c, 0, plan.seed), len(c)))


def bound_error(
    model: nn.Module,
    inputs: Tensor | np.ndarray,
    labels: ArrayLike,
    *,
    delta: float = 0.05,
    fault_rates: float | Iterable[float] = (),
    draws: int | None = None,
    seed: int = 0,
    preprocess: Preprocess | None = None,
) -> Certificate:
    """Certify a classifier's error on new examples. The model is left as it was.

    Args:
        model: Boolean or latent, with a score for each class as its output.
        inputs: S₁: independent examples that had no part in making the model, its input statistics
            or any of these arguments. Nothing here can check that, and without it the bound is
            void. `Run.certify` sees to it for a model that the run made.
        labels: Their class numbers.
        delta: The chance that any bound in the certificate fails.
        fault_rates: Chances, up to 0.5, that each binary weight flips. The first gives `bound`.
        draws: The sample behind each PAC-Bayes bound with faults. By default twice the examples,
            and at least 10,000.
        seed: The seed of the faults and of that sample.
        preprocess: Turns some of `inputs` into the model's batch, treating each by itself.
    """
    held_out = HeldOut(model, inputs, labels, preprocess)
    _warn_of_copies(inputs)
    draws = max(_LEAST_DRAWS, 2 * len(inputs)) if draws is None else draws
    plan = Plan(delta, fault_rates, bit_count(model), len(inputs), draws, seed)  # type: ignore[arg-type]
    with undisturbed(model):
        return held_out.certificate(plan, held_out.best_flips(plan))


def _warn_of_copies(inputs: Any) -> None:
    """Warn if some inputs are equal, since copies would void the bound.

    Only the caller knows whether they are copies, or draws that agree by chance.
    """
    if isinstance(inputs, Tensor):
        inputs = (inputs.float() if inputs.dtype == torch.bfloat16 else inputs).numpy(force=True)
    if not isinstance(inputs, np.ndarray) or inputs.dtype.kind not in "biuf":
        return
    if (distinct := len(np.unique(fingerprints(inputs)))) < len(inputs):
        warnings.warn(
            f"only {distinct:,} of the {len(inputs):,} inputs differ. If the rest are copies, and "
            "not equal by chance, the bound is void: pass each once",
            stacklevel=3,
        )


def recheck(
    certificate: Certificate,
    model: nn.Module,
    inputs: Tensor | np.ndarray,
    labels: ArrayLike,
    *,
    preprocess: Preprocess | None = None,
) -> Certificate:
    """Count every error again, with the same draws, and return the certificate that results.

    It raises `InputError` if a count differs by more than one in 2,000 trials, which leaves room
    for another CPU's rounding.
    """
    held_out, plan = HeldOut(model, inputs, labels, preprocess), certificate._plan
    if (bit_count(model), len(inputs)) != (plan.bits, plan.examples):
        raise InputError(
            f"the certificate is for {plan.bits:,} bits and {plan.examples:,} examples, "
            f"not {bit_count(model):,} and {len(inputs):,}"
        )
    with undisturbed(model):
        again = held_out.certificate(plan, certificate.flips)
    for old, new in zip(certificate.claims, again.claims, strict=True):
        for bound in ("clopper_pearson", "pac_bayes"):
            stored, found = getattr(old, bound), getattr(new, bound)
            require_same_count(stored["errors"], found["errors"], found["trials"], old.fault_rate)
    return again


def require_same_count(stored: float, found: int, trials: int, rate: float) -> None:
    if not abs(stored - found) <= math.ceil(trials / _TRIALS_A_DISAGREEMENT) + 1e-6:
        raise InputError(
            f"the certificate does not hold: at fault rate {rate:g} it counts {stored:.0f} errors, "
            f"and this model makes {found}"
        )
