"""Each kernel and the C against the reference for integer graphs. These run on Arm too."""

from dataclasses import replace

import c_support
import convolution_cases as cases
import numpy as np
import pytest
from engine_cases import KERNELS, every_kernel, program_of, run_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from integer_reference import outputs_of

from boldsam.engine.format.bounds import result_bounds, value_bounds
from boldsam.engine.format.graph import Graph, Node, as_three
from boldsam.engine.format.shapes import result_shape
from boldsam.inputs.images.standardization import Standardization

LOW, HIGH = -32768, 32767
# The M4 has kernels of its own. The other chips run the host's C.
CHIPS = "host", "cortex-m4", "cortex-m0", "cortex-m55", "rv32", "avr"
every_back_end = pytest.mark.parametrize("kernel", KERNELS + c_support.slow_on(*CHIPS[:2]))


class Builder:
    """Adds nodes to an integer graph. Each reads the latest value, unless it is given `inputs`."""

    def __init__(self, shape, preprocessing=None, seed=0):
        self.graph = Graph(shape, [], (), preprocessing=preprocessing, exponents=(-3, 5))
        if preprocessing:
            self.graph = replace(self.graph, exponents=(preprocessing.exponent, -9))
        self.shapes, self.bounds = [as_three(shape)], value_bounds(self.graph)
        self.rng = np.random.default_rng(seed)

    def put(self, node):
        self.graph.nodes.append(node)
        self.shapes.append(result_shape(node, self.shapes, is_whole=True))
        self.bounds.append(result_bounds(node, *(self.bounds[at] for at in node.inputs))[0])
        return len(self.graph.nodes)

    def add(self, op, *inputs, **fields):
        tensors = {role: own for role, own in fields.items() if isinstance(own, np.ndarray)}
        own = {key: value for key, value in fields.items() if key not in tensors}
        return self.put(Node(op, inputs or (len(self.graph.nodes),), own, tensors))

    def conv(self, weight, **geometry):
        return self.put(cases.conv_node(len(self.graph.nodes), weight, **geometry))

    def drawn(self, bits):
        """One number of so many bits for each channel. The first two are the extremes."""
        own = self.rng.integers(-(end := 1 << bits - 1), end, self.shapes[-1][2], np.int32)
        own[:2] = [-end, end - 1][: len(own)]
        return own

    def within(self, bits):
        return self.add("clamp", min=-(1 << bits - 1), max=(1 << bits - 1) - 1)

    def check(self, kernel, x):
        """Compare the latest value, for whole numbers or for pixels."""
        if (extra := self.bounds[-1].bits - 25) > 0:  # Its low bits must show in its high ones too.
            value, low = len(self.graph.nodes), self.add("affine", shift=extra + 1)
            self.add("affine", shift=0, scale=np.full(self.shapes[-1][2], -2 << extra, np.int32))
            self.add("add", value, low + 1), self.within(24), self.add("add", low, low + 3)
        graph = replace(self.graph, output_shape=self.shapes[-1])
        is_raw = x.dtype == np.uint8
        floats = graph.preprocessed(x) if is_raw else np.ldexp(x.astype("f"), graph.exponents[0])
        expected = outputs_of(graph, floats)
        run = c_support.run_graph if kernel in CHIPS else run_graph
        np.testing.assert_array_equal(run(graph, x if is_raw else floats, kernel), expected)
        return expected


def shorts(*shape):
    """Numbers of every size, many of them at the ends of their range."""
    rng = np.random.default_rng(1)
    return (rng.integers(2 * LOW, 2 * HIGH, shape) >> rng.choice([0, 0, 7, 14], shape)).clip(
        LOW, HIGH
    )


def assert_convolutions_are_exact(kernel, case):
    x, weight, geometry = cases.drawn(**case)
    x, real = shorts(*x.shape), Builder(x.shape[1:])
    most = min(127, 30_000 // weight[0].size)
    real.conv(real.rng.choice([-most, -1, 0, 2, most], weight.shape).astype("f"), **geometry)
    real.check(kernel, x)
    for op, own in [("sign", {}), ("levels", {"edge": 200})]:
        packed = Builder(x.shape[1:])
        packed.add(op, **own), packed.conv(weight >= 0, **geometry)
        packed.add("affine", shift=0, scale=packed.drawn(6)), packed.add(op, **own)
        packed.conv(packed.rng.random((35, 2, 2, len(weight))) < 0.5, padding=(1, 0, 0, 1))
        packed.check(kernel, x)


DEPTHWISE = cases.CASES["depthwise"]
CASES = cases.CASES | {
    "depthwise rows of four": DEPTHWISE | {"slack": (1, 7), "groups": 530},
    "depthwise uneven": DEPTHWISE | cases.UNEVEN | {"stride": (1, 2), "slack": (2, 3)},
    "depthwise in time": DEPTHWISE | {"size": (5, 1), "padding": (4, 0, 0, 0), "slack": (4, 0)},
    "depthwise one four": DEPTHWISE | {"slack": (2, 3)},
    "rows of four": cases.PLAIN | {"channels": 19, "filters": 99, "groups": 1, "slack": (1, 3)},
    "odd runs": cases.PLAIN | {"channels": 3, "filters": 9, "groups": 2},
}


@every_back_end
@pytest.mark.parametrize("case", CASES)
def test_convolutions_are_exact(kernel, case):
    assert_convolutions_are_exact(kernel, CASES[case])


@pytest.mark.parametrize("kernel", c_support.slow_on("cortex-m55"))
def test_helium_takes_rows_of_four_pixels_in_groups(kernel):
    x, weight, geometry = cases.drawn(**CASES["grouped"] | {"filters": 6, "slack": (1, 3)})
    own = Builder(x.shape[1:])
    own.add("levels", edge=200), own.conv(weight >= 0, **geometry)
    own.check(kernel, shorts(*x.shape))


@pytest.mark.slow
@every_kernel
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(cases.convolutions, st.booleans())
def test_convolutions_of_any_shape_are_exact(kernel, case, is_depthwise):
    own = {"channels": 1, "filters": 1, "groups": case["channels"]} if is_depthwise else {}
    assert_convolutions_are_exact(kernel, case | own)


@every_back_end
@pytest.mark.parametrize(
    ("case", "most", "mean"), [("stem", 127, 0.4), ("linear", 1, 0.4), ("stem", 1, 130)]
)
def test_a_first_layer_takes_raw_pixels(kernel, case, most, mean):
    """With a mean of 130 a standardised pixel wraps round, and the layer must see that number."""
    x, weight, geometry = cases.drawn(**cases.PIXEL_CASES[case])
    height, width, channels = shape = x.shape[1:]
    own = Builder((channels, height, width), Standardization([mean, 0.0, 1.0], [1.0, 0.2, 0.7]))
    own.add("take", offset=0, sizes=shape, strides=(width, 1, height * width), shape=shape)
    own.conv(own.rng.choice([-most, -1, 1, most], weight.shape).astype("f"), **geometry)
    own.check(kernel, own.rng.choice([0, 1, 77, 255, 255], x.shape).astype(np.uint8))


@every_back_end
@pytest.mark.parametrize(("op", "fan_in"), [("sign", 32_736), ("sign", 32_768), ("levels", 10_920)])
def test_a_count_overflows_no_narrow_sum(kernel, op, fan_in):
    own = Builder((1, 3, fan_in))
    own.add(op, **{"edge": 5} if op == "levels" else {})
    own.conv(np.array([True, False]).repeat(fan_in).reshape(2, 1, 1, fan_in))
    found = own.check(kernel, np.array([9, -9]).repeat(3 * fan_in).reshape(2, 1, 3, fan_in))
    assert np.abs(found).min() >= 32 * fan_in


@every_back_end
@pytest.mark.parametrize("kind", ["max", "mean", "sum"])
def test_a_pool_rounds_as_the_reference_does(kernel, kind):
    x = shorts(2, 5, 6, 37)
    for rows in ([[0, 2], [2, 4]], [[0, 3], [2, 5]], [[0, 1], [0, 5], [2, 5]]):
        own = Builder(x.shape[1:])
        own.add("pool", kind=kind, rows=rows, columns=[[0, 2], [3, 5]])
        own.check(kernel, x)


@every_back_end
def test_moves_and_joins_keep_every_number(kernel):
    x, own = shorts(2, 3, 4, 24), Builder((3, 4, 24))
    twice = own.add("concat", 0, 0, axis=2)
    own.add("remap", rows=[2, -1, 0], columns=[3, 3, 1, -1])
    own.add("concat", twice, twice + 1, axis=0)
    own.add("gather", positions=own.rng.integers(-1, 6 * 4 * 48, (2, 3, 35), np.int32))
    own.check(kernel, x)


@every_back_end
def test_a_level_beyond_every_value_is_always_or_never_reached(kernel):
    x = np.array([LOW, LOW + 1, -1, 0, 1, HIGH - 1, HIGH]).repeat(8).reshape(1, 7, 1, 8)
    for far in (HIGH, HIGH + 1, HIGH + 2, (1 << 31) - 1):
        own, level = Builder(x.shape[1:]), np.array([far, ~far, -far, 0] * 2, np.int32)
        own.add("threshold", direction=np.arange(8) < 4, level=level)
        own.check(kernel, x)


def add_any_step(own):
    rng, bits = own.rng, own.bounds[-1].bits
    factor_bits = int(rng.integers(1, max(2, 31 - bits)))
    shift = int(np.clip(bits + factor_bits - rng.choice([10, 15, 16, 17, 22]), 0, 31))
    match "clamp" if bits > 28 else rng.choice(["affine"] * 3 + ["prelu", "add", "add", "clamp"]):
        case "affine":
            tensors = {"scale": own.drawn(factor_bits), "bias": own.drawn(rng.integers(2, 16))}
            roles = [("scale", "bias"), ("scale",), ("bias",), ()][rng.choice([0, 0, 1, 2, 3])]
            shift = shift if "scale" in roles else int(rng.choice([0, 0, 3, 17]))
            own.add("affine", shift=shift, **{role: tensors[role] for role in roles})
        case "prelu":
            own.add("prelu", shift=shift, slope=own.drawn(factor_bits))
        case "add":
            narrow = [at for at, bounds in enumerate(own.bounds) if bounds.bits < 29]
            own.add("add", len(own.bounds) - 1, int(rng.choice(narrow)))
        case "clamp" if bits > 28 or rng.random() < 0.7:
            own.within(16)
        case "clamp":
            own.add("clamp", **[{"min": -70, "max": None}, {"min": None, "max": 300}][bits % 2])


def assert_any_steps_are_exact(kernel, seed):
    """Three layers, with steps that take each width, and values that are kept for later layers."""
    x = shorts(2, 2, 3, channels := [37, 64, 5][seed % 3])
    own = Builder(x.shape[1:], seed=seed)
    for _ in range(3):
        for _ in range(own.rng.integers(6)):
            add_any_step(own)
        kept, weight = len(own.bounds) - 1, own.rng.random((channels, 1, 1, channels)) < 0.5
        size = min(30, own.bounds[-1].bits)
        match own.rng.integers(4):
            case 0:
                own.within(16)
            case 1:
                own.add("sign")
            case 2:
                own.add("levels", edge=int(own.rng.integers(1, 1 << size)))
            case 3:
                own.add("threshold", direction=own.drawn(8) > 0, level=own.drawn(size))
        own.conv(weight), add_any_step(own)
        if max(own.bounds[kept].bits, own.bounds[-1].bits) < 31:
            own.add("add", len(own.bounds) - 1, kept)
    own.check(kernel, x)


@every_back_end
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 16))]
)
def test_any_steps_are_exact(kernel, seed):
    assert_any_steps_are_exact(kernel, seed)


@pytest.mark.parametrize("kernel", c_support.slow_on("cortex-m0", "rv32", "avr"))
@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_any_steps_are_exact_on_small_chips(kernel, seed):
    assert_any_steps_are_exact(kernel, seed)


@every_back_end
@pytest.mark.parametrize("edge", [1, 2, 256, 1 << 30])
def test_levels_have_their_edges_after_a_bias(kernel, edge):
    near = min(edge, 256) * np.array([-1, 0, 1]).repeat(4) + np.tile([-1, 0, 1, 2], 3)
    x, own = np.append(near, [LOW, HIGH] * 2).repeat(3).reshape(1, 2, 8, 3), Builder((2, 8, 3))
    own.add("affine", shift=0, bias=np.array([0, -edge, edge], np.int32))
    own.add("levels", edge=edge), own.conv(np.eye(3, dtype=bool)[:, None, None])
    own.check(kernel, x)


@every_back_end
@pytest.mark.parametrize("width", [4, 5, 12])
def test_depthwise_filters_of_four_bits_are_exact(kernel, width):
    own = Builder((3, width, 67))
    own.conv(own.rng.integers(-7, 8, (67, 3, 3, 1)).astype("f"), padding=(1,) * 4, groups=67)
    own.add("affine", shift=3), own.within(16)
    own.conv(own.rng.integers(-7, 8, (67, 3, 3, 1)).astype("f"), padding=(1,) * 4, groups=67)
    own.check(kernel, shorts(2, 3, width, 67))


@every_back_end
@pytest.mark.parametrize("shift", [0, 1, 7, 16, 17])
def test_a_scaled_count_saturates_with_its_shortcut(kernel, shift):
    x = shorts(2, 3, 4, 40)
    own = Builder(x.shape[1:])
    own.add("sign"), own.conv(own.rng.random((40, 1, 1, 40)) < 0.5)
    scaled = own.add("affine", shift=shift, scale=own.drawn(shift + 10), bias=own.drawn(13))
    assert own.bounds[scaled].bits == 16
    own.add("add", scaled, 0), own.within(16)
    own.add("remap", rows=[0, 1, 2], columns=[3, 2, 1, 0])
    assert {32 * LOW, 32 * HIGH} <= set(own.check(kernel, x).ravel())


def steps_of(own, kernel):
    graph = replace(own.graph, output_shape=own.shapes[-1])
    return [[step.op for step in stage.steps] for _, stage in program_of(graph, kernel).stages]


@every_kernel
@pytest.mark.parametrize(
    ("scale_bits", "shift", "padding", "addend", "folds"),
    [
        (8, 9, (1, 1, 1, 1), 1, True),
        (10, 14, (0, 2, 2, 0), 1, True),
        (8, 15, (1, 1, 1, 1), 1, False),  # The centre's weight would pass 16 bits.
        (11, 14, (1, 1, 1, 1), 1, False),  # The sum could pass 32.
        (8, 9, (1, 1, 1, 1), 0, False),  # What is added is not the filter's input.
    ],
)
def test_a_depthwise_filter_adds_its_own_input(kernel, scale_bits, shift, padding, addend, folds):
    x = shorts(2, 3, 4, 40)
    own = Builder(x.shape[1:])
    own.add("clamp", min=None, max=HIGH - 9)
    own.conv(own.rng.choice([-7, 7], (40, 3, 3, 1)).astype("f"), padding=padding, groups=40)
    scaled = own.add("affine", shift=shift, scale=own.drawn(scale_bits), bias=own.drawn(12))
    own.add("add", scaled, addend)
    own.check(kernel, x)
    assert ("load" not in steps_of(own, kernel)[-1]) == folds


@every_kernel
@pytest.mark.parametrize(("edge", "bias_bits"), [(4, 3), (256, 12), (8192, 14), (8192, 16), (2, 3)])
def test_levels_have_their_edges_for_every_number(kernel, edge, bias_bits):
    x = np.arange(LOW, HIGH + 1).repeat(4).reshape(1, 256, 256, 4)
    own = Builder(x.shape[1:])
    own.add("affine", shift=0, bias=own.drawn(bias_bits)), own.add("levels", edge=edge)
    own.conv(np.eye(4, dtype=bool)[:, None, None])
    own.check(kernel, x)
