"""Sound with protected reals, a series and a table with words, as format 3 stored them."""

import json

import numpy as np
import pytest
from support import FIXTURES

import boldsam
from boldsam import engine
from boldsam.engine.describing import describe

FOLDER = FIXTURES / "v3"
OUTPUTS = json.loads((FOLDER / "outputs.json").read_text())


@pytest.mark.parametrize("name", ["sound.wav", "series.csv", "table.csv"])
def test_a_packed_file_gives_what_it_gave(name):
    path = (raw := FOLDER / name).with_suffix(".safetensors")
    found = engine.load(path).outputs(raw)[:4]
    np.testing.assert_allclose(found, OUTPUTS[raw.stem], rtol=1e-4, atol=0.05)
    assert describe(path)["format"] == 3


def test_a_run_scores_and_exports_as_it_did():
    run = boldsam.Run(FOLDER / "table-run")
    found = boldsam.evaluate(run, data=FOLDER / "table.csv")
    assert {key: found[key] for key in run.result} == pytest.approx(run.result, rel=1e-4)
    answers = engine.load(run.export("again.safetensors")).outputs(FOLDER / "table.csv")
    np.testing.assert_allclose(answers[:4], OUTPUTS["table"], rtol=1e-4)
