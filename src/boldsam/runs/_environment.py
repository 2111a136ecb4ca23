"""The versions and hardware that a figure was measured with."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from boldsam import __version__
from boldsam.kernels.convolution import kernel_names
from boldsam.kernels.internal import cpu_features, cpu_name

_NOTED_FEATURES = ("avx2", "avx512bw", "avx512vpopcntdq", "avx512bf16", "amx-bf16", "neon", "bf16")


def describe_environment(device: torch.device | None = None) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    described = {
        "boldsam": __version__,
        "python": platform.python_version(),
        **{package: version(package) for package in ("torch", "numpy", "numba")},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": named[1] if named else platform.processor(),
        "cpu_family": cpu_name(),
        "cpu_features": [name for name in _NOTED_FEATURES if name in cpu_features()],
        "kernel": kernel_names()[0],
    }
    if device is not None and device.type == "cuda":
        described["gpu"] = torch.cuda.get_device_name(device)
    return described
