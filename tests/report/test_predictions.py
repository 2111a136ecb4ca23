"""`Run.predictions`, and the CSV file of `evaluate --predictions`."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from report_cases import NASTY, QUICK, houses, photos
from support import FIXTURES, random_images

import boldsam
from boldsam.errors import InputError

FIELDS = ["name", "split", "label", "predicted", "confidence", "suspicion"]


def ranked(rows):
    return [row["name"] for row in sorted(rows, key=lambda row: -row["suspicion"])]


def test_each_file_has_a_row_and_the_wrong_labels_come_first(run_of):
    rows, root = (run := run_of(photos)).predictions(), Path(run.recipe["data"])
    files = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.png"))
    assert sorted(row["name"] for row in rows) == files and list(rows[0]) == FIELDS
    assert Counter(row["split"] for row in rows) == {"train": 108, "validation": 12, "test": 30}
    assert all(row["label"] == row["name"].split("/")[1] for row in rows)
    right = [row["label"] == row["predicted"] for row in rows if row["split"] == "test"]
    assert np.mean(right) == run.result["accuracy"]
    assert set(ranked(rows)[:6]) == {name for name in files if "wrong" in name}


def test_the_record_finds_wrong_labels_that_the_final_model_has_memorised():
    keys = {"train_size": 200, "label_noise": 0.1, "method": "bold", "epochs": 25, "batch_size": 32}
    run, digits = boldsam.train(quiet=True, **keys), boldsam.data.load().train
    truth = dict(zip(digits.names, map(str, digits.labels), strict=True))

    def found():
        rows = [row for row in run.predictions() if row["split"] == "train"]
        wrong = {row["name"] for row in rows if row["label"] != truth[row["name"]]}
        return len(wrong.intersection(ranked(rows)[: len(wrong)])) / len(wrong)

    with_record = found()
    (run.path / "margins.safetensors").unlink()
    assert with_record >= 0.7 and with_record > found() + 0.15


def test_a_regression_has_numbers_and_names_its_rows(run_of):
    rows = run_of(houses).predictions()
    assert ranked(rows)[0] == "houses.csv:7" and len(rows) == 200
    errors = [row["predicted"] - row["label"] for row in rows if row["split"] == "test"]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(run_of(houses).result["rmse"])
    assert {row["confidence"] for row in rows} == {None}


def test_examples_outside_training_are_listed_and_unseen_ones_are_judged():
    run = boldsam.train(train_size=100, holdout=0.1, epochs=1, batch_size=64, width=8, quiet=True)
    rows = run.predictions()
    assert len({row["name"] for row in rows}) == 1797
    assert {row["split"] for row in rows} == {"train", "validation", "holdout", "test", "unused"}
    assert all(0 <= row["suspicion"] <= 1 for row in rows)  # No batch held 36 of them.


def test_the_engine_gives_the_rows_that_torch_does(run_of, monkeypatch):
    expected = run_of(photos).predictions()
    monkeypatch.setattr("boldsam.runs.reporting._WORTH_COMPILING", 0)
    found = run_of(photos).predictions()
    assert sum(a == pytest.approx(b, abs=1e-3) for a, b in zip(found, expected, strict=True)) > 145


def test_the_file_holds_those_rows_and_no_formula(run_of):
    for _ in ("new", "replaced"):
        boldsam.evaluate(run := run_of(photos), predictions="new/rows.csv")
    with open("new/rows.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {"'=cat", "dog", NASTY}
    for row, expected in zip(rows, run.predictions(), strict=True):
        assert (row["name"], row["split"]) == (expected["name"], expected["split"])
        assert float(row["suspicion"]) == pytest.approx(expected["suspicion"])


def test_other_data_is_all_test_and_a_packed_file_has_rows_too(run_of):
    run = run_of(photos)
    other = Path(run.recipe["data"], "test")
    assert [row["split"] for row in run.predictions(data=other)] == ["test"] * 30
    boldsam.evaluate(run.export("model.safetensors"), predictions="rows.csv")
    rows = csv.DictReader(Path("rows.csv").read_text("utf-8").splitlines())
    assert Counter(row["split"] for row in rows) == {"train": 120, "test": 30}


def test_the_users_table_is_never_replaced(run_of):
    shutil.copy((run := run_of(houses)).recipe["data"], "mine.csv")
    before = Path("mine.csv").read_bytes()
    with pytest.raises(InputError, match="choose another name"):
        boldsam.evaluate(run, predictions="mine.csv")
    assert Path("mine.csv").read_bytes() == before


def test_a_run_of_the_first_release_has_predictions_and_a_report():
    run = boldsam.Run(shutil.copytree(FIXTURES / "run-v1", "old"))
    assert len(run.predictions()) == 1797
    assert "Only the final model judged" in run.report().read_text("utf-8")


def test_a_students_unlabelled_examples_get_no_rows(run_of):
    teacher = run_of(photos)
    Path("more").mkdir()
    for at, pixels in enumerate(random_images(20, 8, 8)):
        Image.fromarray(pixels).save(f"more/{at}.png")
    keys = {"data": teacher.recipe["data"], "epochs": 6, "width": 32, "batch_size": 16}
    rows = boldsam.train(teacher=teacher, unlabelled="more", **keys, **QUICK).predictions()
    assert len(rows) == 150 and all("wrong" in name for name in ranked(rows)[:6])
