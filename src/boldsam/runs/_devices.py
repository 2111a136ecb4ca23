"""Choosing the device, and checking that it is there."""

import warnings

import torch

from boldsam.errors import InputError
from boldsam.kernels._compile import cpu_features
from boldsam.runs._world import ALONE, World

AUTO = "auto"


def resolved(name: str) -> str:
    if name.strip().lower() != AUTO:
        return name
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bfloat16(name: str) -> bool:
    """A CPU's is left for the user to ask for: its kernels' exact gradients are about as fast."""
    is_cuda = name.startswith("cuda") and torch.cuda.is_available()
    return is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)


def usable_device(name: str, autocast: bool = False, world: World = ALONE) -> torch.device:
    name = resolved(name)
    if name.startswith("cuda") and world.size > 1 and torch.cuda.is_available():
        name = _gpu_of_rank(name, world.local_rank)
    try:
        device = torch.zeros(1, device=name).device
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        here = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise InputError(
            f"the device {name!r} is not available here: use {' or '.join(here)}"
        ) from error
    if autocast and device.type == "cpu" and not any("bf16" in name for name in cpu_features()):
        warnings.warn("this CPU has no bfloat16, so autocast will slow training down", stacklevel=3)
    return device


def _gpu_of_rank(name: str, local_rank: int) -> str:
    if name != "cuda":
        raise InputError(
            f"each rank takes a GPU of its own, not {name}: pass --device cuda, and choose the "
            "GPUs with CUDA_VISIBLE_DEVICES"
        )
    if local_rank >= (count := torch.cuda.device_count()):
        raise InputError(
            f"this machine has {count} GPU(s), and more ranks: lower --nproc-per-node, or pass "
            "--device cpu"
        )
    torch.cuda.set_device(local_rank)
    return f"cuda:{local_rank}"
