"""The versions and hardware that a figure was measured with."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

from boldsam._core.cpu import cpu_features, cpu_model, cpu_name
from boldsam._core.version import __version__
from boldsam.kernels.convolution import kernel_names

_NOTED_FEATURES = ("avx2", "avx512bw", "avx512vpopcntdq", "avx512bf16", "amx-bf16", "neon", "bf16")
_version = cache(version)  # Each look-up searches the installed packages.


def describe_environment(device: torch.device | None = None) -> dict[str, Any]:
    described = {
        "boldsam": __version__,
        "python": platform.python_version(),
        **{package: _version(package) for package in ("torch", "numpy", "numba")},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_model(),
        "cpu_family": cpu_name(),
        "cpu_features": [name for name in _NOTED_FEATURES if name in cpu_features()],
        "kernel": kernel_names()[0],
    }
    if device is not None and device.type == "cuda":
        described["gpu"] = torch.cuda.get_device_name(device)
    return described
