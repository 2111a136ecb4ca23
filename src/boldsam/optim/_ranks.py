"""Communication between the processes (ranks) that train one model together."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from boldsam.optim.snapshots import save_random_state, seed_generators


def wrapper_in(model: nn.Module) -> DistributedDataParallel | None:
    return next((m for m in model.modules() if isinstance(m, DistributedDataParallel)), None)


class Ranks:
    """An optimizer's link to the other training processes, through a DDP wrapper.

    With no wrapper it never communicates, since the other processes may train other models.
    """

    def __init__(self, wrapper: DistributedDataParallel | None = None) -> None:
        self.wrapper = wrapper

    @property
    def may_be_wrapped(self) -> bool:
        return dist.is_available() and dist.is_initialized()

    @property
    def are_many(self) -> bool:
        return self.may_be_wrapped and dist.get_world_size() > 1

    @property
    def can_skip_reduction(self) -> bool:
        # A static graph fails if its first backward pass is not reduced.
        return self.wrapper is not None and not self.wrapper.static_graph

    def unreduced(self) -> AbstractContextManager[None]:
        return self.wrapper.no_sync() if self.wrapper and self.can_skip_reduction else nullcontext()

    def average(self, tensors: Sequence[Tensor]) -> None:
        if self.wrapper is None or not tensors:
            return
        total = torch.cat([tensor.flatten() for tensor in tensors]).to(self.wrapper.device)
        dist.all_reduce(total, group=self.wrapper.process_group)
        total /= dist.get_world_size(self.wrapper.process_group)
        for tensor, mean in zip(tensors, total.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))

    @contextmanager
    def drawing_alike(self, is_needed: bool) -> Iterator[None]:
        """If `is_needed`, seed torch alike in every process for the length of the block."""
        if self.wrapper is None or not is_needed:
            yield
            return
        device = self.wrapper.device
        seed = torch.randint(2**62, (1,)).to(device)
        dist.broadcast(seed, group=self.wrapper.process_group, group_src=0)
        restore = save_random_state(device)
        try:
            seed_generators(device, int(seed))
            yield
        finally:
            restore()
