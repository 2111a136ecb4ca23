"""Compiling and running exports, for the tests of the C back end."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.toolchains import run_c, tools_of
from boldsam.inputs.kinds import NO_PREPROCESSING

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
SANITIZED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def needs(target, *more):
    absent = [tool for tool in (*tools_of(target), *more) if not shutil.which(tool)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


TARGETS = [
    pytest.param("host", marks=needs("host")),
    pytest.param("cortex-m4", marks=[needs("cortex-m4"), pytest.mark.slow]),
]


def run_graph(graph, x, target="host"):
    """Any warning, and on the host any undefined behaviour, is an error."""
    source, flags = write_c(graph, Path("model.c")), STRICT + SANITIZED * (target == "host")
    x = np.ascontiguousarray(x, (graph.preprocessing or NO_PREPROCESSING).dtype)
    ran = run_c(source, x, len(program_for(graph).stages), target, flags, sizes=False)
    assert (ran.best == ran.outputs.argmax(axis=1)).all()
    return ran.outputs.reshape(len(x), *graph.output_shape)
