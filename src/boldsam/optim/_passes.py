"""Run the one or two forward and backward passes that give an optimizer step its gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.backends.modes import is_queued, is_rounding
from boldsam.errors import TrainingError
from boldsam.optim._ranks import Ranks
from boldsam.optim.ascent import gradients
from boldsam.optim.hooks import StepHooks
from boldsam.optim.snapshots import SavedBuffers, save_random_state
from boldsam.optim.targets import BoundProbe, Target

BOTH_FORMS = (
    "Call `optimizer.step(closure)` with a closure that runs forward and backward, or "
    "`for _ in boldsam.optim.passes(optimizer): loss_fn().backward()` and then `optimizer.step()`"
)


@dataclass
class Passes:
    """The state of one `for _ in passes(optimizer)` loop. Several loops add up their gradients."""

    model: nn.Module
    parameters: Sequence[Tensor]
    probe: BoundProbe
    hooks: StepHooks
    ranks: Ranks
    # Gradients of earlier loops, set aside while this one runs. `zero_grad` empties the list.
    earlier: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    target: Target | None = None
    buffers: SavedBuffers = field(init=False)

    @cached_property
    def _modules(self) -> list[nn.Module]:
        return list(self.model.modules())

    def run(self, passes: Iterator[int], unused: "Passes | None") -> Iterator[int]:
        """Yield from `passes`, inside the posterior's hooks, then add earlier loops' gradients.

        `passes` comes from `one` or `two`. `unused` is an earlier loop that no step has used yet.
        """
        if unused and gradients(self.parameters):
            self.buffers = unused.buffers
            self._set_aside()
        else:
            self.buffers = SavedBuffers(self._modules)
            with self.ranks.drawing_alike(self.hooks.needs_ranks):
                self.hooks.begin()
        with self.hooks.around_passes():
            yield from passes
        self._add_earlier()
        # A posterior's own parameters lie outside the wrapper.
        self.ranks.average([p.grad for p in self.hooks.unprobed() if p.grad is not None])

    def one(self, target: Target | None, number: int = 0) -> Iterator[int]:
        """Yield `number` once, with the model moved to `target`, for the update's pass."""
        self.target = target
        if self.ranks.are_many:  # Earlier loops may have run under `no_sync`.
            self._add_earlier()
        with self.probe.visiting(target) if target else nullcontext():
            yield number

    def two(self, reduces_both: bool) -> Iterator[int]:
        """Yield 0 for a pass at the true weights, aim the probe, then yield 1 for a pass there.

        With `reduces_both`, distributed processes average the first pass's gradients too.
        """
        device, target = self.parameters[0].device, None
        rewind_random_state = save_random_state(device)
        with ExitStack() as stack:
            if not reduces_both:
                stack.enter_context(self.ranks.unreduced())
            for parameter in self._unranked(reduces_both):
                stack.callback(parameter.requires_grad_)
                parameter.requires_grad_(False)
            yield 0
        require_gradients(self.parameters)
        is_finite = are_finite(self.parameters)
        if (is_queued(is_finite) and self.probe.is_ours) or is_finite:
            target = self.probe.aim(self.hooks.scales(self.probe.reals))
        elif not self.ranks.are_many:
            return  # The non-finite gradient stays in place, where `step` and a GradScaler see it.
        with ExitStack() as stack:
            if is_queued(is_finite) or not is_finite:
                stack.enter_context(self._nan_unless(is_finite))
            if not self.probe.is_ours:  # Or a random probe would draw the same in the next step.
                stack.callback(save_random_state(device))
            stack.callback(SavedBuffers(self._modules).restore)
            if self.probe.mix < 1:
                for parameter, first in gradients(self.parameters).items():
                    stack.enter_context(_mixed_with(parameter, first.clone(), self.probe.mix))
            self._drop_gradients()
            rewind_random_state()
            yield from self.one(target, 1)

    def _unranked(self, reduces_both: bool) -> list[Tensor]:
        """Return the real parameters whose gradients the first pass can skip to save time.

        That is done only with rounded gradients, when the pass serves only to rank the bits.
        """
        if not is_rounding():
            return []
        # A reduction would wait for their gradients, a posterior may read them, and a user's
        # forward may checkpoint a part, which then gets no gradient if its input needs none.
        is_reduced = self.ranks.may_be_wrapped and (
            reduces_both or not self.ranks.can_skip_reduction
        )
        is_bare = type(self.hooks) is StepHooks and self.probe.reads_bits_alone
        homes = {type(module).__module__ for module in self._modules}
        is_stock = all(home.startswith(("boldsam.", "torch.nn.")) for home in homes)
        reals = self.probe.reals if is_bare and is_stock and not is_reduced else ()
        return [parameter for parameter in reals if parameter.requires_grad]

    def _nan_unless(self, is_finite: Tensor) -> torch.utils.hooks.RemovableHandle:
        """Add a hook that makes the second pass's gradient NaN unless `is_finite` is true.

        It acts before any reduction, so every distributed process skips the step.
        """
        own = set(map(id, self.hooks.unprobed()))
        carrier = min((p for p in gradients(self.parameters) if id(p) not in own), key=torch.numel)
        factor = torch.where(is_finite, 1, torch.nan).to(carrier.device)
        return carrier.register_hook(lambda grad: grad * factor)

    def _set_aside(self) -> None:
        if are_finite(self.parameters):
            # DistributedDataParallel may own their memory, and reduce the next pass into it.
            for parameter, grad in gradients(self.parameters).items():
                self.earlier.append((parameter, grad.clone() if self.ranks.are_many else grad))
            self._drop_gradients()
            return
        # These stay in place and spoil this loop too, unless the user clears them inside it.
        self.buffers.restore()
        for parameter in self.hooks.unprobed():  # `model.zero_grad()` would not reach these.
            parameter.grad = None

    def _add_earlier(self) -> None:
        for parameter, grad in self.earlier:
            parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        self.earlier.clear()

    def _drop_gradients(self) -> None:
        # The model's too: another optimizer's parameters must not get the sum of both passes.
        of_model = (p for m in self._modules for p in m._parameters.values() if p is not None)
        for parameter in (*self.parameters, *of_model):
            parameter.grad = None

    def call_afterwards(self, closure: Callable[[], Any]) -> list[Any]:
        """Call a closure that `step` got after the passes had run, and keep their gradients.

        Returns `[loss]`, or `[]` if the closure's gradient is for a new step that needs its own
        passes.
        """
        if grads := gradients(self.parameters):
            was_finite = are_finite(self.parameters)
            backwards: list[Tensor] = []
            with torch.enable_grad(), next(iter(grads)).register_hook(backwards.append):
                loss = closure()
            # A trainer's closure may clip these in place. One that recomputes them must not
            # replace the probed gradient with a plain one.
            for parameter, grad in grads.items():
                parameter.grad = grad
            # A new gradient after spoilt passes is the next step's: a GradScaler skipped theirs.
            if not backwards or was_finite:
                return [loss]
        self.buffers.restore()
        return []


def _mixed_with(parameter: Tensor, first: Tensor, mix: float) -> torch.utils.hooks.RemovableHandle:
    """Add a hook that turns the parameter's next gradient g into mix·g + (1 − mix)·`first`.

    It is a hook since a closure clears `.grad`, and distributed processes must average the mixture.
    """
    rest = [first]

    def mixed(grad: Tensor) -> Tensor:  # Called once for each micro-batch.
        return grad * mix + rest.pop() * (1 - mix) if rest else grad * mix

    return parameter.register_hook(mixed)


def require_gradients(parameters: Sequence[Tensor]) -> None:
    if not gradients(parameters):
        raise TrainingError(f"the step found no gradient. {BOTH_FORMS}")


def are_finite(parameters: Sequence[Tensor]) -> Tensor:
    """Return a boolean tensor: whether all their gradients are finite. One at least must exist."""
    grads = gradients(parameters).values()
    sums = [grad.sum(dtype=torch.promote_types(grad.dtype, torch.float32)) for grad in grads]
    return torch.stack([total.to(sums[0].device) for total in sums]).isfinite().all()
