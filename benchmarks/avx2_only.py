"""Run the `boldsam` command as on a CPU that has AVX2 and nothing newer.

python benchmarks/avx2_only.py train --data fashion-mnist
"""

import os
import runpy
import sys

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


if __name__ == "__main__":
    hold_to_avx2()
    runpy.run_module("boldsam", run_name="__main__")
