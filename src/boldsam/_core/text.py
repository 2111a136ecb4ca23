"""Make users' text safe to print."""

import re
from collections.abc import Sequence

_NAMES_SHOWN, _LONGEST_NAME = 12, 60


def printable(text: str) -> str:
    """Escape the line breaks and control characters in `text`, so that no terminal obeys them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(cell: str) -> str:
    """Escape a cell of a CSV file so that a spreadsheet runs no formula in it."""
    cell = cell.encode(errors="backslashreplace").decode().replace("\r", "\\r")
    is_formula = re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?", cell)
    return f"'{cell}" if is_formula else cell


def listed(names: Sequence[str]) -> str:
    """Join the first few names with commas, shortened and safe to print."""
    shown = (printable(name[:_LONGEST_NAME]) for name in names[:_NAMES_SHOWN])
    return ", ".join(shown) + ", …" * (len(names) > _NAMES_SHOWN)
