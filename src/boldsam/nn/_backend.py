"""The choice between the compiled kernels and plain torch, and handing tensors to the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

_plain = False
# These run ahead of the host, which stalls them whenever it reads one of their values.
_QUEUED_DEVICES = ("cuda",)


@contextmanager
def plain_torch(enabled: bool = True) -> Iterator[None]:
    """Inside this block, layers and optimizers in every thread use no compiled kernel.

    Counts and flips are the same, and so are gradients, up to the order in which floats are
    added. Devices other than the CPU always take this path.
    """
    global _plain
    before, _plain = _plain, enabled
    try:
        yield
    finally:
        _plain = before


def use_kernels(*tensors: Tensor) -> bool:
    return not _plain and all(t.is_cpu and t.dtype == torch.float32 for t in tensors)


def is_queued(tensor: Tensor) -> bool:
    return tensor.device.type in _QUEUED_DEVICES


def use_eager_kernels(*tensors: Tensor) -> bool:
    """For backward passes that replace a stock one, which `torch.compile` fuses by itself."""
    return torch.is_grad_enabled() and not torch.compiler.is_compiling() and use_kernels(*tensors)


def is_exporting() -> bool:
    """Whether `torch.export` is tracing, and so should see stock operations alone."""
    # Some releases answer `is_exporting` with True inside `torch.compile` too.
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


def in_memory_order(*tensors: Tensor) -> list[np.ndarray] | None:
    """Flat, writable views in one shared order, or None where the kernels cannot serve."""
    if not use_kernels(*tensors):
        return None
    if all(t.is_contiguous() for t in tensors):
        return [t.detach().numpy().reshape(-1) for t in tensors]
    if all(t.is_contiguous(memory_format=torch.channels_last) for t in tensors):
        return [t.detach().numpy().transpose(0, 2, 3, 1).reshape(-1) for t in tensors]
    return None
