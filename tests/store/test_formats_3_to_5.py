"""Files of each kind of input, as formats 3 to 5 stored them."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from support import FIXTURES

import boldsam
from boldsam import engine
from boldsam.engine.describing import describe

RAW = {3: ["sound.wav", "series.csv", "table.csv"], 4: ["photo.png", "log.csv", "table.csv"]}
RAW[5] = ["photo.png", "log.csv", "sound.wav", "table.csv"]


def outputs(version):
    return json.loads((FIXTURES / f"v{version}/outputs.json").read_text())


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in RAW for name in RAW[v]])
def test_a_packed_file_gives_what_it_gave(version, name):
    path = (raw := FIXTURES / f"v{version}" / name).with_suffix(".safetensors")
    found = engine.load(path).outputs(raw)[:4]
    np.testing.assert_allclose(found, outputs(version)[raw.stem], rtol=1e-4, atol=0.05)
    assert describe(path)["format"] == version
    assert version < 5 or found.tolist() == outputs(version)[raw.stem]  # These are integer models.


@pytest.mark.parametrize("version", RAW)
def test_a_run_scores_and_exports_as_it_did(version):
    folder = FIXTURES / f"v{version}"
    run = boldsam.Run(folder / "table-run")
    found = boldsam.evaluate(run, data=folder / "table.csv")
    assert {key: found[key] for key in run.result} == pytest.approx(run.result, rel=1e-4)
    answers = engine.load(run.export("again.safetensors")).outputs(folder / "table.csv")
    np.testing.assert_allclose(answers[:4], outputs(version)["table"], rtol=1e-4)


def test_a_run_of_format_4_still_knows_the_rows_that_it_trained_on():
    header, *rows = (FIXTURES / "v4/table.csv").read_text().splitlines()
    with open("reversed.csv", "w") as file:
        print(header, *rows[::-1], sep="\n", file=file)
    run = shutil.copytree(FIXTURES / "v4/table-run", "run")
    with pytest.warns(UserWarning, match="trained on 58 of the 80 examples"):
        assert boldsam.evaluate(run, "reversed.csv")["examples"] == 22


def test_a_model_that_listens_gives_the_events_that_it_gave():
    samples = soundfile.read(FIXTURES / "v4/listening.wav", dtype="int16")[0]
    events = engine.load(FIXTURES / "v4/listening.safetensors").listen().push(samples)
    expected = json.loads((FIXTURES / "v4/listening.json").read_text())
    assert len(expected) > 1 and events == [pytest.approx(event, abs=1e-3) for event in expected]
