"""Anomaly models: they find a fault that they never saw, at the rate of false alarms asked for."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from machine import vibration, windows, write_log
from support import FIXTURES, random_images

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples
from boldsam.engine.describing import describe
from boldsam.engine.format.file import encode, read
from boldsam.errors import InputError
from boldsam.runs.exporting import describe_run
from boldsam.tasks.alarm import threshold_for
from boldsam.training.anomaly import drift_of, folds_of


def train(data, **settings):
    return boldsam.train(data=data, task="anomaly", quiet=True, **settings)


def rows(count=400, seed=0, shift=0.0):
    """Two columns that move together, one of noise, and one that is constant."""
    a, b, c = np.random.default_rng(seed).normal(size=(3, count))
    return np.stack([a, a + 0.1 * b + shift, c, np.full(count, 7.0)], 1)


def table(count=400):
    parts = (Examples(rows(n, n), np.zeros(n, int)) for n in (count, 50))
    return Data(*parts, ["fine"], columns=list("abcd"))


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A run on one healthy log with a clock and no labels, and its file."""
    folder = tmp_path_factory.mktemp("log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOLDSAM_CACHE", str(folder / "cache"))
        log = write_log(folder / "healthy.csv", vibration(6000))
        run = train(log, window=40, budget=4096, false_alarms="5%", out=folder / "run")
    return run, run.export(folder / "m.safetensors")


def test_a_rattle_is_found_and_its_band_is_named(logged):
    model = engine.load(logged[1])
    found = model.verdicts(write_log("later.csv", vibration(400, 1, rattle=0.3)))
    assert found.anomalous.all() and (found.scores > model.threshold).all()
    for first, *_ in found.causes:
        channel, band, unit = first["name"].split()
        low, high = map(float, band.split("-"))
        assert (channel, unit) == ("y", "Hz") and low < 80 and high > 60 and first["share"] > 0.3


def test_later_healthy_windows_alarm_at_about_the_asked_rate(logged):
    assert 0.01 < np.mean(engine.load(logged[1]).predict(windows(1000, 5))) < 0.1


@pytest.mark.parametrize("reading", [5.5, -9999, 3e38])
def test_a_constant_channel_that_moves_is_an_anomaly_however_far(logged, reading):
    x = windows(3)
    x[:, 20, 2] = reading
    found = engine.load(logged[1]).verdicts(x)
    assert found.anomalous.all() and np.isfinite(found.scores).all()
    assert all(first["name"].startswith("volts") for first, *_ in found.causes)


def test_the_file_fills_its_budget_and_scores_as_its_run(logged):
    run, path = logged
    assert 3000 < path.stat().st_size <= 4096
    of_run, of_file = boldsam.evaluate(run), boldsam.evaluate(path)
    assert run.result.items() <= of_run.items() and run.result["auroc"] is None
    assert of_file["false_alarms"] == of_run["false_alarms"]
    steps = [[point["threshold"] for point in own["curve"]] for own in (of_run, of_file)]
    np.testing.assert_allclose(*steps, 1e-3)
    assert describe(path)["alarm"] == describe_run(run.path)["alarm"]
    assert boldsam.train(out=run.path, resume=True, quiet=True).result == run.result


@pytest.mark.filterwarnings("ignore:the data has no test part")
def test_other_data_brings_its_labels(logged):
    readings = np.concatenate([vibration(400, 2), vibration(400, 3, rattle=0.3)])
    path = write_log("both.csv", readings, ["idle"] * 400 + ["loose"] * 400)
    found = boldsam.evaluate(logged[1], path, label="state", normal="idle")
    assert (found["auroc"], found["missed"], found["faults"] * 2) == (1, 0, found["examples"])
    with pytest.raises(InputError, match=r"say which of .*idle.* are normal"):
        boldsam.evaluate(logged[1], path, label="state")


def test_folders_of_faults_only_score_the_model():
    states = {"slow": {}, "fast": {"speed": 35}, "loose": {"rattle": 0.3}}
    for seed, (name, state) in enumerate(states.items()):
        for at, own in enumerate(windows(20, seed, **state)):
            write_log(f"fan/{name}/{at}.csv", own, header="", has_clock=False)
    options = {"window": 40, "false_alarms": "10%", "front_end": "spectrum"}
    run = train("fan", normal="slow,fast", **options)
    assert run.result["faults"] == 20 and run.result["examples"] == 28
    assert run.result["auroc"] > 0.95 and run.result["missed"] == 0
    assert json.loads((run.path / "run.json").read_text())["data"]["train"] == 32
    assert engine.load(run.export("m.safetensors")).predict("fan/loose/3.csv") == [True]
    assert train("fan/slow", **options).result["examples"] == 4


def test_a_table_notices_columns_that_disagree_and_unseen_words():
    lines = [f"{a:.3f},{b:.3f},{'xy'[at % 2]}" for at, (a, b, *_) in enumerate(rows())]
    Path("t.csv").write_text("\n".join(["a,b,mode", *lines, "0.1,,x"]))
    model = engine.load(train("t.csv").export("m.safetensors"))
    with pytest.warns(UserWarning, match="does not know"):
        given = {"a": [1, 1, 0, 0], "b": [1, -1, 1e25, 0], "mode": [*"xyxz"]}
        assert model.predict(given) == [False, True, True, True]


def test_a_logger_s_marker_in_the_normal_data_does_not_blind_the_model():
    (data := table()).train.inputs[7, 1] = -9999
    model = engine.load(train(data).export("m.safetensors"))
    assert np.mean(model.predict(rows(100, 3, shift=2))) > 0.9


def test_one_long_recording_teaches_the_sound_of_a_machine():
    def hum(seconds, squeal):
        time = np.arange(8000 * seconds) / 8000
        noise = np.random.default_rng(seconds).normal(0, 0.01, len(time))
        return (
            0.2 * np.sin(2 * np.pi * 120 * time) + squeal * np.sin(2 * np.pi * 2500 * time) + noise
        )

    soundfile.write("hum.wav", hum(12, 0), 8000)
    soundfile.write("late.wav", np.concatenate([hum(1, 0), hum(1, 0.02)]), 8000)
    run = train("hum.wav", window=0.2, false_alarms="3%")
    found = engine.load(run.export("m.safetensors")).verdicts("late.wav")
    assert found.anomalous[5:].all() and found.anomalous[:5].sum() <= 1 and len(found.scores) == 10
    low, high = map(float, found.causes[-1][0]["name"].split()[0].split("-"))
    assert low < 2550 and high > 2450


def test_cycles_that_start_together_get_the_raw_window():
    draw, ramp = np.random.default_rng(0), np.sin(np.linspace(0, 2 * np.pi, 24))
    cycles = (ramp * draw.uniform(0.7, 1.3, (150, 1)) + draw.normal(0, 0.15, (150, 24)))[..., None]
    data = Data(*(Examples(x, np.zeros(len(x), int)) for x in (cycles[:120], cycles[120:])), ["ok"])
    model = engine.load(train(data, copies="apart").export("m.safetensors"))
    assert model.input_shape == (24, 1) and all(model.predict(cycles[:9, ::-1]))


def test_drift_is_allowed_for_and_a_change_of_state_is_not():
    noise, time = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400)
    x = noise + np.stack([0 * time, 0.1 * time, 50 * (time // 100)], 1)
    steady, creeping, stepping = drift_of(x, 0 * time, np.ones(3, bool), 0)
    assert steady == stepping == 0 and creeping == pytest.approx(np.std(0.1 * time), 0.05)


def test_a_temperature_that_creeps_on_alarms_only_if_drift_is_0():
    x = rows(800)[:, 1:3] + np.outer(np.arange(800) / 20, [1, 0])
    data = Data(*(Examples(own, np.zeros(400, int)) for own in np.split(x, 2)), ["ok"])
    assert train(data).result["false_alarms"] < 0.1
    assert train(data, drift=0).result["false_alarms"] > 0.6


def test_folds_hold_out_whole_stretches_and_skip_windows_that_overlap_them():
    inputs, labels = np.zeros((100, 1), np.float32), np.zeros(100, int)
    fitted, held = list(folds_of(Examples(inputs, labels), 3))[1]
    assert np.flatnonzero(held).tolist() == [*range(20, 40)]
    assert np.flatnonzero(~fitted).tolist() == [*range(17, 43)]
    groups = np.arange(100) // 7
    for fitted, held in folds_of(Examples(inputs, labels, groups), 3):
        assert (fitted != held).all() and not {*groups[fitted]} & {*groups[held]}


def test_the_threshold_leaves_the_asked_share_above_it():
    assert threshold_for(np.arange(199.0), 0.01, 0.25) == pytest.approx(197.27, abs=0.01)


def test_ram_limits_the_arena():
    path = train(table(), budget=8192, ram=400).export("m.safetensors")
    assert describe(path)["ram_bytes"] <= 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"false_alarms": "0.1%"}, "too few examples for a rate of 0.1%.* at least 999 normal"),
        ({"false_alarms": 2}, "needs a percent sign"),
        ({"normal": "healthy"}, "'healthy' matches no label, and the labels are .*fine"),
        ({"unknown": "5%"}, "unknown is not for anomaly"),
        ({"budget": 500}, "too small: the smallest model for this data takes"),
        ({"ram": 8}, "Pass --ram"),
        ({"instructions": 20}, "Pass --instructions"),
        ({"front_end": "raw"}, "front_end is for series"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train(table(), out="run", **settings)
    assert not Path("run").exists()


def test_data_that_would_teach_the_wrong_thing_is_refused():
    path = write_log("log.csv", rows()[:, :3], np.arange(400) // 380, has_clock=False)
    with pytest.raises(InputError, match="seem to mark faults"):
        train(path, label="state")
    assert train(path, label="state", normal="0.0").result["faults"] == 20
    with pytest.raises(InputError, match="the data has no labels"):
        train(path, normal="0")
    with pytest.raises(InputError, match="pass --task anomaly"):
        boldsam.train(data=path, label="state", normal="0")
    images = Examples(random_images(8, 4, 4, 1), np.zeros(8, int))
    with pytest.raises(InputError, match="for series, sound and tables"):
        train(Data(images, Examples(images.inputs[:, ::-1], images.labels), ["ok"]))


@pytest.mark.parametrize("name", ["alarm-log", "alarm-sound", "unknown-table"])
def test_a_stored_file_gives_the_answers_that_it_gave(name):
    stored = json.loads((FIXTURES / "v4/alarms.json").read_text())[name]
    model = engine.load(FIXTURES / f"v4/{name}.safetensors")
    x = np.array(stored["inputs"], stored["type"])
    np.testing.assert_allclose(model.outputs(x), stored["outputs"], 1e-3, 1e-4)
    assert model.predict(x) == stored["answers"]


@pytest.mark.parametrize(
    "change",
    [{"threshold": 1e300}, {"normal": None}, {"normal": [1]}, {"ranges": [[0, 1]]}],
)
def test_a_damaged_threshold_is_refused(change, monkeypatch):
    graph = read(FIXTURES / "v4/alarm-log.safetensors")
    monkeypatch.setattr("boldsam.engine.format.file._require_in_proportion", lambda *_: None)
    Path("m.safetensors").write_bytes(encode(replace(graph, alarm=replace(graph.alarm, **change))))
    with pytest.raises(InputError, match=r"damaged.*threshold"):
        engine.load("m.safetensors")
