"""The estimate of each layer's instructions, against what the emulators count."""

from collections import Counter
from functools import cache
from pathlib import Path

import integer_cases
import pytest
from c_support import needs, slow_on
from front_end_cases import front_end
from stream_cases import SAMPLES, SOUND, as_int16, babble, causal_graph, whole_listener
from support import random_images, settled

import boldsam
from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.program import Program
from boldsam.engine.c.stream_check import stream_compared
from boldsam.engine.c.toolchains import BOARDS, run_c
from boldsam.engine.describing import describe_graph
from boldsam.engine.format.storage import stored
from boldsam.engine.plan.integer import made_integer
from boldsam.engine.plan.narrow import narrowed
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.models.narrowing import narrow_reals

SHAPE = (3, 32, 32)
SIZES = {"separable": "32x1,64x2,96x1", "resnet-budget": "32x1,48x2"}

PHOTOS, SPEECH = integer_cases.PHOTOS, integer_cases.SOUND
INTEGER_MODELS = {
    "separable": ({"stages": "32x1,80x2,176x1"}, PHOTOS, SHAPE),
    "separable of odd rows": ({"stages": "16x1,64x2,112x1"}, PHOTOS, (3, 20, 26)),
    "resnet-budget": ({"stages": "32x1,64x1,80x1"}, PHOTOS, (3, 24, 24)),
    "resnet-tiny": ({"width": 24}, PHOTOS, (3, 24, 24)),
    "vgg-small": ({"width": 48}, PHOTOS, (3, 8, 8)),
    "mlp": ({"width": 160}, PHOTOS, (3, 10, 10)),
    "causal": ({"stages": "32x1,64x2"}, SPEECH, SPEECH.shape),
    "causal of a series": ({"stages": "16x2,48x2", "time_axis": 1}, None, (48, 5)),
    "resnet-1d": ({"stages": "32x1,64x1", "time_axis": 1}, None, (48, 5)),
}


@cache
def integer_model(name):
    keys, own, shape = INTEGER_MODELS[name]
    own, raw = (own, integer_cases.raw_inputs(own, shape, 8)) if own else front_end("window")
    raw = raw.reshape(-1, *own.stored_shape(shape))
    return integer_cases.untrained(name.split()[0], keys, own, shape, raw)[1], raw


def untrained(family):
    model = settled(boldsam.create_model(family, 10, SHAPE, stages=SIZES[family]), *SHAPE)
    narrow_reals(model)
    return narrowed(graph_of(model, SHAPE, None, Standardization([0.5] * 3, [0.25] * 3)), "int8")


@pytest.mark.slow
@pytest.mark.parametrize("family", SIZES)
@pytest.mark.parametrize("target", [pytest.param(name, marks=needs(name)) for name in BOARDS])
def test_the_estimate_is_near_the_count_in_all_and_in_each_layer_that_matters(family, target):
    program = Program(graph := untrained(family))
    source, images = write_c(graph, Path("model.c")), random_images(1, 32, 32, 3)
    (counts,) = run_c(source, images, len(program.stages), target, sizes=False).instructions
    counted, estimated = Counter(), program.instructions(target)
    for stage, count in zip(program.stages, counts, strict=True):
        counted[stage.job.node.name] += count
    assert estimated.total() == pytest.approx(counted.total(), rel=0.1)
    large = {name: count for name, count in counted.items() if count > 0.01 * counted.total()}
    assert {name: estimated[name] for name in large} == pytest.approx(large, rel=0.15)


@pytest.mark.parametrize("name", INTEGER_MODELS)
@pytest.mark.parametrize("target", slow_on(*BOARDS))
def test_an_integer_models_estimates_are_near_and_hardly_too_low(name, target):
    graph, raw = integer_model(name)
    program, source = program_for(graph), write_c(graph, Path("model.c"))
    ran = run_c(source, raw[:2], len(program.stages), target)
    assert 0.95 <= program.instructions(target).total() / ran.instructions.sum(1).mean() <= 1.15
    assert 0 <= program.constant_bytes - ran.constant_bytes < 400


@pytest.mark.parametrize("target", slow_on(*BOARDS))
def test_an_integer_listeners_estimate_is_for_a_second_of_sound(target):
    graph = whole_listener()
    found = stream_compared(write_c(graph, Path("model.c")), graph, SAMPLES[:24_000], target)
    estimate = describe_graph(graph)["instructions_on"][target]
    assert 0.95 <= estimate / found["instructions_per_second"] <= 1.15


def test_the_flash_of_an_integer_model_is_near_its_tensors_whatever_their_ranges():
    floats, graph, _ = integer_cases.family("separable")
    stand_in = made_integer(floats, None, in_bytes=True)
    tensors = sum(len(stored(own)[1]) for node in graph.nodes for own in node.tensors.values())
    assert tensors < Program(graph).constant_bytes < tensors + 1100
    assert Program(stand_in).constant_bytes == pytest.approx(Program(graph).constant_bytes, abs=100)


@pytest.mark.slow
@needs("cortex-m4")
def test_a_listeners_estimate_is_for_a_second_of_sound():
    events = {"threshold": 0.9, "smoothing": 2, "rest": 3}
    graph = causal_graph(SOUND, SOUND.shape, "32x1,48x2", events=events)
    found = stream_compared(
        write_c(graph, Path("model.c")), graph, as_int16(babble(3)), "cortex-m4"
    )
    estimate = describe_graph(graph)["instructions"]
    assert estimate == pytest.approx(found["instructions_per_second"], rel=0.15)


def test_a_description_gives_each_layers_share_of_the_estimate():
    about = describe_graph(untrained("separable"))
    counts = {layer["name"]: layer["instructions"] for layer in about["layers"]}
    assert sum(counts.values()) == about["instructions"] == about["instructions_on"]["cortex-m4"]
    assert max(counts, key=counts.get) == "stage1.0.conv" and not counts["stage1.1.norm"]
    assert list(about["instructions_on"]) == list(BOARDS)
