"""C and the engine take the same floats, give the same outputs, and refuse the same."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_support import STRICT, needs

from boldsam.engine import PackedModel
from boldsam.engine.c.check import compared
from boldsam.engine.c.files import write_c
from boldsam.engine.c.program import Program
from boldsam.engine.c.toolchains import run_c
from boldsam.engine.format.graph import Graph, Node
from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.tables.encoding import Encoding

pytestmark = needs("host")

NAN, INF = np.nan, np.inf
LIMITS = [[-50, -2, 3, 60], [0, 0, 0, 0]]
WORDS = {"-1": 2, "0.10": 4, "007": 5, "3": 0, "7": 1, "reverse": 3}
TABLE = Encoding(
    ["gear", "load", "heat"],
    [
        {"words": WORDS, "gaps": False},
        {"fill": 1, "steps": [0.5], "gaps": True},
        {"fill": 0, "mean": 1, "std": 2, "limits": LIMITS[:1], "gaps": False, "required": True},
    ],
)


def showing(preprocessing, *shape):
    """A graph whose outputs are its inputs, as they are after the preprocessing."""
    node = Node("clamp", (0,), {"min": None, "max": 1e30})
    return Graph(shape, [node], shape, None, preprocessing)


def assert_alike(graph, taken, refused):
    """Return the outputs for the inputs that are taken."""
    x, packed = np.array([*taken, *refused], "f"), PackedModel(graph, None, 1)
    source, run = write_c(graph, Path("model.c")), packed.outputs if graph.preprocessing else packed
    ran = run_c(source, x, len(Program(graph).stages), "host", (*STRICT, "-ffast-math"))
    assert (ran.best < 0).tolist() == [False] * len(taken) + [True] * len(refused)
    assert np.isnan(ran.outputs[len(taken) :]).all()
    for one in x[len(taken) :]:
        with pytest.raises(InputError, match="finite"):
            run(one[None])
    expected = run(x[: len(taken)]).reshape(len(taken), -1)
    assert np.array_equal(ran.outputs[: len(taken)], expected)
    return expected.tolist()


def test_plain_floats():
    assert_alike(showing(None, 2), [[1, -3e38]], [[NAN, 0], [0, -INF]])


@pytest.mark.parametrize("is_series", [False, True])
def test_scaled_floats_with_wild_readings(is_series):
    scales = {"mean": [1.0, 5.0], "std": [2.0, 1.0], "columns": None, "limits": LIMITS}
    own = WindowScaling(**scales, hop=1, group=None) if is_series else Scaling(**scales)
    rows = np.array([[2, 5], [100, 6], [-90, 4], [-9999, 5], [3e38, 3e38], [1, NAN], [INF, 5]])
    rows = rows[:, None] if is_series else rows
    found = assert_alike(showing(own, *rows.shape[1:]), rows[:5], rows[5:])
    assert found == [[0.5, 0], [3, 0], [-2, 0], [0, 0], [0, 0]]


def test_a_tables_numeric_categories_and_gaps():
    rows = [[gear, NAN, 3] for gear in (-1, 0.1, 3, 7, NAN, 2)]
    with pytest.warns(UserWarning, match="does not know 2 in column 'gear'"):
        found = assert_alike(showing(TABLE, 9), rows, [[3, 1, NAN], [3, INF, 0], [-INF, 0, 0]])
    names = [[word for word, sign in zip(WORDS, row, strict=False) if sign > 0] for row in found]
    assert names == [["-1"], ["0.10"], ["3"], ["7"], [], []]


def test_the_float_for_a_word_means_that_word_to_the_engine_too():
    source, words = write_c(graph := showing(TABLE, 9), Path("model.c")), [*WORDS, "other"]
    calls = "".join(f'printf("%g ", model_word(0, "{word}"));' for word in words)
    Path("main.c").write_text(f'#include <stdio.h>\n#include "model.c"\nint main() {{{calls}}}')
    subprocess.run(["cc", "main.c", "-lm", "-o", "main"], check=True)
    rows = [[float(value), 0, 0] for value in subprocess.check_output("./main").split()]
    found = PackedModel(graph, None, 1).outputs(np.array(rows))[:, :6] > 0
    assert np.array_equal(found, np.eye(7, 6))
    stored = np.array([[code, 0, 0] for code in range(-1, 7)], "f")
    assert compared(source, graph, stored, "host")["agreement"] == 1


def test_a_row_with_a_gap_that_the_model_never_met_is_named():
    Path("a.csv").write_text("gear,load,heat\n3,,1\n3,1,\n")
    with pytest.raises(InputError, match=r"row 3: column 'heat' has a gap"):
        PackedModel(showing(TABLE, 9), None, 1).outputs("a.csv")
