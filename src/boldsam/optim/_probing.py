"""The two-pass step, written once for every optimizer and both calling forms."""

import copy
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.errors import InputError, TrainingError
from boldsam.nn.internal import is_queued
from boldsam.optim._lost_batches import Mark, check_closure, mark_of
from boldsam.optim._probes import gradient
from boldsam.optim._ranks import Ranks, wrapper_in
from boldsam.optim._report import StepReport, Tally
from boldsam.optim._rider import Rider
from boldsam.optim._snapshots import SavedBuffers, SavedTensors, save_random_state

# Where a probe leads, as plain data: "bits" to flip, and "offsets" to add to real parameters.
Target = dict[str, Any]

_STATE_VERSION = 1
_BOTH_FORMS = (
    "Call `optimizer.step(closure)` with a closure that runs forward and backward, or "
    "`for _ in boldsam.optim.passes(optimizer): loss_fn().backward()` and then `optimizer.step()`"
)
_UNKNOWN_WRAPPER = (
    "if DistributedDataParallel wraps this posterior's model, the ranks will drift apart: call "
    "`boldsam.optim.distribute(posterior, wrapper)` first"
)


@dataclass
class _Passes:
    """Finished passes whose gradient awaits `step`."""

    buffers: SavedBuffers
    target: Target | None = None


class ProbingOptimizer(torch.optim.Optimizer):
    """Runs the passes. A subclass says where to probe, and how to update."""

    def _attach(self, model: nn.Module, probe: str = "fresh") -> None:
        self._model = model
        self._probe = probe
        self._rider = Rider()
        self._ranks = Ranks(wrapper_in(model))
        self._steps: int | Tensor = 0
        self._next_target: Target | None = None
        self._running: weakref.ref[Generator[int, None, None]] | None = None
        self._finished: _Passes | None = None
        self._earlier: list[tuple[Tensor, Tensor]] = []
        self._tally = Tally()
        self._mark: Mark | None = None
        # The parameters for which an update has made whatever state it keeps.
        self._seasoned: frozenset[int] = frozenset()

    @property
    def last_step(self) -> StepReport:
        """What the latest step did. On a GPU, reading this waits for that step."""
        return self._tally.read()

    def _has_radius(self) -> bool:
        raise NotImplementedError

    def _aim(self) -> Target:
        raise NotImplementedError

    def _visit(self, target: Target) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _probe_flips(self, target: Target) -> int | Tensor:
        raise NotImplementedError

    def _shares_target(self) -> bool:
        """Whether all ranks must probe the same point, which takes a reduction in both passes."""
        return False

    def _must_read_step(self) -> bool:
        """Whether the host has to know if a step was skipped."""
        raise NotImplementedError

    def _steer(self, losses: Sequence[float | Tensor]) -> None:
        """Learn the losses at the true and the probed weights, if a closure returned both."""

    def _update(self, target: Target | None) -> int | Tensor:
        """Step from the gradients, which were taken at `target`. Returns the bits flipped."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, and with them any passes that no step has used."""
        self._finished, self._earlier = None, []
        super().zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights, and return the closure's first loss.

        A closure is called once for each pass. After `passes` it is called once, and the
        gradient from the passes is used.
        """
        self._abandon_running()
        finished = self._finished
        losses: list[Any] = [None] if closure is None else self._call_after_passes(closure)
        if closure is not None and not losses:
            if finished is not None:
                finished.buffers.restore()
            elif self._has_radius() or self._rider.needs_passes:
                check_closure(closure, self._grads(), self._mark)
            self._finished = None
            with closing(self._passes()) as steps, torch.enable_grad():
                losses = [closure() for _ in steps]
            finished = self._finished
        self._finished = None
        self._require_gradients()
        if finished is None and (self._has_radius() or self._rider.needs_passes):
            raise TrainingError(f"the step is missing a pass. {_BOTH_FORMS}")
        both = losses if len(losses) == 2 and all(map(_is_scalar, losses)) else []
        with torch.no_grad():
            self._conclude(finished, tuple(v.detach() if torch.is_tensor(v) else v for v in both))
        self._mark = mark_of(self._grads())
        return losses[0]

    def _conclude(self, finished: _Passes | None, losses: tuple[float | Tensor, ...]) -> None:
        target, is_finite = finished.target if finished else None, self._is_finite()
        if (changed := self._undoable_on_device(is_finite)) is not None:
            saved = SavedTensors(changed)
            self._tally = self._make_step(target, losses, is_finite)
            saved.restore_unless(is_finite)
            if finished is not None:
                finished.buffers.restore_unless(is_finite)
            return
        if is_finite:
            self._seasoned = frozenset(id(parameter) for parameter, _ in self._gradients())
            self._tally = self._make_step(target, losses, True)
        else:
            self._tally = Tally(is_made=False)
            if finished is not None:
                finished.buffers.restore()
        with self._alike_on_ranks():
            self._rider.stepped(not is_finite)

    def _undoable_on_device(self, is_finite: Tensor) -> list[Tensor] | None:
        """All that an update changes, if a GPU can make it and then take it back by itself."""
        if not is_queued(is_finite) or type(self._rider) is not Rider or self._must_read_step():
            return None
        parameters = [parameter for parameter, _ in self._gradients()]
        changed = [*parameters, *(v for p in parameters for v in self.state.get(p, {}).values())]
        if self._seasoned.issuperset(map(id, parameters)) and all(
            isinstance(v, Tensor) and v.device == is_finite.device and not v.is_sparse
            for v in changed
        ):
            return changed
        return None

    def _make_step(
        self, target: Target | None, losses: tuple[float | Tensor, ...], counts: bool | Tensor
    ) -> Tally:
        self._steer(losses)
        probe_flips = self._probe_flips(target) if target else 0
        flips = self._rider.before_update() + self._update(target)
        torch.clear_autocast_cache()
        self._steps = self._steps + counts
        if self._probe == "previous":
            aimed = self._aim() if self._has_radius() else None
            self._next_target = _either(counts, aimed, self._next_target)
        return Tally(counts, flips, probe_flips, losses)

    def _alike_on_ranks(self) -> AbstractContextManager[None]:
        return self._ranks.drawing_alike() if self._rider.needs_ranks else nullcontext()

    def _passes(self) -> Generator[int, None, None]:
        if self._rider.needs_ranks and self._ranks.are_many and self._ranks.wrapper is None:
            warnings.warn(_UNKNOWN_WRAPPER, stacklevel=2)
        # Gradients of an earlier loop that no step has used accumulate, as they do in torch.
        self._earlier = []
        unused = self._finished if self._finished and self._grads() else None
        if unused is None:
            with self._alike_on_ranks():
                self._rider.begin()
        else:
            self._set_aside(unused)
        # A GradScaler skips a step by never calling it, and then this report stands.
        self._finished, self._tally = None, Tally(is_made=False)
        modules = [module for module in self._model.modules() if module._buffers]
        current = _Passes(unused.buffers if unused else SavedBuffers(modules))
        with self._rider.around_passes():
            yield from self._one_or_two(current, modules)
        self._add_earlier()
        # A posterior's own parameters lie outside the wrapper.
        self._ranks.average([p.grad for p in self._rider.unprobed() if p.grad is not None])
        self._finished = current

    def _set_aside(self, unused: _Passes) -> None:
        if self._is_finite():
            # DistributedDataParallel may own their memory, and reduce the next pass into it.
            self._earlier = [
                (parameter, grad.clone() if self._ranks.are_many else grad)
                for parameter, grad in self._gradients()
            ]
            self._drop_gradients()
            return
        # These stay in place and spoil this loop too, unless the user clears them inside it.
        unused.buffers.restore()
        for parameter in self._rider.unprobed():  # `model.zero_grad()` would not reach these.
            parameter.grad = None

    def _one_or_two(self, current: _Passes, modules: list[nn.Module]) -> Iterator[int]:
        if not self._has_radius() or self._probe == "previous":
            current.target = self._next_target if self._has_radius() else None
            yield from self._last_pass(0, current.target)
            return
        rewind_random_state = save_random_state(self._parameters()[0].device)
        with nullcontext() if self._shares_target() else self._ranks.unreduced():
            yield 0
        self._require_gradients()
        is_finite = self._is_finite()
        if is_queued(is_finite) or is_finite:
            current.target = self._aim()
        elif not self._ranks.are_many:
            return  # The non-finite gradient stays in place, where `step` and a GradScaler see it.
        with self._carrying_over(is_finite):
            self._drop_gradients()
            buffers = SavedBuffers(modules)
            rewind_random_state()
            try:
                yield from self._last_pass(1, current.target)
            finally:
                buffers.restore()

    def _last_pass(self, number: int, target: Target | None) -> Iterator[int]:
        if self._ranks.are_many:  # Earlier loops may have run under `no_sync`.
            self._add_earlier()
        with self._visit(target) if target else nullcontext():
            yield number

    def _add_earlier(self) -> None:
        for parameter, grad in self._earlier:
            parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        self._earlier = []

    def _carrying_over(self, is_finite: Tensor) -> AbstractContextManager[Any]:
        """Make the second gradient NaN if the first was not finite, before any reduction."""
        if not is_queued(is_finite) and is_finite:
            return nullcontext()
        own = set(map(id, self._rider.unprobed()))
        carrier = min((p for p, _ in self._gradients() if id(p) not in own), key=torch.numel)
        factor = torch.where(is_finite, 1, torch.nan).to(carrier.device)
        return carrier.register_hook(lambda grad: grad * factor)

    def _start_passes(self) -> Iterator[int]:
        self._abandon_running()
        steps = self._passes()
        # A weak reference: leaving the loop must drop the generator, which restores the weights.
        self._running = weakref.ref(steps)
        return steps

    def _abandon_running(self) -> None:
        """Put the weights back if a loop over `passes` was left half-way but still lives."""
        running = self._running() if self._running else None
        if running is not None:
            running.close()
        self._running = None

    def _call_after_passes(self, closure: Callable[[], Any]) -> list[Any]:
        """The closure's loss, or nothing if the closure has to run passes of its own."""
        if self._finished is None or not (grads := self._gradients()):
            return []
        was_finite = self._is_finite()
        backwards: list[Tensor] = []
        with torch.enable_grad(), grads[0][0].register_hook(backwards.append):
            loss = closure()
        # A trainer's closure may clip these in place. One that recomputes them must not
        # replace the probed gradient with a plain one.
        for parameter, grad in grads:
            parameter.grad = grad
        # A new gradient after spoilt passes: a GradScaler skipped their step, and this is the next.
        return [] if backwards and not was_finite else [loss]

    def _parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _gradients(self) -> list[tuple[Tensor, Tensor]]:
        return [(p, grad) for p in self._parameters() if (grad := gradient(p)) is not None]

    def _grads(self) -> list[Tensor]:
        return [grad for _, grad in self._gradients()]

    def _drop_gradients(self) -> None:
        # The model's too: another optimizer's parameters must not get the sum of both passes.
        for parameter in (*self._parameters(), *self._model.parameters()):
            parameter.grad = None

    def _require_gradients(self) -> None:
        if not self._gradients():
            raise TrainingError(f"the step found no gradient. {_BOTH_FORMS}")

    def _is_finite(self) -> Tensor:
        sums = [g.sum(dtype=torch.promote_types(g.dtype, torch.float32)) for g in self._grads()]
        if not sums:
            return torch.tensor(True)
        return torch.stack([total.to(sums[0].device) for total in sums]).isfinite().all()

    def _own_state(self) -> dict[str, Any]:
        """What lives outside `state`, where `load_state_dict` would cast indices to floats."""
        return {
            "version": _STATE_VERSION,
            "steps": int(self._steps),
            "probe": self._probe,
            "next_target": self._next_target,
        }

    def _own_state_in(self, state_dict: dict[str, Any], **defaults: Any) -> dict[str, Any]:
        """`defaults` are for the keys that earlier releases did not store."""
        own = defaults | state_dict.get("boldsam", {})
        if own.keys() != self._own_state().keys():
            raise InputError(f"this state was not saved by {type(self).__name__}")
        if own["version"] > _STATE_VERSION:
            raise InputError("this optimizer state was saved by a newer boldsam: upgrade")
        return copy.deepcopy(own)

    def _load_own_state(self, own: dict[str, Any]) -> None:
        self._abandon_running()
        self._finished, self._seasoned = None, frozenset()
        self._steps, self._probe, self._next_target = own["steps"], own["probe"], own["next_target"]

    def __getstate__(self) -> dict[str, Any]:
        # torch keeps three attributes only. Its hooks and a scheduler's `step` wrapper stay out.
        kept = {
            name: value
            for name, value in vars(self).items()
            if name not in ("step", "_mark", "_seasoned") and not name.startswith("_optimizer_")
        }
        return kept | {"_running": None, "_finished": None, "_earlier": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # What a pickle leaves out, or one of an earlier release lacks.
        absent: dict[str, Any] = {"_mark": None, "_seasoned": frozenset(), "_tally": Tally()}
        super().__setstate__(absent | {"_ranks": Ranks()} | vars(self) | state)


def _either(choice: bool | Tensor, new: Target | None, old: Target | None) -> Target | None:
    if isinstance(choice, Tensor) and new and old:
        fresh, stale = ([target["bits"], *target["offsets"].values()] for target in (new, old))
        if [(t.shape, t.device) for t in fresh] == [(t.shape, t.device) for t in stale]:
            start = 0 if len(new["bits"]) else 1
            SavedTensors(fresh[start:], stale[start:]).restore_unless(choice)
            return new
    return new if new is None or choice else old


def _is_scalar(loss: Any) -> bool:
    return isinstance(loss, float | int) or (isinstance(loss, Tensor) and loss.numel() == 1)
