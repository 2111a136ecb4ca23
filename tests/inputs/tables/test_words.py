"""Tables with words and gaps, and labels that are measurements."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import preprocessing_of

import boldsam
from boldsam.errors import InputError
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import rules_for

NAN = np.nan


def people(count=60):
    at = np.arange(count)
    ages = np.where(at % 10 == 3, NAN, at * 7 % 50)
    towns = np.array(["Oslo", "Rome", None, "New York"], object)[at % 4]
    return pd.DataFrame({"age": ages, "town": towns, "label": np.where(at % 3, "no", "yes")})


def assert_same_data(one, other):
    assert (one.columns, one.categories) == (other.columns, other.categories)
    for own, theirs in [(one.train, other.train), (one.test, other.test)]:
        np.testing.assert_array_equal(own.inputs, theirs.inputs)
        np.testing.assert_array_equal(own.labels, theirs.labels)


@pytest.mark.parametrize("gap", ["", "?", " NA ", "n/a", "NaN", "null", "#N/A", "-", "<NA>"])
def test_every_spelling_of_a_gap_is_one(gap):
    people().to_csv("a.csv", index=False, na_rep=gap)
    data = boldsam.data.load("a.csv")
    assert_same_data(data, boldsam.data.load(people()))
    assert data.categories == {"town": ["oslo", "rome", "new york"]}
    assert np.isnan(np.vstack([data.train.inputs, data.test.inputs])).sum(0).tolist() == [6, 15]


def test_parquet_and_a_spreadsheets_csv_give_the_same_table():
    people().to_parquet("a.parquet")
    typed = people().replace({"town": {"Rome": " ROME", "New York": "new  york"}})
    typed.to_csv("a.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert_same_data(boldsam.data.load("a.parquet", label="label"), boldsam.data.load("a.csv"))


def test_a_hand_worked_encoding():
    rows = np.array([[1, 0], [2, 1], [NAN, 0], [4, NAN]], "f")
    own = Encoding(["n", "w"], rules_for(rows, np.zeros(4, int), {1: ["b", "a"]}, as_signs=True))
    own = own.allowing_gaps([True, True])
    assert own.rules == [
        {"fill": 2, "steps": [1.5, 3], "gaps": True},
        {"words": {"a": 1, "b": 0}, "gaps": True},
    ]
    found = own(np.array([[1, 0], [NAN, 1], [9, NAN], [2, -1]], "f")) > 0
    expected = [[0, 0, 0, 0, 1, 0], [1, 0, 1, 1, 0, 0], [1, 1, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0]]
    assert found.tolist() == expected


def test_the_encoding_is_learnt_on_training_rows_alone():
    test = people(20).assign(age=1000, town="Lima")
    data = boldsam.data.load((people(), test))
    age, town = preprocessing_of(data, model="mlp-binary").rules
    assert max(age["steps"]) < 50 and list(town["words"]) == ["new york", "oslo", "rome"]


def test_a_stray_word_among_numbers_is_named_unless_the_column_is_said_to_be_words():
    frame = people().astype({"age": object})
    frame.loc[8, "age"] = "twelve"
    frame.to_csv("a.csv", index=False)
    with pytest.raises(InputError, match=r"row 10: 'twelve' in column 'age'.*--categorical"):
        boldsam.data.load("a.csv")
    assert "twelve" in boldsam.data.load("a.csv", categorical="age").categories["age"]


def test_identifiers_are_named():
    frame = people().assign(name=[f"person {at}x" for at in range(60)], PassengerId=range(60))
    with pytest.warns(UserWarning) as caught:
        assert boldsam.data.load(frame).columns == ("age", "town")
    second, first = (str(warning.message) for warning in caught)
    assert "left out the column 'name'" in first and "'PassengerId'" in second


def test_files_without_a_header_as_the_census_data_comes():
    Path("census").mkdir()
    people().to_csv("census/train.csv", header=False, index=False)
    stopped = people(12).assign(label=lambda frame: frame.label + ".")
    stopped.to_csv("census/test.csv", header=False, index=False)
    with pytest.raises(InputError, match="--no-header"):
        boldsam.data.load("census")
    with pytest.warns(UserWarning, match="'no.' is read as 'no'"):
        data = boldsam.data.load("census", no_header=True)
    assert (len(data.train), len(data.test), data.classes) == (60, 12, ("no", "yes"))


def test_a_measurement_is_not_taken_for_classes():
    frame = people(300).assign(label=np.arange(300) % 100 / 4)
    with pytest.raises(InputError, match="looks like a measurement: pass --task regression"):
        boldsam.data.load(frame)
    assert len(boldsam.data.load(frame, task="classification", copies="apart").classes) == 100
    data = boldsam.data.load(frame, task="regression")
    assert sorted([*data.train.labels, *data.test.labels]) == sorted(frame.label)


@pytest.mark.parametrize(
    "cell",
    [lambda n: "<LOD" if n % 3 else n / 8, lambda n: f"{n % 28 + 1} Jan 2024", "{} months".format],
)
def test_quantities_are_not_made_into_words(cell):
    with pytest.raises(InputError, match=r"column 'age'.*seems to hold numbers"):
        boldsam.data.load(people().assign(age=list(map(cell, range(60)))))


def test_a_count_as_the_label_and_a_repeated_identifier_get_warnings():
    frame = people(300).assign(label=np.arange(300) % 30)
    with pytest.warns(UserWarning, match="looks like a measurement"):
        boldsam.data.load(frame)
    with pytest.warns(UserWarning, match="'customer_id'.*--group or --ignore"):
        boldsam.data.load(people(300).assign(customer_id=[f"C{n // 3}" for n in range(300)]))


def towns(names, count):
    at = np.arange(count)
    town = np.array(names)[at % 3]
    return pd.DataFrame({"town": town, "noise": at * 37 % 101, "label": town == "paris"})


def test_a_run_keeps_the_features_of_the_one_that_it_starts_from():
    keys = {"quiet": True, "batch_size": 16}
    boldsam.train(data=towns(["oslo", "paris", "rome"], 300), epochs=6, out="first", **keys)
    other = towns(["paris", "berlin", "oslo"], 90)
    with pytest.warns(UserWarning, match="does not know berlin"):
        run = boldsam.train(data=other, init="first", epochs=1, lr=1e-9, real_lr=1e-9, **keys)
    assert run.result["accuracy"] == 1
    known = towns(["oslo", "paris", "rome"], 3)
    assert boldsam.engine.load(run.export("m")).predict(known) == ["False", "True", "False"]


def test_a_number_in_an_array_is_the_category_of_that_name():
    frame = towns([3, 1, 2], 90).assign(label=lambda own: own.town == 1)
    run = boldsam.train(data=frame, categorical="town", epochs=1, quiet=True)
    packed, rows = boldsam.engine.load(run.export("m")), frame[["town", "noise"]]
    assert (packed.outputs(rows.to_numpy(float)) == packed.outputs(rows)).all()
