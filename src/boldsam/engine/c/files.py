"""Writes the two files of a C export: the header with the interface, and the source."""

import base64
import math
import re
import zlib
from pathlib import Path

import numpy as np

from boldsam._core import c_text
from boldsam._core.files import write_atomically
from boldsam.engine.c.alarm import alarm_declared
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.names import names_of
from boldsam.engine.c.stream import stream_of
from boldsam.engine.format.file import encode
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError
from boldsam.inputs.kinds import NO_PREPROCESSING

MARK = "/* Written by `boldsam export`."
_SEAL = re.compile(rb"/\* Checksum (\w{8}):.*?\*/", re.DOTALL)
_PACKED = (
    "/* The same model as a packed file, in base64, for `boldsam check`. This takes no flash.\n"
)
_HEADER = """\
{mark} It is C99, and uses no heap and no global state. */

#ifndef {upper}_H_INCLUDED
#define {upper}_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{about}
#define {upper}_INPUT_SIZE {inputs} /* elements */
#define {upper}_OUTPUT_SIZE {outputs}
#define {upper}_ARENA_BYTES {arena}
#define {upper}_BAD_INPUT (-1) /* {name}_run: a NaN or an infinity that the model cannot take */
#define {upper}_UNKNOWN (-2)   /* {name}_run: none of the classes, with --unknown */
{defines}typedef {type} {name}_input_t;

extern const char *const {name}_classes[{upper}_OUTPUT_SIZE];
{declared}
/* Writes the outputs, and returns the index of the largest. `arena` is {upper}_ARENA_BYTES of
 * memory, aligned to 8 bytes, and holds nothing from one call to the next. For floats that the
 * model cannot take, it returns {upper}_BAD_INPUT, and the outputs are NaN. */
int {name}_run(const {name}_input_t *input, float *outputs, void *arena);
{integers}{stream}{helpers}
#ifdef __cplusplus
}}
#endif

#endif
"""


def prefix_of(path: Path) -> str:
    """Return the prefix of an export's C names, which comes from its file's name."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", path.stem) or path.suffix.lower() != ".c":
        raise InputError(
            f"{path.name} cannot name C's functions: start it with a letter, go on with letters, "
            "digits, - and _, and end it in .c"
        )
    return re.sub(r"\W", "_", path.stem)


def write_c(graph: Graph, path: Path) -> Path:
    """Write a graph as the C file `path`, with a header beside it."""
    source, header = c_files(graph, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, source)
    write_atomically(path.with_suffix(".h"), header)
    return path


def c_files(graph: Graph, path: Path) -> tuple[bytes, bytes]:
    """Return the source and the header of an export that is to be the C file `path`."""
    name, header, program = prefix_of(path), path.with_suffix(".h"), program_for(graph)
    own, (declared, defined) = graph.preprocessing or NO_PREPROCESSING, names_of(graph, name)
    macros, stream = own.c_defines().items(), stream_of(graph, program)
    defined += stream.defined(name) if stream else []
    interface = _HEADER.format(
        mark=MARK,
        name=name,
        upper=name.upper(),
        about=f"/* The input is {own.c_input(graph.input_shape)}. */",
        inputs=math.prod(own.stored_shape(graph.input_shape)),
        outputs=math.prod(graph.output_shape),
        arena=program.arena_bytes,
        defines="".join(f"#define {name.upper()}_{key} {value}\n" for key, value in macros),
        type=c_text.type_of(np.empty(0, own.dtype)),
        integers=program.entries.declared(name),
        stream=stream.declared(name) if stream else "",
        helpers=c_text.renamed(own.c_helpers(graph.input_shape), name),
        declared=declared + alarm_declared(graph, name),
    )
    packed = base64.encodebytes(encode(graph)).decode()
    start = f'{MARK} */\n\n#include "{header.name}"\n\n#include <math.h>\n#include <string.h>'
    parts = [start, *program.source(name), *defined, f"{_PACKED}{packed}*/\n"]
    return _sealed("\n\n".join(parts).encode("ascii")), _sealed(interface.encode("ascii"))


def _checksum(source: bytes) -> bytes:
    return b"%08x" % zlib.crc32(b"".join(source.split()))  # Line ends and indents may change.


def _sealed(source: bytes) -> bytes:
    """Add a checksum as the second line."""
    seal = b"\n/* Checksum %b: an export replaces this file only if it is unedited. */\n"
    return source.replace(b"\n", seal % _checksum(source), 1)


def is_edited(source: bytes) -> bool:
    """Say whether an exported C file differs from what its checksum says, if it has one."""
    seal = _SEAL.search(source)
    return seal is not None and seal[1] != _checksum(source.replace(seal[0], b""))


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
