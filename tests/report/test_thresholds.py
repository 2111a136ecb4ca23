"""The reports of anomaly models and of models that listen."""

import base64
import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from machine import vibration, write_log
from report_cases import Page, shaft, stream

import boldsam
from boldsam.runs.reporting import write_report


def slider(page):
    (found,) = page.all("input")
    stops = json.loads(found["data-stops"])
    return stops, stops[int(found["value"])]


def test_an_anomaly_models_page_has_the_curve_that_evaluate_gives(run_of):
    page, scores = Page((run := run_of(shaft)).report("page.html")), boldsam.evaluate(run)
    assert f"misses {scores['missed']:.1%} of {scores['faults']} faults" in page.text
    stops, stored = slider(page)
    assert [stop[0] for stop in stops] == [point["threshold"] for point in scores["curve"]]
    assert stored[0] == scores["threshold"] and f"{scores['missed']:.1%} of the" in stored[3]
    assert stops[0][1] > stops[-1][1] and stops[0][2] > stops[-1][2]  # It ends at the top left.
    assert "loud 0.0% a fault" in page.text and "--false-alarms 10%" in page.text

    rows = [row for row in run.predictions() if row["split"] == "test"]
    worst = max((row for row in rows if row["label"] == "normal"), key=lambda row: row["score"])
    first = re.search(
        r"score highest .*? score (\S+) \d+% of it from .*?(normal.csv\S+)", page.text
    )
    assert first.groups() == (f"{worst['score']:.4g}", worst["name"])
    assert ".csv:" not in Page(run.report("page.html", examples=False)).text


def test_an_anomaly_models_rows_have_its_verdicts_and_scores(run_of):
    for _ in ("new", "replaced"):
        scores = boldsam.evaluate(run_of(shaft), predictions="rows.csv")
    rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8").splitlines()))
    assert {row["split"] for row in rows} >= {"train", "test"}
    for row in rows:
        assert (row["label"] == "normal") == row["name"].startswith("normal")
        assert (row["predicted"] == "anomalous") == (float(row["score"]) > scores["threshold"])
        assert (float(row["suspicion"]) > 0.5) == (row["label"] != row["predicted"])


def test_data_without_faults_gets_the_false_alarms_alone(run_of):
    run_of(shaft).export("model.safetensors")
    write_log("new/normal.csv", vibration(800, 9))
    with pytest.warns(UserWarning, match="no test part"):
        page = Page(write_report("model.safetensors", None, "new", None, examples=True))
    assert "The model raises a false alarm on" in page.text and "stage a few faults" in page.text
    assert "missed" not in slider(page)[1][3]


def test_a_model_with_unknown_says_what_it_turns_away():
    run = boldsam.train(unknown="10%", epochs=1, width=16, quiet=True)
    rows = [row for row in run.predictions() if row["split"] == "test"]
    assert np.mean([row["predicted"] is None for row in rows]) == run.result["unknown"] > 0
    assert f'"unknown" for {run.result["unknown"]:.1%}' in Page(run.report()).text


@pytest.mark.slow
def test_a_streams_page_plays_the_sound_at_each_false_alarm(run_of):
    run = run_of(stream)
    recording = Path(run.recipe["data"]).parent / "long.wav"
    for data in (None, recording):
        page, scores = Page(run.report("page.html", data=data)), boldsam.evaluate(run, data)
        assert f"misses {scores['missed']:.1%} of 6 words" in page.text
        stops, stored = slider(page)
        assert {stop[0] for stop in stops} <= {point["threshold"] for point in scores["curve"]}
        assert stored[0] == scores["threshold"] and len(stops) > 6
        assert ("confusions" in page.sections) == (data is None)
        assert str(recording.parent) not in page.html
    whole, rate = soundfile.read(recording)
    buttons = (own for own in page.all("button") if own.get("class") == "play")
    for audio in page.all("audio")[:3]:
        start = max(0, float(next(buttons)["aria-label"].removeprefix("Play long.wav at 0:")) - 0.5)
        heard = soundfile.read(io.BytesIO(base64.b64decode(audio["src"].partition(",")[2])))[0]
        there = whole[max(0, round((start - 0.1) * rate)) :][: len(heard) + rate // 5]
        assert np.correlate(there, heard).max() > 0.9 * heard @ heard


@pytest.mark.slow
def test_a_stream_whose_background_has_moved_keeps_its_curve(run_of):
    record = Path(shutil.copytree(run_of(stream), "run"), "run.json")
    record.write_text(record.read_text().replace("data/background", "data/gone"))
    with pytest.warns(UserWarning, match="no background at"):
        page = Page(boldsam.Run("run").report())
    assert "data/gone is gone or has changed" in page.text and len(slider(page)[0]) > 2
