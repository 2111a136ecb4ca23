from dataclasses import replace

import numpy as np
import pytest
from convolution_cases import conv_node, graph_of
from integer_cases import FAMILIES, family
from integer_reference import outputs_of, whole_values

from boldsam.engine.format.bounds import value_bounds
from boldsam.engine.format.file import encode, read
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import GraphError
from boldsam.engine.format.storage import stored
from boldsam.engine.model import PackedModel
from boldsam.engine.plan.integer import made_integer, most_growth
from boldsam.engine.plan.ranges import seen_in
from boldsam.errors import InputError


def whole(**tensors):
    return {role: np.array(values, np.int32) for role, values in tensors.items()}


def affine(source, scale, bias):
    return Node("affine", (source,), {}, {"scale": np.float32(scale), "bias": np.float32(bias)})


def reopened(graph, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(encode(graph))
    return read(path)


def real_layers(last_bias=0.0):
    """Return a graph with no sign, in which no rounding can tip anything."""
    draws = np.random.default_rng(0)

    def normal(*shape):
        return draws.normal(size=shape).astype("f")

    nodes = [
        conv_node(0, normal(8, 3, 3, 2), padding=(1,) * 4),
        affine(1, normal(8) / 4, normal(8)),
        conv_node(2, normal(8, 3, 3, 1), padding=(1,) * 4, groups=8),
        affine(3, normal(8) / 3, normal(8)),
        Node("add", (4, 2)),
        Node("prelu", (5,), {}, {"slope": normal(8)}),
        Node("pool", (6,), {"kind": "mean", "rows": [[0, 3]], "columns": [[0, 3]]}),
        Node("clamp", (7,), {"min": -0.5, "max": None}),
        conv_node(8, normal(1, 1, 1, 8)),
        affine(9, [1.0], [last_bias]),
    ]
    return graph_of(nodes, (3, 3, 2)), normal(200, 3, 3, 2)


@pytest.mark.parametrize("in_bytes, tolerance", [(False, 0.02), (True, 0.04)])
@pytest.mark.parametrize("offset", [0.0, 5000.0])
def test_real_layers_keep_their_answers(in_bytes, tolerance, offset):
    graph, x = real_layers(offset)
    exact = PackedModel(graph, None, 1)(x)
    found = outputs_of(made_integer(graph, x, in_bytes), x)
    assert (found - exact).std() + abs((found - exact).mean()) < tolerance * exact.std()


@pytest.mark.parametrize(("spread", "mean"), [(1e-14, 0), (1e12, 0), (2e-4, 48.1)])
def test_a_measurement_keeps_its_digits_in_any_unit(spread, mean):
    x = np.linspace(-2, 2, 201, dtype="f")[:, None]
    nodes = [conv_node(0, np.ones((1,) * 4, "f")), affine(1, [spread], [mean])]
    found = outputs_of(made_integer(graph_of(nodes, (1, 1, 1)), x), 3 * x).ravel()
    assert np.abs(found - (3.0 * spread * x.ravel().astype(float) + mean)).max() < 0.04 * spread


@pytest.mark.parametrize("in_bytes", [False, True])
def test_a_dead_channel_leaves_the_others_their_bits(in_bytes):
    x = np.float32([np.linspace(-2, 2, 41), np.ones(41)]).T
    nodes = [affine(0, [0.7, 3000], [0.3, -2999.5]), conv_node(1, np.ones((1, 1, 1, 2), bool))]
    found = outputs_of(made_integer(graph_of(nodes, (1, 1, 2)), x, in_bytes), x).ravel()
    assert found == pytest.approx(0.7 * x[:, 0] + 0.8, abs=0.02)


def test_ranges_are_those_of_the_engine():
    graph, x = real_layers()
    exact, seen = PackedModel(graph, None, 1)(x), seen_in(graph, x)
    assert seen[0].peak == np.abs(x).max()
    assert [seen[-1].peak, *seen[-1].means] == pytest.approx([abs(exact).max(), exact.mean()], 1e-4)


def test_a_value_holds_to_four_times_its_range_and_then_saturates():
    one = np.ones((1, 1, 1, 1), "f")
    nodes = [conv_node(0, one), affine(1, [3.0], [0.0]), conv_node(2, one), affine(3, [1.0], [0.0])]
    graph = made_integer(graph_of(nodes, (1, 1, 1)), np.float32([[-0.1], [0.1]]))
    x = np.float32([-1e9, -30, -0.4, 0.4, 30, 1e9])
    found = outputs_of(graph, x).ravel()
    assert found[2:4] == pytest.approx(3 * x[2:4], 0.01)
    assert found[0] == found[1] < found[2] and found[3] < found[4] == found[5] < 3


def test_a_norm_before_a_sign_becomes_a_threshold_for_any_scale():
    nodes = [affine(0, [2, -2, 0, 0], [1, 1, 1, -1]), Node("sign", (1,))]
    x = np.float32([-3, -0.6, -0.4, 0.4, 0.6, 3])[:, None].repeat(4, 1)
    graph = made_integer(graph_of(nodes, (4,)), x)
    assert [node.op for node in graph.nodes] == ["threshold"]
    expected = np.where(x * [2, -2, 0, 0] + [1, 1, 1, -1] >= 0, 1, -1)
    assert np.array_equal(outputs_of(graph, x).reshape(x.shape), expected)


@pytest.mark.parametrize("model", FAMILIES)
def test_a_family_starts_with_the_signs_of_its_floats(model):
    floats, graph, raw = family(model)
    ends = [
        next(at for at, n in enumerate(own.nodes, 1) if n.op in ("sign", "levels", "threshold"))
        for own in (floats, graph)
    ]
    start = graph_of(floats.nodes[: ends[0]], floats.input_shape)
    exact = PackedModel(start, None, 1)(floats.preprocessed(raw))
    assert (whole_values(graph, graph.preprocessed(raw))[ends[1]] == exact).mean() > 0.98


@pytest.mark.parametrize("model", FAMILIES)
def test_a_familys_file_opens_and_no_input_passes_its_bounds(model, tmp_path):
    _, graph, raw = family(model)
    x = 1e6 * np.sign(graph.preprocessed(raw[:3]))
    values = whole_values(opened := reopened(graph, tmp_path), x)
    assert np.array_equal(values[-1], whole_values(graph, x)[-1])
    for own, (low, high) in zip(values, value_bounds(opened), strict=True):
        assert (low <= own).all() and (own <= high).all()


def test_bounds_are_as_worked_by_hand():
    nodes = [
        Node("clamp", (0,), {"min": -10, "max": 20}),
        Node("affine", (1,), {"shift": 2}, whole(scale=[-3], bias=[1])),
        Node("prelu", (2,), {"shift": 1}, whole(slope=[-5])),
        conv_node(3, np.float32([-7]).reshape(1, 1, 1, 1)),
        Node("add", (4, 1)),
    ]
    found = value_bounds(Graph((1,), nodes, (1,), exponents=(0, 0)))[1:]
    ends = [(own.low.item(), own.high.item()) for own in found]
    assert ends == [(-10, 20), (-14, 8), (0, 35), (-245, 245), (-255, 265)]


@pytest.mark.parametrize(
    "nodes, problem",
    [
        ([Node("affine", (0,), {"shift": 20}, whole(scale=[1 << 17]))], "may pass 32 bits"),
        ([Node("affine", (0,), {"shift": 0}, whole(scale=[1 << 10]))], "output may pass 25"),
        ([Node("add", (0, 0)), conv_node(1, np.ones((1,) * 4, bool))], "input may pass 16"),
    ],
)
def test_a_file_that_could_overflow_is_refused(nodes, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        reopened(Graph((1,), nodes, (1,), exponents=(0, 0)), tmp_path)


@pytest.mark.parametrize(
    "node, problem",
    [
        (conv_node(0, np.full((1,) * 4, 0.5, "f")), "whole numbers"),
        (Node("affine", (0,), {"shift": 32}), "shift"),
        (Node("levels", (0,), {"edge": 0}), "edge"),
        (Node("clamp", (0,), {"min": 0.5, "max": None}), "no whole number"),
        (Node("softmax", (0,), {"log": False}), "unknown"),
    ],
)
def test_what_is_not_whole_is_refused(node, problem):
    with pytest.raises(GraphError, match=problem):
        encode(Graph((1,), [node], (1,), exponents=(0, 0)))


def test_multiples_of_a_power_of_two_take_a_byte_each(tmp_path):
    node = Node("affine", (0,), {"shift": 0}, whole(bias=[-127 << 9, 0, 5 << 9]))
    assert stored(node.tensors["bias"]) == ({"form": "int8", "exponent": 9}, b"\x81\x00\x05")
    (opened,) = reopened(Graph((3,), [node], (3,), exponents=(0, 0)), tmp_path).nodes
    assert np.array_equal(opened.tensors["bias"], node.tensors["bias"])


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("in_bytes", [False, True])
def test_made_up_ranges_bound_the_bytes_of_real_ones(model, in_bytes):
    floats, _, raw = family(model)
    real, made_up = (made_integer(floats, x, in_bytes) for x in (floats.preprocessed(raw), None))

    def size(graph):
        return sum(len(stored(t)[1]) for node in graph.nodes for t in node.tensors.values())

    assert size(real) <= size(made_up) + most_growth(made_up, in_bytes) < 1.2 * size(real)


def test_an_input_of_another_exponent_is_refused():
    graph = family("mlp")[1]
    with pytest.raises(GraphError, match="other whole numbers"):
        encode(replace(graph, exponents=(graph.exponents[0] + 1, 0)))


@pytest.mark.parametrize("bias", [np.nan, np.inf])
def test_a_value_that_is_not_finite_has_no_range(bias):
    with pytest.raises(GraphError, match="not finite"):
        made_integer(*real_layers(bias))
