"""Find the cache folder, and write files so that a crash or a full disk loses nothing."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from boldsam.errors import TrainingError

PARTIAL = ".partial"


class FileInUse(TrainingError):
    """Raised when a file cannot be replaced because another program has it open, as on Windows."""


def cache_folder() -> Path:
    return Path(os.getenv("BOLDSAM_CACHE") or platformdirs.user_cache_dir("boldsam")).expanduser()


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with temporary.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        try:
            temporary.replace(path)
        except PermissionError as error:
            raise FileInUse(
                f"cannot replace {path}: close any program that has it open. What was stored "
                "before is intact"
            ) from error
    except OSError as error:
        raise TrainingError(
            f"cannot write {path}: {error.strerror}. What was stored before is intact"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())
