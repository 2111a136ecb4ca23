"""Coordinating the processes, or ranks, that train one run together."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from boldsam.errors import BoldsamError, InputError, TrainingError

_T = TypeVar("_T")

# One rank may download data or score a posterior while the others wait. A dead one is noticed at
# once all the same, as its connection closes.
_PATIENCE = timedelta(hours=12)


def is_launched() -> bool:
    """Say whether `torchrun`, or a launcher like it, started several of this process."""
    named = {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return named and os.getenv("WORLD_SIZE", "1") != "1"


@dataclass(frozen=True)
class World:
    """This process's place among the ranks. With one rank, no method communicates."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    group: Any = None  # For Python objects. Gradients take the default group.

    def gathered(self, own: _T) -> list[_T]:
        """Return every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [own]
        found: list[Any] = [None] * self.size
        dist.all_gather_object(found, own, self.group)
        return found

    def joined(self, own: list[_T]) -> list[_T]:
        """Return all ranks' lists, end to end."""
        return [item for theirs in self.gathered(own) for item in theirs]

    def on_first(self, work: Callable[[], _T]) -> _T:
        """Call `work` on rank 0 alone, and give every rank its result or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (BoldsamError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self.group)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def after_first_on_machine(self, work: Callable[[], _T]) -> _T:
        """Call `work` on every rank, but first on one of each machine, which fills the caches."""
        if self.local_rank:
            self.gathered(None)
            return work()
        try:
            return work()
        finally:
            self.gathered(None)

    def require_same(self, own: dict[str, Any], mend: str) -> None:
        """Raise an error that ends in `mend`, unless all ranks pass equal values."""
        first, *others = self.gathered(own)
        for rank, theirs in enumerate(others, 1):
            if keys := [key for key in first | theirs if first.get(key) != theirs.get(key)]:
                raise TrainingError(f"ranks 0 and {rank} differ in {', '.join(keys)}: {mend}")

    def wrapped(self, model: nn.Module, may_skip_parameters: bool) -> nn.Module:
        """With several ranks, wrap the model in DistributedDataParallel, with rank 0's weights."""
        if self.size == 1:
            return model
        shapes = [parameter.shape for parameter in model.parameters()]
        self.require_same({"their models' shapes": shapes}, "give each the same model")
        first = self.on_first(lambda: [p.detach().cpu() for p in model.parameters()])
        for parameter, values in zip(model.parameters(), first, strict=True):
            parameter.detach().copy_(values)
        # Its own start would copy the buffers too, and some of those cannot be written.
        wrapper = DistributedDataParallel(
            model, init_sync=False, find_unused_parameters=may_skip_parameters
        )
        wrapper.broadcast_buffers = False  # The argument's name differs between torch's releases.
        return wrapper

    def share_buffers(self, model: nn.Module) -> None:
        """Set the running statistics to the ranks' mean, and any other buffer to rank 0's."""
        own = {n: b for n, b in model.named_buffers() if b.layout == torch.strided}
        own = {name: buffer for name, buffer in own.items() if 0 not in buffer.stride()}
        everyones = self.gathered({name: buffer.cpu() for name, buffer in own.items()})
        for name, buffer in own.items():
            values = [theirs[name] for theirs in everyones]
            is_statistic = name.endswith(("running_mean", "running_var"))
            buffer.copy_(torch.stack(values).mean(0) if is_statistic else values[0])


ALONE = World()


@contextmanager
def world_of(is_distributed: bool) -> Iterator[World]:
    """Yield this process's `World`, and set up a process group if a launcher calls for one.

    A group that the caller has set up is used, and left standing.
    """
    has_group = is_distributed and dist.is_available() and dist.is_initialized()
    if not (has_group or (is_distributed and is_launched())):
        yield ALONE
        return
    if not dist.is_available():
        raise InputError("this build of torch cannot train in several processes: start one")
    if not has_group:
        has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    try:
        yield World(dist.get_rank(), dist.get_world_size(), int(os.getenv("LOCAL_RANK", 0)), group)
    except RuntimeError as error:
        # gloo raises a plain RuntimeError, which names its source file.
        if isinstance(error, dist.DistError) or "/gloo/" in str(error):
            raise TrainingError(
                "another rank has stopped. Finished epochs are kept: continue with --resume"
            ) from error
        raise
    finally:
        dist.destroy_process_group(group if has_group else None)
