"""Save Matplotlib figures as files, without importing matplotlib, which is slow to load."""

import io
from pathlib import Path
from typing import Any

from boldsam._core.files import write_atomically
from boldsam.errors import InputError


def picture_format(path: Path) -> str:
    if (format := path.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"the plot's name must end in .png, .svg or .pdf, unlike {path}")
    return format


def encoded(figure: Any, format: str = "png") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=format, dpi=100)
    return content.getvalue()


def write_picture(path: Path, figure: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encoded(figure, picture_format(path)))
