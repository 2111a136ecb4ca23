"""Finding a log's clock, its order, its gaps and its rate. `at` is ± a row's true place."""

import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boldsam
from boldsam.data import load
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.tables._moments import moments

ROWS = np.arange(400)
NOISE = np.random.default_rng(0).uniform(-1, 1, len(ROWS))
FIFTY_HZ = {"column": "time_ms", "step": 0.02, "in_seconds": True}


def log(**columns):
    return pd.DataFrame(
        {"x": NOISE, "at": (ROWS + 0.5) * (-1) ** ROWS, "label": ROWS // 200} | columns
    )


def places(windows):
    return sorted(abs(np.asarray(windows))[..., 1].astype(int).tolist())


def trained_on(frame, **keys):
    data = load(frame, window=10, hop=10, **keys)
    assert data.columns == ("x", "at")
    return places([*data.train.inputs, *data.test.inputs])


def predicted_on(frame, clock=FIFTY_HZ, group=None):
    fitted = WindowScaling([0, 0], [1, 1], ["x", "at"], 10, group, clock)
    return places(list(fitted.examples(frame, (10, 2))))


def windows(*spans):
    return [list(range(at, at + 10)) for first, end in spans for at in range(first, end - 9, 10)]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S,%f +0100",
        "%Y%m%d_%H%M%S.%f",
        "%d.%m.%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%d-%b-%Y %H:%M:%S:%f",
        "%a %B %d %H:%M:%S.%f UTC %Y",
        "%H:%M:%S.%f",
    ],
)
def test_dates_are_read_across_midnight_in_any_spelling(form):
    times = [datetime(2024, 3, 4, 23, 59, 58) + timedelta(seconds=at / 2) for at in range(9)]
    found = moments([time.strftime(form) for time in times])
    assert np.diff(found.values).tolist() == [500_000_000] * 8


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (["1700000000.000000001", "1700000000,000000002"], 1),
        (["1700000000000000001", "1700000000000000002"], 10**9),
        (["2024-01-01 00:00:00.000000001", "2024-01-01T00:00:00.000000002"], 1),
        (["2024-10-27T02:59:59+02:00", "2024-10-27T02:00:00+01:00"], 10**9),
        (["0 days 23:59:59", "1 days 00:00:00"], 10**9),
        (["12:59.5", "13:00.0"], 10**9 // 2),
    ],
)
def test_no_digit_of_a_time_is_lost(cells, step):
    assert np.diff(moments(cells).values).tolist() == [step]


CLOCKS = {
    "time_ms": 20 * ROWS,
    "timestamp": 1_700_000_000 + ROWS // 25,
    "Time (s)": (ROWS + 0.3 * NOISE) / 50,
    "t": (ROWS + 0.45 * NOISE) / 50,
    "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS, "ns"),
    "k": 1_700_000_000 * 10**9 + 3 * ROWS,
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_is_found_and_orders_the_rows(name):
    frame, everything = log(**{name: CLOCKS[name]}), windows((0, 400))
    late = frame.iloc[np.r_[0:100, 150:200, 100:150, 200:400]]
    for rows in (frame, frame[::-1], late):
        assert trained_on(rows) == predicted_on(rows, {}) == everything
    assert trained_on(frame[::-1], ignore=name) == everything
    assert load(frame).columns == ("x", "at")


def test_shuffled_rows_are_ordered_also_in_a_plain_table():
    frame = log(time=(ROWS + 0.3 * NOISE) / 50)
    shuffled = frame.sample(frac=1, random_state=0)
    assert trained_on(shuffled) == windows((0, 400))
    assert digest_of(load(shuffled)) == digest_of(load(frame))


def test_a_clock_can_be_named_or_be_the_index():
    frame = log(n=ROWS)[::-1]
    assert trained_on(frame, time="n") == windows((0, 400))
    dated = frame.set_index(pd.to_datetime(frame.pop("n"), unit="s").rename(None))
    assert trained_on(dated) == windows((0, 400))


@pytest.mark.parametrize("after", [lambda at: at + 1, lambda at: at + 500, lambda at: at - 204.7])
def test_no_window_spans_a_gap_or_a_new_start(after):
    frame = log(time_ms=20 * np.where(ROWS < 205, ROWS, after(ROWS)))
    assert predicted_on(frame) == windows((0, 205), (205, 400))
    assert not any({204, 205} <= set(window) for window in trained_on(frame))


@pytest.mark.parametrize("clock", [{}, {"time_ms": ROWS % 100 * 20}], ids=["no clock", "restarts"])
def test_groups_may_take_turns(clock):
    frame = log(who=ROWS // 100, **clock).iloc[(ROWS % 100 // 3).argsort(kind="stable")]
    assert trained_on(frame, group="who") == predicted_on(frame, group="who") == windows((0, 400))


@pytest.mark.parametrize(
    ("column", "cell"), [("x", None), ("x", "ERR"), ("x", 3.4e38), ("time_ms", "?")]
)
def test_a_bad_cell_costs_only_its_own_windows(column, cell):
    frame = log(time_ms=20 * ROWS).astype(object)
    frame.loc[109, column] = cell
    frame.to_csv("log.csv", index=False)
    with pytest.warns(UserWarning, match="cannot be read, 1 of 400.*row 111"):
        assert not any(109 in window or {108, 110} <= {*window} for window in trained_on("log.csv"))
    fitted = WindowScaling([0, 0], [1, 1], ["x", "at"], 10, None, FIFTY_HZ)
    (_, error), *found = fitted.read_all([Path("log.csv")], (10, 2))
    assert "row 111" in str(error)
    assert places([window for _, window in found]) == windows((0, 109), (110, 400))


def test_readings_that_are_often_misspelt_are_refused():
    with pytest.raises(InputError, match="row 0: '1,000,5' in column 'x'"):
        load(log(x=np.where(ROWS < 50, "1,000,5", "7")), window=10)


def test_a_class_that_only_the_test_groups_have_is_named():
    with pytest.warns(UserWarning, match="the class '1' is in the test groups alone"):
        load(log(who=ROWS // 100), group="who", test_groups="2,3")


def test_another_rate_is_refused_and_another_unit_is_not():
    assert predicted_on(log(seconds=ROWS / 50)) == predicted_on(log(time=ROWS / 50))
    with pytest.raises(InputError, match="runs at 100 Hz, and the model's log ran at 50 Hz"):
        predicted_on(log(time_ms=10 * ROWS))
    mixed = log(who=ROWS // 100, time_ms=ROWS * np.where(ROWS < 300, 20, 40))
    with pytest.raises(InputError, match="row 300 runs at 25 Hz, and most of the rows at 50 Hz"):
        load(mixed, window=10, group="who")
    assert trained_on(mixed, group="who", time="none", ignore="time_ms") == windows((0, 400))


def test_a_model_keeps_its_rate():
    log(timestamp=1_700_000_000 + ROWS // 25).to_csv("log.csv", index=False)
    run = boldsam.train(data="log.csv", window=10, model="mlp", width=8, epochs=1, out="run")
    run.export("m.safetensors")
    run.export("m.c")
    assert "10 steps of time at 25 Hz" in Path("m.h").read_text()
    assert boldsam.evaluate("m.safetensors")["accuracy"] == run.result["accuracy"]
    with pytest.raises(InputError, match="at 50 Hz, and the model's log ran at 25 Hz"):
        boldsam.evaluate("m.safetensors", data=log(time_ms=20 * ROWS))


@pytest.mark.parametrize(
    ("name", "values"),
    [("row", ROWS), ("seq", ROWS % 256), ("key", ROWS * 7 % 400), ("user_id", ROWS // 10)],
)
def test_a_counter_or_an_identifier_is_left_out_with_a_word(name, values):
    with pytest.warns(UserWarning, match=f"left out the column '{name}'.*--time none"):
        assert load(log(**{name: values})).columns == ("x", "at")
    assert name in load(log(**{name: values}), time="none").columns


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("level", NOISE.cumsum()),
        ("age", np.sort((50 + 30 * NOISE).astype(int))),
        ("hour", ROWS % 24),
        ("time", abs(NOISE)),
        ("refractive_index", 1.5 + NOISE / 9),
    ],
)
def test_a_measurement_that_is_like_a_clock_stays(name, values):
    with warnings.catch_warnings(action="ignore"):
        assert load(log(**{name: values})).columns == ("x", "at", name)


@pytest.mark.parametrize(
    ("window", "name", "values"),
    [
        (10, "Zeitstempel", (40 + 20 * NOISE).cumsum().round()),
        (10, "rel", 0.04 * ROWS + 0.021 * NOISE),
        (10, "tm", ROWS // 25),
        (10, "left", -(ROWS // 4)),
        (10, "excel", 45352 + ROWS / 25 / 86400),
        (None, "voltage", np.linspace(0, 10, 400)),
        (None, "adc", ROWS),
        (None, "grid", ROWS // 16),
        (None, "cooking_time", ROWS / 4),
        (None, "energy", abs(NOISE).cumsum()),
    ],
)
def test_the_user_decides_on_what_may_be_a_clock_or_an_input(window, name, values):
    frame = log(**{name: values})
    for columns in ([name, "x", "at", "label"], frame.columns)[bool(window) :]:
        with pytest.raises(InputError, match=f"'{name}'.*--time, --ignore.*--time none"):
            load(frame[columns], window=window)
    assert load(frame, window=window, time=name).columns == ("x", "at")
    assert load(frame, window=window, ignore=name).columns == ("x", "at")
    with warnings.catch_warnings(action="ignore"):
        assert name in load(frame, window=window, time="none").columns


def test_a_rising_column_stays_if_it_is_no_clock_to_the_label():
    assert load(log(voltage=ROWS / 40, label=NOISE > 0)).columns == ("x", "at", "voltage")
    with pytest.raises(InputError, match="'voltage'"):
        load(log(voltage=ROWS / 40, label=ROWS**2), task="regression")


def test_rows_that_are_stamped_in_bursts_are_one_stream_with_its_gaps_and_rate():
    stamps = ROWS // 5 * 100 + ROWS % 5
    assert load(log(time_ms=stamps), window=10).clock == FIFTY_HZ
    assert trained_on(log(time_ms=stamps)) == windows((0, 400))
    assert predicted_on(log(time_ms=stamps + 300 * (ROWS >= 205))) == windows((0, 205), (205, 400))
    naps = log(time_ms=20 * ROWS + ROWS // 25 * 9000)  # A logger that sleeps has true gaps.
    assert predicted_on(naps) == windows(*[(at, at + 25) for at in range(0, 400, 25)])


def test_a_log_that_was_dealt_out_row_by_row_is_refused():
    walk = log(x=NOISE.cumsum(), label=ROWS // 40 % 2, timestamp=1_700_000_000 + ROWS)

    def divided(frame, is_test):
        with warnings.catch_warnings(action="ignore"):
            return load((frame[~is_test].sample(frac=1, random_state=0), frame[is_test]))

    with pytest.raises(InputError, match=r"lie between those of .* in time"):
        divided(walk, ROWS % 5 == 0)
    assert len(divided(walk, ROWS // 80 == 2).test) == 80
    assert len(divided(walk.assign(x=NOISE), ROWS % 5 == 0).test) == 80


def older_run(**keys):
    with warnings.catch_warnings(action="ignore"):
        return boldsam.train(reader=2, width=8, epochs=1, out="old", quiet=True, **keys)


@pytest.mark.filterwarnings("ignore:.*are left out")
@pytest.mark.parametrize("data", [{}, {"data": "log.csv"}])
def test_going_on_from_an_older_run_keeps_its_clock_only_if_asked(data):
    log(time_ms=20 * ROWS, who=ROWS // 20).to_csv("log.csv", index=False)
    older_run(data="log.csv", window=10, group="who", model="mlp")
    with pytest.raises(InputError, match=r"time_ms.* is no input here.*--time none"):
        boldsam.train(init="old", epochs=1, **data)
    assert boldsam.train(init="old", epochs=1, time="none", **data).recipe["reader"] == 3


@pytest.mark.filterwarnings("ignore:.*are left out")
@pytest.mark.parametrize("model", ["mlp", "mlp-binary"])
def test_an_older_run_with_no_header_and_its_label_first_can_be_built_on(model):
    frame = log(word=np.where(NOISE > 0, "up", "down"))[["label", "x", "at", "word"]]
    frame.iloc[:, : 3 + (model != "mlp")].to_csv("rows.csv", index=False, header=False)
    older_run(data="rows.csv", no_header=True, label="1", model=model)
    for role, keys in {"init": {}, "teacher": {"data": "rows.csv", "model": model}}.items():
        run = boldsam.train(**{role: "old"}, no_header=True, label="1", width=8, epochs=1, **keys)
        assert boldsam.evaluate(run.path)["accuracy"] == run.result["accuracy"]


def test_an_older_run_reads_its_rows_as_they_stand():
    data = load(log(time_ms=20 * ROWS)[::-1], window=10, reader=2)
    assert data.columns == ("x", "at", "time_ms") and data.clock is None
    assert (np.diff(abs(data.train.inputs[..., 1])) == -1).all()
