"""The estimate of each layer's instructions, against what the emulators count."""

from collections import Counter
from pathlib import Path

import pytest
from c_support import needs
from stream_cases import SOUND, as_int16, babble, causal_graph
from support import random_images, settled

import boldsam
from boldsam.engine.c.files import write_c
from boldsam.engine.c.program import Program
from boldsam.engine.c.stream_check import stream_compared
from boldsam.engine.c.toolchains import BOARDS, run_c
from boldsam.engine.describing import describe_graph
from boldsam.engine.plan.narrow import narrowed
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.models.narrowing import narrow_reals

SHAPE = (3, 32, 32)
SIZES = {"separable": "32x1,64x2,96x1", "resnet-budget": "32x1,48x2"}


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
