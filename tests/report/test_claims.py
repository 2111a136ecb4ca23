"""The page and the predictions say only what is true of the data at hand."""

import os
from pathlib import Path

import numpy as np
import pytest
from report_cases import Page, log

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError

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
    assert Path("pipe").is_fifo()
