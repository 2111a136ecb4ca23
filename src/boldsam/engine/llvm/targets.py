"""The instruction sets that the engine is tuned for, and which of them this CPU has."""

from dataclasses import dataclass

from boldsam._core.checks import check_name
from boldsam._core.cpu import cpu_features, may_use_tiles
from boldsam.errors import InputError


@dataclass(frozen=True)
class Target:
    """An instruction set that the engine generates code for. Users know it as a kernel's name."""

    name: str
    needs: tuple[str, ...]  # The CPU features that it requires.
    shuns: tuple[str, ...]  # Prefixes of CPU features that its code must not use, even if present.
    floats: int  # Lanes of float32 in a register.
    registers: int
    shuffle: int  # Bytes in a table look-up, or 0 to count bits with popcount.
    counts_bytes: bool = False  # Whether its popcount counts each byte separately, as NEON's does.
    has_tiles: bool = False  # Whether it uses AMX.

    @property
    def has_vnni(self) -> bool:
        return self.floats == 16 and "avx512vnni" in cpu_features()

    @property
    def multiplies_pairs(self) -> bool:
        """Whether it has x86's instruction for the dot product of two 16-bit numbers."""
        return self.floats >= 8

    @property
    def has_tables(self) -> bool:
        """Whether it can look up a register of bytes in a table, which two-bit levels need."""
        return self.floats >= 8 or self.counts_bytes

    @property
    def pixel_weights(self) -> int:
        """The largest whole weight by which it can multiply raw pixels, or 0 if it cannot."""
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
    """Return the names of the kernels that this CPU can run, the fastest first."""
    present = [target for target in TARGETS if cpu_features().issuperset(target.needs)]
    return [target.name for target in present if not target.has_tiles or may_use_tiles()]


def target_named(name: str | None) -> Target:
    """Return the target of this name, or the fastest for None. This CPU must be able to run it."""
    name = kernel_names()[0] if name is None else name
    check_name("kernel", name, [target.name for target in TARGETS])
    if name not in kernel_names():
        raise InputError(f"this CPU cannot run {name}: choose from {', '.join(kernel_names())}")
    return next(target for target in TARGETS if target.name == name)
