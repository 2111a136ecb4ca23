"""The C kernels against the cases of the engine's own, compiled strictly and with sanitizers."""

from functools import partial

import convolution_cases as cases
import numpy as np
import pytest
from c_support import TARGETS, needs, run_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from support import slow

from boldsam.engine.c.memory import Needs, laid_out
from boldsam.engine.c.sources import _as_digits

every_target = pytest.mark.parametrize("target", TARGETS)


def run_nodes(nodes, x, target):
    return run_graph(cases.graph_of(nodes, x.shape[1:]), x, target)


def assert_exact(target, case):
    run = partial(run_nodes, target=target)
    cases.assert_two_binary_convolutions_count_exactly(run, case)
    cases.assert_levels_of_two_bits_count_exactly(run, case)
    cases.assert_a_real_convolution_is_exact_on_whole_numbers(run, case)


@every_target
@pytest.mark.parametrize("case", [name if name == "uneven" else slow(name) for name in cases.CASES])
def test_convolutions_are_exact(target, case):
    assert_exact(target, cases.CASES[case])


@pytest.mark.slow
@every_target
@settings(max_examples=15)
@given(cases.convolutions)
def test_convolutions_of_any_shape_are_exact(target, case):
    assert_exact(target, case)


@every_target
@pytest.mark.parametrize(("case", "is_binary"), [("stem", False), ("linear", True)])
def test_a_first_layer_takes_raw_pixels(target, case, is_binary):
    run = partial(run_graph, target=target)
    cases.assert_raw_pixels_are_standardised_and_convolved(run, cases.PIXEL_CASES[case], is_binary)


@pytest.mark.slow
@every_target
@settings(max_examples=12)
@given(cases.on_pixels, st.booleans())
def test_a_first_layer_of_any_shape_takes_raw_pixels(target, case, is_binary):
    run = partial(run_graph, target=target)
    cases.assert_raw_pixels_are_standardised_and_convolved(run, case, is_binary)


@needs("host")
@pytest.mark.parametrize("fan_in", [241, slow(32_767), slow(70_001)])
def test_a_count_overflows_no_narrow_sum(fan_in):
    cases.assert_a_count_overflows_nothing(partial(run_nodes, target="host"), fan_in)


@every_target
def test_each_level_has_its_edges_and_overflows_nothing(target):
    cases.assert_each_level_has_its_edges_and_overflows_nothing(partial(run_nodes, target=target))


@every_target
def test_both_zeros_are_positive(target):
    cases.assert_both_zeros_are_positive(partial(run_nodes, target=target))


@pytest.mark.slow
@needs("cortex-m4")
def test_the_kernels_run_on_a_cortex_m0():
    assert_exact("cortex-m0", cases.PLAIN | {"channels": 33, "filters": 17, "groups": 1})
    run, stem = partial(run_graph, target="cortex-m0"), cases.PIXEL_CASES["stem"]
    cases.assert_raw_pixels_are_standardised_and_convolved(run, stem, False)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 200)), min_size=1, max_size=6))
def test_no_two_rows_that_are_alive_together_share_a_byte(layers):
    stages, sizes, rows = [], {}, range(7)
    for at, (reach, size) in enumerate(layers):
        near = [[(at - 1, own) for own in rows if at and abs(own - y) <= reach] for y in rows]
        reads = [own + [(at - 2, y)] * (at > 1) for y, own in enumerate(near)]
        stages.append(Needs(reads, [[(at, y)] for y in rows]))
        sizes |= {(at, y): size for y in rows}
    calls, offsets, total, _ = laid_out(stages, sizes)
    assert sorted(calls) == sorted(sizes)
    arena = np.full(total, -1)

    def bytes_of(block):
        return arena[offsets[block] : offsets[block] + sizes[block]]

    for stage, y in calls:
        bytes_of((stage, y))[:] = 7 * stage + y
        assert len(bytes_of((stage, y))) == sizes[stage, y] and offsets[stage, y] % 8 == 0
        assert all((bytes_of(own) == 7 * own[0] + own[1]).all() for own in stages[stage].reads[y])


def test_a_chain_keeps_a_few_rows_of_each_value_and_not_all():
    rows = range(100)
    near = [[(0, own) for own in rows if abs(own - y) <= 1] for y in rows]
    stages = [Needs([[]] * 100, [[(0, y)] for y in rows]), Needs(near, [[]] * 100)]
    assert laid_out(stages, {(0, y): 80 for y in rows}).size == 3 * 80


def test_a_transposition_takes_short_tables():
    places = np.arange(30 * 40).reshape(30, 40).T.ravel()
    tables = _as_digits(places)
    total = tables[-1]
    for table in tables[-2::-1]:
        total = (total[:, None] + table).ravel()
    assert (total == places).all() and sum(map(len, tables)) <= 70


def test_a_row_that_is_written_over_a_spent_one_takes_no_more_memory():
    first, last = Needs([[]], [["a"]]), Needs([["c"]], [[]])
    middle = [Needs([[old]], [[new]], {new: old}) for old, new in ("ab", "bc")]
    layout = laid_out([first, *middle, last], dict.fromkeys("abc", 80))
    assert layout.size == 80 and layout.offsets == dict.fromkeys("abc", 0)
