"""Run the `boldsam` command, or a benchmark, as on a CPU that has AVX2 and nothing newer.

python benchmarks/avx2_only.py train --data fashion-mnist
python benchmarks/avx2_only.py benchmarks/inference.py
"""

import ctypes
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

_HASWELL = (
    "64bit avx avx2 bmi bmi2 cmov crc32 cx16 cx8 f16c fma fxsr lzcnt mmx movbe popcnt sahf sse "
    "sse2 sse3 sse4.1 sse4.2 ssse3 xsave"
)


def hold_to_avx2() -> None:
    """Limit torch, its libraries, Numba and our kernels. Call it before any of them is imported."""
    features = llvm.get_host_cpu_features()
    if not features.get("avx2"):
        sys.exit("This CPU has no AVX2.")
    features.update(dict.fromkeys(features.keys() - _HASWELL.split(), False))
    llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "haswell"
    os.environ.update(
        ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2"
    )
    import torch

    assert torch.backends.cpu.get_cpu_capability() == "AVX2"


def hide_from_cpuid() -> None:
    """Limit every other library too, such as ONNX Runtime. It needs Linux and a C compiler."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), f"{folder}/hide.so"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        if ctypes.CDLL(library).hide():
            sys.exit("This system cannot hide instructions from cpuid.")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].endswith(".py"):
        hide_from_cpuid()
        hold_to_avx2()
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        hold_to_avx2()
        runpy.run_module("boldsam", run_name="__main__")
