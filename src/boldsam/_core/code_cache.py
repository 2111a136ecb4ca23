"""Cache compiled machine code on disk, for as long as the source that wrote it stays the same."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from boldsam._core.files import cache_folder, write_atomically
from boldsam.errors import BoldsamError

_DIGEST_BYTES = 32


@cache
def source_digest(module_file: str) -> str:
    """Hash the Python files in `module_file`'s folder and the LLVM helpers, for a cache's key."""
    sources = [*sorted(Path(module_file).parent.glob("*.py")), Path(__file__).with_name("llvm.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def cached_code(key: object, compile_it: Callable[[], bytes]) -> bytes:
    """Return the code cached on disk under `key`, or compile and cache it if missing or damaged."""
    path = cache_folder() / "compiled" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    code = compile_it()
    with suppress(OSError, BoldsamError):  # With nowhere to write, each process compiles.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code
