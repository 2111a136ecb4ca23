"""Convolutions for every back end, and a plain reference. No torch, so that they run on Arm too."""

import itertools

import numpy as np
from hypothesis import strategies as st

from boldsam.engine.format.graph import Graph, Node, as_three
from boldsam.engine.format.shapes import result_shape
from boldsam.inputs.images.standardization import Standardization

PLAIN = {"size": (3, 3), "slack": (2, 3), "batch": 2, "stride": (1, 1), "dilation": (1, 1)}
PLAIN |= {"padding": (1, 1, 1, 1)}
UNEVEN = {"size": (2, 3), "stride": (2, 1), "dilation": (1, 2), "padding": (0, 3, 2, 1)}
CASES = {
    "grouped": PLAIN | {"channels": 32, "filters": 12, "groups": 3},
    "depthwise": PLAIN | {"channels": 1, "filters": 1, "groups": 70},
    "uneven": PLAIN | {"channels": 70, "filters": 67, "groups": 1} | UNEVEN,
    # Rows of 16 outputs, which AMX loads straight from the image.
    "wide": PLAIN
    | {"channels": 40, "filters": 40, "groups": 1, "slack": (3, 30), "stride": (2, 2)},
}
_PIXELS = PLAIN | {"channels": 3, "filters": 19, "groups": 1}
PIXEL_CASES = {
    "stem": _PIXELS | {"stride": (2, 2), "slack": (6, 9)},
    "linear": _PIXELS | {"size": (9, 31), "slack": (0, 0), "padding": (0, 0, 0, 0)},
}


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


convolutions = st.fixed_dictionaries(
    {
        "channels": st.sampled_from([1, 3, 7, 31, 32, 33, 64, 70, 129]),
        "filters": st.sampled_from([1, 2, 5, 8, 17, 64, 67, 130, 260]),
        "size": pairs(1, 4),
        "slack": pairs(0, 6),
        "batch": st.integers(1, 3),
        "stride": pairs(1, 3),
        "dilation": pairs(1, 3),
        "padding": st.tuples(*[st.integers(0, 3)] * 4),
        "groups": st.sampled_from([1, 1, 2, 3]),
    }
)
on_pixels = convolutions.map(
    lambda case: case | {"channels": 1 + case["channels"] % 4, "groups": 1, "dilation": (1, 1)}
)


def graph_of(nodes, shape, preprocessing=None):
    shapes = [as_three(shape)]
    for node in nodes:
        shapes.append(result_shape(node, shapes))
    return Graph(shape, nodes, shapes[-1], preprocessing=preprocessing)


def conv_node(source, weight, stride=(1, 1), padding=(0,) * 4, dilation=(1, 1), groups=1):
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return Node("conv", (source,), geometry, {"weight": weight})


def convolved(x, node):
    weight, settings = node.tensors["weight"], node.settings
    weight = np.where(weight, 1.0, -1.0) if weight.dtype == bool else weight.astype(float)
    top, left, bottom, right = settings["padding"]
    x = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
    x = x.reshape(*x.shape[:3], settings["groups"], -1)
    weight, total = weight.reshape(settings["groups"], -1, *weight.shape[1:]), 0

    def reached(axis, tap):
        step, later = settings["dilation"][axis], weight.shape[2 + axis] - 1 - tap
        return slice(tap * step, x.shape[1 + axis] - later * step, settings["stride"][axis])

    for row, column in itertools.product(*map(range, weight.shape[2:4])):
        taken = x[:, reached(0, row), reached(1, column)]
        total = total + np.einsum("nhwgc,gfc->nhwgf", taken, weight[:, :, row, column])
    return total.reshape(*total.shape[:3], -1)


def signs_of(x):
    return np.where(x >= 0, 1.0, -1.0)


def levels_of(x):
    return 2.0 * (x[..., None] >= np.array([-2 / 3, 0, 2 / 3], "f")).sum(-1) - 3


def drawn(channels, filters, size, slack, batch, **geometry):
    rng, groups, padding = np.random.default_rng(0), geometry["groups"], geometry["padding"]
    reach = (geometry["dilation"][a] * (size[a] - 1) + 1 - sum(padding[a::2]) for a in (0, 1))
    sides = [max(1, side) + extra for side, extra in zip(reach, slack, strict=True)]
    x = rng.integers(-3, 4, (batch, *sides, channels * groups)).astype("f")
    return x, rng.integers(-2, 2, (filters * groups, *size, channels)).astype("f"), geometry


def assert_two_binary_convolutions_count_exactly(run, case):
    """`run(nodes, x)` is a back end. The second reads the signs that the first has packed."""
    x, weight, geometry = drawn(**case)
    first = conv_node(1, weight >= 0, **geometry)
    mixing = np.random.default_rng(1).random((9, 2, 2, len(weight))) < 0.5
    second = conv_node(3, mixing, padding=(1, 0, 0, 1))
    counts = convolved(signs_of(x), first)
    assert (run([Node("sign", (0,)), first], x) == counts).all()
    nodes = [Node("sign", (0,)), first, Node("sign", (2,)), second]
    assert (run(nodes, x) == convolved(signs_of(counts), second)).all()


def assert_levels_of_two_bits_count_exactly(run, case):
    """Many inputs lie on an edge. The second layer reads levels that were moved."""
    x, weight, geometry = drawn(**case)
    x, first = x / 3, conv_node(1, weight >= 0, **geometry)
    counts = convolved(levels_of(x), first)
    rows, columns = ([*range(side)][::-1] for side in counts.shape[1:3])
    mixing = np.random.default_rng(1).random((40, 1, 1, len(weight))) < 0.5
    nodes = [
        Node("levels", (0,)),
        first,
        Node("affine", (2,), {}, {"scale": np.full(len(weight), 1 / 8, "f")}),
    ]
    nodes += [
        Node("levels", (3,)),
        Node("remap", (4,), {"rows": rows, "columns": columns}),
        conv_node(5, mixing),
    ]
    assert (run(nodes[:2], x) == counts).all()
    assert (run(nodes, x) == convolved(levels_of(counts / 8)[:, ::-1, ::-1], nodes[-1])).all()


def assert_a_real_convolution_is_exact_on_whole_numbers(run, case):
    x, weight, geometry = drawn(**case)
    node = conv_node(0, weight, **geometry)
    assert (run([node], x) == convolved(x, node)).all()


def assert_raw_pixels_are_standardised_and_convolved(run, case, is_binary):
    """`run(graph, pixels)`. Every true result is a multiple of a quarter."""
    (x, weight, geometry), rng = drawn(**case), np.random.default_rng(2)
    pixels, (height, width, channels) = rng.choice([0, 1, 77, 255, 255], x.shape), x.shape[1:]
    weight = weight >= 0 if is_binary else rng.choice([-127, -1, 0, 90, 127], weight.shape)
    means, deviations = np.array([51, 0, 255, 102])[:channels], np.array([2, 1, 4, 1])[:channels]
    own = Standardization((means / 255).tolist(), (deviations / 255).tolist())
    moving = {"offset": 0, "sizes": x.shape[1:], "strides": (width, 1, height * width)}
    conv = conv_node(1, weight if is_binary else weight.astype("f"), **geometry)
    nodes = [Node("take", (0,), moving | {"shape": x.shape[1:]}), conv]
    found = run(graph_of(nodes, (channels, height, width), own), pixels.astype(np.uint8))
    np.testing.assert_allclose(found, convolved((pixels - means) / deviations, conv), atol=0.1)


def assert_a_count_overflows_nothing(run, fan_in):
    weight = np.array([True, False]).repeat(fan_in).reshape(2, 1, 1, fan_in)
    x = np.array([1, -1], "f").repeat(fan_in).reshape(2, fan_in)
    counts = run([Node("sign", (0,)), conv_node(1, weight)], x)
    assert counts.ravel().tolist() == [fan_in, -fan_in, -fan_in, fan_in]


def assert_each_level_has_its_edges_and_overflows_nothing(run):
    edges = np.array([-2 / 3, -0.0, 2 / 3], "f")
    x = np.concatenate([edges, np.nextafter(edges, -9), [0.0, -3e38, 3e38]], dtype="f")[:, None]
    assert (run([Node("levels", (0,))], x).ravel() == levels_of(x).ravel()).all()
    weight = np.array([True, False]).repeat(700).reshape(2, 1, 1, 700)
    counts = run([Node("levels", (0,)), conv_node(1, weight)], x.repeat(700, axis=1))
    assert (counts.reshape(-1, 2) == levels_of(x) * [700, -700]).all()


def assert_both_zeros_are_positive(run):
    x = np.array([[0.0, -0.0, 1e-45, -1e-45]], "f")
    assert run([Node("sign", (0,))], x).ravel().tolist() == [1, 1, 1, -1]
    assert run([Node("sign", (0,)), conv_node(1, np.ones((1, 1, 1, 4), bool))], x).item() == 2
