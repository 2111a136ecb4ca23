"""Each kernel that this CPU can run against torch. Whole numbers make every sum exact."""

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES

from boldsam._core.jit import optimised, target_machine, this_machine
from boldsam.engine import kernel_names
from boldsam.engine._file import read
from boldsam.engine._graph import Graph, Node, as_three
from boldsam.engine._native.library import emit_stages
from boldsam.engine._native.targets import TARGETS, target_named
from boldsam.engine._plan import Plan
from boldsam.engine._program import Program
from boldsam.engine._shapes import FUNCTIONS, result_shape

every_kernel = pytest.mark.parametrize("kernel", kernel_names())
FENCE = 0xFF  # As a float this is NaN, so reading it shows too.


def run_guarded(nodes, x, kernel):
    """Fills everything between the buffers first, and checks that it stayed as it was."""
    shapes = [as_three(x.shape[1:])]
    for node in nodes:
        shapes.append(result_shape(node, shapes))
    program = Program(Graph(x.shape[1:], nodes, shapes[-1]), target_named(kernel))
    program.chunk = len(x)
    with program.workspace() as space:
        space.memory[:] = FENCE
        for slot in space.slots:
            slot[:] = 0
        between = space.memory == FENCE
    out = program(x, threads=1)
    assert between.sum() >= 64 * len(space.slots) and (space.memory[between] == FENCE).all()
    return out


def conv_node(source, weight, stride=(1, 1), padding=(0,) * 4, dilation=(1, 1), groups=1):
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return Node("conv", (source,), geometry, {"weight": weight})


def torch_conv(x, node):
    weight, geometry = node.tensors["weight"], dict(node.settings)
    weight = np.where(weight, 1.0, -1.0) if weight.dtype == bool else weight
    top, left, bottom, right = geometry.pop("padding")
    x = F.pad(torch.tensor(x).double().movedim(-1, 1), (left, right, top, bottom))
    counts = F.conv2d(x, torch.tensor(weight).double().movedim(-1, 1), **geometry)
    return counts.movedim(1, -1).numpy()


def signs_of(x):
    return np.where(x >= 0, 1.0, -1.0)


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


def drawn(channels, filters, size, slack, batch, **geometry):
    rng, groups, padding = np.random.default_rng(0), geometry["groups"], geometry["padding"]
    reach = (geometry["dilation"][a] * (size[a] - 1) + 1 - sum(padding[a::2]) for a in (0, 1))
    sides = [max(1, side) + extra for side, extra in zip(reach, slack, strict=True)]
    x = rng.integers(-3, 4, (batch, *sides, channels * groups)).astype("f")
    return x, rng.integers(-2, 2, (filters * groups, *size, channels)).astype("f"), geometry


PLAIN = {"size": (3, 3), "slack": (2, 3), "batch": 2, "stride": (1, 1), "dilation": (1, 1)}
PLAIN |= {"padding": (1, 1, 1, 1)}


def assert_two_binary_convolutions_count_exactly(kernel, case):
    """The second reads the signs that the first has packed."""
    x, weight, geometry = drawn(**case)
    first = conv_node(1, weight >= 0, **geometry)
    mixing = np.random.default_rng(1).random((9, 2, 2, len(weight))) < 0.5
    second = conv_node(3, mixing, padding=(1, 0, 0, 1))
    counts = torch_conv(signs_of(x), first)
    assert (run_guarded([Node("sign", (0,)), first], x, kernel) == counts).all()
    nodes = [Node("sign", (0,)), first, Node("sign", (2,)), second]
    assert (run_guarded(nodes, x, kernel) == torch_conv(signs_of(counts), second)).all()


def assert_a_real_convolution_is_exact_on_whole_numbers(kernel, case):
    x, weight, geometry = drawn(**case)
    node = conv_node(0, weight, **geometry)
    assert (run_guarded([node], x, kernel) == torch_conv(x, node)).all()


UNEVEN = {"size": (2, 3), "stride": (2, 1), "dilation": (1, 2), "padding": (0, 3, 2, 1)}


@every_kernel
@pytest.mark.parametrize(
    "case",
    [
        {"channels": 32, "filters": 12, "groups": 3},
        {"channels": 1, "filters": 1, "groups": 70},
        {"channels": 70, "filters": 67, "groups": 1} | UNEVEN,
    ],
    ids=["grouped", "depthwise", "uneven"],
)
def test_convolutions_are_exact(kernel, case):
    assert_two_binary_convolutions_count_exactly(kernel, PLAIN | case)
    assert_a_real_convolution_is_exact_on_whole_numbers(kernel, PLAIN | case)


@pytest.mark.slow  # Every shape is compiled anew.
@every_kernel
@settings(max_examples=20)
@given(convolutions)
def test_convolutions_of_any_shape_are_exact(kernel, case):
    assert_two_binary_convolutions_count_exactly(kernel, case)
    assert_a_real_convolution_is_exact_on_whole_numbers(kernel, case)


@every_kernel
@pytest.mark.parametrize("fan_in", [252, 256, 65_504, 65_536, 70_001])
def test_a_count_overflows_no_narrow_sum(kernel, fan_in):
    weight = np.array([True, False]).repeat(fan_in).reshape(2, 1, 1, fan_in)
    x = np.array([1, -1], "f").repeat(fan_in).reshape(2, fan_in)
    counts = run_guarded([Node("sign", (0,)), conv_node(1, weight)], x, kernel)
    assert counts.ravel().tolist() == [fan_in, -fan_in, -fan_in, fan_in]


@every_kernel
def test_both_zeros_are_positive(kernel):
    x = np.array([[0.0, -0.0, 1e-45, -1e-45]], "f")
    assert run_guarded([Node("sign", (0,))], x, kernel).ravel().tolist() == [1, 1, 1, -1]
    nodes = [Node("sign", (0,)), conv_node(1, np.ones((1, 1, 1, 4), bool))]
    assert run_guarded(nodes, x, kernel).item() == 2


@every_kernel
@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(1, 11), st.integers(1, 40), st.integers(1, 90))
def test_a_matrix_product_is_exact_on_whole_numbers(kernel, stack, height, depth, width):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (2, stack, height, depth)).astype("f")
    right = rng.integers(-3, 4, (stack, depth, width)).astype("f")
    nodes = [Node("constant", (), {}, {"value": right}), Node("matmul", (0, 1))]
    assert (run_guarded(nodes, x, kernel) == x @ right).all()


@every_kernel
@pytest.mark.parametrize("channels", [1, 5, 64, 101])
def test_rows_are_normalised_as_torch_does(kernel, channels):
    x = 20 * torch.randn(3, 1, 2, channels)
    for node, expected in [
        (Node("softmax", (0,), {"log": False}), x.softmax(-1)),
        (Node("softmax", (0,), {"log": True}), x.log_softmax(-1)),
        (Node("layer_norm", (0,), {"eps": 0.5}), F.layer_norm(x, [channels], eps=0.5)),
    ]:
        found = run_guarded([node], x.numpy(), kernel)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@every_kernel
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_is_accurate_over_its_whole_range(kernel, function):
    x = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e6, -90, 1e-9, 90, 1e6])])
    exact = getattr(F, function, lambda x: F.gelu(x, approximate="tanh"))(x.double())
    found = run_guarded([Node("apply", (0,), {"function": function})], x[None].numpy(), kernel)
    np.testing.assert_allclose(found.ravel(), exact, rtol=2e-6, atol=2e-6)


def assembly(target, machine):
    plan = Plan(read(FIXTURES / "packed-v1.safetensors"), target)
    stages = [planned.stage for planned in plan.stages]
    return machine.emit_assembly(optimised(lambda module: emit_stages(stages, module), machine))


@pytest.mark.parametrize(
    ("kernel", "present", "absent"),
    [
        ("avx512-popcount", ["vpopcntd", "zmm"], []),
        ("avx512", ["vpshufb", "zmm"], ["vpopcnt"]),
        ("avx2", ["vpshufb", "ymm"], ["vpopcnt", "zmm"]),
        ("portable", [], ["vpopcnt", "ymm", "zmm"]),
    ],
)
def test_forcing_a_kernel_keeps_out_newer_instructions(kernel, present, absent):
    if kernel not in kernel_names():
        pytest.skip(f"this CPU cannot run {kernel}")
    target = target_named(kernel)
    text = assembly(target, target_machine(*this_machine(target.shuns)))
    assert [word for word in present + absent if word in text] == present


def test_the_portable_kernel_compiles_to_vector_code_for_arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    text = assembly(TARGETS[-1], target_machine("aarch64-linux-gnu", "cortex-a72", "+neon"))
    assert "cnt\tv" in text and "fmla\tv" in text
