"""The base class of posteriors, with what they all do: step, draw, predict, save and load."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from boldsam import metrics
from boldsam._core.checks import whole
from boldsam.errors import InputError, TrainingError
from boldsam.examples.rows import Rows
from boldsam.landscape.faults import Preprocess, as_batch
from boldsam.landscape.surface import LossFn, Surface, undisturbed
from boldsam.migrations.formats import upgraded, version_of
from boldsam.nn.checkpoint import fitting_state, stored_weights
from boldsam.nn.conversion import copy_of
from boldsam.nn.outputs import are_probabilities
from boldsam.nn.statistics import refresh_statistics, running_norms
from boldsam.nn.tensors import read_state, write_state
from boldsam.optim import Probe
from boldsam.optim.hooks import StepHooks
from boldsam.optim.probing import ProbingOptimizer
from boldsam.optim.snapshots import seed_generators

_BATCH = 256
_DRAWS = 30


class Posterior:
    """A distribution over a model's weights, and the optimizer that fits it.

    Attributes:
        model: Your own model. Between steps and outside `draw`, it holds one set of weights: the
            mean, the mode or the latest iterate.
        optimizer: A `torch.optim.Optimizer` for a scheduler or a scaler. Its step is this one's.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: ProbingOptimizer,
        hooks: StepHooks,
        refresh: Iterable[Any] | None = None,
    ) -> None:
        self.model, self.optimizer = model, optimizer
        self.refresh = refresh
        hooks.norms = running_norms(model)
        optimizer._hooks = self._hooks = hooks

    @property
    def refresh(self) -> list[Any] | None:
        """Training inputs for batch norm's statistics, or None. Assign what `predict` takes.

        Each draw takes batch norm's running statistics anew from these, since the stored ones
        belong to other weights. Norms that trained in eval mode keep theirs.
        """
        return self._refresh

    @refresh.setter
    def refresh(self, inputs: Iterable[Any] | None) -> None:
        self._refresh = None if inputs is None else _batches_of(inputs)

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        """Return a context inside which the model holds one draw. torch is already seeded."""
        raise NotImplementedError

    def _population(self) -> int | None:
        """Count the stored samples, or return None for a distribution. Raise if it is empty."""
        return None

    def _settings(self) -> dict[str, Any]:
        """Return the settings that a stored state must share with this posterior to be loaded."""
        return {}

    def _state(self) -> dict[str, Any]:
        return {}

    def _load_state(self, state: dict[str, Any]) -> None:
        pass

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of all the parameters that the posterior trains."""
        self.optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take a training step, with a closure or after `boldsam.optim.passes(posterior)`.

        The loss is the mean over a batch, with no prior or KL term.
        """
        return self.optimizer.step(closure)

    @contextmanager
    def draw(self, index: int | None = None, *, seed: int = 0) -> Iterator[nn.Module]:
        """Make the model one draw, in eval mode, inside a `with` block. Restore it on any exit.

        The same `index` and `seed` give the same draw. With no index, torch's generator picks one.
        """
        self._population()
        index = int(torch.randint(2**62, ())) if index is None else whole("index", index)
        entropy = np.random.SeedSequence([whole("seed", seed), index]).generate_state(1, np.uint64)
        with undisturbed(self.model):
            seed_generators(next(self.model.parameters()).device, int(entropy[0]))
            with self._sampled(index):
                if self.refresh:
                    batches = (as_batch(self.model, batch, None) for batch in self.refresh)
                    refresh_statistics(self.model, batches, self._hooks.fixed)
                yield self.model

    def _indices(self, draws: int | None) -> list[int]:
        """Return the indices of the draws to use: 0, 1, 2… or, of stored samples, an even spread.

        The spread ends on the newest sample, and takes none twice.
        """
        population = self._population()
        count = population or _DRAWS if draws is None else whole("draws", draws, 1)
        if population is None:
            return list(range(count))
        count = min(count, population)
        return [(at + 1) * population // count - 1 for at in range(count)]

    @torch.no_grad()
    def predict(
        self,
        inputs: Tensor | np.ndarray | Iterable[Any],
        draws: int | None = None,
        *,
        seed: int = 0,
        preprocess: Preprocess | None = None,
    ) -> metrics.Prediction:
        """Average a classifier's probabilities over draws, with each example's uncertainty.

        Args:
            inputs: Examples in one array, or batches such as a loader's. Labels are ignored.
            draws: By default every stored sample, or 30 from a distribution. Memory does not grow
                with this.
            seed: The seed of the draws.
            preprocess: Turns a batch of `inputs` into the model's.
        """
        indices = self._indices(draws)
        if not (batches := _batches_of(inputs)):
            raise InputError("there are no inputs")

        def one_draw(index: int) -> np.ndarray:
            with self.draw(index, seed=seed) as model:
                parts = [_probabilities(model(as_batch(model, x, preprocess))) for x in batches]
            return np.concatenate(parts)

        return metrics.average(map(one_draw, indices))

    def models(self, draws: int | None = None, *, seed: int = 0) -> Iterator[nn.Module]:
        """Yield a copy of the model for each of the draws that `predict` takes, one at a time.

        `boldsam.export.save` packs them into one file.
        """

        def copied(index: int) -> nn.Module:
            with self.draw(index, seed=seed) as model:
                return copy_of(model)

        return map(copied, self._indices(draws))

    def sharpness(
        self,
        loss_fn: LossFn,
        probe: Probe,
        *,
        batches: Iterable[Any] | None = None,
        draws: int = 5,
        seed: int = 0,
    ) -> float:
        """Return how far the loss rises within the probe's ball, averaged over draws (Eq. 13).

        A first-order probe finds a lower bound on that rise. `loss_fn` and `batches` are as in
        `boldsam.landscape`.
        """
        batches = None if batches is None else list(batches)

        def rise(index: int) -> float:
            with self.draw(index, seed=seed):
                return Surface(self.model, loss_fn, batches, needs_bits=False).rise(probe)

        return fmean(map(rise, self._indices(draws)))

    def _kind(self) -> str:
        return next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("boldsam."))

    def state_dict(self) -> dict[str, Any]:
        """Return the model's, optimizer's and posterior's state, as tensors and plain data."""
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "posterior": distribution_of(self),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`, so that training continues bit for bit.

        The constructor must have had the same arguments as when it was saved.
        """
        stored = self._checked_distribution(state_dict)
        self.model.load_state_dict(state_dict["model"])
        if "optimizer" in state_dict:
            self.optimizer.load_state_dict(state_dict["optimizer"])
        self._load_state(stored["state"])
        self._hooks.fixed = list(stored["fixed_norms"])

    def _checked_distribution(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        stored = state_dict.get("posterior")
        if stored is None:
            raise InputError("this state was not saved by a posterior")
        stored = upgraded("posterior", stored["version"], dict(stored), "this posterior")
        if stored["kind"] != self._kind():
            raise InputError(f"this state was saved by {stored['kind']}, not by {self._kind()}")
        for key, own in self._settings().items():
            if (theirs := stored["settings"].get(key)) != own:
                mend = ": freeze the same layers as then" * (key == "parameters")
                raise InputError(f"this posterior was saved with {key}={theirs}, not {own}{mend}")
        return stored | {"version": version_of("posterior")}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `state_dict()` to one safetensors file, with Boolean weights as bits."""
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_state(path, self.state_dict() | {"model": stored_weights(self.model)})
        return path

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote into this posterior and its model, and return it."""
        load_stored(self, read_state(Path(path).expanduser()))
        return self


def can_stop(posterior: Posterior) -> bool:
    """Say whether training could end now and leave a posterior that can be drawn from.

    A chain in its burn-in cannot. An ensemble always can, by taking the member in hand.
    """
    with suppress(TrainingError):
        posterior._population()
        return True
    return posterior._kind() == "Ensemble"


def distribution_of(posterior: Posterior) -> dict[str, Any]:
    """Return the posterior's own state for storing, without the model's and the optimizer's."""
    return {
        "version": version_of("posterior"),
        "kind": posterior._kind(),
        "settings": posterior._settings(),
        "fixed_norms": list(posterior._hooks.fixed),
        "state": posterior._state(),
    }


def load_stored(posterior: Posterior, state: dict[str, Any]) -> None:
    """Load a state that was read from a file, where Boolean weights are bits, into a posterior."""
    state = state | {"posterior": posterior._checked_distribution(state)}
    posterior.load_state_dict(state | {"model": fitting_state(posterior.model, state["model"])})


def _batches_of(inputs: Any) -> list[Any]:
    """Return the inputs as a list of batches. A loader may shuffle, so it is read only once."""
    if isinstance(inputs, Tensor | np.ndarray | Rows):
        # Even sizes, since batch norm cannot take its statistics from a last batch of one.
        size, parts = len(inputs), -(-len(inputs) // _BATCH)
        return [inputs[size * at // parts : size * (at + 1) // parts] for at in range(parts)]
    batches = [batch[0] if isinstance(batch, list | tuple) else batch for batch in inputs]
    dimensions = {getattr(batch, "ndim", None) for batch in batches}
    if len(dimensions) > 1 or any(isinstance(batch, Mapping | str) for batch in batches):
        raise InputError(
            "give the inputs as one tensor, or as batches that are each a tensor or (inputs, "
            "labels). For others, call the model inside `with posterior.draw():`"
        )
    return batches


def _probabilities(logits: Any) -> np.ndarray:
    if not isinstance(logits, Tensor) or logits.dim() != 2 or logits.shape[1] < 2:
        raise InputError(
            "predict needs a model that gives a score for each class: for other outputs, call the "
            "model inside `with posterior.draw():`"
        )
    if not logits.amax(dim=1).isfinite().all():
        raise TrainingError("a draw's outputs are not finite: check the inputs, or lower the lr")
    outputs = logits.cpu().double()
    if are_probabilities(logits):
        return (outputs / outputs.sum(dim=1, keepdim=True)).numpy()
    return outputs.softmax(dim=1).numpy()
