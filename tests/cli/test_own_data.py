import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets, metrics
from support import FIXTURES

import boldsam
from boldsam.errors import InputError


def write_csv(name, header, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def answers(outcome):
    return [(p["class"], p["confidence"]) for p in json.loads(outcome.out)["predictions"]]


def test_a_table_from_csv_to_predictions(cli):
    wine = datasets.load_wine()
    header, names = [*wine.feature_names, "grape"], wine.target_names[wine.target].tolist()
    rows = [[*x, name] for x, name in zip(wine.data.tolist(), names, strict=True)]
    write_csv("wine.csv", header, rows)
    trained = json.loads(cli("train --data wine.csv --label grape --out r --json").out)
    assert trained["accuracy"] > 0.9 and cli("export r --out p.safetensors").status == 0
    assert json.loads(cli("evaluate p.safetensors --json").out)["examples"] == trained["examples"]
    assert "alcohol, malic_acid" in cli("info p.safetensors").out

    expected = answers(cli("predict p.safetensors wine.csv --json"))
    assert np.mean([own == name for (own, _), name in zip(expected, names, strict=True)]) > 0.95
    write_csv("other.csv", ["id", *header[-2::-1]], [["=x", *row[-2::-1]] for row in rows])
    assert answers(cli("predict p.safetensors other.csv --json")) == expected
    packed, classes = boldsam.engine.load("p.safetensors"), [own for own, _ in expected]
    assert packed.predict("other.csv") == packed.predict(wine.data) == classes
    assert packed.predict([dict(zip(header, row, strict=True)) for row in rows]) == classes
    with pytest.raises(InputError, match="lacks the columns malic_acid"):
        packed.predict({"alcohol": 1})

    rows[1][2] = "high"
    write_csv("bad.csv", header, rows[:3])
    partly = cli("predict p.safetensors bad.csv --json")
    assert partly.status == 1 and "bad.csv, row 3: 'high' in column 'ash'" in partly.err
    assert answers(partly) == [expected[0], expected[2]]
    write_csv("bad.csv", header[1:], [row[1:] for row in rows])
    assert "bad.csv has no column 'alcohol'" in cli("predict p.safetensors bad.csv").err


def test_the_digits_as_a_folder_from_training_to_recall(cli):
    digits = datasets.load_digits()
    for at, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        Path(f"digits/n{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype(np.uint8)).save(f"digits/n{label}/{at}.png")
    trained = json.loads(cli("train --data ./digits --epochs 5 --out r --json").out)
    assert trained["accuracy"] > 0.9 and cli("export r --out p.safetensors").status == 0
    shutil.copytree("digits", "moved")
    assert json.loads(cli("evaluate r --data moved --json").out)["nll"] == trained["nll"]

    # Two of the classes, larger and in colour: all of it is test data, labelled by name.
    for path in [*Path("digits/n3").iterdir(), *Path("digits/n8").iterdir()]:
        Path("new", path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((24, 24)).convert("RGB").save("new" / path.relative_to("digits"))
    found = json.loads(cli("predict p.safetensors new --json").out)["predictions"]
    truth, classes = [Path(p["input"]).parent.name for p in found], boldsam.Run("r").classes
    matrix = metrics.confusion_matrix(truth, [p["class"] for p in found], labels=classes)
    score = json.loads(cli("evaluate p.safetensors --data new --json").out)
    assert score["confusion"] == matrix.tolist() and score["examples"] == 357
    assert score["recall"]["n8"] == matrix[8, 8] / 174 and score["recall"]["n0"] is None
    assert "Recall" in cli("evaluate r --data new").out
    next(Path("digits/n0").iterdir()).unlink()
    assert "near copies, and they are left out" in cli("evaluate r").err
    assert "has changed" in cli("evaluate p.safetensors").err


def test_evaluate_finds_the_same_groups_however_their_column_was_typed(cli):
    shutil.copy(FIXTURES / "table-v1.csv", "t.csv")
    trained = cli("train --data t.csv --label KIND --group Site --epochs 1 --out r --json")
    scored = cli("evaluate r --ood t.csv --json")
    assert json.loads(scored.out)["nll"] == json.loads(trained.out)["nll"] and not scored.err
    assert "independent" in cli("certify --data t.csv --label kind --group site").err


def test_signals_in_an_npz_reach_predict(cli):
    labels = np.arange(100) % 2
    x = 50 + np.random.default_rng(0).normal(size=(100, 2, 6)) + 3 * labels[:, None, None]
    np.savez("set", x=x, y=labels), np.save("new", x[:4])
    assert cli("train --data set.npz --epochs 15 --out r").status == 0
    assert cli("export r --out p.safetensors").status == 0
    found = answers(cli("predict p.safetensors new.npy --json"))
    assert [name for name, _ in found] == list("0101")


def test_a_stored_run_and_packed_file_of_a_table_open(cli):
    run, table = FIXTURES / "table-run-v1", FIXTURES / "table-v1.csv"
    assert boldsam.Run(run).columns == ["length", "width"]
    for stored in (run, FIXTURES / "packed-table-v1.safetensors"):
        score = json.loads(cli(f"evaluate {stored} --data {table} --json").out)
        assert score["nll"] == pytest.approx(boldsam.Run(run).result["nll"], abs=1e-3)
