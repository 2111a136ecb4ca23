"""The instruction sets that the engine is tuned for, and which of them this CPU has."""

from dataclasses import dataclass

from boldsam._core.checks import check_name
from boldsam._core.cpu import cpu_features, may_use_tiles
from boldsam.errors import InputError


@dataclass(frozen=True)
class Target:
    name: str
    needs: tuple[str, ...]
    shuns: tuple[str, ...]  # Prefixes of features to switch off, so that forcing it means it.
    floats: int  # Lanes of float32 in a register.
    registers: int
    shuffle: int  # Bytes in a table look-up, or 0 to count bits with popcount.
    counts_bytes: bool = False  # Whether its popcount is of bytes alone.
    has_tiles: bool = False

    @property
    def has_vnni(self) -> bool:
        return self.floats == 16 and "avx512vnni" in cpu_features()

    @property
    def pixel_weights(self) -> int:
        """The largest whole weight that it can multiply raw pixels by."""
        return 127 if self.has_vnni else int(self.floats >= 8)


_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl")

_POPCOUNT = (*_AVX512, "avx512vpopcntdq")

TARGETS = (
    Target("amx", (*_POPCOUNT, "amx-int8", "amx-bf16"), (), 16, 32, 0, has_tiles=True),
    Target("avx512-popcount", _POPCOUNT, (), 16, 32, 0),
    Target("avx512", _AVX512, ("avx512vpopcntdq", "avx512bitalg", "avx10"), 16, 32, 64),
    Target("avx2", ("avx2", "fma"), ("avx512", "avx10", "amx"), 8, 16, 32),
    Target("neon", ("neon",), (), 4, 32, 0, counts_bytes=True),
    Target(
        "portable", (), ("avx", "amx", "fma", "f16c", "vaes", "vpclmul", "sm3", "sha512"), 4, 32, 0
    ),
)


def kernel_names() -> list[str]:
    """The kernels that this CPU can run, the fastest first."""
    present = [target for target in TARGETS if cpu_features().issuperset(target.needs)]
    return [target.name for target in present if not target.has_tiles or may_use_tiles()]


def target_named(name: str | None) -> Target:
    name = kernel_names()[0] if name is None else name
    check_name("kernel", name, [target.name for target in TARGETS])
    if name not in kernel_names():
        raise InputError(f"this CPU cannot run {name}: choose from {', '.join(kernel_names())}")
    return next(target for target in TARGETS if target.name == name)
