"""Where a large table's steps lie, and that every export reads them alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from c_support import needs, run_graph
from support import FIXTURES, full_recipe, preprocessing_of

import boldsam
from boldsam import engine
from boldsam.engine.format.file import read
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import rules_for

ROWS = 6500
QUICK = {"task": "regression", "epochs": 2, "threads": 1, "quiet": True, "copies": "apart"}


def columns(count=3, rows=ROWS):
    return np.random.default_rng(0).random((rows, count), "f")


def steps_of(x, labels, **options):
    return [rule["steps"] for rule in rules_for(x, labels, {}, True, **options)]


def prices():
    """The price jumps about along the road, and follows the size and the grade."""
    road, size, idle, grade, noise = columns(5).T
    grade = (grade * 3).astype(int)
    label = np.sign(np.sin(120 * road)) + size + grade + noise / 4
    frame = {"road": road, "size": np.where(idle < 0.05, np.nan, size), "idle": idle}
    return pd.DataFrame(frame | {"grade": np.array(["a", "b", "c"])[grade], "label": label})


def test_steps_go_to_the_column_that_needs_them():
    x = columns(4)
    label = np.sin(100 * x[:, 0]) + x[:, 1] + x[:, 3] / 2
    rough, smooth, idle = map(len, steps_of(x[:, :3], label))
    assert list(map(len, steps_of(x[:, :3], label, learns_steps=False)))[1:] == [54, 54]
    assert rough > 80 and smooth < 20 and idle < 10


@pytest.mark.parametrize("classes", [2, 5])
def test_rare_values_that_carry_the_class_get_a_step_on_each_side(classes):
    x = columns()
    x[:, 0] = np.where(x[:, 1] < 0.6, 0, np.ceil(x[:, 0] * 200))
    spikes = [31, 77, 150]
    labels = np.where(np.isin(x[:, 0], spikes), classes - 1, (x[:, 2] * (classes - 1)).astype(int))
    wanted = {spike + side for spike in spikes for side in (-0.5, 0.5)}
    assert wanted <= set(steps_of(x, labels)[0])
    assert not wanted <= set(steps_of(x, labels, learns_steps=False)[0])


def test_a_column_that_is_mostly_one_value_gets_more_steps():
    x = columns(4)
    x[:, 0] = np.where(x[:, 2] < 0.97, 0, np.ceil(x[:, 0] * 60))
    sparse, dense = steps_of(x[:, :2], (x[:, 0] > 0) / 2 + x[:, 1] / 2 + x[:, 3])
    assert len(sparse) > 3 * len(dense)  # Though the dense one explains more.


@pytest.mark.parametrize("label", [0, 0.5])
def test_labels_that_say_nothing_leave_the_steps_even(label):
    x, labels = columns(), np.full(ROWS, label)
    assert steps_of(x, labels) == steps_of(x, labels, learns_steps=False)


def test_a_small_table_keeps_even_steps_and_its_own_rates():
    x = columns(rows=1000)
    assert steps_of(x, label := np.sin(50 * x[:, 0])) == steps_of(x, label, learns_steps=False)
    small, large = (
        full_recipe(boldsam.Recipe(), boldsam.data.load(frame, task="regression"))
        for frame in (prices()[:1000], prices())
    )
    assert (small.batch_size, small.lr, small.weight_decay, small.epochs) == (64, 0.1, 0, 40)
    assert (large.batch_size, large.lr, large.weight_decay, large.epochs) == (256, 0.05, 0.2, 33)


def test_odd_columns_and_a_wild_label_get_valid_rules():
    x = columns(6)
    label = np.sin(60 * x[:, 0])
    label[0] = 1e30
    x[:, 1], x[:, 2], x[:, 3], x[:, 4] = 7, np.nan, x[:, 3] > 0.999, np.arange(ROWS)
    x[:3, 5] = -3e38, 3e38, -9999
    own = Encoding(None, rules_for(x, label, {4: list(map(str, range(ROWS)))}, True, 4096))
    assert own.fits((len(own.features),)) and "repeats" not in own.rules[4]
    assert [own.rules[at]["steps"] for at in (1, 2, 3)] == [[], [], [0.5]]


def test_a_telling_word_is_repeated_but_not_for_an_earlier_release():
    data = boldsam.data.load(prices(), task="regression")
    new, old = (preprocessing_of(data, model="mlp-binary", reader=n).rules for n in (3, 2))
    assert new[3]["repeats"] > 1 and len(new[0]["steps"]) > 4 * len(new[2]["steps"])
    assert "repeats" not in old[3] and abs(len(old[0]["steps"]) - len(old[2]["steps"])) <= 2


@pytest.mark.parametrize("repeats", [0, 5, 10**9, 2.0, True, "2"])
def test_a_file_cannot_ask_for_other_repeats(repeats):
    rule = {"words": {"a": 0}, "gaps": False}
    assert Encoding(None, [rule | {"repeats": 2}]).fits((2,))
    assert not any(Encoding(None, [rule | {"repeats": repeats}]).fits((n,)) for n in range(6))


def test_a_stored_file_with_repeats_gives_what_it_gave():
    model = engine.load(FIXTURES / "v4/repeats.safetensors")
    found = model.outputs(prices()[:3].assign(road=0.1, size=0.5, idle=0.5, grade=list("abc")))
    np.testing.assert_allclose(found.ravel(), [0.526665, 1.653487, 2.490238], rtol=1e-4)


@pytest.mark.parametrize("count", [3, 32])
def test_learnt_steps_fit_a_small_budget(count):
    frame = pd.DataFrame(columns(count)).add_prefix("x")
    frame["label"] = np.sin(40 * frame.x0) + frame.x1
    file = boldsam.train(data=frame, budget=3072, out="run", **QUICK).export("m.safetensors")
    first, _, idle, *_ = (len(rule["steps"]) for rule in read(file).preprocessing.rules)
    assert file.stat().st_size <= 3072 and first > idle


@pytest.mark.slow
@needs("host")
@pytest.mark.parametrize(("arithmetic", "tolerance"), [("float", 1e-3), ("integer", 0.02)])
def test_training_the_engine_onnx_and_c_agree(arithmetic, tolerance):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = boldsam.train(data=prices(), budget=8192, out="run", arithmetic=arithmetic, **QUICK)
    graph = read(file := run.export("m.safetensors"))
    own = graph.preprocessing
    assert own.rules[3]["repeats"] > 1
    rows = np.column_stack([columns(rows=60), np.arange(60) % 4 - 1]).astype("f")  # -1 is unknown.
    rows[:20, 0], rows[20:30, 1] = own.rules[0]["steps"][:20], np.nan
    rows[30:34, 0] = -9999, 3e38, -3e38, 65535
    with torch.no_grad():
        expected = boldsam.load(run).eval()(torch.from_numpy(own(rows))).numpy()
    session = onnxruntime.InferenceSession(run.export(Path("m.onnx")))
    for found in (
        engine.load(file).outputs(own.as_given(rows)),
        run_graph(graph, own.as_given(rows)),
        session.run(None, {"input": own(rows)})[0],
    ):
        np.testing.assert_allclose(found, expected, atol=tolerance)
