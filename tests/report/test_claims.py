"""The page and the predictions say only what is true of the data at hand."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from report_cases import Page, houses, log, stream, trained_on

import boldsam
from boldsam.data import Data, Examples
from boldsam.engine.describing import describe
from boldsam.errors import InputError
from boldsam.runs.reporting import write_report

NEW_GROUPS = "No group has both", "trained on none of these groups"


def test_groups_are_called_new_only_if_they_are(run_of):
    text = Page((run := run_of(log)).report("page.html")).text
    assert all(words in text for words in NEW_GROUPS)

    draw = np.random.default_rng(0)
    parts = [
        Examples(draw.normal(size=(60, 3)), np.arange(60) % 2, np.repeat(list(people), 20))
        for people in ("abc", "cde")
    ]
    data = Data(*parts, ["no", "yes"])
    shared = boldsam.train(data=data, model="mlp", width=8, epochs=1, validation=0, quiet=True)
    text = Page(shared.report(data=data)).text
    assert "also trained on 1 of the 3 test groups" in text and text.count("and trained on") == 1
    assert not any(words in text for words in NEW_GROUPS)

    rows = [f"{x},{y},Ada,walk" for x, y in draw.normal(size=(64, 2))]
    Path("other.csv").write_text("\n".join(["x,y,person,label", *rows]))
    page = Page(run.report("page.html", data="other.csv"))
    assert "groups" in page.sections and not any(words in page.text for words in NEW_GROUPS)


@pytest.mark.parametrize("names", [None, [f"take {at}" for at in range(300)]])
def test_faults_keep_their_names_when_they_move_to_the_test_part(names):
    inputs, labels = np.random.default_rng(0).normal(size=(400, 3)), 1 * (np.arange(400) % 9 == 0)
    parts = Examples(inputs[:300], labels[:300], names=names), Examples(inputs[300:], labels[300:])
    data = Data(*parts, ["good", "bad"])
    rows = boldsam.train(data=data, task="anomaly", normal="good", quiet=True).predictions(
        data=data
    )
    every = [*(names or (f"train:{at}" for at in range(300))), *(f"test:{at}" for at in range(100))]
    found = {row["name"]: row["label"] != "normal" for row in rows}
    assert found == dict(zip(every, labels, strict=True))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(run_of):
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="is no ordinary file"):
        boldsam.evaluate(run_of(log), predictions="pipe")
    with pytest.raises(InputError, match="is no ordinary file"):
        run_of(log).report("pipe")
    assert Path("pipe").is_fifo()


def with_row(path, row):
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:5], row, *lines[6:]]))


def test_no_examples_keeps_a_cell_that_cannot_be_read_off_the_page(tmp_path):
    run = trained_on(houses, tmp_path)
    with_row(table := Path(run.recipe["data"]), "50,north,Lovelace")
    with pytest.warns(UserWarning, match="Lovelace"):
        assert "Lovelace" in Page(run.report()).text
        page = Page(run.report(examples=False))
    assert "Lovelace" not in page.html and f"looked for at {table}" in page.text


def test_mending_a_label_does_not_cost_the_list_of_suspects(tmp_path):
    boldsam.evaluate(run := trained_on(houses, tmp_path), predictions="rows.csv")
    before = Path("rows.csv").read_bytes()
    with_row(table := Path(run.recipe["data"]), "50,north,150")
    for listing in run.predictions, lambda: boldsam.evaluate(run, predictions="rows.csv"):
        with pytest.raises(InputError, match="has changed since the training"):
            listing()
    assert Path("rows.csv").read_bytes() == before
    assert {row["split"] for row in run.predictions(data=table)} == {"test"}


def test_an_anomaly_model_takes_one_recording_as_its_data():
    soundfile.write("hum.wav", np.random.default_rng(0).normal(0, 0.1, 160_000), 8000)
    run = boldsam.train(data="hum.wav", task="anomaly", window=0.1, budget=4096, quiet=True)
    Path("hum.wav").rename("moved.wav")
    for model in run.path, run.export("model.safetensors"):
        assert boldsam.evaluate(model, "moved.wav")["examples"] == run.result["examples"]
        assert (
            "moved.wav:" in Page(write_report(model, None, "moved.wav", None, examples=True)).text
        )


def test_a_posteriors_page_says_that_its_device_runs_one_draw(run_of):
    run = boldsam.train(posterior="ensemble", members=2, epochs=1, width=8, quiet=True)
    size, text = run.export("one.safetensors", draws=0).stat().st_size, Page(run.report()).text
    assert f"Packed file {size:,} bytes" in text and "one set of weights" in text
    assert "one set of weights" not in Page(run_of(log).report("page.html")).text


@pytest.mark.slow
def test_a_listeners_work_is_that_of_a_second_of_sound_as_its_limit_is(run_of):
    about = describe((run := run_of(stream)).export("model.safetensors"))
    text = Page(run.report("page.html")).text
    assert f"A second of sound on cortex-m4 {about['instructions']:,} instructions" in text
    assert f"RAM in C {about['ram_bytes']:,} bytes" in text
