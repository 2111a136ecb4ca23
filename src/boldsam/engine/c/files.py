"""Writes the two files of a C export: the header with the interface, and the source."""

import base64
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam._core.files import write_atomically
from boldsam.engine.c import text
from boldsam.engine.c.program import Program
from boldsam.engine.format.file import encode
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError
from boldsam.inputs.images.standardization import Standardization, WindowScaling
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.timeline import rate_in_words

MARK = "/* Written by `boldsam export`."
_PACKED = (
    "/* The same model as a packed file, in base64, for `boldsam check`. This takes no flash.\n"
)
_HEADER = """\
{mark} It is C99, and uses no heap and no global state. */

#ifndef {upper}_H_INCLUDED
#define {upper}_H_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{about}
#define {upper}_INPUT_SIZE {inputs} /* elements */
#define {upper}_OUTPUT_SIZE {outputs}
#define {upper}_ARENA_BYTES {arena}
#define {upper}_BAD_INPUT (-1) /* {name}_run: a NaN or an infinity that the model cannot take */
{defines}typedef {type} {name}_input_t;

extern const char *const {name}_classes[{upper}_OUTPUT_SIZE];
{declared}
/* Writes the outputs, and returns the index of the largest. `arena` is {upper}_ARENA_BYTES of
 * memory, aligned to 8 bytes, and holds nothing from one call to the next. For floats that the
 * model cannot take, it returns {upper}_BAD_INPUT, and the outputs are NaN. */
int {name}_run(const {name}_input_t *input, float *outputs, void *arena);

#ifdef __cplusplus
}}
#endif

#endif
"""
_WORD_DECLARED = """
/* Returns the input for a word of that column, or {unknown:g} if the model does not know the word.
 * Give a word of over one letter in lower case. A category that is a number of up to 7 digits needs
 * no call: it stands for itself. */
float {name}_word(int column, const char *word);
"""
_WORD = """\
static const struct {{ int32_t column; float value; const char *word; }} words[{count}] = {words};

float {name}_word(int column, const char *word) {{
    int32_t at;
    for (at = 0; at < {count}; at++)
        if (words[at].column == column && !strcmp(words[at].word, word))
            return words[at].value;
    return {unknown};
}}"""


class RawInput(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    about: str


def raw_input(graph: Graph) -> RawInput:
    """Return the type and shape of what `model_run` takes, and its description for the header."""
    own, shape, floats = graph.preprocessing, graph.input_shape, np.dtype(np.float32)
    if isinstance(own, Standardization):
        channels, height, width = shape
        colours = {1: "one grey level", 3: "red, green and blue"}.get(
            channels, f"{channels} channels"
        )
        about = (
            f"an image {width} wide and {height} high, row by row, with {colours} for each pixel"
        )
        return RawInput(np.dtype(np.uint8), (height, width, channels), about)
    if isinstance(own, LogMel):
        about = f"{own.samples / own.rate:g} seconds of sound in one channel, at {own.rate} Hz"
        return RawInput(np.dtype(np.int16), (own.samples,), about)
    if isinstance(own, Encoding):
        gaps = ", ".join(map(str, np.flatnonzero(~own.required)))
        about = f", with NAN for a gap in the columns {gaps} (from 0)" * bool(gaps)
        return RawInput(floats, (len(own.rules),), f"a table's row, in its own units{about}")
    if isinstance(own, WindowScaling):
        steps = f"{shape[0]} steps of time{rate_in_words(own.clock)}"
        about = f"{steps}, each with {shape[1]} channels in their own units"
        return RawInput(floats, shape, about)
    units = "as the model takes them" if own is None else "in their own units"
    return RawInput(floats, shape, f"floats of shape {list(shape)}, {units}")


def prefix_of(path: Path) -> str:
    """Return the prefix of an export's C names, which comes from its file's name."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", path.stem) or path.suffix.lower() != ".c":
        raise InputError(
            f"{path.name} cannot name C's functions: start it with a letter, go on with letters, "
            "digits, - and _, and end it in .c"
        )
    return re.sub(r"\W", "_", path.stem)


def _names(graph: Graph, name: str) -> tuple[str, list[str]]:
    """Return the header's declarations and the definitions for classes, columns and words."""
    count, own = math.prod(graph.output_shape), graph.preprocessing
    classes = text.braced(list(map(text.string, graph.classes or map(str, range(count)))))
    declared, defined = "", [f"const char *const {name}_classes[{count}] = {classes};"]
    if columns := getattr(own, "columns", None):
        array = f"const char *const {name}_columns[{len(columns)}]"
        declared += f"extern {array}; /* In the input's order. */\n"
        defined.append(f"{array} = {text.braced(list(map(text.string, columns)))};")
    if isinstance(own, Encoding) and any(own.words.values()):
        words = [
            f"{{{at}, {text.number(floats[code])}, {text.string(word)}}}"
            for at, floats in own.floats.items()
            for word, code in own.rules[at]["words"].items()
        ]
        declared += _WORD_DECLARED.format(name=name, unknown=own.unknown_float)
        table = {"count": len(words), "words": text.braced(words)}
        defined.append(_WORD.format(name=name, unknown=text.number(own.unknown_float), **table))
    return declared, defined


def write_c(graph: Graph, path: Path) -> Path:
    """Write a graph as the C file `path`, with a header beside it."""
    name, header, program = prefix_of(path), path.with_suffix(".h"), Program(graph)
    taken, (declared, defined) = raw_input(graph), _names(graph, name)
    rate = getattr(graph.preprocessing, "rate", None)
    interface = _HEADER.format(
        mark=MARK,
        name=name,
        upper=name.upper(),
        about=f"/* The input is {taken.about}. */",
        inputs=math.prod(taken.shape),
        outputs=math.prod(graph.output_shape),
        arena=program.arena_bytes,
        defines=f"#define {name.upper()}_SAMPLE_RATE {rate}\n" if rate else "",
        type=text.type_of(np.empty(0, taken.dtype)),
        declared=declared,
    )
    packed = base64.encodebytes(encode(graph)).decode()
    start = f'{MARK} */\n\n#include "{header.name}"\n\n#include <math.h>\n#include <string.h>'
    parts = [start, *program.source(name), *defined, f"{_PACKED}{packed}*/\n"]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "\n\n".join(parts).encode("ascii"))
    write_atomically(header, interface.encode("ascii"))
    return path


def packed_in(path: Path) -> bytes:
    """Return the packed model that an export holds in its last comment."""
    try:
        _, is_there, rest = path.read_text("latin-1").rpartition(_PACKED)
        if is_there:
            return base64.b64decode(rest.partition("*/")[0])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError:
        pass
    raise InputError(f"{path} is cut short, or not what `boldsam export` wrote: export it again")
