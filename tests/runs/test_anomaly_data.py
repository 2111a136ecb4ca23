"""An anomaly model learns every healthy state in its data, and none of the faults."""

from pathlib import Path, PurePath

import numpy as np
import pytest
import soundfile
from machine import vibration, windows, write_log

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples, load
from boldsam.errors import InputError
from boldsam.sources.normal import are_faults, labels_of_files, normal_classes

SPEEDS = 7.3, 13.1, 21.7


def train(data, **settings):
    return boldsam.train(data=data, task="anomaly", quiet=True, **settings)


@pytest.mark.parametrize("is_one_log", [False, True])
def test_speeds_that_were_recorded_once_are_normal_and_do_not_blind_the_model(is_one_log):
    rows = 1200, 4000, 4000
    logs = [vibration(*own) for own in zip(rows, range(3), SPEEDS, strict=True)]
    for at, log in enumerate([np.concatenate(logs)] if is_one_log else logs):
        write_log(f"logs/{at}.csv", log)
    model = engine.load(train("logs", window=40, false_alarms="3%").export("m.safetensors"))
    alarms = [np.mean(model.predict(windows(200, 7, speed=speed))) for speed in SPEEDS]
    assert np.average(alarms, weights=rows) < 0.08
    for speed in SPEEDS:
        assert np.mean(model.predict(windows(100, 8, speed=speed, rattle=0.3))) > 0.9


def test_a_few_long_recordings_are_tested_on_their_ends_with_no_row_shared():
    for at in range(3):
        write_log(f"logs/{at}.csv", vibration(1020, at))
    data = load("logs", task="anomaly", window=40)
    assert (len(data.train), len(data.test)) == (3 * 39, 3 * 10)
    assert {"0.csv:762-801", "1.csv:762-801"} <= {*data.train.names}
    assert {"0.csv:802-841", "1.csv:802-841"} <= {*data.test.names}
    assert len(load("logs", task="anomaly", window=40, group=r"(\d)").test) == 50


def test_the_test_part_and_the_faults_decide_nothing():
    x, labels = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) % 10 // 9
    runs = []
    for scale in 2, 50:
        own = np.where((labels > 0) | (np.arange(400) >= 300), scale, 1)[:, None] * x
        parts = (Examples(own[rows], labels[rows]) for rows in (np.s_[:300], np.s_[300:]))
        runs.append(train(Data(*parts, ["ok", "broken"]), normal="ok"))
    assert runs[0].result["threshold"] == runs[1].result["threshold"]
    first, second = (boldsam.load(run).state_dict() for run in runs)
    assert all(first[key].equal(second[key]) for key in first)


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("pump/normal/1.wav pump/abnormal/1.wav fan/1.wav", "normal abnormal fan"),
        ("normal_id_00_1.wav anomaly_id_00_1.wav", "normal anomaly"),
        ("healthy.csv imbalance_01.csv", "healthy imbalance"),
        ("no_fault_1.csv Fault_1.csv not_ok.csv", "no_fault fault not_ok"),
        ("monday.csv default.csv", "unlabelled unlabelled"),
        ("slow/normal_1.csv fast/normal_1.csv", "slow fast"),
    ],
)
def test_names_that_tell_health_from_faults_are_labels(paths, labels):
    assert labels_of_files([*map(PurePath, paths.split())], ()) == labels.split()


def test_faults_in_deeper_folders_are_not_learnt():
    for at in range(12):
        path = Path("pump/id_00", "abnormal" if at < 2 else "normal", f"{at}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(at).normal(0, 0.1 if at < 2 else 0.01, 4000)
        soundfile.write(path, noise, 8000)
    with pytest.raises(InputError, match="abnormal, normal seem to mark faults"):
        train("pump", window=0.1)
    result = train("pump", window=0.1, normal="normal", false_alarms="5%").result
    assert (result["faults"], result["missed"]) == (10, 0)


@pytest.mark.parametrize("labels", [["fault", "no_fault"], ["Normal load", "Imbalance"]])
def test_labels_that_speak_of_health_need_normal(labels):
    with pytest.raises(InputError, match="seem to mark faults"):
        normal_classes(labels, ())


def test_plainly_healthy_labels_in_other_data_are_no_faults():
    assert are_faults(["broken", "normal"], ["slow", "fast"], False).tolist() == [True, False]
    assert are_faults(["0", "1"], ["slow", "fast"], False).tolist() == [False, True]
    assert are_faults(["good", "ok"], ["good"], False).tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "values"), [("is_anomaly", "01"), ("Class", "01"), ("status", ["NORMAL", "BROKEN"])]
)
def test_a_column_that_marks_faults_is_no_input(name, values):
    x = np.random.default_rng(0).normal(size=(200, 2))
    lines = [f"{a:.3f},{b:.3f},{values[at % 20 == 7]}" for at, (a, b) in enumerate(x)]
    Path("t.csv").write_text("\n".join([f"a,b,{name}", *lines]))
    with pytest.raises(InputError, match=f"the column '{name}' seems to mark faults"):
        train("t.csv")
    assert train("t.csv", label=name, normal=values[0]).result["faults"] == 10
    assert train("t.csv", categorical=name).result["faults"] == 0
