"""What a pass changes besides gradients, kept so that the second pass leaves no trace."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

Restore = Callable[[], None]


def save_buffers(modules: Iterable[nn.Module]) -> Restore:
    """Running statistics, counters and any other buffer that a forward pass may advance."""
    saved = [
        (module, name, buffer, buffer.clone())
        for module in modules
        for name, buffer in module._buffers.items()
        # Sparse and expanded buffers cannot be written in place, by a pass or by us.
        if buffer is not None
        and not nn.parameter.is_lazy(buffer)
        and buffer.layout == torch.strided
        and 0 not in buffer.stride()
    ]

    def restore() -> None:
        for module, name, buffer, values in saved:
            module._buffers[name] = buffer
            buffer.detach().copy_(values)

    return restore


def save_random_state(device: torch.device) -> Restore:
    """torch's generators for the CPU and the device, which draw the dropout masks."""
    on_cpu = torch.get_rng_state()
    backend = torch.get_device_module(device)
    on_device = None if device.type == "cpu" else backend.get_rng_state(device)

    def restore() -> None:
        torch.set_rng_state(on_cpu)
        if on_device is not None:
            backend.set_rng_state(on_device, device)

    return restore
