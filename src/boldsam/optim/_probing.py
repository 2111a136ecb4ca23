"""The two-pass step, written once for every optimizer and both calling forms."""

import copy
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.errors import InputError, TrainingError
from boldsam.optim._probes import gradient
from boldsam.optim._rider import Rider
from boldsam.optim._snapshots import Restore, save_buffers, save_random_state

# Where a probe leads, as plain data: "bits" to flip, and "offsets" to add to real parameters.
Target = dict[str, Any]

_STATE_VERSION = 1
_BOTH_FORMS = (
    "Call `optimizer.step(closure)` with a closure that runs forward and backward, or "
    "`for _ in boldsam.optim.passes(optimizer): loss_fn().backward()` and then `optimizer.step()`"
)


@dataclass(frozen=True)
class StepReport:
    """What one step did. Every optimizer here keeps the latest as `optimizer.last_step`.

    Attributes:
        flips: Weights whose sign the update changed, Boolean or latent.
        sharpness: The batch loss at the probed weights minus that at the true ones: a lower bound
            on the batch's B_k. None unless a closure returned both losses.
        skipped: Whether a non-finite gradient made the step change nothing.
        probe_flips: Weights whose sign was different in the probing pass, Boolean or latent.
    """

    flips: int = 0
    sharpness: float | None = None
    skipped: bool = False
    probe_flips: int = 0


@dataclass
class _Passes:
    """Finished passes whose gradient awaits `step`."""

    restore_buffers: Restore
    target: Target | None = None


class ProbingOptimizer(torch.optim.Optimizer):
    """Runs the passes. A subclass says where to probe, and how to update."""

    def _attach(self, model: nn.Module, probe: str = "fresh") -> None:
        self._model = model
        self._probe = probe
        self._rider = Rider()
        self._steps = 0
        self._next_target: Target | None = None
        self._running: weakref.ref[Generator[int, None, None]] | None = None
        self._finished: _Passes | None = None
        self._earlier: list[tuple[Tensor, Tensor]] = []
        self.last_step = StepReport()

    def _has_radius(self) -> bool:
        raise NotImplementedError

    def _aim(self) -> Target:
        raise NotImplementedError

    def _visit(self, target: Target) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _probe_flips(self, target: Target) -> int:
        raise NotImplementedError

    def _steer(self, losses: list[float]) -> None:
        """Learn the losses at the true and the probed weights, if a closure returned both."""

    def _update(self, target: Target | None) -> int:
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
        # Non-finite passes may be ones that a GradScaler skipped: then this is a new step.
        if closure is None or (self._finished is not None and self._is_finite()):
            finished, losses = self._finished, [self._call_without_effect(closure)]
        else:
            self._forget_spoilt_passes()
            with closing(self._passes()) as steps, torch.enable_grad():
                losses = [closure() for _ in steps]
            finished = self._finished
        self._finished = None
        self._require_gradients()
        if finished is None and (self._has_radius() or self._rider.needs_passes):
            raise TrainingError(f"the step is missing a pass. {_BOTH_FORMS}")
        self.last_step = self._conclude(finished, losses)
        with torch.no_grad():
            self._rider.stepped(self.last_step.skipped)
        return losses[0]

    @torch.no_grad()
    def _conclude(self, finished: _Passes | None, losses: list[Any]) -> StepReport:
        if not self._is_finite():
            if finished is not None:
                finished.restore_buffers()
            return StepReport(skipped=True)
        target = finished.target if finished else None
        both = list(map(float, losses)) if len(losses) == 2 and all(map(_is_scalar, losses)) else []
        self._steer(both)
        probe_flips = self._probe_flips(target) if target else 0
        flips = self._rider.before_update() + self._update(target)
        torch.clear_autocast_cache()
        self._steps += 1
        if self._probe == "previous":
            self._next_target = self._aim() if self._has_radius() else None
        return StepReport(flips, both[1] - both[0] if both else None, probe_flips=probe_flips)

    def _passes(self) -> Generator[int, None, None]:
        # Gradients of an earlier loop that no step has used accumulate, as they do in torch.
        self._earlier = []
        if self._finished is not None:
            if self._is_finite():
                self._earlier = self._gradients()
            else:
                self._forget_spoilt_passes()
            self._drop_gradients()
        if not self._earlier:
            self._rider.begin()
        # A GradScaler skips a step by never calling it, and then this report stands.
        self._finished, self.last_step = None, StepReport(skipped=True)
        modules = [module for module in self._model.modules() if module._buffers]
        current = _Passes(save_buffers(modules))
        with self._rider.around_passes():
            yield from self._one_or_two(current, modules)
        for parameter, grad in self._earlier:
            parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        self._finished, self._earlier = current, []

    def _one_or_two(self, current: _Passes, modules: list[nn.Module]) -> Iterator[int]:
        if not self._has_radius() or (self._probe == "previous" and self._next_target is None):
            yield 0
        elif self._next_target is not None:
            current.target = self._next_target
            with self._visit(current.target):
                yield 0
        else:
            rewind_random_state = save_random_state(self._parameters()[0].device)
            yield 0
            self._require_gradients()
            # A non-finite first gradient stays in place, where `step` and a GradScaler see it.
            if self._is_finite():
                current.target = self._aim()
                self._drop_gradients()
                restore_buffers = save_buffers(modules)
                rewind_random_state()
                try:
                    with self._visit(current.target):
                        yield 1
                finally:
                    restore_buffers()

    def _forget_spoilt_passes(self) -> None:
        if self._finished is not None:
            self._finished.restore_buffers()
        self._finished = None

    def _abandon_running(self) -> None:
        """Put the weights back if a loop over `passes` was left half-way but still lives."""
        running = self._running() if self._running else None
        if running is not None:
            running.close()
        self._running = None

    def _call_without_effect(self, closure: Callable[[], Any] | None) -> Any:
        if closure is None:
            return None
        # A trainer's closure may clip these in place. One that recomputes them must not
        # replace the probed gradient with a plain one.
        grads = self._gradients()
        with torch.enable_grad():
            loss = closure()
        for parameter, grad in grads:
            parameter.grad = grad
        return loss

    def _parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _gradients(self) -> list[tuple[Tensor, Tensor]]:
        return [(p, grad) for p in self._parameters() if (grad := gradient(p)) is not None]

    def _drop_gradients(self) -> None:
        # The model's too: another optimizer's parameters must not get the sum of both passes.
        for parameter in (*self._parameters(), *self._model.parameters()):
            parameter.grad = None

    def _require_gradients(self) -> None:
        if not self._gradients():
            raise TrainingError(f"the step found no gradient. {_BOTH_FORMS}")

    def _is_finite(self) -> bool:
        sums = [
            grad.sum(dtype=torch.promote_types(grad.dtype, torch.float32))
            for _, grad in self._gradients()
        ]
        return not sums or bool(torch.stack([s.to(sums[0].device) for s in sums]).isfinite().all())

    def _own_state(self) -> dict[str, Any]:
        """What lives outside `state`, where `load_state_dict` would cast indices to floats."""
        return {
            "version": _STATE_VERSION,
            "steps": self._steps,
            "probe": self._probe,
            "next_target": self._next_target,
        }

    def _own_state_in(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        own = state_dict.get("boldsam")
        if own is None or own.keys() != self._own_state().keys():
            raise InputError(f"this state was not saved by {type(self).__name__}")
        if own["version"] > _STATE_VERSION:
            raise InputError("this optimizer state was saved by a newer boldsam: upgrade")
        return copy.deepcopy(own)

    def _load_own_state(self, own: dict[str, Any]) -> None:
        self._abandon_running()
        self._finished = None
        self._steps, self._probe, self._next_target = own["steps"], own["probe"], own["next_target"]

    def __getstate__(self) -> dict[str, Any]:
        # torch keeps three attributes only. Its hooks and a scheduler's `step` wrapper stay out.
        kept = {
            name: value
            for name, value in vars(self).items()
            if name != "step" and not name.startswith("_optimizer_")
        }
        return kept | {"_running": None, "_finished": None, "_earlier": []}


def _is_scalar(loss: Any) -> bool:
    return isinstance(loss, float | int) or (isinstance(loss, Tensor) and loss.numel() == 1)


def passes(optimizer: Any) -> Iterator[int]:
    """Yield once for each forward and backward pass that the optimizer's next step needs.

    Run every micro-batch inside the loop, then unscale, clip and call `optimizer.step()`. The
    weights are back in place when the loop ends, however it ends. Lightning's and Accelerate's
    wrappers are looked through, and a stock optimizer gets one pass.
    """
    while (
        inner := vars(optimizer).get("_optimizer", vars(optimizer).get("optimizer"))
    ) is not None:
        optimizer = inner
    if not isinstance(optimizer, ProbingOptimizer):
        return iter([0])
    optimizer._abandon_running()
    steps = optimizer._passes()
    # A weak reference: leaving the loop must drop the generator, which restores the weights.
    optimizer._running = weakref.ref(steps)
    return steps
