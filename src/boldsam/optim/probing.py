"""The base class of all our optimizers, which holds the logic of a step with a probe."""

import copy
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.backends.modes import is_queued
from boldsam.errors import InputError, TrainingError
from boldsam.migrations.formats import upgraded, version_of
from boldsam.optim._lost_batches import Mark, check_closure, mark_of
from boldsam.optim._passes import BOTH_FORMS, Passes, are_finite, require_gradients
from boldsam.optim._ranks import Ranks, wrapper_in
from boldsam.optim._report import Losses, PendingReport, StepReport
from boldsam.optim.ascent import gradients, sign_changes
from boldsam.optim.hooks import StepHooks
from boldsam.optim.snapshots import SavedTensors
from boldsam.optim.targets import BoundProbe, Target, new_unless_skipped

_UNKNOWN_WRAPPER = (
    "if DistributedDataParallel wraps this posterior's model, the ranks will drift apart: call "
    "`boldsam.optim.distribute(posterior, wrapper)` first"
)


class ProbingOptimizer(torch.optim.Optimizer):
    """An optimizer that takes its gradient where a probe leads. Subclasses supply the update."""

    def _attach(self, model: nn.Module, timing: str = "fresh") -> None:
        # Not class attributes: Lightning's wrapper inherits the class, and would read those.
        self._model, self._timing = model, timing
        self._hooks, self._ranks = StepHooks(), Ranks(wrapper_in(model))
        self._steps: int | Tensor = 0
        self._next_target: Target | None = None
        self._report = PendingReport()
        self._running: weakref.ref[Generator[int, None, None]] | None = None
        self._finished: Passes | None = None
        self._earlier: list[tuple[Tensor, Tensor]] = []
        self._mark: Mark | None = None
        # The ids of the parameters whose optimizer state already exists.
        self._have_state: frozenset[int] = frozenset()
        self._latent: Sequence[Tensor] = ()

    def _bound_probe(self) -> BoundProbe:
        raise NotImplementedError

    def _update(self, target: Target | None, losses: Losses) -> int | Tensor:
        """Update the weights from the gradients, taken at `target`, and return how many flipped."""
        raise NotImplementedError

    def _can_undo_update(self) -> bool:
        """Say whether an update changes nothing but the parameters and their `state`."""
        raise NotImplementedError

    def _shares_target(self) -> bool:
        """Say whether all distributed processes must probe the same point."""
        return False

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @property
    def last_step(self) -> StepReport:
        """The report of the latest step. On a GPU, reading this waits for that step to end."""
        return self._report.read()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, and with them any passes that no step has used."""
        self._finished = None
        self._earlier.clear()
        super().zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights, and return the closure's first loss.

        A closure is called once for each pass. After `passes` it is called once, and the
        gradient from the passes is used.
        """
        self._abandon_running()
        finished, parameters = self._finished, self._parameters()
        lacks_passes = not finished and (self._hooks.needs_passes or self._bound_probe().has_radius)
        losses = finished.call_afterwards(closure) if finished and closure else []
        if closure and not losses:
            if lacks_passes:
                check_closure(closure, parameters, self._mark)
            self._finished = None
            with closing(self._passes()) as steps, torch.enable_grad():
                losses = [closure() for _ in steps]
            finished = self._finished
        self._finished = None
        require_gradients(parameters)
        if lacks_passes and not closure:
            raise TrainingError(f"the step is missing a pass. {BOTH_FORMS}")
        with torch.no_grad():
            self._step_if_finite(finished, _both(losses))
        self._mark = mark_of(parameters)
        return losses[0] if losses else None

    def _passes(self) -> Generator[int, None, None]:
        if self._hooks.needs_ranks and self._ranks.are_many and self._ranks.wrapper is None:
            warnings.warn(_UNKNOWN_WRAPPER, stacklevel=2)
        probe = self._bound_probe()
        loop = Passes(self._model, self._parameters(), probe, self._hooks, self._ranks)
        self._earlier = loop.earlier
        if probe.has_radius and not probe.needs_first_pass:
            passes = loop.one(probe.aim())
        elif probe.has_radius and self._timing == "fresh":
            passes = loop.two(self._shares_target())
        else:
            passes = loop.one(self._next_target if probe.has_radius else None)
        # A GradScaler skips a step by never calling it, so the report says "skipped" until then.
        unused, self._finished, self._report = self._finished, None, PendingReport(is_made=False)
        yield from loop.run(passes, unused)
        self._finished = loop

    def _start_passes(self) -> Iterator[int]:
        self._abandon_running()
        steps = self._passes()
        # A weak reference: leaving the loop must drop the generator, which restores the weights.
        self._running = weakref.ref(steps)
        return steps

    def _abandon_running(self) -> None:
        """Close a loop over `passes` that was left half-way, which puts the weights back."""
        if self._running and (running := self._running()):
            running.close()

    def _step_if_finite(self, finished: Passes | None, losses: Losses) -> None:
        parameters = list(gradients(self._parameters()))
        is_finite = are_finite(parameters)
        if changed := self._undoable_on_device(parameters, is_finite):
            saved = SavedTensors(changed)
            self._report = self._make_step(finished, losses, is_finite)
            saved.restore_unless(is_finite)
            if finished:
                finished.buffers.restore_unless(is_finite)
            return
        if is_finite:
            self._have_state = frozenset(map(id, parameters))
            self._report = self._make_step(finished, losses, True)
        else:
            self._report = PendingReport(is_made=False)
            if finished:
                finished.buffers.restore()
        with self._ranks.drawing_alike(self._hooks.needs_ranks):
            self._hooks.stepped(not is_finite)

    def _undoable_on_device(self, parameters: list[Tensor], is_finite: Tensor) -> list[Tensor]:
        """Return the tensors that an update changes, if a GPU can undo it unaided, or else [].

        The host then need not wait to learn whether the gradient was finite.
        """
        has_posterior = type(self._hooks) is not StepHooks
        if not is_queued(is_finite) or has_posterior or not self._can_undo_update():
            return []
        changed = [*parameters, *(v for p in parameters for v in self.state.get(p, {}).values())]
        are_on_device = all(
            isinstance(v, Tensor) and v.device == is_finite.device and not v.is_sparse
            for v in changed
        )
        return changed if are_on_device and self._have_state >= set(map(id, parameters)) else []

    def _make_step(
        self, finished: Passes | None, losses: Losses, is_made: bool | Tensor
    ) -> PendingReport:
        target = finished.target if finished else None
        probe_flips: int | Tensor = 0
        if finished and target:
            crossed = sign_changes(finished.probe.reals, target["offsets"], self._latent)
            probe_flips = len(target["bits"]) + crossed
        flips = self._hooks.before_update() + self._update(target, losses)
        torch.clear_autocast_cache()
        self._steps = self._steps + is_made
        if self._timing == "previous":
            aimed = probe.aim() if (probe := self._bound_probe()).has_radius else None
            self._next_target = new_unless_skipped(is_made, aimed, self._next_target)
        return PendingReport(is_made, flips, probe_flips, losses)

    def _own_state(self) -> dict[str, Any]:
        """Return the step count, probe and other state that we store beside torch's `state`.

        Inside it, `load_state_dict` would cast indices to floats.
        """
        return {
            "version": version_of("optimizer"),
            "steps": int(self._steps),
            "probe": self._timing,
            "next_target": self._next_target,
        }

    def _read(self, state_dict: dict[str, Any], *optional: str) -> tuple[Any, dict[str, Any]]:
        """Split a copy of a stored `state_dict` into torch's part and ours, migrated and checked.

        Our part may lack the `optional` keys.
        """
        state, own = copy.deepcopy(state_dict), {}
        if "boldsam" in state:
            version = state["boldsam"].get("version")
            state = upgraded("optimizer", version, state, "this optimizer state")
            own = state.pop("boldsam")
        if (own.keys() ^ self._own_state().keys()).difference(optional):
            raise InputError(f"this state was not saved by {type(self).__name__}")
        return state, own

    def _load_own_state(self, own: dict[str, Any]) -> None:
        self._abandon_running()
        self._finished, self._have_state, self._steps = None, frozenset(), own["steps"]
        self._timing, self._next_target = own["probe"], own["next_target"]

    def __getstate__(self) -> dict[str, Any]:
        # torch would pickle three attributes only. Keep ours, but no hook or `step` wrapper.
        kept = {
            n: v for n, v in vars(self).items() if n != "step" and not n.startswith("_optimizer_")
        }
        transient = {"_running": None, "_finished": None, "_mark": None}
        return kept | transient | {"_earlier": [], "_have_state": frozenset()}


def _both(losses: list[Any]) -> Losses:
    """Return the two passes' losses, detached, or () unless they are two single numbers."""
    values = tuple(loss.detach() if isinstance(loss, Tensor) else loss for loss in losses)
    are_numbers = all(
        isinstance(v, float | int) or (isinstance(v, Tensor) and v.numel() == 1) for v in values
    )
    return values if len(values) == 2 and are_numbers else ()
