"""Writes the names of a model's classes, columns and words as C."""

import math
import re

from boldsam._core import c_text
from boldsam.engine.c.stage import POINTER_BYTES, in_flash
from boldsam.engine.format.graph import Graph
from boldsam.inputs.kinds import NO_PREPROCESSING

_STRING, _LETTER = re.compile(r'"([^"]*)"'), re.compile(r"\\\d{3}|.")
_WORD_BYTES = 8  # Its column and its value.


def names_of(graph: Graph, name: str) -> tuple[str, list[str]]:
    """Return the header's declarations and the definitions for classes, columns and words."""
    count, own = math.prod(graph.output_shape), graph.preprocessing or NO_PREPROCESSING
    classes = c_text.braced(list(map(c_text.string, graph.classes or map(str, range(count)))))
    declared, defined = "", [f"const char *const {name}_classes[{count}] = {classes};"]
    if columns := own.columns:
        array = f"const char *const {name}_columns[{len(columns)}]"
        declared += f"extern {array}; /* In the input's order. */\n"
        defined.append(f"{array} = {c_text.braced(list(map(c_text.string, columns)))};")
    more, definitions = own.c_functions(name, bool(graph.exponents))
    return declared + more, defined + definitions


def names_bytes(graph: Graph) -> int:
    """Return the most flash that the names take, each with its pointer."""
    names = _STRING.findall("".join(names_of(graph, "model")[1]))
    words = _STRING.findall("".join((graph.preprocessing or NO_PREPROCESSING).c_functions("m")[1]))
    sizes = (POINTER_BYTES + in_flash(len(_LETTER.findall(name)) + 1) for name in names)
    return sum(sizes) + _WORD_BYTES * len(words)
