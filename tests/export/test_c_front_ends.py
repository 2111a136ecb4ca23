"""The C of the front ends in whole numbers, held to NumPy's bits."""

import re
import subprocess
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from c_support import SANITIZED, STRICT, needs, run_on_an_avr
from front_end_cases import FRONT_ENDS, WORDS, front_end, with_extremes
from integer_cases import untrained

from boldsam._core import c_text
from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import Layerwise, program_for
from boldsam.engine.c.stream import NO_EVENT
from boldsam.engine.c.toolchains import BOARDS, run_c
from boldsam.engine.events.answers import Answers
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.model import PackedModel
from boldsam.inputs.arrays.fixed import MOST_INT, as_fixed
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.series.spectrum import Spectrum

pytestmark = needs("host")

GAP, BAD_INPUT = -(2**31), -1
EACH_KERNEL = ["window", "spectrum of 600", "steps", "scaled table", "8 kHz"]
_CALLER = """\
#include "model.c"
#include <stdlib.h>
#define CALLER_INPUT_SIZE {inputs}
#define CALLER_OUTPUT_SIZE MODEL_OUTPUT_SIZE
#define CALLER_ARENA_BYTES MODEL_ARENA_BYTES
typedef {type} caller_input_t;
int caller_run(const caller_input_t *input, float *outputs, void *arena) {{
    int32_t whole[MODEL_OUTPUT_SIZE];
    int best = 0, at;
    (void)arena;
    {body}
    for (at = 0; at < MODEL_OUTPUT_SIZE; at++) outputs[at] = (float)whole[at];
    return best;
}}
"""


def exported(own, x):
    """Write a model.c whose outputs are a front end's whole numbers, and return its program."""
    shape, same = own.whole(x[:1]).shape[1:], Node("clamp", (0,), {"min": -32768, "max": 32767})
    graph = Graph(shape, [same], shape, preprocessing=own, exponents=(own.exponent, 0))
    write_c(graph, Path("model.c"))
    return program_for(graph)


def called(body, inputs):
    """Run statements that fill `whole` and `best` from each `input`, with model.c beside them."""
    text = _CALLER.format(inputs=inputs[0].size, type=c_text.type_of(inputs), body=body)
    Path("caller.c").write_text(text)
    return run_c(Path("caller.c"), inputs, 1, "host", STRICT + SANITIZED)


def assert_same_bits(own, x, target="host", flags=SANITIZED):
    program = exported(own, x)
    given = np.ascontiguousarray(own.as_given(x))
    ran = run_c(Path("model.c"), given, len(program.stages), target, STRICT + flags, sizes=False)
    np.testing.assert_array_equal(ran.outputs, own.whole(x).reshape(len(x), -1))
    return program, ran


def in_fixed_point(own, x):
    bits = own.fixed_bits().reshape(-1, *[1] * (x.ndim - 1 - own.channel_axis))
    return np.where(np.isnan(x), GAP, as_fixed(np.nan_to_num(x), bits)).astype(np.int32)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in EACH_KERNEL)) for n in FRONT_ENDS]
)
def test_model_run_gives_numpy_s_bits(name):
    assert_same_bits(front_end(name)[0], with_extremes(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spectrum of 2", "spectrum of 600", "16 kHz"])
def test_products_from_halves_are_the_same_and_never_overflow(name):
    assert_same_bits(
        front_end(name)[0], with_extremes(name), flags=(*SANITIZED, "-DBS_SHORT_PRODUCTS")
    )


@pytest.mark.slow
@pytest.mark.parametrize("window", [2, 3, 256, 1 << 16])
def test_the_oddest_scales_and_floors_overflow_nothing(window):
    limits = [[-(10**29), -(10**28), 10**28, 10**29], [-1, -1, 1, 1], [0, 0, 1, 1 << 18], [0] * 4]
    scales = {"mean": [0, -9e29, 1e-30, 9e29], "std": [9e29, 2e23, 2e-30, 2e-30], "limits": limits}
    bands = {"window": window, "edges": [0, 1, 3], "floors": [2e-30, 9e29, 1, 2e-30]}
    x = np.random.default_rng(0).choice([-3e38, 3e38, -9e29, 1e-29], (4, window, 4)).astype("f")
    x[0], x[1], x[1, ::2], x[2], x[2, 0] = 3e38, 3e38, -3e38, -3e38, 3e38
    own = Spectrum(**scales, columns=None, hop=1, group=None, **bands)
    assert own.fits((12,))
    assert_same_bits(own, x, flags=(*SANITIZED, "-DBS_SHORT_PRODUCTS"))
    if window == 256:
        assert_same_bits(Scaling(**scales, columns=None), x.reshape(-1, 4))


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_KERNEL)
@pytest.mark.parametrize("target", [pytest.param(name, marks=needs(name)) for name in BOARDS])
def test_a_chip_gives_those_bits_in_about_the_estimated_instructions(name, target):
    own, usual = front_end(name)
    x = np.concatenate([usual[:4], with_extremes(name)[-12:]])
    program, ran = assert_same_bits(own, x, target, ())
    counted = ran.instructions[:4].sum(axis=1).mean()
    assert 0.95 < program.instructions(target).total() / counted < 1.25


@pytest.mark.parametrize("name", ["spectrum of 50", "scaled table"])
def test_model_run_int_takes_the_same_readings_in_fixed_point(name):
    own, x = front_end(name)[0], with_extremes(name)
    exported(own, x)
    fixed = in_fixed_point(own, given := own.as_given(x))
    for at in own.word_columns():  # As model_word_int gives them.
        fixed[:, at] = np.where(np.isnan(x[:, at]), GAP, given[:, at].view(np.int32))
    fixed[-1].flat[0] = GAP
    ran = called("best = model_run_int(input, whole, arena);", fixed)
    np.testing.assert_array_equal(ran.outputs[:-1], own.whole(x[:-1]))
    assert (ran.best[:-1] >= 0).all() and ran.best[-1] == BAD_INPUT and not ran.outputs[-1].any()


def test_steps_and_words_in_fixed_point():
    own, x = front_end("steps")
    exported(own, x)
    words = [*WORDS, "blue", "3", "0"]
    x, fixed = x[1 : 1 + len(words)].copy(), in_fixed_point(own, x[1 : 1 + len(words)])
    x[:, 5] = np.where(np.isnan(x[:, 5]), np.nan, fixed[:, 5] / 2.0 ** own.fixed_bits()[5])
    x[:, 6], fixed[:, 6] = [own.rules[6]["words"].get(w, -1) for w in words], range(len(words))
    names = c_text.braced(list(map(c_text.string, words)))
    body = f"""{{
        const char *words[] = {names};
        model_int_t row[7];
        memcpy(row, input, sizeof row);
        row[6] = row[6] < 7 ? model_word_int(6, words[row[6]]) : atoi(words[row[6]]);
        best = model_run_int(row, whole, arena);
    }}"""
    np.testing.assert_array_equal(called(body, fixed).outputs, own.whole(x))


def test_model_fixed_rounds_a_fraction_exactly_and_stops_at_the_ends():
    own, x = front_end("row")
    exported(own := replace(own, mean=[*own.mean[:3], 3e9, own.mean[4]]), x)
    bits = own.fixed_bits().tolist()
    cases = [
        (column, value, per)
        for column in range(5)
        for value in (0, 1, -235, 1013250, -1013257, MOST_INT, GAP)
        for per in (1, 3, 10, MOST_INT)
    ]
    body = """memset(whole, 0, sizeof whole);
    at = model_fixed(input[0], input[1], input[2]), whole[0] = at >> 16, whole[1] = at & 65535;"""
    found = called(body, np.array(cases, np.int32)).outputs[:, :2].astype(int) @ [65536, 1]
    exact = [Fraction(value, per) * Fraction(2) ** bits[column] for column, value, per in cases]
    sizes = [min(int(abs(own) + Fraction(1, 2)), MOST_INT) for own in exact]
    assert found.tolist() == (sizes * np.sign([value for _, value, _ in cases])).tolist()


@pytest.mark.parametrize(
    ("model", "push"),
    [
        ("causal", "model_push"),
        pytest.param("causal", "model_push_int", marks=pytest.mark.slow),
        pytest.param("resnet-1d", "model_push", marks=pytest.mark.slow),
        pytest.param("resnet-1d", "model_push_int", marks=pytest.mark.slow),
    ],
)
def test_a_series_streams_as_in_the_engine_and_a_gap_spoils_its_windows(model, push):
    own, x = front_end("window")
    x, keys = x.reshape(-1, 48, 5), {"stages": "16x1,16x1", "time_axis": 1}
    _, graph = untrained(model, keys, own, x.shape[1:], x)
    assert isinstance(program_for(graph), Layerwise) == (model == "causal")
    write_c(graph, Path("model.c"))
    steps = x.reshape(-1, 5)[:210].copy()
    expected = np.ldexp(Answers(graph).start()(steps), -graph.exponents[1])
    steps[100, 2] = np.nan
    given = in_fixed_point(own, steps[None]) if push == "model_push_int" else steps
    body = f"""{{
        static model_stream stream;
        static int is_started;
        if (!is_started) model_start(&stream), is_started = 1;
        best = {push}(&stream, input, 3);
        memcpy(whole, stream.whole, sizeof whole);
    }}"""
    ran = called(body, given.reshape(-1, 3))  # A push ends within a step.
    best, outputs = (own[ran.best != NO_EVENT] for own in ran[:2])
    answers = Answers(graph)
    ends = answers.first + answers.every * np.arange(len(expected))
    is_spoilt = (ends > 100) & (ends - answers.first <= 100)
    np.testing.assert_array_equal(best == BAD_INPUT, is_spoilt)
    np.testing.assert_array_equal(outputs[~is_spoilt], expected[~is_spoilt])
    assert is_spoilt.any() and len(np.unique(expected, axis=0)) > 5


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_KERNEL)
def test_a_whole_model_gives_the_engine_s_logits_and_refuses_what_is_not_finite(name):
    own, usual = front_end(name)
    _, graph = untrained("mlp", {"width": 32}, own, own(usual).shape[1:], usual)
    given = own.as_given(with_extremes(name))
    expected, bad = PackedModel(graph, None, 1).outputs(given), given[:0]
    if own.dtype is np.float32:
        bad = given[:2].copy()
        bad.reshape(2, -1)[:, 0] = np.nan, np.inf
    source, stages = write_c(graph, Path("model.c")), len(program_for(graph).stages)
    ran = run_c(source, np.concatenate([given, bad]), stages, "host", (*STRICT, "-ffast-math"))
    np.testing.assert_array_equal(ran.outputs[: len(given)], expected)
    assert (ran.best[len(given) :] == BAD_INPUT).all() and len(np.unique(expected, axis=0)) > 3


@pytest.mark.slow
@needs("cortex-m0", "clang", "c++")
@pytest.mark.parametrize("name", EACH_KERNEL)
def test_it_needs_no_routine_for_floats_and_is_c99_and_cpp11(name):
    exported(*front_end(name))
    for compiler in ("clang -std=c99", "c++ -x c++ -std=c++11"):
        subprocess.run([*compiler.split(), *STRICT[1:], "-fsyntax-only", "model.c"], check=True)
    build = ["arm-none-eabi-gcc", *BOARDS["cortex-m0"].cpu.split(), *STRICT, "-Os", "-S", "-o-"]
    calls = re.findall(r"bl\s+(__\w+)", subprocess.check_output([*build, "model.c"], text=True))
    assert not [call for call in calls if re.search(r"aeabi_(c?[fd]|\w+2[fd])|[sd]f\d", call)]


@pytest.mark.slow
@needs("avr")
@pytest.mark.parametrize("name", ["window", "spectrum of 50", "steps", "scaled table", "8 kHz"])
def test_an_int_of_16_bits_changes_nothing(name):
    own, x = front_end(name)
    x = x[: 1 if name == "8 kHz" else 2]
    exported(own, x)
    found = run_on_an_avr(np.ascontiguousarray(own.as_given(x)))
    np.testing.assert_array_equal(found, own.whole(x).reshape(len(x), -1))
