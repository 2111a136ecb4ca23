"""The choice between the compiled kernels and plain torch, and handing tensors to the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from boldsam._core.checks import whole
from boldsam.kernels.fused.stage import Runner
from boldsam.kernels.fused.targets import Target, usable_targets

_plain = False
_stock = False
_rounding: Target | None = None
_threads: int | None = None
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


@contextmanager
def rounded_gradients(enabled: bool = True, *, threads: int | None = None) -> Iterator[None]:
    """Inside this block, binary layers on the CPU take their backward pass in 8-bit integers.

    The gradient that comes into a layer is rounded up or down by chance, without bias, and torch's
    seed decides how. The built-in ResNets also run each block as one fused step, and BOLD-SAM's
    probe leaves out the gradients that it does not need. It holds in every thread, so open one
    block for the whole process, round both the forward and the backward pass.

    Gradients stay exact in a layer with groups, or whose channels are no multiple of 16, and under
    `torch.compile` or `plain_torch`. A rounded gradient has no second derivative.

    Args:
        enabled: False gives exact gradients, which are the default.
        threads: Give the compiled kernels this many, and torch's own operations one, so that the
            two do not compete. That is fastest for the built-in ResNets, which leave torch little
            to do. By default both use `torch.get_num_threads()`.
    """
    global _rounding, _threads
    before, torch_threads = (_rounding, _threads), torch.get_num_threads()
    if threads is not None:
        _threads = whole("threads", threads, 1)
        torch.set_num_threads(1)
    _rounding = usable_targets()[0] if enabled else None
    try:
        yield
    finally:
        _rounding, _threads = before
        if threads is not None:
            torch.set_num_threads(torch_threads)


@contextmanager
def stock_operations() -> Iterator[None]:
    """Inside this block, layers call only torch's own operations, as they do for an export."""
    global _stock
    before, _stock = _stock, True
    try:
        yield
    finally:
        _stock = before


def kernel_threads() -> int:
    return _threads or torch.get_num_threads()


def is_rounding() -> bool:
    """Tell whether layers should round their gradients now. Under a tracer they never do."""
    if _rounding is None or _plain or _stock:
        return False
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def stage_runner() -> Runner:
    assert _rounding is not None
    return Runner(_rounding, kernel_threads())


def use_kernels(*tensors: Tensor) -> bool:
    """Tell whether the compiled kernels are switched on, and can take these tensors."""
    return not _plain and all(t.is_cpu and t.dtype == torch.float32 for t in tensors)


def is_queued(tensor: Tensor) -> bool:
    """Tell whether a tensor's device runs ahead of the host, so that reading it stalls."""
    return tensor.device.type in _QUEUED_DEVICES


def use_eager_kernels(*tensors: Tensor) -> bool:
    """Tell whether to replace a stock backward pass. `torch.compile` fuses those by itself."""
    return torch.is_grad_enabled() and not torch.compiler.is_compiling() and use_kernels(*tensors)


def is_exporting() -> bool:
    """Tell whether an export is watching, which should see only torch's own operations."""
    # Some releases answer `is_exporting` with True inside `torch.compile` too.
    return _stock or (torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling())


def in_memory_order(*tensors: Tensor) -> list[np.ndarray] | None:
    """Return flat, writable views of tensors in one order, or None if kernels cannot serve."""
    if not use_kernels(*tensors):
        return None
    if all(t.is_contiguous() for t in tensors):
        return [t.detach().numpy().reshape(-1) for t in tensors]
    if all(t.is_contiguous(memory_format=torch.channels_last) for t in tensors):
        return [t.detach().numpy().transpose(0, 2, 3, 1).reshape(-1) for t in tensors]
    return None
