"""Whole integer models as C: one answer on every chip, with no float, and few instructions."""

import ctypes
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_support import STRICT, needs, run_graph, slow_on
from integer_cases import FAMILIES, PHOTOS, family, raw_inputs, untrained
from integer_reference import outputs_of
from stream_cases import SAMPLES, whole_listener

from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.stream_check import stream_compared
from boldsam.engine.c.toolchains import BOARDS, run_c
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import margins_for, smoothed
from boldsam.engine.format.graph import Graph, Node
from boldsam.inputs.sound.causal_mel import CausalMel

pytestmark = needs("host")

MOST_INSTRUCTIONS = {"cortex-m4": 7e6, "cortex-m0": 20e6, "rv32": 20e6}


def built(model, stages, own, shape, outputs=5):
    raw = raw_inputs(own, shape, 4)
    return untrained(model, {"stages": stages}, own, shape, raw, outputs)[1], raw


def with_extremes(raw):
    """Add inputs that lie far outside the ranges that the model has seen."""
    ends, draws = np.iinfo(raw.dtype), np.random.default_rng(0)
    harsh = draws.choice([ends.min, ends.max], raw[0].shape)
    return np.array([raw[0], harsh, np.full_like(harsh, ends.max)], raw.dtype)


def assert_exact(graph, raw, target):
    expected = outputs_of(graph, graph.preprocessed(raw))
    assert run_graph(graph, raw, target).tobytes() == expected.tobytes() and expected.std() > 0


@pytest.mark.parametrize(
    "model", ["mlp", *(pytest.param(m, marks=pytest.mark.slow) for m in FAMILIES if m != "mlp")]
)
@pytest.mark.parametrize("target", ["host", *slow_on(*BOARDS)])
def test_every_family_has_the_references_bits(model, target):
    _, graph, raw = family(model)
    assert_exact(graph, with_extremes(raw), target)


@pytest.mark.slow
@needs("avr")
@pytest.mark.parametrize(
    ("model", "own", "shape"),
    [
        ("separable", PHOTOS, (3, 16, 16)),
        ("resnet-budget", PHOTOS, (3, 12, 12)),
        ("causal", sound := CausalMel.of(8000, 1216), sound.shape),
    ],
)
def test_an_int_of_16_bits_changes_no_bit(model, own, shape):
    graph, raw = built(model, "16x1,24x1", own, shape)
    assert_exact(graph, with_extremes(raw)[:2], "avr")


def test_model_run_int_gives_the_whole_numbers_that_model_runs_floats_stand_for():
    whole = np.array([0, 1, -1, 3, 32767, -32768], np.int16)
    scaled = Node("affine", (0,), {"shift": 0}, {"scale": np.full(6, 512, np.int32)})
    graph = Graph((6,), [scaled], (6,), exponents=(-2, -100))
    floats = np.array([[0.125, 0.25, -0.375 + 1e-7, 0.63, 1e30, -8192.2]], "f")
    assert np.array_equal(run_graph(graph, floats)[0], np.ldexp(512.0 * whole, -100))
    assert "#define MODEL_OUTPUT_EXPONENT (-100)" in Path("model.h").read_text()
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", "model.c", "-o", "whole.so"], check=True)
    arrays = whole, np.zeros(6, np.int32), np.zeros(program_for(graph).arena_bytes // 8, np.uint64)
    run = ctypes.CDLL(str(Path("whole.so").absolute())).model_run_int
    assert run(*(ctypes.c_void_p(own.ctypes.data) for own in arrays)) == 4
    assert np.array_equal(arrays[1], 512 * whole.astype(int))


@pytest.mark.parametrize("target", slow_on("cortex-m0", "rv32"))
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_no_function_of_the_file_needs_a_routine_for_floats(target, level):
    board = BOARDS[target]
    for graph in (family("separable")[1], whole_listener()):
        write_c(graph, Path("model.c"))
        compiler = [f"{board.tools.prefix}gcc", *board.cpu.split(), *STRICT, level]
        subprocess.run([*compiler, "-c", "model.c"], check=True)
        needed = subprocess.check_output([f"{board.tools.prefix}nm", "-uj", "model.o"], text=True)
        whole = r"mem\w+|__aeabi_(u?[il]div(mod)?|l(mul|asr|ls[lr]))|__gnu_thumb1_\w+|__\w+[sd]i3"
        assert not [name for name in needed.split() if not re.fullmatch(whole, name)]


@pytest.mark.parametrize("target", slow_on("host", *BOARDS))
def test_a_stream_has_the_engines_answers_and_events(target):
    graph = whole_listener()
    found = stream_compared(write_c(graph, Path("model.c")), graph, SAMPLES, target, STRICT)
    assert found["shared_events"] == found["events"] > 5
    assert found["shared_answers"] == found["answers"] > 50


@pytest.mark.slow
def test_a_threshold_counts_to_its_last_bit():
    graph = whole_listener()
    scores = smoothed(margins_for(graph, Answers(graph).start()(SAMPLES)), 2)
    best = np.float32(scores.max())
    assert best == scores.max()
    for threshold, heard in ((best, True), (np.nextafter(best, np.inf), False), (-3e38, True)):
        own = replace(graph, events=graph.events | {"threshold": float(threshold)})
        found = stream_compared(write_c(own, Path("model.c")), own, SAMPLES, "host")
        assert found["shared_events"] == found["events"] and bool(found["events"]) == heard


@pytest.mark.parametrize("target", slow_on(*BOARDS))
def test_a_model_for_96_kib_keeps_to_its_instructions_under_any_flags(target):
    graph, raw = built("separable", "32x1,128x4,368x3", PHOTOS, (3, 32, 32), 10)
    source, program = write_c(graph, Path("model.c")), program_for(graph)
    usual, small = (
        run_c(source, raw[:1], len(program.stages), target, (*STRICT, *flags))
        for flags in ((), ("-Os", "-fno-builtin"))
    )
    assert usual.instructions.sum() <= MOST_INSTRUCTIONS[target]
    assert small.instructions.sum() <= 1.3 * usual.instructions.sum()
    assert program.arena_bytes + usual.stack_bytes < 28_000
    for ran in (usual, small):
        assert ran.outputs.tobytes() == outputs_of(graph, graph.preprocessed(raw[:1])).tobytes()
        assert 0 <= program.constant_bytes - ran.constant_bytes < 300


@pytest.mark.slow
@needs("cortex-m55")
def test_helium_saves_instructions_and_changes_no_bit():
    graph, raw = built(
        "separable", "18x1,50x1,131x2", PHOTOS, (3, 32, 32)
    )  # Some filters are left.
    source, stages = write_c(graph, Path("model.c")), len(program_for(graph).stages)
    vectors, plain = (
        run_c(source, raw[:2], stages, "cortex-m55", (*STRICT, *flags), sizes=False)
        for flags in (["-Os"], ["-mcpu=cortex-m55+nomve"])
    )
    assert vectors.outputs.tobytes() == outputs_of(graph, graph.preprocessed(raw[:2])).tobytes()
    assert vectors.instructions.sum() < 0.97 * plain.instructions.sum()


@pytest.mark.slow
@needs("cortex-m0")
def test_a_second_of_sound_fits_a_cortex_m0():
    own = CausalMel.of(16000, 19200)
    graph, raw = built("causal", "32x2,48x3", own, own.shape, 2)
    graph = replace(graph, events={"threshold": 1.0, "smoothing": 4, "rest": 5})
    found = stream_compared(write_c(graph, Path("model.c")), graph, raw.ravel(), "cortex-m0")
    assert found["instructions_per_second"] <= 12e6 and found["ram_bytes"] < 9000
    assert found["shared_answers"] == found["answers"]


@pytest.mark.slow
@needs("cortex-m4", "clang", "c++")
def test_it_is_c99_and_cpp11_to_gcc_and_clang():
    fast = built("separable", "16x1,32x1,96x1", PHOTOS, (3, 32, 32))[0]
    graphs = {"fast": fast, "sound": whole_listener(), "resnet": family("resnet-budget")[1]}
    files = [write_c(graph, Path(f"{name}.c")) for name, graph in graphs.items()]
    m4 = BOARDS["cortex-m4"].cpu.split()
    headers = ["arm-none-eabi-gcc", "-print-file-name=../../../arm-none-eabi/include"]
    library = subprocess.check_output(headers, text=True).strip()
    for_arm = ["clang", "--target=arm-none-eabi", *m4, "-isystem", library]
    helium = [*for_arm[:2], "-mcpu=cortex-m55", "-mfloat-abi=hard", *for_arm[-2:]]
    for compiler in (["cc"], ["clang"], ["arm-none-eabi-gcc", *m4], for_arm, helium):
        for language in (["-std=c99"], ["-x", "c++", "-std=c++11"]):
            subprocess.run([*compiler, *language, *STRICT[1:], "-fsyntax-only", *files], check=True)
    subprocess.run([*for_arm, *STRICT, "-O2", "-c", "fast.c"], check=True)
