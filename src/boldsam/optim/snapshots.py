"""Save and restore the buffers, weights and random state that a pass or an update changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class SavedBuffers:
    """A copy of some modules' buffers, such as running statistics, that can be put back."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._saved = [
            (module, name, buffer, buffer.clone())
            for module in modules
            for name, buffer in module._buffers.items()
            # Sparse and expanded buffers cannot be written in place, by a pass or by us.
            if buffer is not None
            and not nn.parameter.is_lazy(buffer)
            and buffer.layout == torch.strided
            and 0 not in buffer.stride()
        ]

    def restore(self) -> None:
        for module, name, buffer, values in self._saved:
            module._buffers[name] = buffer
            buffer.detach().copy_(values)

    def restore_unless(self, keep: Tensor) -> None:
        buffers = [buffer for _, _, buffer, _ in self._saved]
        if any(m._buffers[n] is not b or b.device != keep.device for m, n, b, _ in self._saved):
            if not keep:
                self.restore()
        else:
            SavedTensors(buffers, [values for *_, values in self._saved]).restore_unless(keep)


class SavedTensors:
    """A copy of some tensors that a GPU can put back on a condition, with no wait by the host."""

    def __init__(self, tensors: Sequence[Tensor], values: Sequence[Tensor] | None = None) -> None:
        groups = defaultdict(list)
        for tensor, value in zip(tensors, values or tensors, strict=True):
            groups[tensor.dtype].append((tensor.detach(), value.detach()))
        self._groups = [
            ([tensor for tensor, _ in pairs], _joined(value for _, value in pairs))
            for pairs in groups.values()
        ]

    def restore_unless(self, keep: Tensor) -> None:
        for tensors, before in self._groups:
            parts = torch.where(keep, _joined(tensors), before).split([t.numel() for t in tensors])
            torch._foreach_copy_(
                tensors, [part.view(t.shape) for part, t in zip(parts, tensors, strict=True)]
            )


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


@contextmanager
def holding(pairs: Iterable[tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Give each parameter the values that it is paired with, and restore it when the block ends."""
    originals = []
    try:
        for parameter, values in pairs:
            originals.append((parameter.detach(), parameter.detach().clone()))
            parameter.detach().copy_(values)
        torch.clear_autocast_cache()
        yield
    finally:
        for parameter, original in reversed(originals):
            parameter.copy_(original)
        torch.clear_autocast_cache()


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed torch's generators for the CPU and this device, and for no other device."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def save_random_state(device: torch.device) -> Callable[[], None]:
    """Return a function that puts torch's CPU and device generators back as they are now."""
    on_cpu = torch.get_rng_state()
    backend = torch.get_device_module(device)
    on_device = None if device.type == "cpu" else backend.get_rng_state(device)

    def restore() -> None:
        torch.set_rng_state(on_cpu)
        if on_device is not None:
            backend.set_rng_state(on_device, device)

    return restore
