"""Finding and opening Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boldsam.errors import InputError
from boldsam.sources.files import entries_of
from boldsam.sources.parts import part_in, pick_parts, warn_unread

PARQUET = ".parquet"

_BUFFER_BYTES = 1 << 20


@contextmanager
def opened_parquet(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise InputError("Parquet files need one more package: pip install pyarrow") from error
    try:
        with parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut short, damaged or not Parquet ({error})") from error


def parquet_files(root: Path, needs_parts: bool = False) -> dict[Path, str | None]:
    """Return the Parquet files at a path or one folder below it, each with the name of its part.

    With `needs_parts`, there are none unless some are named as training or test data.
    """
    files = [root]
    if root.is_dir():
        below = [root, *filter(Path.is_dir, entries_of(root))]
        files = [path for folder in below for path in entries_of(folder)]
    files = [path for path in files if path.suffix.lower() == PARQUET]
    parts = {path: part_in(str(path.relative_to(root))) for path in files}
    return parts if any(parts.values()) else {} if needs_parts else dict.fromkeys(files, "train")


def picked_files(root: Path, parts: dict[Path, str | None]) -> dict[Path, bool]:
    """Return those of the `parquet_files` that are to be read, and whether each is test data."""
    warn_unread([path for path, part in parts.items() if not part], "it is not train or test")
    if len(homes := {path.parent for path in parts if parts[path] == "train"}) > 1:
        raise InputError(f"{root} holds several data sets: name one, such as {min(homes)}")
    picked = pick_parts({part: path for path, part in parts.items() if part})
    wanted = {parts[path]: use == "test" for use, path in picked.items()}
    return {path: wanted[part] for path, part in parts.items() if part in wanted}
