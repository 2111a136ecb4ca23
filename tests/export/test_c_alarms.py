"""Exported C gives the engine's verdicts, for anomaly models and for classifiers with `unknown`."""

from pathlib import Path

import numpy as np
import pytest
from c_support import SANITIZED, STRICT, needs
from machine import vibration, windows
from support import FIXTURES

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples
from boldsam.engine.c.check import compared
from boldsam.engine.c.files import write_c
from boldsam.engine.c.program import Program
from boldsam.engine.c.stream_check import pushed, stream_compared
from boldsam.engine.c.toolchains import run_c
from boldsam.engine.format.file import read

pytestmark = [pytest.mark.slow, needs("host")]


def in_c(run, x):
    source, path = run.export("model.c"), run.export("model.safetensors")
    ran = run_c(source, x, len(Program(read(path)).stages), "host", STRICT + SANITIZED)
    return ran, engine.load(path)


def normal(inputs, **facts):
    parts = (Examples(x, np.zeros(len(x), int)) for x in (inputs[20:], inputs[:20]))
    return Data(*parts, ["ok"], **facts)


def series(rows, axes=(0, 1, 2)):
    given = np.concatenate([windows(10, 1, rows), windows(10, 2, rows, rattle=0.5)])
    given[-1, 3, 0] = 3e38
    return normal(windows(80, 0, rows).transpose(axes)), given.transpose(axes)


def sound():
    clips = np.random.default_rng(0).normal(50, 300, (100, 1700)).astype(np.int16)
    clips[-10:] *= 8
    clips[-1] = 0
    return normal(clips[:80], sample_rate=16000), clips[80:]


def wide_table():
    rows = np.random.default_rng(0).normal(size=(100, 90)).astype(np.float32)
    rows[-10:, 5] += 40
    return normal(rows[:80]), rows[80:]


@pytest.mark.parametrize(
    "make", [lambda: series(25), lambda: series(700, (0, 2, 1)), sound, wide_table]
)
def test_c_gives_the_scores_and_verdicts_of_an_anomaly_model(make):
    data, x = make()
    run = boldsam.train(data=data, task="anomaly", false_alarms="5%", budget=6000, quiet=True)
    ran, model = in_c(run, np.ascontiguousarray(x))
    found = model.verdicts(x)
    np.testing.assert_allclose(ran.outputs[:, 0], found.scores, 2e-3)
    assert ran.best.tolist() == found.anomalous.tolist()
    assert ran.best[10:].all() and ran.best[:10].sum() < 4
    assert "#define MODEL_THRESHOLD" in Path("model.h").read_text()


def test_c_turns_away_what_the_engine_does():
    labels, draw = np.arange(400) % 2, np.random.default_rng(0)
    whole = Examples(draw.normal(size=(400, 3)) + 4 * labels[:, None], labels)
    data = Data(whole.take(np.s_[20:]), whole.take(np.s_[:20]), ["low", "high"])
    run = boldsam.train(data=data, unknown="5%", epochs=3, budget=6000, ram=3000, quiet=True)
    x = np.float32([[4, 4, 4], [0, 0, 0], [-3, 7, -3], [4, 4, 1e9], [np.inf, 0, 0]])
    ran, model = in_c(run, x)
    assert ran.best.tolist() == [1, 0, -2, -2, -1]
    np.testing.assert_allclose(ran.outputs[:4], model.outputs(x[:4]), atol=1e-4)
    graph = read(Path("model.safetensors"))
    assert compared(Path("model.c"), graph, x[:4], "host")["agreement"] == 1
    assert Program(graph).arena_bytes <= 3000


def test_a_stream_gives_a_verdict_for_each_window():
    graph = read(FIXTURES / "v4/alarm-log.safetensors")
    steps = np.concatenate([vibration(100, 1), vibration(100, 2, rattle=0.6)]).astype(np.float32)
    source, stages = write_c(graph, Path("model.c")), len(Program(graph).stages)
    first, *verdicts = pushed(source, steps.reshape(20, -1), stages, "host", STRICT).best.tolist()
    cut = np.array([steps[at : at + 20] for at in range(0, 190, 10)])
    expected = engine.load(FIXTURES / "v4/alarm-log.safetensors").predict(cut)
    assert first == -3 and verdicts == expected and all(verdicts[10:]) and not all(verdicts[:9])


def test_a_stream_says_unknown_too():
    whole = Examples(np.concatenate([windows(60), windows(60, 1, speed=35)]), np.arange(120) // 60)
    data = Data(whole.take(np.s_[1:]), whole.take(np.s_[:1]), ["slow", "fast"])
    options = {"front_end": "spectrum", "width": 16, "epochs": 5, "validation": 0.2, "quiet": True}
    run = boldsam.train(data=data, unknown="5%", **options)
    source, graph = run.export("model.c"), read(run.export("model.safetensors"))
    steps = np.concatenate([vibration(80, 1), 50 * vibration(80, 2)]).astype(np.float32)
    found = pushed(source, steps.reshape(8, -1), len(Program(graph).stages), "host", STRICT).best
    assert 0 in found[1:4] and found[4:].tolist() == [-2] * 4
    assert stream_compared(source, graph, steps, "host") == {"events": 7, "shared_events": 7}
