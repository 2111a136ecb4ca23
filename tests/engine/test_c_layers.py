"""The C for the layers of `separable`, whose weights and constants stay narrow in flash."""

from pathlib import Path

import convolution_cases as cases
import numpy as np
import pytest
from c_support import TARGETS, needs, run_graph
from support import slow

from boldsam.engine.c.files import write_c
from boldsam.engine.c.names import names_bytes
from boldsam.engine.c.program import Program
from boldsam.engine.c.toolchains import run_c
from boldsam.engine.format.graph import Node

pytestmark = needs("host")


def affine(source, **tensors):
    return Node("affine", (source,), {}, {k: np.array(v, "f") for k, v in tensors.items()})


def flash_of(nodes, shape):
    graph = cases.graph_of(nodes, shape)
    return Program(graph).constant_bytes - names_bytes(graph)


def filters(source, channels, most, size=3):
    weight = np.random.default_rng(source).integers(-most, most + 1, (channels, size, size, 1))
    padding = (size // 2,) * 4
    return cases.conv_node(source, weight.astype("f"), padding=padding, groups=channels)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sides", [(3, 5), slow((1, 1)), slow((2, 3))])
def test_depthwise_filters_of_nibbles_bytes_and_floats_are_exact(target, sides):
    x = np.random.default_rng(0).integers(-1, 2, (2, *sides, 5)).astype("f")
    nodes, expected = [], x
    for most, size in ((7, 5), (7, 3), (100, 3), (300, 3), (7, 3)):
        nodes.append(filters(len(nodes), 5, most, size))
        nodes.append(Node("clamp", (len(nodes),), {"min": -99.0, "max": 99.0}))
        expected = cases.convolved(expected, nodes[-2]).clip(-99, 99)
    nodes.pop()
    found = run_graph(cases.graph_of(nodes, x.shape[1:]), x, target)
    assert np.array_equal(found.clip(-99, 99), expected) and abs(found).max() > 99


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ([-127 / 512, 0, 3 / 512, 1 / 8], 1),
        ([-2047 / 8, -0.0, 1 / 1024, 1025], 2),
        ([0.1, -3, 0, 1e-9], 4),
        ([2.0**100, 2.0**99, 0, 0], 4),
    ],
)
def test_a_channels_values_take_as_few_bytes_as_keep_them(values, size):
    def nodes(copies):
        return [affine(0, scale=values * copies)]

    assert flash_of(nodes(3), (1, 1, 12)) - flash_of(nodes(2), (1, 1, 8)) == 4 * size + 4
    found = run_graph(cases.graph_of(nodes(1), (1, 1, 4)), np.ones((1, 1, 1, 4)))
    assert np.array_equal(found.ravel(), np.array(values, "f"))


def test_filters_of_four_bits_take_half_a_byte_each():
    def flash(most):
        return flash_of([affine(0, bias=[1] * 64), filters(1, 64, most)], (4, 4, 64))

    assert flash(100) - flash(7) == 64 * 9 // 2


def test_alike_layers_share_their_code_and_keep_their_own_constants():
    x = np.random.default_rng(0).integers(-2, 3, (2, 3, 4, 6)).astype("f")
    nodes, expected = [], x
    for layer in range(5):
        scales = np.arange(-3, 3) * 2.0 ** (-layer % 3 - 2)
        nodes += [filters(2 * layer, 6, 1), affine(2 * layer + 1, scale=scales)]
        expected = cases.convolved(expected, nodes[-2]) * scales
    assert np.array_equal(run_graph(cases.graph_of(nodes, x.shape[1:]), x), expected)
    assert Path("model.c").read_text().count("  bs_nine_taps_nibbles(") == 2


@pytest.mark.parametrize("target", TARGETS)
def test_levels_have_their_edges_and_overflow_no_table(target):
    edges = np.array([-2 / 3, -0.0, 2 / 3], "f")
    x = np.concatenate([edges, np.nextafter(edges, -9), [0.0, -3e38, 3e38]], dtype="f")
    most = 10_922
    weight = np.array([True, False]).repeat(most).reshape(2, 1, 1, most)
    graph = cases.graph_of([Node("levels", (0,)), cases.conv_node(1, weight)], (1, 9, most))
    assert Program(graph).stages[-1].job.op == "levels"
    counts = run_graph(graph, x.repeat(most).reshape(1, 1, 9, most), target)
    assert (counts.reshape(9, 2) == cases.levels_of(x)[:, None] * [most, -most]).all()


@pytest.mark.slow
@needs("cortex-m4")
def test_a_binary_layer_works_on_whichever_sign_is_rarer():
    weight = np.random.default_rng(0).random((40, 3, 3, 40)) < 0.5
    conv = cases.conv_node(1, weight, padding=(1,) * 4)
    graph = cases.graph_of([Node("sign", (0,)), conv], (6, 6, 40))
    draws = np.random.default_rng(1).random((6, 6, 40))
    x = np.array([share - draws for share in (0.1, 0.5, 0.9)], "f")
    ran = run_c(write_c(graph, Path("model.c")), x, 2, "cortex-m4", sizes=False)
    assert np.array_equal(ran.outputs.ravel(), cases.convolved(cases.signs_of(x), conv).ravel())
    few, half, many = ran.instructions[:, 1]
    assert max(few, many) < 0.7 * half
