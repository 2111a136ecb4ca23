"""Spells numbers, arrays and users' names as C source."""

import re
import textwrap
from importlib.resources import files

import numpy as np

_WIDTH = 100
_PLAIN = re.compile(rb"[A-Za-z0-9 _.,:;<=>+()\[\]!#%&|~^-]")


def number(value: float) -> str:
    """Return the C literal of a float32."""
    own = np.float32(value)
    if not np.isfinite(own):
        return "NAN" if np.isnan(own) else "-" * bool(own < 0) + "INFINITY"
    return f"{own!s}f"


def string(text: str) -> str:
    """Return a C literal of UTF-8, in octal wherever a byte could end it, a line or a comment."""
    octets = (bytes([octet]) for octet in text.encode(errors="backslashreplace"))
    return '"' + "".join(o.decode() if _PLAIN.match(o) else f"\\{o[0]:03o}" for o in octets) + '"'


def in_comment(name: str) -> str:
    """Shorten a name, and replace whatever would be unsafe in a C comment."""
    return re.sub(r"[^A-Za-z0-9_. -]", "_", name)[:60]


def type_of(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else f"{values.dtype.name}_t"


def braced(items: list[str]) -> str:
    """Return a C initialiser list, wrapped into lines."""
    lines, line = [], ""
    for item in items:
        if line and len(line) + len(item) > _WIDTH - 6:
            lines.append(line)
            line = ""
        line += f"{item},"
    return "{\n" + textwrap.indent("\n".join([*lines, line]), "    ") + "\n}"


def array(name: str, values: np.ndarray, kind: str | None = None) -> str:
    """Return the definition of a constant C array."""
    spell = number if values.dtype.kind == "f" else "{}u".format if values.dtype == "u4" else str
    items = list(map(spell, values.ravel().tolist()))
    return f"static const {kind or type_of(values)} {name}[{len(items)}] = {braced(items)};"


def renamed(text: str, prefix: str) -> str:
    """Give C that was written for an export called `model` the names of another."""
    return re.sub(
        r"\bmodel(?=_|\.h)|\bMODEL(?=_)",
        lambda old: prefix.upper() if old[0].isupper() else prefix,
        text,
    )


def source(package: str | None, name: str) -> str:
    """Return the text of a C file that is shipped in this package."""
    return files(package or "").joinpath(name).read_text("ascii").strip()
