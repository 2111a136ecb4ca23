"""The instruction sets that the stages are tuned for, and which of them this CPU has."""

from typing import NamedTuple

from boldsam._core.cpu import cpu_features


class Target(NamedTuple):
    name: str
    needs: tuple[str, ...]
    shuns: tuple[str, ...]  # Prefixes of features to switch off, so that forcing it means it.
    lanes: int  # 32-bit lanes in a register.
    rows: int  # A product keeps so many rows of two registers as running sums.
    has_tables: bool = False  # Look-ups are quicker than its products of bytes.


_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
_POPCOUNT = ("avx512vpopcntdq", "avx512bitalg", "avx10")
_WIDE = ("avx512", "avx10", "amx")
_NOT_PORTABLE = ("avx", "amx", "fma", "f16c", "vaes", "vpclmul", "sm3", "sm4", "sha512")

TARGETS = (
    Target("avx512-vnni-popcount", (*_AVX512, "avx512vnni", "avx512vpopcntdq"), (), 16, 8),
    Target("avx512-vnni", (*_AVX512, "avx512vnni"), _POPCOUNT, 16, 8),
    Target("avx512", _AVX512, (*_POPCOUNT, "avx512vnni", "avxvnni"), 16, 8),
    Target("avx2-vnni", ("avx2", "fma", "avxvnni"), _WIDE, 8, 4),
    Target("avx2", ("avx2", "fma"), (*_WIDE, "avxvnni"), 8, 4, has_tables=True),
    Target("portable", (), _NOT_PORTABLE, 4, 4),
)


def usable_targets() -> list[Target]:
    """List the targets that this CPU can run, the fastest first. `portable` runs anywhere."""
    return [target for target in TARGETS if cpu_features().issuperset(target.needs)]
