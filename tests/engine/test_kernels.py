"""Each kernel that this CPU can run against NumPy. Whole numbers make every sum exact.

`make test-arm` runs these on an emulated Arm, which has no torch.
"""

import math
from functools import partial
from pathlib import Path

import convolution_cases as cases
import llvmlite.binding as llvm
import numpy as np
import pytest
from engine_cases import every_kernel, program_of, run_graph
from hypothesis import given, settings
from hypothesis import strategies as st

from boldsam._core.jit import optimised, target_machine, this_machine
from boldsam.engine import kernel_names
from boldsam.engine.format.file import read
from boldsam.engine.format.graph import Node
from boldsam.engine.format.shapes import FUNCTIONS
from boldsam.engine.llvm.lowering import Lowering
from boldsam.engine.llvm.targets import TARGETS, target_named

PACKED = Path(__file__).parent.parent / "fixtures" / "packed-v1.safetensors"


def run_guarded(nodes, x, kernel):
    return run_graph(cases.graph_of(nodes, x.shape[1:]), x, kernel)


def assert_exact(kernel, case):
    run = partial(run_guarded, kernel=kernel)
    cases.assert_two_binary_convolutions_count_exactly(run, case)
    cases.assert_levels_of_two_bits_count_exactly(run, case)
    cases.assert_a_real_convolution_is_exact_on_whole_numbers(run, case)


@every_kernel
@pytest.mark.parametrize("case", cases.CASES)
def test_convolutions_are_exact(kernel, case):
    assert_exact(kernel, cases.CASES[case])


@pytest.mark.slow  # Every shape is compiled anew.
@every_kernel
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(cases.convolutions)
def test_convolutions_of_any_shape_are_exact(kernel, case):
    assert_exact(kernel, case)


@every_kernel
@pytest.mark.parametrize(
    ("case", "is_binary"), [("stem", False), ("linear", True), ("linear", False)]
)
def test_a_first_layer_takes_raw_pixels(kernel, case, is_binary):
    run = partial(run_graph, kernel=kernel)
    cases.assert_raw_pixels_are_standardised_and_convolved(run, cases.PIXEL_CASES[case], is_binary)


@pytest.mark.slow
@every_kernel
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(cases.on_pixels, st.booleans())
def test_a_first_layer_of_any_shape_takes_raw_pixels(kernel, case, is_binary):
    run = partial(run_graph, kernel=kernel)
    cases.assert_raw_pixels_are_standardised_and_convolved(run, case, is_binary)


@every_kernel
@pytest.mark.parametrize("fan_in", [252, 256, 992, 1024, 65_504, 65_536, 70_001])
def test_a_count_overflows_no_narrow_sum(kernel, fan_in):
    cases.assert_a_count_overflows_nothing(partial(run_guarded, kernel=kernel), fan_in)


@every_kernel
def test_a_real_layer_keeps_every_bit_of_its_inputs(kernel):
    """AMX multiplies numbers of 8 bits. Each filter here copies one input, times 2."""
    x = np.random.default_rng(0).normal(size=(3, 3, 7, 41)).astype("f")
    node = cases.conv_node(0, 2 * np.eye(41, dtype="f")[::-1, None, None])
    assert (run_guarded([node], x, kernel) == 2 * x[..., ::-1]).all()


@every_kernel
def test_a_sum_takes_its_addends_place_only_once_that_is_dead(kernel):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.integers(-1, 2, shape).astype("f") for shape in [(2, 4, 5, 40), (40, 1, 1, 40)]
    )

    def conv(values):
        return cases.convolved(values, cases.conv_node(0, weight))

    # The first sum's addend is needed again. The last one's is not.
    nodes = [cases.conv_node(0, weight), cases.conv_node(1, weight), Node("add", (2, 0))]
    nodes += [cases.conv_node(3, weight), Node("add", (4, 0))]
    assert (run_guarded(nodes, x, kernel) == conv(conv(conv(x)) + x) + x).all()
    program = program_of(cases.graph_of(nodes, x.shape[1:]), kernel)
    assert program.ends[0][0] == program.ends[1][0]


@every_kernel
@pytest.mark.parametrize("filters", [100, 160, 250])
def test_each_width_of_a_block_of_filters_counts_exactly(kernel, filters):
    x, weight, geometry = cases.drawn(**cases.PLAIN, channels=5, filters=filters, groups=1)
    node = cases.conv_node(1, weight >= 0, **geometry)
    found = run_guarded([Node("sign", (0,)), node], x, kernel)
    assert (found == cases.convolved(cases.signs_of(x), node)).all()


@every_kernel
def test_each_level_has_its_edges_and_overflows_nothing(kernel):
    cases.assert_each_level_has_its_edges_and_overflows_nothing(partial(run_guarded, kernel=kernel))


@every_kernel
def test_both_zeros_are_positive(kernel):
    cases.assert_both_zeros_are_positive(partial(run_guarded, kernel=kernel))


@every_kernel
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 3), st.integers(1, 11), st.integers(1, 40), st.integers(1, 90))
def test_a_matrix_product_is_exact_on_whole_numbers(kernel, stack, height, depth, width):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (2, stack, height, depth)).astype("f")
    right = rng.integers(-3, 4, (stack, depth, width)).astype("f")
    nodes = [Node("constant", (), {}, {"value": right}), Node("matmul", (0, 1))]
    assert (run_guarded(nodes, x, kernel) == x @ right).all()


@every_kernel
@pytest.mark.parametrize("channels", [1, 5, 64, 101])
def test_rows_are_normalised(kernel, channels):
    x = np.random.default_rng(0).normal(0, 20, (3, 1, 2, channels)).astype("f").astype(float)
    logs = x - np.logaddexp.reduce(x, -1, keepdims=True)
    centred = x - x.mean(-1, keepdims=True)
    for node, expected in [
        (Node("softmax", (0,), {"log": False}), np.exp(logs)),
        (Node("softmax", (0,), {"log": True}), logs),
        (Node("layer_norm", (0,), {"eps": 0.5}), centred / np.sqrt(x.var(-1)[..., None] + 0.5)),
    ]:
        found = run_guarded([node], x.astype("f"), kernel)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


EXACT = {
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


@every_kernel
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_is_accurate_over_its_whole_range(kernel, function):
    x = np.array([[*np.linspace(-12, 12, 1001), -1e6, -90, 1e-9, 90, 1e6]], "f")
    found = run_guarded([Node("apply", (0,), {"function": function})], x, kernel)
    exact = EXACT[function](x[0].astype(float))
    np.testing.assert_allclose(found.ravel(), exact, rtol=2e-6, atol=2e-6)


@every_kernel
def test_a_stored_model_gives_the_portable_kernels_outputs(kernel):
    graph = read(PACKED)
    x = np.random.default_rng(0).normal(size=(9, *graph.input_shape)).astype("f")
    own, plain = (program_of(graph, name)(x, 1) for name in (kernel, "portable"))
    assert np.isclose(own, plain, atol=1e-3).all(axis=1).sum() >= 8  # Rounding may tip a sign.


def assembly(target, machine, graph=None):
    def emit(module):
        for at, bound in enumerate(Lowering(graph or read(PACKED), target).stages):
            bound.stage.emit(module, f"stage{at}")

    return machine.emit_assembly(optimised(emit, machine))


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


def test_levels_compile_to_tiles_for_amx():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    nodes = [Node("levels", (0,)), cases.conv_node(1, np.ones((32, 1, 1, 64), bool))]
    machine = target_machine("x86_64-linux-gnu", "sapphirerapids", "")
    assert "tdpbssd" in assembly(TARGETS[0], machine, cases.graph_of(nodes, (4, 4, 64)))


@pytest.mark.parametrize("kernel", ["neon", "portable"])
def test_a_kernel_compiles_to_vector_code_for_arm(kernel):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = next(target for target in TARGETS if target.name == kernel)
    text = assembly(target, target_machine("aarch64-linux-gnu", "cortex-a72", "+neon"))
    assert "cnt\tv" in text and "fmla\tv" in text
