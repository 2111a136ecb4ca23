"""Choosing the device, and checking that it is there."""

import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from boldsam._core.cpu import cpu_features, within_quota
from boldsam.errors import InputError
from boldsam.kernels.fused.targets import usable_targets
from boldsam.training.world import ALONE, World

AUTO = "auto"


def resolved(name: str) -> str:
    if name.strip().lower() != AUTO:
        return name
    return "cuda" if torch.cuda.is_available() else "cpu"


def machine_defaults(name: str) -> dict[str, Any]:
    """Return the defaults of `autocast`, `gradients` and `threads` for the named device.

    A CPU gets bfloat16 only if the user asks, since its exact gradients are about as fast.
    """
    is_cuda = name.startswith("cuda") and torch.cuda.is_available()
    autocast = is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    is_tuned = name.startswith("cpu") and usable_targets()[0].name != "portable"
    gradients = "rounded" if is_tuned else "exact"
    return {"autocast": autocast, "gradients": gradients, "threads": default_threads()}


def default_threads() -> int:
    """Return torch's number of threads, lowered to a container's CPU quota if there is one."""
    return within_quota(torch.get_num_threads())


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Give torch this many threads, or the default, and put the caller's number back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or default_threads())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def usable_device(name: str, autocast: bool = False, world: World = ALONE) -> torch.device:
    name = resolved(name)
    if name.startswith("cuda") and world.size > 1 and torch.cuda.is_available():
        name = _gpu_of_rank(name, world)
    try:
        device = torch.zeros(1, device=name).device
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        here = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise InputError(
            f"the device {name!r} is not available here: use {' or '.join(here)}"
        ) from error
    if device.type not in ("cpu", "cuda"):
        warnings.warn(f"boldsam is untested on {device.type}: if it fails, use cpu", stacklevel=3)
    if autocast and device.type == "cpu" and not any("bf16" in name for name in cpu_features()):
        warnings.warn("this CPU has no bfloat16, so autocast will slow training down", stacklevel=3)
    return device


def _gpu_of_rank(name: str, world: World) -> str:
    """Choose this rank's GPU: the one that is named, or torchrun's, or else the current one."""
    index = name.partition(":")[2] or os.getenv("LOCAL_RANK") or str(torch.cuda.current_device())
    places = world.gathered((platform.node(), os.getenv("CUDA_VISIBLE_DEVICES"), index))
    if len(set(places)) < len(places):
        raise InputError(
            "two ranks would share a GPU: under torchrun pass --device cuda, and in a process "
            "group of your own give each rank its own cuda:N"
        )
    if index not in map(str, range(count := torch.cuda.device_count())):
        raise InputError(
            f"this machine has {count} GPU(s), and no cuda:{index}: lower --nproc-per-node, or "
            "pass --device cpu"
        )
    torch.cuda.set_device(int(index))
    return f"cuda:{index}"
